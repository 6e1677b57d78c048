"""What cannot be compiled gets a few lines: the op, its types, the user's line and a way round."""

import zipfile
import zlib

import jax
import numpy as np
import pytest
from conftest import mesh_of

import iree_collectives

X = np.ones(4, "f4")


def refusal(*arguments):
    with pytest.raises(iree_collectives.Error) as caught:
        iree_collectives.compile(*arguments)
    message = str(caught.value)
    assert len(message) < 900 and message.count("\n") < 6 and "_compile.py" not in message, message
    return message


def foreign(x):
    return jax.ffi.ffi_call("my_kernel", jax.ShapeDtypeStruct(x.shape, x.dtype))(x)


def printing(x):
    return jax.lax.fori_loop(0, 2, lambda _, x: jax.debug.print("{}", x) or x, x)


def place_of(function):
    return f"test_refusals.py:{function.__code__.co_firstlineno + 1}"


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_foreign_call(ranks):
    message = refusal(jax.jit(foreign, in_shardings=jax.NamedSharding(mesh_of(ranks), jax.P("x"))), X)
    assert all(it in message for it in [place_of(foreign), "my_kernel", "tensor<4xf32>", "only the JAX backend"]), (
        message
    )


def test_a_callback():
    message = refusal(printing, X)
    assert all(it in message for it in [place_of(printing), "debug_print", "float32[4]", "return the values"]), message


def test_what_iree_itself_refuses():
    message = refusal("""func.func @main(%x: tensor<?xcomplex<f32>>) -> tensor<?xcomplex<f32>> {
        %y = stablehlo.fft %x, type = FFT, length = [6] : (tensor<?xcomplex<f32>>) -> tensor<?xcomplex<f32>>
        return %y : tensor<?xcomplex<f32>> }""")
    assert all(it in message for it in ["<stdin>:2:", "'stablehlo.fft' on (tensor<?xcomplex<f32>>)", "static"]), message


def test_a_kernel_of_a_later_release_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("IREE_COLLECTIVES_CODEGEN", "iree")
    iree_collectives.compile(jax.numpy.sin, X).save(tmp_path / "m.vmfb")
    with zipfile.ZipFile(tmp_path / "m.vmfb") as archive:
        old = archive.read("module.fb")
    new = old.replace(b'\\"sin\\"', b'\\"sec\\"')
    checksums = (zlib.crc32(it).to_bytes(4, "little") for it in (old, new))
    (tmp_path / "m.vmfb").write_bytes((tmp_path / "m.vmfb").read_bytes().replace(old, new).replace(*checksums))
    with pytest.raises(iree_collectives.Error, match=r"a kernel that this release lacks; upgrade.*sec"):
        iree_collectives.load(tmp_path / "m.vmfb")
