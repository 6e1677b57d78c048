"""Runs `iree-collectives-compile`, and keeps what it gives in the user's cache."""

import functools
import importlib.metadata
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from . import _native
from ._native import Error

_LAUNCHER = "iree-collectives-compile"
# The plugin keeps its messages short. These bound what gets past it, such as a parser's quote of a huge line.
_MOST_LINES, _LONGEST_LINE = 10, 800
_DISTRIBUTIONS = ("iree-collectives", "iree-base-compiler", "jax", "jaxlib")
_SETTINGS = ("CODEGEN", "ONE_HOST", "OVERLAP", "TILES", "WITHOUT")
_VARIABLES = (*(f"IREE_COLLECTIVES_{it}" for it in _SETTINGS), "IREE_LOAD_PLUGINS", "XLA_FLAGS")
# A terminal, a launcher or a scheduler sends these to every process, such as to warn of preemption.
_SENT_TO_WHOLE_JOBS = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGXCPU,
)
# A cache would miss what these flags write or show, and changes to the files that they name.
_TOUCHES_FILES = re.compile(r"^@|/|dump|print|timing|statistics|file|path|spec|plugin|librar|import|export")
_CHOOSES_TARGET = re.compile(r"^@|target-(cpu|triple|backends)")


def cached(name: str, parts: Sequence[bytes] | None, make: Callable[[], bytes]) -> bytes:
    """`parts` must be all that `make` depends on, besides the `maker`. Without them nothing is kept."""
    if parts is None or os.environ.get("IREE_COLLECTIVES_DUMP"):
        return _native.cached(name, None, make)
    return _native.cached(name, [maker(), *parts], make)


def maker() -> bytes:
    """A digest of what decides the code for any program."""
    settings = [os.fsencode(os.environ.get(variable, "")) for variable in _VARIABLES]
    settings.append(os.fsencode(_times_loops()))
    return _native.digest([_releases(), (_native.common_cpu() or _native.cpu()).encode(), *settings])


def order_of_collectives() -> bytes:
    """What decides it in the backend's code. Processes that differ in this must not take their programs for one."""
    settings = os.environ.get("IREE_COLLECTIVES_ONE_HOST", ""), os.environ.get("IREE_COLLECTIVES_OVERLAP") == "always"
    return repr((_native.is_on_one_host(), *settings)).encode()


def _times_loops() -> str:
    """A profile looks inside loops, unless it is for a projection, which the time that takes would distort."""
    is_wanted = os.environ.get("IREE_COLLECTIVES_PROFILE") and not os.environ.get("IREE_COLLECTIVES_PROJECT_WORKERS")
    return os.environ.get("IREE_COLLECTIVES_TIME_LOOPS") or ("1" if is_wanted else "0")


@functools.cache
def _releases() -> bytes:
    """A record has the hash of every installed file, so it tells apart two builds of one version."""
    found = [it for name in _DISTRIBUTIONS for it in importlib.metadata.distributions(name=name)]
    return _native.digest([sys.version.encode(), *((it.read_text("RECORD") or it.version).encode() for it in found)])


def compile_cached(name: str, sources: Sequence[bytes], flags: Sequence[str], prepare: Callable[[], bytes]) -> bytes:
    """Compiles what `prepare` makes of `sources`."""
    parts = (
        None
        if any(map(_TOUCHES_FILES.search, flags))
        else [b"vmfb", _native.digest(list(sources)), *map(os.fsencode, flags)]
    )
    return cached(name, parts, lambda: run_compiler(prepare(), flags))


def run_compiler(
    source: bytes, flags: Sequence[str] = (), *, is_last_try: bool = True, for_one_host: bool = False
) -> bytes:
    # The launcher is in the `bin` of the prefix that holds this package, which need not be on PATH.
    folders = [str(prefix / "bin") for prefix in Path(__file__).parents[4:5]] + [os.environ.get("PATH", "")]
    launcher = shutil.which(_LAUNCHER, path=os.pathsep.join(folders))
    if launcher is None:
        raise Error(f"cannot find {_LAUNCHER}; reinstall iree-collectives")
    if (cpu := _native.common_cpu()) and not any(map(_CHOOSES_TARGET.search, flags)):
        flags = [f"--iree-llvmcpu-target-cpu={cpu}", *flags]
    # Python feeds a pipe a page at a time, which is slow for large constants.
    with open(os.memfd_create("source"), "w+b") as given:
        given.write(source)
        given.seek(0)
        status, vmfb, said = _run_undisturbed([launcher, "-", "-o", "-", *flags], given, for_one_host)
    # While SIGCHLD is ignored, the status is 0 whatever has happened.
    damage = _damage_in(vmfb) if status == 0 else None
    if status != 0 or damage:
        lines = said.decode(errors="replace").splitlines()[:_MOST_LINES] or [damage or f"its status was {status}"]
        shown = ["compilation failed:", *(line[:_LONGEST_LINE] for line in lines)]
        shown += [_keep_input(source, launcher, flags)] if is_last_try else []
        raise Error("\n".join(shown))
    return vmfb


def _run_undisturbed(command: list[str], given: IO[bytes], for_one_host: bool) -> tuple[int, bytes, bytes]:
    """The command ends with this process or at an exception here, and at no signal that this process survives."""
    variables = os.environ | {
        "IREE_COLLECTIVES_PARENT": str(os.getpid()),
        "IREE_COLLECTIVES_TIME_LOOPS": _times_loops(),
    }
    if for_one_host and not variables.get("IREE_COLLECTIVES_ONE_HOST"):
        variables["IREE_COLLECTIVES_ONE_HOST"] = "1"
    # A child inherits the mask.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SENT_TO_WHOLE_JOBS)
    try:
        child = subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=variables)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    with child:
        try:
            output, errors = child.communicate()
        except BaseException:
            child.kill()
            raise
    return child.returncode, output, errors


def _damage_in(vmfb: bytes) -> str | None:
    try:
        _native.Module("the compiler's output", vmfb)
    except Error as error:
        return str(error)
    return None


def _keep_input(source: bytes, launcher: str, flags: Sequence[str]) -> str:
    """Gives a line that says where it is, and how to compile it again."""
    suffix = ".mlirbc" if source.startswith(b"ML\xefR") else ".mlir"
    try:
        with tempfile.NamedTemporaryFile(prefix="iree-collectives-", suffix=suffix, delete=False) as kept:
            kept.write(source)
    except OSError as error:
        return f"its input could not be kept: {error}"
    return "its input is kept; to try again: " + shlex.join([launcher, kept.name, "-o", os.devnull, *flags])
