"""Who waits for whom, in real processes and their cores."""

import json
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import gdbprof as library
from gdbprof.dumping import dump as dumps
from gdbprof.linux import proc
from gdbprof.pipeline.options import Options
from tests.live import machine
from tests.live.hangs import CYCLE, settled, waits_in
from tests.live.watching import GDBPROF, profile_facts, wait_for_stacks, wait_until


@pytest.fixture(scope="session")
def hanging(tmp_path_factory):
    return machine.compile_library("hanging.c", tmp_path_factory.mktemp("c") / "libhanging.so")


@pytest.mark.parametrize("python", ["2.7", "3.6", "3.10", "3.11", "3.12", "3.13", "3.14t", "3.15"])
def test_a_deadlock_of_pythons_locks_is_told_by_their_names(start, python):
    dump = settled(start("hanging.py", "locks", python=python), native=False)
    (cycle,) = dump.cycles
    assert (cycle.text, cycle.is_deadlock) == (CYCLE, True)
    assert "That transfer holds `accounts` is inferred from its `with` block." in cycle.remarks
    if python != "2.7":
        assert waits_in(dump)["MainThread"].holders == cycle.threads[:1]


def test_it_leads_the_dump_of_a_process_and_of_its_core(start, gdbprof):
    target = start("hanging.py", "locks")
    settled(target, native=False)
    live = gdbprof("dump", "--check", "-p", target.pid)
    subprocess.run(
        ["gcore", "-o", Path(os.readlink(f"/proc/{target.pid}/cwd"), "core"), str(target.pid)],
        capture_output=True,
    )
    for done in live, gdbprof("dump", "--check", "--core", f"core.{target.pid}"):
        assert (done.returncode, done.stdout.splitlines()[0]) == (3, f"Deadlock: {CYCLE}.")
    data = json.loads(gdbprof("dump", "--json", "-p", target.pid).stdout)
    assert data["deadlock"] and [t["wait"]["kind"] for t in data["threads"]] == [
        "Thread",
        "RLock",
        "Lock",
    ]


def test_a_cycle_with_a_timeout_is_no_deadlock(start, gdbprof):
    target = start("hanging.py", "timed")
    settled(target, native=False)
    done = gdbprof("dump", "--check", "--no-native", "-p", target.pid)
    assert done.returncode == 0 and "deadlock" not in done.stdout.lower().partition("process ")[0]
    assert "The wait of report has a timeout" in done.stdout


@pytest.mark.parametrize("python", ["3.8", "3.14"])
def test_each_kind_of_object_goes_by_the_programs_name(start, python):
    target = start("hanging.py", "objects", python=python)
    expected = {
        "event": "for Event `done`",
        "get": "for an item in Queue `jobs`",
        "put": "for room in Queue `room`",
        "condition": "for Condition `changed`",
        "future": "for Future `answer`",
        "shard": "for Lock `shards['a']`",
    }

    dump = settled(target, native=False)
    waits = waits_in(dump)
    assert {name: waits[name].text for name in expected} == expected
    (worker,) = (each.thread.tid for each in dump.threads if each.thread.name == "pool_0")
    assert [holder.tid for holder in waits["future"].holders] == [worker]
    assert not waits["shard"].holders and not dump.cycles


@pytest.mark.parametrize("python", ["3.9", "3.13"])
def test_an_import_that_another_thread_has_begun(start, python):
    target = start("hanging.py", "imports", python=python)
    dump = settled(
        target,
        native=False,
    )
    wait = waits_in(dump)["second"]
    assert (wait.name, wait.holders) == ("slow", (library.Holder(target.pid, target.pid),))


@pytest.mark.parametrize(
    ("scene", "text"),
    [
        ("native", "`table_lock`, held by writer, which waits for `cache_mutex`, held by"),
        ("gil", "`cache_mutex`, held by back_into_python, which waits for the GIL, held by"),
    ],
)
def test_native_locks_have_their_symbols_and_owners(start, hanging, scene, text):
    dump = settled(start("hanging.py", scene, hanging))
    assert dump.is_deadlocked
    assert [cycle.text for cycle in dump.cycles] == [f"MainThread waits for {text} MainThread"]


@pytest.mark.parametrize("subprocesses", [False, True])
def test_pipes_sockets_file_locks_and_children(start, tmp_path, subprocesses):
    target = start("hanging.py", "descriptors")
    dump = settled(target, native=False, subprocesses=subprocesses)
    assert dump.is_deadlocked
    (child,) = proc.descendants(target.pid)
    pipes, lock = (cycle.text for cycle in dump.cycles)
    assert re.search(
        rf"to read fd \d+, a pipe from .* {child}, .* write fd 2, a full pipe to", pipes
    )
    assert lock.endswith(f"for the lock on {tmp_path}/job.lock, held by its own process")
    waits = waits_in(dump)
    assert re.fullmatch(r"127.0.0.1:\d+", waits["socket"].name)
    assert waits["reaper"].holders == (library.Holder(child),)


def test_a_lock_that_was_held_at_a_fork(start):
    target = start("hanging.py", "forked")
    (cycle,) = settled(target, native=False, subprocesses=True).cycles
    assert (
        cycle.is_deadlock and "`registry`, which no other thread is there to release" in cycle.text
    )
    assert "fork" not in cycle.text and "may have held the lock at the fork" in cycle.remarks[0]


