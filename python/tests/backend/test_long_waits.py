"""Who is waited for, for how long, and what ends a wait. The clock runs fast, so that 30 minutes take 3 seconds."""

import re

import pytest
from conftest import on_ranks

START = """\
import os, signal, sys, threading, time
import jax, numpy as np
from jax import P, lax
mesh = jax.sharding.Mesh(jax.devices(), "x")
x = jax.make_array_from_callback((2,), jax.NamedSharding(mesh, P("x")), np.arange(1.0, 3).__getitem__)
total = jax.jit(jax.shard_map(lambda x: lax.psum(x, "x"), mesh=mesh, in_specs=P("x"), out_specs=P()))
napping = jax.jit(lambda v: jax.pure_callback(lambda v: time.sleep(float(v)) or v, v, v))
endless = jax.jit(lambda v: lax.while_loop(lambda v: v < 2, lax.sin, v))
total(x).block_until_ready()
def interrupt_soon():
    threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
"""
COMPUTES = "napping(5.0).block_until_ready()"
COMPILES = "sys.modules['iree_collectives._compiler'].cached('it', None, lambda: time.sleep(5) or b'')"
MAKES_SMALL_CALLS = "[time.sleep(0.05) or jax.numpy.ones(2) + 1 for _ in range(100)]"


@pytest.fixture
def with_late_peer(run):
    def with_late_peer(work, succeeds=True, **settings):
        text = f"{START}if jax.process_index():\n    {work}\nprint(total(x))"
        return run("python", "-c", text, processes=2, succeeds=succeeds, variables=on_ranks(2, **settings))

    return with_late_peer


@pytest.mark.parametrize(
    ("work", "doing"), [(COMPUTES, "computing"), (COMPILES, "compiling"), (MAKES_SMALL_CALLS, "computing")]
)
def test_a_peer_that_works_is_waited_for_and_the_log_says_so_ever_more_rarely(with_late_peer, work, doing):
    done = with_late_peer(work, clock_speed=600)
    assert done.stdout == "[3.]\n" * 2
    notice = rf"still waiting for rank 1\n  rank 0 waits for rank 1 in all_reduce.*\n(.*\n)?  rank 1 .* is {doing}\n"
    assert re.search(notice, done.stderr) and done.stderr.count("still waiting") < 10, done.stderr


def test_an_idle_peer_is_named_and_then_ends_the_job(with_late_peer):
    printed = with_late_peer("time.sleep(60)", succeeds=False, clock_speed=600).stderr
    assert re.search(r"(?s)still waiting for rank 1.*timed out after 3 s waiting for rank 1.*outside any call", printed)


def test_a_timeout_that_is_set_holds_for_a_peer_that_computes(with_late_peer):
    printed = with_late_peer("napping(60.0).block_until_ready()", succeeds=False, timeout=8).stderr
    assert "timed out after 8 s waiting for rank 1" in printed


@pytest.mark.parametrize(
    "waits",
    [
        "float(busy)",
        "np.asarray(busy)",
        "busy.block_until_ready()",
        "busy.item()",
        "print(busy)",
        "busy.unsafe_buffer_pointer()",
        "[endless(busy) for _ in range(200)]",
    ],
)
def test_ctrl_c_ends_a_wait_for_the_ranks(script, waits):
    text = f"""
busy = endless(endless(3.0) * 0)
interrupt_soon()
try:
    {waits}
except KeyboardInterrupt:
    print("interrupted", flush=True)
os._exit(0)
"""
    assert script(text) == "interrupted\n"


def test_a_handler_that_returns_leaves_the_wait_alone(script):
    text = """
signal.signal(signal.SIGINT, lambda *_: print("handled", total(x) is not None))
result = napping(2.0)
interrupt_soon()
print(float(result))
"""
    assert script(text) == "handled True\n2.0\n"


def test_ctrl_c_ends_the_wait_at_exit(run):
    text = "endless(0.0)\ntimer = threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT])\ntimer.daemon = True\n"
    done = run("python", "-c", START + text + "timer.start()", limit=40, succeeds=False, variables=on_ranks(2))
    assert done.returncode == 130


def test_ctrl_c_ends_a_wait_for_another_process(run):
    text = """
import iree_collectives
module = iree_collectives.compile(total, x)
time.sleep(60) if jax.process_index() else interrupt_soon()
try:
    module.session()
except KeyboardInterrupt:
    sys.exit("interrupted")
"""
    done = run("python", "-c", START + text, processes=2, limit=40, succeeds=False, variables=on_ranks(2))
    assert "interrupted" in done.stderr
