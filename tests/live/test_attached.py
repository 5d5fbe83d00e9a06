"""gdb drives: attached here, in a sandbox, through a gdbserver, and as the user's own."""

import contextlib
import os
import re
import select
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

import gdbprof as library
from gdbprof.engines.attached.debugger import Debugger
from gdbprof.gdb.mi import GdbLost
from gdbprof.linux import maps, proc
from gdbprof.linux.memory import LiveMemory
from tests.live import machine
from tests.live.hangs import CYCLE, is_at_rest
from tests.live.profiles import Profile
from tests.live.watching import (
    GDBPROF,
    answers,
    descendants_named,
    has_ended,
    is_untouched,
    wait_for_stacks,
    wait_until,
)

SANDWICH = ("py_outer", "c_middle", "py_callback", "c_leaf")


def served(pid):
    return f"| gdbserver --attach - {pid}"


def assert_true_sandwiches(profile):
    assert all(stack.is_exact for stack in profile.stacks_with(*SANDWICH))
    assert len(profile.matching(*SANDWICH)) == len(profile.matching("c_leaf"))


@pytest.fixture
def recorder(spawn, tmp_path):
    def recorder(*flags):
        argv = [*GDBPROF, "record", "-r", "50", "-o", "out.gdbprof", *flags]
        return spawn(argv, stderr=subprocess.PIPE), tmp_path / "out.gdbprof"

    return recorder


@pytest.mark.parametrize("victim", ["controller", "gdbprof-probe", "attached gdb"])
def test_killing_any_part_leaves_nothing_frozen(start, recorder, victim):
    target = start("restless.py", *["forgiving"] * (victim == "attached gdb"))
    profiler, recording = recorder("--engine", "gdb", "-s", "-r", "500", "-p", target.pid)
    wait_for_stacks(recording, count=20)
    ours = proc.descendants(profiler.pid)
    (probe,) = descendants_named(profiler.pid, "gdbprof-probe")
    if victim == "controller":
        profiler.kill()
    else:
        chosen = probe if victim == "gdbprof-probe" else descendants_named(probe, "gdb")[0]
        os.kill(chosen, signal.SIGKILL)
        wait_until(lambda: any("replaced" in note for note in Profile(recording).facts.notes))
        wait_for_stacks(recording, count=len(Profile(recording).stacks) + 20)
        profiler.send_signal(signal.SIGINT)
        assert profiler.wait() == 0
    wait_until(lambda: all(map(has_ended, ours)))
    wait_until(lambda: is_untouched(target.pid))
    assert answers(target)


WATCHED = """
import os, signal, subprocess, sys
from gdbprof.engines.attached.watchdog import Watchdog

frozen, users = map(int, sys.argv[1:])
watchdog = Watchdog(os.getpid())
for pid in frozen, users:
    watchdog.guard(pid)
watchdog.spare(users)
for pid in users, frozen:
    os.kill(pid, signal.SIGSTOP)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_watchdog_revives_what_we_froze_and_not_what_the_user_stopped(start, spawn):
    frozen, users = start("restless.py"), start("restless.py")
    assert spawn([GDBPROF[0], "-c", WATCHED, frozen.pid, users.pid]).wait() == -signal.SIGKILL
    assert answers(frozen)
    wait_until(lambda: proc.stat(users.pid).state == "T")


HOG = """
import os, time
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
end = time.monotonic() + 0.5
print(flush=True)
while time.monotonic() < end:
    pass
