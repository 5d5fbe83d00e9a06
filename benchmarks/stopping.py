"""How long a thread is held by a bare stop and resume: by an attached gdb, and by a seizure.

    python -m benchmarks.stopping

Nothing is copied. docs/evidence.md has the results.
"""

import contextlib
import os
import time
from pathlib import Path

from benchmarks.targets import held_back, program, running, spread
from gdbprof.linux import ptrace

WORKLOADS = Path(__file__).with_name("workloads.py")
ROUNDS, STOPS, GAP = 5, 60, 0.05


@contextlib.contextmanager
def attached_gdb(pid):
    argv = ["gdb", "-nx", "-q", "--interpreter=mi3", "--readnever", "-iex", "set auto-load off"]
    with running([*argv, "-iex", "set mi-async on", "-iex", "set non-stop on"]) as gdb:

        def ask(command, answer):
            gdb.stdin.write(command.encode() + b"\n")
            gdb.stdin.flush()
            assert any(line.startswith(answer) for line in gdb.stdout), "gdb has ended"

        def stop_and_resume():
            ask("-exec-interrupt", b"*stopped")
            ask("-exec-continue", b"*running")

        ask(f"-target-attach {pid}", b"*stopped")
        ask("-exec-continue", b"*running")
        yield stop_and_resume


@contextlib.contextmanager
def seizure(pid):
    interrupter = ptrace.Interrupter()

    def stop_and_resume():
        interrupter.interrupt(pid, pid)
        os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOWAIT)
        ptrace.release(ptrace.next_stop())

    yield stop_and_resume


@contextlib.contextmanager
def nothing(_):
    yield int


def milliseconds_held(way):
    with program(WORKLOADS, "nested", 1, 10) as target, way(target.pid) as stop_and_resume:
        before = held_back(target.pid)
        for _ in range(STOPS):
            stop_and_resume()
            time.sleep(GAP)
        return (held_back(target.pid) - before) * 1000 / STOPS


if __name__ == "__main__":
    for way in nothing, attached_gdb, seizure:
        print(f"{way.__name__}: {spread([milliseconds_held(way) for _ in range(ROUNDS)])} ms")
