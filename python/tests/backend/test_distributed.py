"""Processes that `jax.distributed` joins are one job, with no launcher."""

import os
import re
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest
from conftest import REPOSITORY, WHOLE_LINES, on_ranks

START = """\
import os, runpy, sys
import jax, numpy as np
address, process = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(address, 2, process, cluster_detection_method="deactivate", coordinator_bind_address=address)
def mean():
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
    return float(jax.make_array_from_process_local_data(rows, np.full(2, 1 + 10 * process, "f4")).mean())
"""
MPICH = REPOSITORY / "target/mpich"
# Keeps UCX on this host.
LOCAL_UCX = {"UCX_TLS": "self,sm"}


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


def run_both(
    folder: Path, text: str, variables: dict[str, str], address: str = "", hosts: Sequence[Sequence[str]] = ((), ())
) -> list[subprocess.CompletedProcess[str]]:
    (folder / "user.py").write_text(START + text)
    address, environment = address or free_address(), os.environ | WHOLE_LINES | LOCAL_UCX | variables
    commands = [
        [*host, "timeout", "-k5", "240", sys.executable, "user.py", address, str(at)] for at, host in enumerate(hosts)
    ]
    logs = [[(folder / f"{name} {at}").open("w+") for name in ("out", "err")] for at in range(2)]
    started = [
        subprocess.Popen(command, cwd=folder, env=environment, stdout=out, stderr=err)
        for command, (out, err) in zip(commands, logs, strict=True)
    ]
    codes = [it.wait() for it in started]
    said = [[Path(it.name).read_text() for it in pair] for pair in logs]
    [it.close() for pair in logs for it in pair]
    assert not {124, 137} & set(codes) or "SIGKILL" in text, said
    return [subprocess.CompletedProcess(*it, *texts) for *it, texts in zip(commands, codes, said, strict=True)]


@pytest.fixture
def two_hosts(tmp_path: Path) -> Iterator[list[list[str]]]:
    """Commands that enter two network namespaces, at 10.77.0.1 and 10.77.0.2. Each ends with its holder."""
    unshare = ["unshare", "--net", "--uts", "--mount"]
    if subprocess.run([*unshare, "ip", "link", "add", "link0", "type", "veth"], capture_output=True).returncode:
        pytest.skip("making hosts needs the privilege to create namespaces")
    hold = [*unshare, "sh", "-c", "echo && read _"]
    holders = [subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(2)]
    assert [it.stdout and it.stdout.readline() for it in holders] == [b"\n"] * 2
    hosts = [["nsenter", "--target", str(it.pid), "--net", "--uts", "--mount", "--wd=."] for it in holders]
    subprocess.run([*hosts[0], *f"ip link add link0 type veth peer link0 netns {holders[1].pid}".split()], check=True)
    (tmp_path / "hosts").write_text("127.0.0.1 localhost\n10.77.0.1 host0\n10.77.0.2 host1\n")
    for at, host in enumerate(hosts):
        links = f"ip address add 10.77.0.{at + 1}/24 dev link0 && ip link set link0 up && ip link set lo up"
        names = f"hostname host{at} && mount --bind {tmp_path}/hosts /etc/hosts && mount -t sysfs none /sys"
        subprocess.run([*host, "sh", "-c", f"{links} && {names}"], check=True)
    yield hosts
    [it.communicate(b"\n") for it in holders]


@pytest.mark.parametrize("library", ["", "lib/libmpi.so.12", "lib/libmpi_abi.so.1"])
def test_the_processes_form_one_job_on_any_mpich(tmp_path, library):
    text = """
import iree_collectives, subprocess
total = iree_collectives.compile(open(sys.argv[0] + ".mlir").read())
child = subprocess.check_output([sys.executable, "-c", "import jax; print(jax.process_count())"], text=True)
print(jax.process_index(), jax.device_count(), mean(), total.session().local_ranks, child.strip())
"""
    (tmp_path / "user.py.mlir").write_text((REPOSITORY / "examples/all_reduce/program.mlir").read_text())
    done = run_both(tmp_path, text, on_ranks(4, mpi=library and MPICH / library))
    assert [(it.returncode, it.stdout) for it in done] == [(0, "0 4 6.0 (0, 1) 1\n"), (0, "1 4 6.0 (2, 3) 1\n")], done