"""


def test_the_watchdog_revives_a_target_that_waits_long_for_a_cpu(spawn):
    """Until the thread runs, /proc shows nothing of the stop that gdb did not collect."""
    pinned = ["taskset", "-c", max(os.sched_getaffinity(0))]
    target = spawn([*pinned, "cat"], bufsize=0)
    wait_until(lambda: proc.stat(target.pid)[:2] == ("cat", "S"))
    with contextlib.closing(Debugger("gdb")) as debugger:
        debugger.attach(target.pid)
        wait_until(lambda: debugger.wait(0) or debugger.stops)
        debugger.resume(debugger.stops.popleft())
        wait_until(lambda: proc.stat(target.pid).state == "S")
        os.kill(debugger.gdb.pid, signal.SIGSTOP)
        wait_until(lambda: proc.stat(debugger.gdb.pid).state == "T")
        target.send_signal(signal.SIGSTOP)
        wait_until(lambda: proc.stat(target.pid).state == "t")
        assert spawn([*pinned, machine.python(), "-c", HOG]).stdout.readline()
    target.stdin.write(b"\n")
    wait_until(lambda: select.select([target.stdout], [], [], 0)[0])


def test_gdb_does_not_wait_for_a_vfork_whose_child_it_holds(spawn, tmp_path):
    """The child opens a FIFO before its exec, so the parent stays in vfork."""
    os.mkfifo(tmp_path / "gate")
    program = (
        "import os; gate = os.POSIX_SPAWN_OPEN, 0, 'gate', os.O_RDONLY, 0\n"
        "os.posix_spawnp('true', ['true'], {}, file_actions=[gate])"
    )
    target = spawn([machine.python(), "-c", program])
    (child,) = wait_until(lambda: proc.descendants(target.pid))
    with contextlib.closing(Debugger("gdb")) as debugger:
        debugger.attach(child)
        with pytest.raises(BlockingIOError):
            debugger.attach(target.pid)
    (tmp_path / "gate").write_text("")
    assert target.wait() == 0


def test_a_gdb_that_fails_an_assertion_leaves_no_core_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with contextlib.closing(Debugger("gdb")) as debugger, pytest.raises(GdbLost):
        debugger.gdb.console("maintenance internal-error on purpose", 30)
    assert list(tmp_path.iterdir()) == []


def test_gdb_leaves_no_breakpoint_in_the_target(start, recorder, layers):
    """By default it puts one into the loader, which kills the target once gdb has died."""
    target = start("sandwich.py", layers)
    wait_for_stacks(recorder("--engine", "gdb", "-p", target.pid)[1], *SANDWICH)
    assert not is_untouched(target.pid)
    code = [m for m in maps.parse_code(proc.read_file(f"/proc/{target.pid}/maps")) if m.inode]
    assert any("/ld-" in mapping.path for mapping in code)
    for start_at, end, offset, _, path, _ in code:
        loaded = LiveMemory(target.pid).read_some(start_at, end - start_at)
        assert loaded.startswith(Path(path).read_bytes()[offset : offset + end - start_at]), path


def in_sandbox(script, folder):
    """What a shell script prints in gVisor, which sees our files but keeps what it writes."""
    runsc = "runsc", f"--root={folder / 'state'}", "--network=none", "--ignore-cgroups", "do"
    with open(folder / "output", "w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        argv = [*runsc, "sh", "-c", f"exec 2>&1; {script}"]
        subprocess.run(argv, timeout=240, check=False, **streams)
    return (folder / "output").read_text()


def once_ready(program, command):
    """A script that starts the program, and runs the command once that has printed a line."""
    return (
        f"mkfifo /tmp/ready; {shlex.join(map(str, program))} > /tmp/ready &"
        f" read line < /tmp/ready; {command}"
    )


def test_a_sandbox_needs_no_flag(layers, tmp_path):
    program = [machine.python(), "-B", machine.PROGRAMS / "steady_sandwich.py", layers]
    record = shlex.join([*GDBPROF, "record", "-d", "3", "-f", "raw", "-o", "/tmp/out.txt"])
    said = in_sandbox(once_ready(program, f"{record} -p $!; cat /tmp/out.txt"), tmp_path)
    assert re.search(r"Engine +gdb.*\n +since .*gVisor", said), said
    assert re.search(r"[1-9]\d* exact, 0 ordered, 0 partial", said), said
    assert re.search(";".join(rf"{name} \(.*" for name in SANDWICH), said), said


def test_a_deadlock_in_a_sandbox_is_told_by_its_names(tmp_path):
    """`--check` succeeds until the threads have reached their deadlock."""
    program = [machine.python(), "-B", machine.PROGRAMS / "hanging.py", "locks"]
    dump = shlex.join([*GDBPROF, "dump", "--check", "--no-native"])
    said = in_sandbox(once_ready(program, f"while {dump} -p $!; do :; done"), tmp_path)
    assert f"Deadlock: {CYCLE}." in said


@pytest.fixture
def elsewhere(spawn, layers, tmp_path):
    """A sandwich with other pids and mounts. Here, another library lies at its library's path."""
    folder = tmp_path / "app dir"
    folder.mkdir()
    decoy = machine.compile_library("stuck.c", folder / "liblayers.so")
    script = 'mount -t tmpfs none "$1" && cp "$2" "$1" && shift 2 && exec "$@"'
    program = [machine.python(), "-B", machine.PROGRAMS / "steady_sandwich.py", decoy]
    apart = ["unshare", "--mount-proc", "--pid", "--fork", "--kill-child"]
    holder = spawn([*apart, "sh", "-c", script, "sh", folder, layers, *program])
    assert holder.stdout.readline() == b"ready\n"
    (pid,) = proc.descendants(holder.pid)
    return pid, f"| nsenter --mount --pid --target {pid} gdbserver --attach - 1"