def test_a_healthy_contended_program_is_never_deadlocked(start):
    """Many processes at once give hundreds of dumps' worth in a few."""
    pids = tuple(start("hanging.py", "contended").pid for _ in range(10))
    holders = 0
    for _ in range(20):
        dump = dumps.examine(dumps.Several(pids), Options(native=False)).dump
        assert dump.cycles == ()
        holders += sum(bool(each.wait and each.wait.is_inferred) for each in dump.threads)
    assert holders > 50


def test_an_idle_pool_has_no_cycle(start):
    target = start("hanging.py", "idle_pool")
    dump = settled(
        target,
        native=False,
        subprocesses=True,
    )
    assert any(each.wait and each.wait.kind == "pipe" for each in dump.threads)
    assert dump.cycles == ()


def test_a_hung_job_under_mpich_has_its_odd_rank_first(spawn, gdbprof, tmp_path):
    token = uuid.uuid4().hex
    os.mkfifo(tmp_path / "data")
    (tmp_path / "job.py").write_text(
        "import os\nfrom mpi4py import MPI\nworld = MPI.COMM_WORLD\nos.nice(19)\n"
        "if world.rank == 2:\n    os.read(os.open('data', os.O_RDWR), 1)\nworld.Barrier()\n"
    )
    spawn([Path(sys.executable).with_name("mpirun"), "-n", 4, sys.executable, "job.py", token])
    summary = r"3 ranks \(0-1, 3\) \w+ in `\S*Barrier` at job.py:7; "
    summary += f"rank 2 is in `read` on {tmp_path}/data"
    printed = wait_until(
        lambda: re.match(summary, out := gdbprof("dump", "--match", token).stdout) and out
    )
    assert printed.split("\n\n")[1].startswith("rank 2 (process ")
    (tmp_path / "host.json").write_text(gdbprof("dump", "--match", token, "--json").stdout)
    assert re.match(summary, gdbprof("group", "host.json").stdout)
    assert "No Python process here" in gdbprof("dump", "--match", token[::-1]).stderr


@pytest.mark.extended
@pytest.mark.timeout(900)
def test_a_hung_torchrun_job(spawn, gdbprof, tmp_path):
    token = uuid.uuid4().hex
    (tmp_path / "job.py").write_text(
        "import time, torch, torch.distributed as dist\ndist.init_process_group('gloo')\n"
        "if dist.get_rank() == 1:\n    time.sleep(9999)\ndist.all_reduce(torch.ones(1))\n"
    )
    (site := tmp_path / "site-packages").symlink_to(machine.packages("3.11", "torch"))
    variables = {"PYTHONPATH": str(site), "GLOO_SOCKET_IFNAME": "lo"}
    launcher = [machine.python(), "-m", "torch.distributed.run", "--nproc-per-node=3"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    job = spawn([*launcher, "job.py", token], env=os.environ | variables | {"SLURM_PROCID": "0"})
    summary = r"2 ranks \(0, 2\) wait in `all_reduce` at job.py:5;.* rank 1 is in `\w*sleep`"
    try:
        wait_until(lambda: re.match(summary, gdbprof("dump", "--match", token).stdout), 200)
    finally:
        job.terminate()  # its workers have sessions of their own
        job.wait()


def test_each_stall_is_dumped_once_and_the_recording_goes_on(start, spawn, tmp_path):
    target = start("hanging.py", "stalls", gives_way=False)
    command = [*GDBPROF, "record", "--no-native", "--dump-on-stall", "1.5", "-o", "run.gdbprof"]
    profiler = spawn([*command, "-p", target.pid])
    for number in 1, 2:
        begun = wait_until(lambda: profile_facts(tmp_path / "run.gdbprof").duration)
        wait_until(lambda: profile_facts(tmp_path / "run.gdbprof").duration > begun + 2)  # noqa: B023
        assert len(list(tmp_path.glob("run.stall-*"))) == number - 1
        (tmp_path / "block").touch()
        wait_until((path := tmp_path / f"run.stall-{number}.txt").exists)
        assert "It waits to read fd 0, a pipe from" in path.read_text()
        assert "stdin.readline" not in path.read_text()
        target.stdin.write(b"\n")
        target.stdin.flush()
    assert profiler.wait() == 0 and profile_facts(tmp_path / "run.gdbprof").complete


def test_a_stall_behind_a_wrapper_is_dumped(spawn, tmp_path):
    record = [*GDBPROF, "record", "--no-native", "--dump-on-stall", "1", "-o", "run.gdbprof"]
    wrapper = "sh", "-c", '"$@"; true', "sh", sys.executable, "-c", "input()"
    profiler = spawn([*record, "--", *wrapper])
    names = "run.stall-*.txt"
    wait_until(lambda: any("(<string>:1)" in path.read_text() for path in tmp_path.glob(names)))
    profiler.communicate(b"\n")
    assert profiler.returncode == 0


def test_two_recorders_never_destroy_each_others_file(start, spawn, gdbprof, tmp_path):
    target = start("hanging.py", "stalls")
    record = ["record", "--no-native", "--idle", "-o", "run.txt", "-p", target.pid]
    first = spawn([*GDBPROF, *record])
    wait_for_stacks(tmp_path / "run.gdbprof")
    second = gdbprof(*record, "-d", "0.2")
    first.terminate()
    assert (second.returncode, first.wait()) == (0, 0) and "another gdbprof has" in second.stderr
    assert [profile_facts(path).complete for path in tmp_path.glob("run*.gdbprof")] == [True] * 2
    assert len(list(tmp_path.glob("run*.txt"))) == 2
