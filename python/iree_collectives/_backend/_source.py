"""What is kept of a program for the questions that are seldom asked: its costs, and a copy to store."""

import dataclasses
import io
import json
import marshal
import zipfile
from typing import Any

from .. import _compiler, _jax_internals
from .._native import Error
from ..importer import _jaxlib
from ..importer._partitioner import OpenPorts
from ..importer._split import split
from . import _xla_runtime

_VERSION = 1


@dataclasses.dataclass
class Source:
    """Stored, it is a zip of `program.mlirbc`, which any later release can compile, `compiled` and `about.json`."""

    module: Any
    open_ports: OpenPorts
    members: list[int]
    replicas: int
    has_callbacks: bool = False
    # What the cache would keep of it, if this release has compiled it for this CPU.
    compiled: dict[str, Any] | None = None

    def costs(self) -> list[tuple[str, float]]:
        with _jaxlib.within(self.module.context):
            return list(costs_of(split(_jaxlib.copy(self.module), self.open_ports, is_global=True).module).items())

    def serialize(self) -> bytes:
        if self.has_callbacks:
            raise Error("a program that calls back into Python cannot be serialized")
        about = {"version": _VERSION, "maker": _compiler.maker().hex()}
        about |= {"open_ports": self.open_ports, "members": self.members, "replicas": self.replicas}
        code, version = _jaxlib.bytecode(self.module), _jax_internals.stablehlo_version()
        with zipfile.ZipFile(written := io.BytesIO(), "w") as archive:
            archive.writestr("about.json", json.dumps(about))
            archive.writestr("program.mlirbc", _jax_internals.serialize_portable_artifact(code, version, True))
            archive.writestr("compiled", marshal.dumps(self.compiled))
        return written.getvalue()


def deserialize(serialized: bytes) -> Source:
    """In the current context."""
    try:
        with zipfile.ZipFile(io.BytesIO(serialized)) as archive:
            about = json.loads(archive.read("about.json"))
            if about["version"] != _VERSION:
                raise Error(f"the executable has format {about['version']}; upgrade iree-collectives")
            source = Source(
                _jaxlib.parse(archive.read("program.mlirbc")), about["open_ports"], about["members"], about["replicas"]
            )
            if about["maker"] == _compiler.maker().hex():
                source.compiled = marshal.loads(archive.read("compiled"))
    except (zipfile.BadZipFile, KeyError) as error:
        raise Error(f"the executable is damaged, or from another backend: {error}") from None
    return source


def costs_of(module: Any) -> dict[str, float]:
    return _xla_runtime.costs(_jaxlib.bytecode(module))