def test_a_remote_is_read_over_the_wire_and_its_files_are_kept(elsewhere, recorder, gdbprof):
    pid, remote = elsewhere
    profiler, recording = recorder("--remote", remote)
    wait_for_stacks(recording, *SANDWICH, count=20)
    profiler.send_signal(signal.SIGINT)
    assert profiler.wait() == 0
    profile = Profile(recording)
    assert_true_sandwiches(profile)
    assert {stack.sample.thread.process.pid for stack in profile.stacks} == {1}
    wait_until(lambda: is_untouched(pid))
    again = gdbprof("dump", "-v", "--remote", remote)
    assert "c_middle (layers.c:13)" in again.stdout
    assert "fetching" not in again.stderr


def test_a_root_spares_the_fetching_but_only_of_the_same_files(elsewhere, gdbprof, tmp_path):
    env = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    done = gdbprof("dump", "-v", "--root", "/", "--remote", elsewhere[1], env=env)
    assert "c_middle (layers.c:13)" in done.stdout
    assert {os.path.basename(name) for name in re.findall("fetching (.*)", done.stderr)} == {
        "liblayers.so"
    }


def test_the_library_reaches_a_gdbserver_on_loopback(start, spawn):
    """These threads are in calls that the kernel restarts, so an attach does not move them."""
    target = start("spied.py")
    wait_until(lambda: is_at_rest(target.pid))
    server = spawn(["gdbserver", "--once", "--attach", "127.0.0.1:0", target.pid], stderr=-1)
    lines = iter(server.stderr.readline, b"")
    port = next(int(line.split()[-1]) for line in lines if b"Listening" in line)
    taken = library.dump(library.Remote(f"127.0.0.1:{port}"))
    assert server.wait() == 0
    main, consumer = ({frame.name for frame in each.stack} for each in taken.threads)
    assert {"main", "os_read"} <= main and {"consume", "get", "wait"} <= consumer
    assert [each.quality for each in taken.threads] == ["exact", "exact"]


def test_a_lost_connection_ends_with_a_whole_recording(start, recorder, layers):
    profiler, recording = recorder("--remote", served(start("sandwich.py", layers).pid))
    wait_for_stacks(recording, *SANDWICH, count=5)
    os.kill(descendants_named(profiler.pid, "gdbserver")[0], signal.SIGKILL)
    assert profiler.wait() == 1
    assert b"connection to the remote process was lost" in profiler.stderr.read()
    assert Profile(recording).facts.complete
    assert_true_sandwiches(Profile(recording))


def test_a_program_that_gdbserver_starts_survives_its_first_stop(recorder, layers):
    program = f"{machine.python()} -B {machine.PROGRAMS / 'sandwich.py'} {layers}"
    profiler, recording = recorder("--wait", "--remote", f"| gdbserver - {program}")
    pid = wait_for_stacks(recording, *SANDWICH).stacks[0].sample.thread.process.pid
    try:
        profiler.send_signal(signal.SIGINT)
        assert profiler.wait() == 0
        wait_until(lambda: is_untouched(pid))
    finally:
        os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("exit_code", [3, -signal.SIGTERM])
def test_a_remote_process_that_ends_leaves_its_exit_code(spawn, recorder, exit_code):
    """The process has left /proc well before gdb hears of its end."""
    program = "import os; os.write(1, b'\\n'); os.read(0, 1); os._exit(3)"
    target = spawn([machine.python(), "-c", program])
    target.stdout.readline()
    remote = f"{served(target.pid)} | {machine.python()} {machine.PROGRAMS / 'late_link.py'}"
    profiler, recording = recorder("--idle", "--no-native", "--root", "/", "--remote", remote)
    wait_for_stacks(recording, count=5)
    if exit_code < 0:
        target.terminate()
    else:
        target.stdin.close()
    status, facts = profiler.wait(), Profile(recording).facts
    assert (status, facts.exit_code, facts.complete) == (0, exit_code, True)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["| echo no such pod >&2"], "no such pod"),
        (["a\nshell touch sprung"], "is not a remote target"),
        (["| true", "-s"], "--subprocesses cannot be used with --remote"),
    ],
)
def test_a_remote_that_cannot_be_had_is_refused(gdbprof, tmp_path, flags, words):
    done = gdbprof("record", "--remote", *flags)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert words in done.stderr


@pytest.mark.parametrize("is_remote", [False, True])
def test_verify_finds_our_unwinding_equal_to_gdbs(start, gdbprof, layers, is_remote):
    pid = start("steady_sandwich.py", layers).pid
    done = gdbprof(
        "explain", "--verify", *(["--remote", served(pid)] if is_remote else ["-p", pid])
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r": \d\d frames agree\n", done.stdout), done.stdout
    assert re.search(r"(\w{12})  c_middle +\1  c_middle", done.stdout)
    wait_until(lambda: is_untouched(pid))


