"""`gdbprof.profile` at its edges, and labels on every kind of stack."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.live import machine
from tests.live.installs import PACKAGES, ROOT
from tests.live.profiles import Profile
from tests.live.watching import has_ended, wait_until
from tests.recordings import report

PRELUDE = """
import gdbprof, os, sys, threading, time
from gdbprof.linux import proc
def before(): time.sleep(0.3)
def inside(): time.sleep(0.5)
def after(): time.sleep(0.3)
def family(run): return [run._recorder.pid, *proc.descendants(run._recorder.pid)]
def has_children():
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True
def is_sampled(run):
    sum(range(1_000_000))
    with gdbprof.open_recording(run.recording) as recording:
        return sum("is_sampled" in str(each.stack) for each in recording.samples()) >= 20
"""


@pytest.fixture
def program(tmp_path):
    def program(text, status=0, first="", prefix=(), **variables):
        (tmp_path / "app.py").write_text(first + PRELUDE + text)
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 120}
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        done = subprocess.run([*prefix, sys.executable, "app.py"], env=environment, **options)
        assert done.returncode == status, done.stderr
        return done

    return program


def test_it_covers_the_region_alone_and_leaves_nothing(program, tmp_path):
    done = program("""
threading.Thread(target=time.sleep, args=[99], daemon=True, name="other").start()
files = os.listdir("/proc/self/fd")
before()
try:
    with gdbprof.profile("run.txt", idle=True, rate=200) as run:
        inside()
        print(*family(run))
        raise KeyError
except KeyError:
    after()
assert threading.active_count() == 2 and os.listdir("/proc/self/fd") == files
""")
    assert len(done.stdout.split()) >= 2  # the recorder and its probe; gdb only if it was needed
    wait_until(lambda: all(has_ended(int(pid)) for pid in done.stdout.split()))
    profile, text = Profile(tmp_path / "run.gdbprof"), (tmp_path / "run.txt").read_text()
    assert profile.stacks_with("inside") and profile.facts.complete and not profile.facts.children
    assert not any(word in text for word in ("before", "after", "region.py", "socket.py"))
    assert {stack.sample.thread.name for stack in profile.stacks} == {"MainThread", "other"}
    assert all(stack.is_exact for stack in profile.stacks_with("inside"))


def test_a_fork_neither_stops_it_nor_keeps_it_alive(program, tmp_path):
    program("""
with gdbprof.profile("run.gdbprof", idle=True):
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        inside()
""")
    assert Profile(tmp_path / "run.gdbprof").stacks_with("inside")


def test_the_files_are_completed_if_the_program_dies(program, tmp_path):
    done = program(
        """
print(*family(gdbprof.profile("run.html", idle=True).start()), flush=True)
inside()
os.kill(os.getpid(), 9)
""",
        status=-9,
    )
    wait_until(lambda: all(has_ended(int(pid)) for pid in done.stdout.split()))
    assert Profile(tmp_path / "run.gdbprof").facts.complete and (tmp_path / "run.html").exists()


def test_a_mistake_raises_before_the_region_runs(program):
    done = program("""
for arguments in {"path": "app.py/run.html"}, {"rate": 0}, {"mine": "("}:
    try:
        with gdbprof.profile(**arguments):
            print("ran")
    except gdbprof.GdbprofError as error:
        print(error.problem)
assert not proc.descendants(os.getpid())
""")
    assert [line.split()[1] for line in done.stdout.splitlines()] == ["write", "rate", "pattern"]


@pytest.mark.parametrize("python", ["3.8", "3.11", "3.13", "3.14t"])
def test_each_sample_has_the_labels_of_its_own_thread_or_task(start, record, python):
    expected = {"is_none": {}, "is_thread": {"who": "thread"}, "is_waiting": {"who": "waiting"}}
    for name in "ab":
        expected[f"is_{name}"] = {"who": name, "count": "7", "thing": "<object>", "step": "inner"}

    def has_all(profile):
        return all(len(profile.matching(name)) >= 15 for name in expected)

    target = start("labelled.py", python=python)
    profile = record(target, has_all, native=False, idle=True, tasks=True)
    for name, labels in expected.items():
        assert all(stack.sample.labels == labels for stack in profile.stacks_with(name)), name
    report(profile.path, "-o", output := profile.path.with_suffix(".pb.gz"))
    tags = subprocess.check_output(["go", "tool", "pprof", "-tags", output], text=True)
    assert "who:" in tags and ": waiting" in tags


def test_the_program_gets_no_child_and_no_signal_and_its_pipes_still_end(program):
    """Not even as a subreaper, which adopts the orphans of its descendants."""
    program("""
import signal
from gdbprof.embedded import permission
signals = []
signal.signal(signal.SIGCHLD, lambda *_: signals.append(1))
permission.prctl(36, 1)
reading, writing = os.pipe()
os.set_inheritable(writing, True)
with gdbprof.profile("run.gdbprof", native=False):
    assert not has_children() and permission.read_setting(37) == 1
    os.close(writing)
    assert os.read(reading, 1) == b""
