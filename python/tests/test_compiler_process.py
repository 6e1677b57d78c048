"""The compiler works in whatever a batch job leaves it, and ends with its parent alone."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

START = """
import hashlib, os, signal, threading, time
import jax.numpy as jnp, numpy as np, iree_collectives
x = np.ones(1000, "f4")
def many_loops(x, count=60):
    return [jnp.tanh(x[length:] * length).sum() for length in range(count)]
def total():
    return iree_collectives.compile(lambda x: x.sum() + 1, x)(x)
"""


@pytest.mark.parametrize("pipeline", ["auto", "iree"])
def test_it_needs_neither_tmpdir_nor_sigchld(script, pipeline):
    hostile = f"""
os.environ.update(TMPDIR="/absent", IREE_COLLECTIVES_CODEGEN="{pipeline}", IREE_COLLECTIVES_CACHE="off")
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print(total())
"""
    assert script(hostile) == "1001.0\n"


def test_a_failure_is_seen_and_not_cached_while_sigchld_is_ignored(script):
    twice = """
os.environ["IREE_COLLECTIVES_VERIFY"] = "no such value"
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
try:
    total()
except iree_collectives.Error as error:
    print("no such value" in str(error))
del os.environ["IREE_COLLECTIVES_VERIFY"]
print(total())
"""
    assert script("os.environ['IREE_COLLECTIVES_CACHE'] = 'own'" + twice) == "True\n1001.0\n"


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGTERM"])
def test_it_survives_a_signal_to_the_group_that_the_script_handles(script, name):
    warned = f"""
os.environ["IREE_COLLECTIVES_CACHE"] = "off"
os.setpgid(0, 0), signal.signal(signal.{name}, lambda *_: None)
done = threading.Event()
def warn():
    while not done.wait(0.01):
        os.killpg(os.getpid(), signal.{name})
(warner := threading.Thread(target=warn)).start()
try:
    print(total())
finally:
    done.set(), warner.join()
"""
    assert script(warned) == "1001.0\n"


def compilers_of(parent):
    def is_ours(process):
        try:
            return f"IREE_COLLECTIVES_PARENT={parent}".encode() in (process / "environ").read_bytes().split(b"\0")
        except OSError:
            return False

    return [it for it in Path("/proc").glob("[0-9]*") if is_ours(it)]


def wait_until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_it_ends_with_its_parent(ending):
    """It is stopped, so it cannot end by finishing."""
    text = START + "iree_collectives.compile(lambda x: many_loops(x, 900), x)"
    variables = os.environ | {"IREE_COLLECTIVES_CACHE": "off", "IREE_COLLECTIVES_CODEGEN": "iree"}
    with subprocess.Popen([sys.executable, "-c", text], env=variables, stderr=subprocess.DEVNULL) as parent:
        try:
            wait_until(lambda: len(compilers_of(parent.pid)) >= 2)
            time.sleep(0.2)
            for compiler in compilers_of(parent.pid):
                os.kill(int(compiler.name), signal.SIGSTOP)
            parent.send_signal(ending)
            wait_until(lambda: not compilers_of(parent.pid))
        finally:
            parent.kill()


def test_its_output_does_not_depend_on_the_cores(script):
    both = """
os.environ["IREE_COLLECTIVES_CACHE"] = "off"
for cores in (os.sched_getaffinity(0), [min(os.sched_getaffinity(0))]):
    os.sched_setaffinity(0, cores)
    iree_collectives.compile(many_loops, x).save("m.vmfb")
    print(hashlib.sha256(open("m.vmfb", "rb").read()).hexdigest())
"""
    on_all, on_one = script(both).split()
    assert on_all == on_one
