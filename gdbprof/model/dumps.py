"""Every thread's stack at one moment, with what it waits for and how it crashed."""

from __future__ import annotations

import signal
from collections.abc import Mapping
from dataclasses import dataclass, field

from gdbprof.model.frames import Frame, Quality, Reason
from gdbprof.model.samples import Status, Thread
from gdbprof.model.snapshots import Task, Variable
from gdbprof.model.waits import Cycle, Wait


@dataclass(frozen=True, slots=True)
class ThreadDump:
    thread: Thread
    status: Status
    stack: tuple[Frame, ...]  # merged, root first, plumbing included
    quality: Quality
    reason: Reason | None
    locals: tuple[tuple[Variable, ...], ...]  # for each frame of `stack`, if they were asked for
    tasks: tuple[Task, ...]  # its event loop's tasks and its suspended greenlets, if asked for
    wait: Wait | None = None
    rank: int | None = None  # the process's rank in a parallel job


@dataclass(frozen=True, slots=True)
class Crash:
    pid: int
    tid: int
    signal: int
    cause: str = ""  # such as "nothing is mapped there"
    address: int | None = None  # of the fault
    instruction: str = ""
    place: str = ""  # the function that was running, with its file and line

    @property
    def signal_name(self) -> str:
        return signal_name(self.signal)


@dataclass(frozen=True, slots=True)
class Dump:
    threads: tuple[ThreadDump, ...]
    notes: tuple[str, ...] = ()
    source: Mapping[tuple[str, int], str] = field(default_factory=dict)  # by file and line
    cycles: tuple[Cycle, ...] = ()
    crash: Crash | None = None
    host: str = ""

    @property
    def is_deadlocked(self) -> bool:
        return any(cycle.is_deadlock for cycle in self.cycles)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
