import itertools
import re
import shlex
import subprocess
import sys
import time

import pytest

PATIENCE = 60  # seconds; only a failing test waits this long
PROGRAM = r"""
import os, threading, time, zlib
def squeeze():
    while not os.path.exists("stop"):
        zlib.compress(os.urandom(1 << 20))
squeeze.__code__ = squeeze.__code__.replace(co_name="[red]squeeze\x1b[2J")
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
print("ready", flush=True)
squeeze()
raise SystemExit(3)
"""
TOP = [sys.executable, "-m", "gdbprof", "top", "--delay", "0.2"]


@pytest.fixture
def program(tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM)
    yield [sys.executable, "app.py"]
    (tmp_path / "stop").touch()


class Terminal:
    """A tmux server of the test's own."""

    def __init__(self, folder):
        self.folder = folder

    def tmux(self, *arguments):
        command = ["tmux", "-f", "/dev/null", "-S", "tmux", *arguments]
        return subprocess.check_output(command, cwd=self.folder, text=True)

    def run(self, argv):
        script = f"unset LINES COLUMNS; {shlex.join(map(str, argv))}; echo status $?;"
        script += " stty -a | grep -o .icanon; cat"
        self.tmux("new-session", "-d", "-x", "110", "-y", "50", "sh", "-c", script)

    def see(self, pattern, then=None):
        deadline = time.monotonic() + PATIENCE
        while not re.search(pattern, screen := self.tmux("capture-pane", "-p"), re.M):
            assert time.monotonic() < deadline, screen
            time.sleep(0.1)
        if then:
            self.tmux("send-keys", then)
        return screen


@pytest.fixture
def terminal(tmp_path):
    terminal = Terminal(tmp_path)
    yield terminal
    terminal.tmux("kill-server")


def test_top_shows_native_frames_and_threads_and_obeys_its_keys(spawn, program, terminal):
    target = spawn(program)
    target.stdout.readline()
    terminal.run([*TOP, "--idle", "-p", target.pid])
    terminal.see(r"in clock_nanosleep")
    terminal.see(r"\[red\]squeeze\\x1b\[2J \(app.py\)")
    # A name follows the seconds, or on a busy machine the share of CPU wait.
    terminal.see(r"[s%]  \S+ \(libz", then="l")
    terminal.see(r"[s%]  \[red.* \(app.py:5\)", then="n")
    terminal.see(r"(?s)\A(?!.*libz).*TotalTime", then="?")
    terminal.see("Reset the times", then="q")
    assert "\n icanon" in terminal.see("status 0\n.icanon")
    assert target.poll() is None


def test_a_commands_output_and_status_come_after_the_view(program, terminal, tmp_path):
    terminal.run([*TOP, "--", *program])
    assert "ready" not in terminal.see(r"[s%]  \S+ \(libz")
    (tmp_path / "stop").touch()
    terminal.see("^ready\nstatus 3")


def test_without_a_terminal_top_prints_plain_tables(spawn, program, tmp_path):
    top = spawn([*TOP, "--", *program])
    assert any(b"(libz" in line for line in itertools.islice(top.stdout, 2000))
    (tmp_path / "stop").touch()
    assert b"\x1b" not in top.stdout.read()
    assert top.wait() == 3
