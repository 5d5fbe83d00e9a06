"""From a real run to the line at fault: source, pools, stalls, instructions and later names."""

import functools
import http.server
import os
import re
import shutil
import subprocess
import threading
import time

import pytest

import gdbprof as library
from tests.live import machine
from tests.live.profiles import Profile
from tests.live.watching import GDBPROF, wait_for_stacks, wait_until
from tests.recordings import raw_counts, report

pytestmark = pytest.mark.warm_gdb
JOB = """\
import ctypes, sys
def work(library):
    print("ready", flush=True)
    library.farm_out()  # the secret line
work(ctypes.CDLL(sys.argv[1]))
"""


def aged(path, seconds=60):
    os.utime(path, (time.time() - seconds,) * 2)
    return path


@pytest.fixture
def job(tmp_path, start):
    """A script and a C library in a folder of their own, running."""
    source = aged(shutil.copy(machine.PROGRAMS / "pooled.c", tmp_path))
    built = machine.compile_library(source, tmp_path / "libpooled.so", "-Wl,--build-id")
    (script := tmp_path / "job.py").write_text(JOB)
    return functools.partial(start, aged(script), built), script, built


def test_a_sleeping_callers_line_has_its_pools_work_without_any_flag(job, record):
    def has_line(profile):
        return "job.py:4" in report(profile.path, "--by", "mine")[0]

    profile = record(job[0](), has_line)
    printed = report(profile.path, "--source")[0]
    assert re.search(r"work \(job.py:4\)  → churn", printed)
    assert re.search(r"% +7      while \(!stop\)", printed) and "the secret line" in printed
    stacks = raw_counts(profile.path, "--attribute-workers")
    assert any(re.search(r"farm_out .*caller inferred\];churn", stack) for stack in stacks)
    assert not any("work" in stack for stack in raw_counts(profile.path, "--idle"))
    with library.open_recording(profile.path) as recording:
        assert not any(sample.status.state == "sleeping" for sample in recording.samples())


@pytest.mark.parametrize("flag", [False, True])
def test_source_text_enters_a_file_only_on_request(job, record, flag):
    start, script, _ = job
    path = record(start(), ["work"], count=1, idle=True, source=flag).path
    report(path, "-o", page := path.with_suffix(".html"))
    assert b"secret" not in page.read_bytes()
    assert (b"secret" in path.read_bytes()) is flag
    script.write_text("\n" + JOB)
    printed = report(path, "--source")[0]
    assert ("secret" in printed, "job.py has changed since the run" in printed) == (flag, not flag)


def test_a_file_that_was_edited_after_the_program_started_is_not_shown(job, record, gdbprof):
    start, script, _ = job
    target = start()
    wait_until(lambda: "| library.farm_out()" in gdbprof("dump", "-p", target.pid).stdout)
    assert "farm_out()" not in gdbprof("dump", "-p", target.pid, "--json").stdout
    script.write_text(JOB.replace("secret", "newer"))
    aged(script, -1)
    dumped = gdbprof("dump", "-p", target.pid).stdout
    printed = report(record(target, ["work"], count=1, idle=True, source=True).path, "--source")[0]
    assert "job.py has changed" in dumped and "job.py was written after" in printed
    assert "newer" not in dumped + printed


def test_each_instruction_has_its_samples(job, record):
    printed = report(record(job[0](), ["churn"]).path, "--disassemble", "churn")[0]
    rows = re.findall(r"^ *([\d.]+)% +\d+ +0x[0-9a-f]{1,5}  \w", printed, re.M)
    assert sum(map(float, rows)) > 80 and "churn (pooled.c:7)" in printed


@pytest.mark.parametrize("how", ["--debug-dir", "--debuginfod"])
def test_a_stripped_library_is_named_later_and_elsewhere(job, record, gdbprof, tmp_path, how):
    start, _, built = job
    notes = subprocess.check_output(["readelf", "-n", built], text=True)
    store = tmp_path / "store/buildid" / re.search(r"Build ID: (\w+)", notes)[1]
    store.mkdir(parents=True)
    subprocess.run(["objcopy", "--only-keep-debug", built, store / "debuginfo"], check=True)
    subprocess.run(["strip", built], check=True)
    before = record(start(), [r"libpooled.so\+0x\w+"], idle=True)
    built.unlink()
    serve = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "store")
    with http.server.HTTPServer(("127.0.0.1", 0), serve) as server:
        threading.Thread(target=server.serve_forever).start()
        variables = {"DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*"}
        where = [how, "store"] if how == "--debug-dir" else [how]
        done = gdbprof("symbolize", before.path, *where, "-o", "new", env=os.environ | variables)
        server.shutdown()
    assert "places in" in done.stderr and "libpooled.so" in done.stderr
    after = Profile(tmp_path / "new")
    assert after.stacks_with(r"churn \(pooled.c:7\)") and after.stacks_with(
        "work", r"farm_out \(pooled.c:15\)"
    )
    assert not after.matching(r"libpooled.so\+.*")
    for old, new in zip(before.stacks, after.stacks, strict=True):
        assert (old.sample.time, old.sample.quality) == (new.sample.time, new.sample.quality)


def stalls(path):
    printed = report(path, "--stalls", "0.25")[0]
    return [
        (
            re.search("kept (.*?) from", stall)[1],
            re.search(r"(asleep|running|healthy|greedy) \(|$", stall)[1],
        )
        for stall in printed.split("\nAt ")[1:]
    ]


@pytest.mark.parametrize(
    ("loop", "python"),
    [("asyncio", "3.8"), ("asyncio", "3.14"), ("uvloop", "3.11"), ("trio", "3.12")],
)
def test_a_loops_stalls_are_found_and_its_busy_turns_are_not(start, record, tmp_path, loop, python):
    packages = {} if loop == "asyncio" else {"PYTHONPATH": str(machine.packages(python, loop))}
    target = start("stalling.py", loop, python=python, env=os.environ | packages, gives_way=False)
    wanted = {("its event loop", "asleep"), ("its event loop", "running")}

    def has_all(profile):
        return len(profile.matching("healthy")) > 30 and wanted <= set(stalls(profile.path))

    found = set(stalls(record(target, has_all, native=False).path))
    assert found == wanted or (tmp_path / "slow").exists()


def test_keeping_the_gil_is_a_stall(start, record):
    target = start("stalling.py", "gil", gives_way=False)
    profile = record(target, lambda p: ("the GIL", "greedy") in stalls(p.path), native=False)
    assert "No event loop" in report(profile.path, "--stalls", "0.25")[0]


def test_a_prefork_master_is_told_to_follow_its_workers(spawn, tmp_path):
    forks = "import os, time; os.fork() and print('ready', flush=True); time.sleep(999)"
    target = spawn([machine.python(), "-c", forks])
    assert target.stdout.readline() == b"ready\n"
    command = [*GDBPROF, "record", "-io", "a.gdbprof", "-p", target.pid]
    profiler = spawn(command, stderr=subprocess.PIPE)
    wait_for_stacks(tmp_path / "a.gdbprof", count=25)
    profiler.terminate()
    assert b"a child process: record with -s" in profiler.stderr.read()