TRAINS_AND_SAVES = f"""
import orbax.checkpoint as ocp
sys.argv[1:] = []
runpy.run_path({str(REPOSITORY / "examples/flax_training.py")!r}, run_name="__main__")
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
state = {{"x": jax.make_array_from_process_local_data(rows, np.full(2, 1 + 10 * process, "f4"))}}
with ocp.StandardCheckpointer() as checkpointer:
    checkpointer.save(os.path.abspath("saved"), state)
    checkpointer.wait_until_finished()
    print("restored", float(checkpointer.restore(os.path.abspath("saved"), state)["x"].mean()))
"""


def test_flax_trains_and_orbax_saves(nnx, tmp_path):
    done = run_both(tmp_path, TRAINS_AND_SAVES, on_ranks(2))
    assert [(it.returncode, it.stdout.endswith("restored 6.0\n")) for it in done] == [(0, True)] * 2, done


def test_flax_trains_and_orbax_saves_across_hosts(nnx, tmp_path, two_hosts):
    network = {"UCX_TLS": "self,tcp", "UCX_NET_DEVICES": "link0"}
    done = run_both(tmp_path, TRAINS_AND_SAVES, on_ranks(2, show_placement=1) | network, "10.77.0.1:7000", two_hosts)
    assert [(it.returncode, it.stdout.endswith("restored 6.0\n")) for it in done] == [(0, True)] * 2, done
    assert "process 1 on host1" in done[1].stderr


@pytest.mark.parametrize(
    ("leaves", "message"),
    [
        (
            "os.kill(os.getpid(), __import__('signal').SIGKILL)",
            "rank 1 has stopped responding.*process 1 is dead",
        ),
        ("1 / 0", "process 1 has exited with an error"),
        ("sys.exit()", "rank 1 returned"),
    ],
)
def test_a_process_that_is_gone_is_named(tmp_path, leaves, message):
    left, _ = run_both(tmp_path, f"mean()\nif process:\n    {leaves}\nmean()", on_ranks(2))
    assert left.returncode == 1 and re.search(f"JaxRuntimeError: .*{message}", left.stderr), left


@pytest.mark.parametrize("leaver", [0, 1])
def test_an_exit_code_is_kept(tmp_path, leaver):
    done = run_both(tmp_path, f"mean()\nif process == {leaver}:\n    sys.exit(42)\nmean()", on_ranks(2))
    assert (done[leaver].returncode, done[1 - leaver].returncode) == (42, 1), done


@pytest.mark.parametrize(("leaver", "leaves"), [(0, "sys.exit(3)"), (1, "1 / 0")])
def test_a_process_that_exits_before_it_has_devices_is_named(tmp_path, leaver, leaves):
    left = run_both(tmp_path, f"if process == {leaver}:\n    {leaves}\nmean()", on_ranks(2))[1 - leaver]
    assert left.returncode == 1 and f"process {leaver} exited before it started its devices" in left.stderr, left


def test_a_pause_is_logged_and_left_to_jaxs_heartbeat(tmp_path):
    text = """
import signal, subprocess
mean()
if process:
    subprocess.Popen(["sh", "-c", f"sleep 3; kill -CONT {os.getpid()}"])
    os.kill(os.getpid(), signal.SIGSTOP)
print(mean())
"""
    done = run_both(tmp_path, text, on_ranks(2, clock_speed=15))
    assert [(it.returncode, it.stdout) for it in done] == [(0, "6.0\n")] * 2, done
    assert "rank 1 has not responded for 1 s" in done[0].stderr


def test_an_mpi_that_cannot_join_them_is_refused(tmp_path):
    for it in run_both(tmp_path, "mean()", on_ranks(2, mpi="absent.so")):
        assert it.returncode and "jax.distributed has 2 processes, which only MPICH or Intel MPI can join" in it.stderr


def test_each_may_be_told_to_run_alone(tmp_path):
    done = run_both(tmp_path, "print(mean())", on_ranks(2, launcher="none"))
    assert [it.stdout for it in done] == ["1.0\n", "11.0\n"]


def test_workers_of_multiprocessing_may_form_a_job(run, tmp_path):
    (tmp_path / "user.py").write_text(START + "print(mean())")
    text = f"""
import multiprocessing
work = "import runpy, sys; sys.argv[1:] = [{free_address()!r}, process]; runpy.run_path('user.py')"
workers = [multiprocessing.get_context("spawn").Process(target=exec, args=[work, {{"process": it}}]) for it in "01"]
[it.start() for it in workers], [it.join(100) for it in workers], [it.kill() for it in workers]
"""
    assert run("python", "-c", text, variables=on_ranks(2) | LOCAL_UCX).stdout == "6.0\n" * 2