assert not has_children() and not signals
""")


def test_a_containers_first_process_is_left_with_no_zombie(program):
    namespace = "unshare", "--pid", "--fork", "--mount-proc"
    text = "with gdbprof.profile('run.gdbprof', native=False): assert os.getpid() == 1\n"
    program(text + "assert not has_children()", prefix=namespace)


def test_nothing_is_raised_once_the_region_has_begun(program, tmp_path):
    """Not even where warnings are errors."""
    done = program(
        """
with gdbprof.profile("empty.html", rate=0.001, native=False) as run:
    pass
assert run.output.exists()
with gdbprof.profile("killed.html", native=False) as run:
    os.kill(run._recorder.pid, 9)
assert "killed" in run.error.problem
with gdbprof.profile("blocked.html", native=False) as run:
    os.mkdir("blocked.html")
assert "blocked.html" in run.error.problem
with gdbprof.profile("closed.gdbprof", native=False) as run:
    os.closerange(3, 99)
    own = [os.open(os.devnull, os.O_RDONLY) for _ in range(9)]
assert "closed the descriptor" in run.error.problem and all(map(os.fstat, own))
""",
        PYTHONWARNINGS="error",
    )
    assert "killed.html is incomplete" in done.stderr and "Traceback" not in done.stderr


def test_stop_may_be_called_by_many_at_once(program):
    """Each thread returns only when the files are there. A signal's handler must not hang."""
    program("""
import signal
run, seen = gdbprof.profile("run.html", native=False).start(), []
def stop():
    run.stop()
    seen.append(run.output.exists())
threads = [threading.Thread(target=stop) for _ in range(3)]
signal.signal(signal.SIGALRM, lambda *_: run.stop())
signal.setitimer(signal.ITIMER_REAL, 0.01)
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
assert seen == [True] * 3
run.start()
signal.setitimer(signal.ITIMER_REAL, 0.01)
run.stop()
""")


PATCHES = {
    "gevent": "import gevent.monkey; gevent.monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
    "settings": "import signal, socket; socket.setdefaulttimeout(0.001)\n"
    "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
}


@pytest.mark.parametrize("patch", PATCHES)
def test_patched_sockets_and_odd_settings_do_not_end_it_early(program, patch):
    """The other thread, which is a greenlet under the patches, runs on while the profile starts."""
    text = """
turns = []
def count():
    while True:
        time.sleep(0.01)
        turns.append(1)
threading.Thread(target=count, daemon=True).start()
with gdbprof.profile("run.gdbprof", native=False) as run:
    assert turns
    while not is_sampled(run):
        pass
assert not run.error
"""
    packages = machine.packages(sys.executable, "gevent", "eventlet")
    program(text, first=PATCHES[patch], PYTHONPATH=packages)


def test_under_uwsgi_whose_executable_is_not_python(tmp_path):
    for source, place in PACKAGES.items():
        shutil.copytree(ROOT / source, tmp_path / "site" / place)
    text = """
assert "uwsgi" in sys.executable
with gdbprof.profile("run.gdbprof", native=False) as run:
    while not is_sampled(run):
        pass
os._exit(7)
"""
    (tmp_path / "app.py").write_text(PRELUDE + text)
    paths = "--pythonpath", sysconfig.get_path("purelib"), "--pythonpath", tmp_path / "site"
    command = ["uwsgi-core", "--plugin", "python3", "--socket", "socket", "--need-app", *paths]
    command += ["--wsgi-file", "app.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 7, done.stderr


def test_a_frozen_program_uses_the_installed_command(program, tmp_path):
    (tmp_path / "gdbprof").write_text(f'#!/bin/sh\nexec {sys.executable} -Im gdbprof "$@"')
    (tmp_path / "gdbprof").chmod(0o755)
    text = """
sys.frozen, sys.executable, path = True, "/bin/false", os.environ["PATH"]
os.environ["PATH"] = "/missing"
try:
    gdbprof.profile("run.html").start()
except gdbprof.GdbprofError as error:
    print(error.remedy)
os.environ["PATH"] = f"{os.getcwd()}:{path}"
with gdbprof.profile("run.html", native=False) as run:
    pass
assert run.output.exists()
"""
    assert "on PATH" in program(text).stdout


def test_the_magic_runs_what_was_typed_with_the_callers_locals(program, tmp_path):
    program(
        """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell('''%load_ext gdbprof
n = 5
def f(x):
    y = %gdbprof {n}, [f"{n}$n" for n in range(2)], [x + step for step in (1, 2)]
    return y
found = f(1)''').raise_error()
assert shell.user_ns["found"] == ({5}, ["0$n", "1$n"], [2, 3]) and "x" not in shell.user_ns
""",
        IPYTHONDIR=tmp_path,
    )
