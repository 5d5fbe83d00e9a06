"""The stand-in for py-spy: beside the real one, and under the programs that call it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from gdbprof.comparison.crosscheck.peers import PeerRequest, find_peer
from gdbprof.linux import proc
from gdbprof.model.errors import GdbprofError
from gdbprof.standin import script
from tests.live import machine
from tests.live.hangs import is_at_rest
from tests.live.ray_jobs import run_ray_job
from tests.live.watching import has_ended, wait_until

REAL = shutil.which("py-spy", path=os.path.dirname(sys.executable))


@pytest.fixture(scope="module")
def standin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("it's a folder")
    script.install(folder, "gdb", force=False)
    return folder / "py-spy"


@pytest.fixture
def on_path(standin):
    return os.environ | {"PATH": f"{standin.parent}:{os.environ['PATH']}"}


@pytest.fixture
def resting(start):
    target = start("spied.py")
    wait_until(lambda: is_at_rest(target.pid))
    return target


def output_of(program, *arguments, **options):
    argv = list(map(str, [program, *arguments]))
    done = subprocess.run(argv, capture_output=True, text=True, timeout=90, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def shape(data):
    """The keys at every level."""
    if isinstance(data, dict):
        return {key: shape(value) for key, value in data.items()}
    return shape(data[0]) if isinstance(data, list) and data else None


def test_a_dump_reads_as_the_real_ones(standin, resting):
    def both(*flags):
        return [output_of(each, "dump", "-p", resting.pid, *flags) for each in (standin, REAL)]

    ours, theirs = (re.sub("-{20,}", "--", text) for text in both("--subprocesses", "--locals"))
    assert ours == theirs
    assert "Parent Process" in ours and "limit: 7" in ours

    ours, theirs = map(json.loads, both("--json", "--locals", "--full-filenames"))
    assert shape(ours) == shape(theirs)
    for frame in (frame for thread in (*ours, *theirs) for frame in thread["frames"]):
        frame.update(is_entry=None, is_shim_entry=None)
        frame["locals"] = [{**each, "addr": None} for each in frame["locals"]]
    assert ours == theirs


def test_a_core_reads_as_the_process_did(standin, resting, tmp_path):
    output_of("gcore", "-o", tmp_path / "core", resting.pid)
    dumped = json.loads(output_of(standin, "dump", "-j", "-c", tmp_path / f"core.{resting.pid}"))
    wait_until(lambda: is_at_rest(resting.pid))
    assert dumped == json.loads(output_of(standin, "dump", "-j", "-p", resting.pid))


def test_each_format_reads_as_the_real_ones(standin, resting, tmp_path):
    def both(format):
        for program in standin, REAL:
            flags = "-d", 1, "-r", 20, "--idle", "--threads", "--subprocesses", "-f", format
            said = output_of(
                program, "record", "-p", resting.pid, "-o", "out", *flags, cwd=tmp_path
            )
            assert re.search(r"py-spy> Wrote .* to 'out'. Samples: \d+ Errors: 0\n", said)
            yield (tmp_path / "out").read_text()

    ours, theirs = ({line.rpartition(" ")[0] for line in t.splitlines()} for t in both("raw"))
    assert ours == theirs and len(ours) == 3

    ours, theirs = map(json.loads, both("speedscope"))
    assert shape(ours) == shape(theirs)
    assert [p["name"] for p in ours["profiles"]] == [p["name"] for p in theirs["profiles"]]
    assert sorted(map(str, ours["shared"]["frames"])) == sorted(
        map(str, theirs["shared"]["frames"])
    )

    ours, theirs = map(json.loads, both("chrometrace"))
    assert shape(ours) == shape(theirs)
    assert {event["name"] for event in ours} == {event["name"] for event in theirs}
    assert Counter(event["ph"] for event in ours) == dict.fromkeys("BE", len(ours) // 2)
    assert os.listdir(tmp_path) == ["out"]


def test_by_default_it_draws_the_running_python_frames(standin, start, tmp_path):
    target = start("spied.py", "busy")
    wait_until(
        lambda: sum(proc.stat(target.pid, t).state == "S" for t in proc.threads(target.pid)) == 2
    )
    output_of(standin, "record", "-p", target.pid, "-d", 1, cwd=tmp_path)
    [drawn] = tmp_path.iterdir()
    assert re.fullmatch(rf"{target.pid}-20\d\d-.*\.svg", drawn.name)
    assert "compute (spied.py:" in drawn.read_text()
    assert "builtin_sum" not in drawn.read_text()


def test_native_frames_need_no_stop_and_no_environment(standin, start, layers, tmp_path):
    """sudo gives it an environment of its own, and a caller's PYTHONPATH is not meant for it."""
    (tmp_path / "click.py").write_text("raise SystemExit(9)")
    target = start("sandwich.py", layers)
    flags = "--native", "--nonblocking", "-f", "raw", "-o", "out", "-d", 1, "--nolineno"
    bare = {"PATH": "/nowhere", "PYTHONPATH": ".", "XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"]}
    output_of(standin, "record", "-p", target.pid, *flags, cwd=tmp_path, env=bare)
    order = r"py_outer \(sandwich.py\);.*c_middle \(layers.c\);.*py_callback .*;c_leaf \(layers.c\)"
    assert re.search(order, (tmp_path / "out").read_text())


