"""Collectives in flight change no bit, show in the profile, and fail as blocking ones do."""

import json
import re

import pytest
from conftest import on_ranks

START = """
import hashlib, os, signal, sys, threading
import jax, jax.numpy as jnp, numpy as np
from jax import lax
mesh, random = jax.sharding.Mesh(jax.devices(), "x"), np.random.default_rng(0)
def mapped(function, *specs):
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=jax.P("x"), check_vma=False))
def train(layers, x):
    def loss(layers):
        y = x
        for w in layers:
            y = jnp.tanh(y @ w)
        return (y**2).mean()
    return [w - lax.psum(g, "x") for w, g in zip(layers, jax.grad(loss)(layers))]
layers, x = list(random.standard_normal((6, 256, 256), "f4") / 16), random.standard_normal((512, 256), "f4")
"""
STEPS = """
def spectrum(u):
    return jnp.fft.fft(lax.all_to_all(jnp.fft.fft2(u), "x", 1, 0, tiled=True), axis=0)
u = random.standard_normal((128, 96, 96)).astype("c8")
*new, waves = *mapped(train, jax.P(), jax.P("x"))(layers, x), mapped(spectrum, jax.P("x"))(u)
np.testing.assert_allclose(np.hstack(np.split(np.asarray(waves), 2)), np.fft.fftn(u), atol=0.01)
print(hashlib.sha256(b"".join(np.asarray(it).tobytes() for it in [*new, waves])).hexdigest())
"""


def test_overlap_changes_no_bit_and_shows_in_the_profile(run, tmp_path):
    def run_with(overlap):
        variables = on_ranks(2, backend="mpi", overlap=overlap, profile=f"{overlap}.json")
        done = run("python", "-c", START + STEPS, variables=variables)
        events = json.loads((tmp_path / f"{overlap}.json").read_text())["traceEvents"]
        return done, [it["args"] for it in events if it.get("cat") == "collective" and it["pid"] == 0]

    (overlapped, events), (blocking, blocking_events) = run_with("auto"), run_with("off")
    assert overlapped.stdout == blocking.stdout
    # Six gradients, and the transposition of 4.5 MiB in four pieces.
    assert [it["bytes"] for it in events] == [it["bytes"] for it in blocking_events] == [1 << 18] * 6 + [9 << 17] * 4
    assert any(it["hidden_us"] for it in events) and not any(it["hidden_us"] for it in blocking_events)
    assert re.search(
        r"in_flight_ms +waited_ms.*\n(.*\n)*.* 6 +all_reduce.* of 65536 x f32 at <string>", overlapped.stderr
    )
    assert "in_flight_ms" not in blocking.stderr


def test_overlap_adds_no_more_memory_than_the_cap(run):
    text = """
def forward(shards, x):
    for shard in shards:
        x = jnp.tanh(x @ lax.all_gather(shard, "x", tiled=True))
    return x
shapes = [jax.ShapeDtypeStruct((1024, 1024), "f4")] * 60, jax.ShapeDtypeStruct((8, 1024), "f4")
print(mapped(forward, jax.P("x"), jax.P("x")).lower(*shapes).compile().memory_analysis().temp_size_in_bytes)
"""
    blocking, overlapped = (
        int(run("python", "-c", START + text, variables=on_ranks(2, one_host=it)).stdout) for it in "10"
    )
    assert 8 << 20 < overlapped - blocking <= 64 << 20


ENDLESS = """
def for_ever(layers, x):
    return lax.while_loop(lambda it: ~jnp.isinf(it[0][0, 0] * 0), lambda it: train(it, x), layers)
def start(count=6):
    arguments = jax.device_put((layers, x), (jax.NamedSharding(mesh, jax.P()), jax.NamedSharding(mesh, jax.P("x"))))
    return mapped(lambda layers, x: for_ever(layers[:count], x), jax.P(), jax.P("x"))(*arguments)
"""


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", -15)])
def test_a_signal_ends_collectives_in_flight(run, name, status):
    text = f"""
results = start()
threading.Timer(0.5, os.kill, [os.getpid(), signal.{name}]).start()
jax.block_until_ready(results)
"""
    done = run("python", "-c", START + ENDLESS + text, limit=40, succeeds=False, variables=on_ranks(2, backend="mpi"))
    assert done.returncode in (status, -2 if name == "SIGINT" else status), done.stderr


def test_a_mismatch_in_flight_is_explained(run):
    text = "jax.block_until_ready(start(6 - jax.process_index()))"
    done = run(
        "python",
        "-c",
        START + ENDLESS + text,
        processes=2,
        limit=60,
        succeeds=False,
        variables=on_ranks(2, backend="mpi"),
    )
    assert re.search(r"mismatched collectives:\n.* all_reduce.*\n.* all_reduce.*\n.* different programs", done.stderr)


def test_a_peer_that_stalls_is_named_with_collectives_in_flight(run):
    text = """
results = start()
if jax.process_index() == 1:
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGSTOP]).start()
jax.block_until_ready(results)
"""
    variables = on_ranks(2, backend="mpi", timeout=3)
    done = run("python", "-c", START + ENDLESS + text, processes=2, limit=60, succeeds=False, variables=variables)
    assert "timed out after 3 s waiting for rank 1" in done.stderr