@pytest.fixture
def in_gdb(gdbprof, tmp_path):
    def in_gdb(*commands, gdb="gdb", arguments=()):
        lines = [gdbprof("gdbinit").stdout.strip(), *commands]
        argv = [
            gdb,
            "-nx",
            "-batch",
            *(word for line in lines for word in ("-ex", line)),
            *arguments,
        ]
        done = subprocess.run(
            list(map(str, argv)), capture_output=True, text=True, cwd=tmp_path, timeout=240
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr

    return in_gdb


def assert_numbered_as_gdb_does(said):
    found = re.findall(r"^#(\d+) +(\w+) \([\w.]+:\d+\)$", said, re.MULTILINE)
    assert [name for _, name in found if name in SANDWICH][:4] == list(reversed(SANDWICH)), said
    numbers = {name: number for number, name in found}
    assert re.search(rf"^#{numbers['c_middle']} +0x\w+ in c_middle \(", said, re.MULTILINE)
    loop = rf"^#{numbers['py_outer']} +(0x\w+ in )?_PyEval_EvalFrameDefault"
    assert re.search(loop, said, re.MULTILINE)


@pytest.mark.parametrize("name", [pytest.param("gdb-10", marks=pytest.mark.x86_64), "gdb-newest"])
def test_the_users_gdb_shows_merged_stacks_at_a_breakpoint(in_gdb, layers, name):
    program = [machine.python(), "-B", machine.PROGRAMS / "sandwich.py", layers]
    said = in_gdb(
        *("gdbprof bt", "set breakpoint pending on", "break c_leaf", "run", "up 2"),
        *("gdbprof bt", "gdbprof explain", 'print $_gdb_setting_str("width")', "frame", "bt"),
        gdb=machine.TOOLS / name / "bin/gdb",
        arguments=["--args", *program],
    )
    assert "There is no process." in said
    assert_numbered_as_gdb_does(said)
    assert re.search(r"\$1 = .*\n#2 ", said), "the selected frame has moved"
    assert "Pairing by count" in said


def test_the_users_gdb_reads_a_remote_and_a_core(in_gdb, start, layers):
    pid = start("sandwich.py", layers).pid
    stop = ["break c_leaf", "continue", "delete"]
    said = in_gdb(
        *("set sysroot /", f"target remote {served(pid)}", *stop, "gdbprof bt all", "bt", "detach")
    )
    assert_numbered_as_gdb_does(said)
    in_gdb(*stop, "gcore core", arguments=["-p", pid])
    assert_numbered_as_gdb_does(in_gdb("gdbprof bt", "bt", arguments=[machine.python(), "core"]))


def test_the_users_gdb_shows_locals_after_a_crash(in_gdb):
    crash = (
        "import ctypes\n"
        "def inner(address): ctypes.string_at(address)\n"
        "def outer(word): return list(map(inner, [8]))\n"
        "outer('h\u00e9')"
    )
    said = in_gdb(
        *("run", "gdbprof locals", "echo ---\\n", "gdbprof locals all"),
        arguments=["--args", "/usr/bin/python3.11", "-c", crash],
    )
    nearest, everything = said.split("---\n")
    assert "address = 8  (argument)" in nearest
    assert "word =" not in nearest
    assert "word = 'h\u00e9'" in everything


def test_a_stop_within_a_vfork_freezes_nothing(spawn, record, tmp_path):
    """Much of this program's time is in vfork, while another thread sleeps."""
    program = (
        "import os, subprocess, threading\n"
        "threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
        "print(flush=True); input()\n"
        "for _ in range(600): subprocess.run(['true'], check=True)"
    )
    target = spawn([machine.python(), "-c", program])
    target.stdout.readline()

    def begin_once_sampled(seen):
        if seen.facts.ticks and not target.stdin.closed:
            target.stdin.write(b"\n")
            target.stdin.close()
        return target.poll() is not None

    profile = record(target, begin_once_sampled, engine="gdb", native=False, rate=300)
    assert target.wait() == 0
    assert not any("replaced" in note for note in profile.facts.notes)


@pytest.mark.x86_64
def test_a_gdb_that_would_freeze_the_target_is_not_attached(start, gdbprof, layers):
    target, old = start("sandwich.py", layers), machine.TOOLS / "gdb-10/bin/gdb"
    done = gdbprof("dump", "--engine", "gdb", "--gdb", old, "-p", target.pid)
    assert done.returncode == 1 and "needs gdb 12 or later" in done.stderr
    assert is_untouched(target.pid)