def test_a_watchdog_sees_itself_and_not_the_standin(on_path):
    """As SGLang and PyTorch do it."""
    watchdog = """
import os, gdbprof
gdbprof.allow_attach()
def watch():
    print(os.popen(f"py-spy dump --pid {os.getpid()} --native --subprocesses 2>&1").read())
watch()
"""
    said = output_of(sys.executable, "-c", watchdog, env=on_path)
    assert len(re.findall(r"^Process \d+", said, re.M)) == 1
    assert re.search(r"\(libc.*\n|\.c:\d+\)\n", said) and "    watch (<string>:5)\n" in said


def test_an_early_interrupt_still_gives_a_file(standin, resting, spawn, tmp_path):
    """dask-pyspy may send it while the stand-in is still importing."""
    flags = "--format", "speedscope", "--rate", 100, "--subprocesses", "--idle"
    spy = spawn([standin, "record", "--pid", resting.pid, "--output", "a.pyspy", *flags])

    def holds_signal():
        status = proc.status(spy.pid)
        is_held = int(status["SigBlk"], 16) & 1 << signal.SIGINT - 1
        is_caught = int(status["SigCgt"], 16) & 1 << signal.SIGTERM - 1
        return status["Name"].startswith("python") and (is_held or is_caught)

    wait_until(holds_signal)
    spy.send_signal(signal.SIGINT)
    assert b"Control-C pressed" in spy.stdout.read()
    assert spy.wait() == 0
    assert "profiles" in json.loads((tmp_path / "a.pyspy").read_text())


def test_exit_statuses_are_the_real_ones(standin, tmp_path):
    for arguments, status in [
        (["dump", "--pid", 2**22 + 1], 1),
        (["dump"], 2),
        (["record", "-p", 2**22 + 1, "-F", "--nolineno"], 1),
        (["record", "-f", "html", "-p", 2**22 + 1], 2),
        (["help", "dump"], 0),
    ]:
        runs = (
            subprocess.run([each, *map(str, arguments)], capture_output=True, cwd=tmp_path)
            for each in (standin, REAL)
        )
        assert [done.returncode for done in runs] == [status, status]


def test_a_commands_status_is_not_passed_on_and_a_duration_ends_it(standin, tmp_path):
    failing = sys.executable, "-c", "import time; time.sleep(0.5); raise SystemExit(7)"
    assert "process exited" in output_of(standin, "record", "-o", tmp_path / "a", "--", *failing)
    output_of(standin, "top", "--delay", 0.1, "--idle", "--", *failing)
    lasting = "sh", "-c", "echo pid $$; exec sleep 999"
    said = output_of(standin, "record", "-d", 1, "-o", tmp_path / "a", "--", *lasting)
    wait_until(lambda: has_ended(int(re.search(r"pid (\d+)", said)[1])))


def test_the_real_one_is_kept_and_is_what_crosscheck_runs(gdbprof, tmp_path, monkeypatch):
    (path := tmp_path / "bin" / "py-spy").parent.mkdir()
    path.symlink_to(REAL)
    refused = gdbprof("py-spy", "--install", "bin")
    assert (refused.returncode, path.resolve()) == (1, Path(REAL).resolve())
    assert "--force" in refused.stderr
    for flags in ["--force"], []:
        assert gdbprof("py-spy", "--install", "bin", *flags).returncode == 0
    assert script.is_standin(path) and not script.is_standin(REAL)

    monkeypatch.setenv("PATH", str(path.parent))
    assert os.path.samefile(find_peer(PeerRequest("py-spy")).program, REAL)
    with pytest.raises(GdbprofError, match="standing in"):
        find_peer(PeerRequest("py-spy", program=str(path)))


@pytest.mark.extended
@pytest.mark.timeout(900)
def test_pytorchs_debug_server_shows_native_frames(on_path, tmp_path):
    server = """
import http.client, socket, torch, gdbprof
gdbprof.allow_attach()
server = torch._C._distributed_c10d._WorkerServer("worker.socket")
def ask():
    client = http.client.HTTPConnection("localhost")
    client.sock = socket.socket(socket.AF_UNIX)
    client.sock.connect("worker.socket")
    client.request("POST", "/handler/pyspy_dump?nonblocking=1&native=1&subprocesses=1")
    response = client.getresponse()
    print(response.status, response.read().decode())
ask()
server.shutdown()
"""
    environment = on_path | {"PYTHONPATH": str(machine.packages(sys.executable, "torch"))}
    said = output_of(sys.executable, "-c", server, env=environment, cwd=tmp_path)
    assert said.startswith("200 Process ") and said.count("\nPython v") == 1
    assert re.search(r"sock_recv_into.*\n(.*\n)*    ask \(<string>:10\)", said), said


@pytest.mark.extended
@pytest.mark.timeout(900)
def test_rays_dashboard_shows_a_workers_native_and_python_frames(on_path, spawn, tmp_path):
    run_ray_job(spawn, "ray_dashboard.py", "ray[default]", on_path)
    stack, graph = ((tmp_path / name).read_text() for name in ("traceback", "cpu_profile"))
    assert re.search(r"PBKDF2.*\n(.*\n)*    Hasher.crunch \(ray_dashboard.py:\d+\)", stack), stack
    assert "PBKDF2" in graph and "Hasher.crunch" in graph and "<svg" in graph
