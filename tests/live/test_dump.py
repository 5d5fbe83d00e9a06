"""`dump` and `explain`, on live and stopped processes, core files and recordings."""

import json
import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest

import gdbprof as library
from gdbprof.dumping.dump import take_dump
from gdbprof.linux import proc
from gdbprof.pipeline.options import Options
from tests.live.test_derived import unusual_library
from tests.live.watching import wait_until

CALLS = ["root", "descend", "descend", "c_middle", "py_bounce", "bottom"]


@pytest.fixture
def deep(start, layers):
    return lambda **options: start("deep.py", layers, 2, 1, **options)


def calls_of(thread):
    return [frame["name"] for frame in thread["frames"] if frame["name"] in CALLS]


def stop(target):
    target.send_signal(signal.SIGSTOP)
    threads = proc.threads(target.pid)
    wait_until(lambda: all(proc.stat(target.pid, tid).state == "T" for tid in threads))


@pytest.mark.quick
def test_dump_prints_each_thread_innermost_call_first(gdbprof, deep):
    target = deep()
    printed = gdbprof("dump", "-p", target.pid).stdout
    assert re.findall(rf"^    ({'|'.join(CALLS)}) ", printed, re.M) == CALLS[::-1]
    assert re.search(rf"Thread {target.pid}.*sleeping in futex", printed)
    assert "\x1b" not in printed


def test_a_stopped_process_stays_stopped(gdbprof, deep):
    target = deep()
    stop(target)
    assert os.waitpid(target.pid, os.WUNTRACED)[1]
    first, second = (json.loads(gdbprof("dump", "-j", "-p", target.pid).stdout) for _ in range(2))
    assert first == second
    assert [(each["state"], each["quality"]) for each in first["threads"]] == [
        ("stopped", "exact")
    ] * 2
    assert calls_of(first["threads"][1]) == CALLS
    wait_until(
        lambda: all(proc.stat(target.pid, tid).state == "T" for tid in proc.threads(target.pid))
    )
    assert os.waitpid(target.pid, os.WUNTRACED | os.WCONTINUED | os.WNOHANG) == (0, 0)


@pytest.mark.parametrize("python", ["3.9", pytest.param("3.15", marks=pytest.mark.extended)])
def test_stacks_are_the_same_uncached_in_a_core_and_in_gdbs_backtrace(
    gdbprof, deep, tmp_path, python
):
    target = deep(python=python)
    stop(target)

    def stacks(*arguments):
        printed = gdbprof("dump", "-j", "--interpreter-frames", *arguments).stdout
        return {each["tid"]: each["frames"] for each in json.loads(printed)["threads"]}

    live = stacks("-p", target.pid)
    assert stacks("-p", target.pid, "--no-cache") == live
    ours = {
        each.thread.tid: [(frame.sp, frame.location.offset % 4096) for frame in each.native.frames]
        for each in take_dump(target.pid, Options())[1]
    }
    script = tmp_path / "backtrace.py"
    script.write_text(GDBS_BACKTRACE)
    command = ["gdb", "-nx", "-batch", "-p", str(target.pid), "-x", script, "-ex", "gcore core"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    theirs = json.loads((tmp_path / "backtrace.json").read_text())
    assert ours == {int(tid): list(map(tuple, frames)) for tid, frames in theirs.items()}
    assert stacks("--core", "core") == live


GDBS_BACKTRACE = """
import json
gdb.execute("set backtrace past-main on")
found = {}
for thread in gdb.selected_inferior().threads():
    thread.switch()
    frame, frames = gdb.newest_frame(), found.setdefault(thread.ptid[1], [])
    while frame:
        if frame.type() == gdb.NORMAL_FRAME:
            frames.insert(0, (int(frame.read_register("sp")), (frame.pc() - bool(frames)) % 4096))
        frame = frame.older()
with open("backtrace.json", "w") as stream:
    json.dump(found, stream)
"""


@pytest.mark.quick
def test_the_core_of_a_crash(gdbprof, deep, tmp_path):
    limit = resource.getrlimit(resource.RLIMIT_CORE)[1]
    target = deep(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (limit, limit)))
    if "/" in Path("/proc/sys/kernel/core_pattern").read_text() or not limit:
        # This machine hands its cores to a service, so gcore has to stand in for the kernel.
        subprocess.run(["gcore", str(target.pid)], cwd=tmp_path, check=True, capture_output=True)
    target.send_signal(signal.SIGABRT)
    target.wait()
    (core,) = tmp_path.iterdir()
    dumped = json.loads(gdbprof("dump", "--json", "--core", core).stdout)
    assert calls_of(dumped["threads"][1]) == CALLS
    assert {each["quality"] for each in dumped["threads"]} == {"exact"}

    elsewhere = gdbprof("dump", "--core", core, "--root", tmp_path)
    assert (elsewhere.returncode, "--root DIR" in elsewhere.stderr) == (1, True)
    os.truncate(core, 30_000)
    cut = gdbprof("dump", "--core", core)
    assert cut.returncode == 1
    assert re.search("cut off|damaged", cut.stderr)
    assert "a program or a library" in gdbprof("dump", "--core", "/bin/sh").stderr


@pytest.mark.parametrize("python", ["3.9", "3.12"])
def test_explain_shows_the_address_that_proves_each_pairing(gdbprof, deep, tmp_path, python):
    printed = gdbprof("explain", "-p", deep(python=python).pid, "--save", "b.json").stdout
    if python == "3.9":
        proofs = re.findall(r"holds 0x(\w+) +│ frame object 0x(\w+)", printed)
        assert all(held == frame for held, frame in proofs)
    else:
        proofs = re.findall(r"owns 0x(\w+)\.\.0x(\w+) +│ anchor 0x(\w+)", printed)
        assert all(int(low, 16) <= int(at, 16) < int(high, 16) for low, high, at in proofs)
    assert len(proofs) >= 3
    assert "Pairing by count gives the same result." in printed
    assert printed.startswith(gdbprof("explain", "b.json").stdout)
    assert "deep.py 2 1" not in (tmp_path / "b.json").read_text()


@pytest.mark.x86_64
def test_explain_groups_a_recordings_doubts_by_reason(gdbprof, start, record, tmp_path):
    target = start("native/run_library.py", unusual_library(), "hidden_return")
    profile = record(target, [r"\[native callers unknown: no unwind data\]"])
    printed = " ".join(gdbprof("explain", profile.path).stdout.split())
    assert re.search(r"\d+ of \d+ samples \([\d.]+%\): no-unwind-data", printed)
    assert "-fasynchronous-unwind-tables" in printed
    assert "Pairing by count fails at <module> (run_library.py:17)" in printed


def test_the_library_records_reads_dumps_and_compares(deep, tmp_path):
    target, path = deep(), tmp_path / "a.gdbprof"
    facts = library.record(target.pid, path, rate=50, duration=0.5)
    with library.open_recording(path) as recording:
        assert recording.facts == facts
        assert {"bottom", "c_middle"} < {frame.name for frame in next(recording.samples()).stack}
    assert library.compare(path, path).verdict is not library.Verdict.DISAGREE
    assert library.dump(target.pid).threads[1].quality is library.Quality.EXACT
    assert library.record(["sh", "-c", "exit 3"], path).exit_code == 3
    with pytest.raises(library.GdbprofError, match="no process"):
        library.dump(99999999)
    assert all(getattr(library, name) for name in library.__all__)
