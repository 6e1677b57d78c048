"""The compile cache, seen by counting the compiler's processes."""

import os
import select
import shlex
import signal
import subprocess
import sys

import jax
import pytest
from conftest import on_ranks

import iree_collectives

SCRIPT = """
import sys
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print("compiling"))
import jax, numpy as np
from jax.experimental import multihost_utils
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
x = jax.jit(lambda: jax.numpy.arange(8.0).cumsum() * {scale}, out_shardings=rows)()
print(multihost_utils.process_allgather(x + 1, tiled=True)[-1] if {gathers} else x.addressable_shards[0].data.size)
"""


@pytest.fixture
def start(run, tmp_path):
    def start(scale=2, before="", processes=0, **settings):
        """How often it compiled, and the rest of what it printed."""
        (tmp_path / "user.py").write_text(before + SCRIPT.format(scale=scale, gathers=not processes))
        variables = on_ranks(2, **{"cache": ""} | settings) | {"XDG_CACHE_HOME": str(tmp_path)}
        done = run("python", "user.py", variables=variables, processes=processes)
        lines = done.stdout.splitlines()
        return lines.count("compiling"), [line for line in lines if line != "compiling"] + done.stderr.splitlines()

    return start


def test_only_a_new_or_damaged_program_is_compiled(start, tmp_path):
    assert start() == (1, ["57.0"])
    assert start(before="# This moves every line.\n") == (0, ["57.0"])
    assert start(scale=3) == (1, ["85.0"])
    for entry in (tmp_path / "iree-collectives").iterdir():
        os.truncate(entry, entry.stat().st_size - 1)
    assert start() == (1, ["57.0"])


def test_a_host_compiles_once(start):
    assert start(processes=2) == (1, ["4", "4"])


def test_a_cache_that_cannot_be_written_is_a_warning(start):
    compiles, (result, warning, *_) = start(cache="user.py/cache")
    assert (compiles, result) == (1, "57.0")
    assert "cannot keep compiled programs in user.py/cache" in warning


def test_compile_uses_it_too_and_tells_flags_apart(run, tmp_path):
    script = """
import sys, numpy as np, iree_collectives
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print("compiling"))
for flags in [], [], ["--iree-llvmcpu-target-cpu=generic"]:
    print(iree_collectives.compile(lambda x: x + 1, np.int32(0), flags=flags)(4))
"""
    for cache, expected in ((tmp_path / "kept", "c 5 5 c 5"), ("off", "c 5 c 5 c 5")):
        printed = run("python", "-c", script, variables={"IREE_COLLECTIVES_CACHE": str(cache)}).stdout
        assert printed.replace("compiling", "c").split() == expected.split()


def test_a_long_compile_shows_progress_on_a_terminal():
    """This compile ends only once the progress has been seen."""
    script = "from iree_collectives import _compiler; _compiler.cached('jit_slow', None, lambda: input().encode())"
    screen, terminal = os.openpty()
    command, variables = [sys.executable, "-c", script], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=terminal, env=variables) as process:
        shown = b""
        while b"compiling jit_slow" not in shown and select.select([screen], [], [], 60)[0]:
            shown += os.read(screen, 1000)
        process.communicate(b"\n")
    for descriptor in (screen, terminal):
        os.close(descriptor)
    assert (process.returncode, b"compiling jit_slow" in shown) == (0, True), shown


# It compiles for as long as its input stays open.
SLOW = """
from iree_collectives import _compiler
def make():
    print("started", flush=True)
    return input().encode()
print(_compiler.cached("jit_slow", [b"one key"], make).decode())
"""


@pytest.fixture
def slow(tmp_path):
    started, pipes = [], dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)

    def slow():
        variables = os.environ | {"IREE_COLLECTIVES_CACHE": str(tmp_path)}
        started.append(subprocess.Popen([sys.executable, "-c", SLOW], text=True, env=variables, **pipes))
        return started[-1]

    yield slow
    for process in started:
        process.kill()
        process.wait()


def next_line(stream):
    return stream.readline() if select.select([stream], [], [], 60)[0] else "nothing"


def test_a_long_compile_and_a_wait_for_it_each_say_so_once_in_a_log(slow):
    first = slow()
    assert next_line(first.stdout) == "started\n"
    second = slow()
    assert "still compiling jit_slow" in next_line(first.stderr)
    assert "still waiting for another process to compile jit_slow" in next_line(second.stderr)
    assert first.communicate("first's\n", 60) == second.communicate("second's\n", 60) == ("first's\n", "")


def test_a_process_that_is_stopped_while_it_compiles_is_not_waited_for(slow):
    first = slow()
    assert next_line(first.stdout) == "started\n"
    first.send_signal(signal.SIGSTOP)
    assert slow().communicate("second's\n", 60)[0] == "started\nsecond's\n"
    first.send_signal(signal.SIGCONT)
    assert first.communicate("first's\n", 60)[0] == "first's\n"


def test_a_failed_compile_keeps_its_input_and_says_how_to_try_again():
    with pytest.raises(iree_collectives.Error, match="nobody_has_this") as failure:
        iree_collectives.compile(lambda x: jax.ffi.ffi_call("nobody_has_this", x)(x), jax.numpy.ones(3))
    command = shlex.split(str(failure.value).rpartition("to try again: ")[2])
    again = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (again.returncode, "nobody_has_this" in again.stderr) == (1, True)
