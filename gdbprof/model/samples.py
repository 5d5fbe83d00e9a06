"""Samples, and the facts about the run and the processes that they came from."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, IntFlag
from typing import NamedTuple

from gdbprof.model.causes import Cause
from gdbprof.model.frames import Frame, Quality, Reason


class State(str, Enum):
    RUNNING = "running"  # on a CPU, or waiting for one
    SLEEPING = "sleeping"
    UNINTERRUPTIBLE = "uninterruptible"
    STOPPED = "stopped"
    SUSPENDED = "suspended"  # not a thread's stack, but a task or greenlet that waits for its turn


class Gil(str, Enum):
    HELD = "held"
    WAITING = "waiting"
    NEITHER = "neither"
    ABSENT = "absent"  # a free-threaded interpreter, running without one
    UNKNOWN = "unknown"  # no interpreter, or a build that does not show its GIL


class Status(NamedTuple):
    """What a thread was doing when it was sampled."""

    state: State = State.RUNNING
    syscall: str = ""
    gil: Gil = Gil.UNKNOWN
    collecting: bool = False
    waits_for_cpu: bool = False  # it is `running`, but another thread has the CPU


class Trait(IntFlag):
    """How a sample relates to the samples around it."""

    BYSTANDER = 1  # a sleeper that was not asked for, kept to explain a thread pool or a stall
    IN_TURN = 2  # its thread's event loop has come out of a poll, and not yet gone back
    SAME_TURN = 4  # the loop has also not polled since the thread's last sample
    SAME_HOLD = 8  # it holds the GIL, which no other thread has had since the thread's last sample


NO_TRAITS = Trait(0)


class Span(NamedTuple):
    """One execution of a labelled block."""

    pairs: tuple[tuple[str, str], ...]
    began: int  # microseconds since the run began; in a snapshot, the target's nanoseconds


Spans = tuple[Span, ...]  # the outermost first


def labels_of(spans: Spans) -> dict[str, str]:
    return {key: value for span in spans for key, value in span.pairs}


@dataclass(frozen=True, slots=True)
class Process:
    """One program in one process. After an exec the same pid is a new `Process`."""

    pid: int
    command: str
    parent: int = 0
    python: str = ""  # such as "3.11.7 debug"; empty while there is no interpreter
    layout: str = ""  # where the interpreter's layout came from


def redacted(command: str) -> str:
    """Shorten a command to its program, and the script or module that it runs."""
    found = re.match(r"[^ ]*(?: -m [\w.]+(?= |$)| [^ =-][^ =]*\.py(?= |$))?", command)
    kept = found[0] if found else ""
    return command if kept == command else f"{kept} [redacted]"


@dataclass(frozen=True, slots=True)
class Thread:
    process: Process
    tid: int
    name: str = ""


@dataclass(frozen=True, slots=True)
class Sample:
    time: float  # seconds since the run began
    tick: int  # samples of one tick show one moment
    thread: Thread
    status: Status
    stack: tuple[Frame, ...]  # merged, root first, plumbing included
    quality: Quality
    reason: Reason | None
    pause: float  # seconds that the thread lost to this sample, stopped or preempted
    weight: float = 0.0  # seconds of the thread's or the task's time that it stands for
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    cause: Cause | None = None  # what it waited for, if that is known


@dataclass(frozen=True, slots=True)
class RunFacts:
    """How a recording was made, and how far it has come."""

    rate: float
    started: float = 0.0  # Unix time
    duration: float = 0.0
    ticks: int = 0  # delivered
    missed: int = 0  # skipped because the probe was late or the unwinder behind
    host: str = ""
    rank: int | None = None  # in an MPI or Slurm job
    version: str = ""  # of gdbprof
    idle: bool = False  # sleeping threads were sampled; those that hold or want the GIL always are
    native: bool = True
    subprocesses: bool = False
    tasks: bool = False
    complete: bool = False  # false while it is being written, and after a SIGKILL
    exit_code: int | None = None  # the target's, if it ended; -N for signal N
    notes: tuple[str, ...] = ()  # what a reader of the profile should know
    engine: str = "ptrace"
    cut_calls: int = 0  # system calls of the target's that a stop ended early
    children: int = 0  # Python processes of the target's that were not followed
    group_by: tuple[str, ...] = ()  # the labels by which reports group stacks by default
    piece: int = 0  # the file's number in a run with --rotate, from 1
    waits: bool = False  # what sleepers waited for was looked up
    memory: bool = False  # stacks were also sampled where memory grew

    @property
    def achieved_rate(self) -> float:
        due = self.ticks + self.missed
        return self.rate * self.ticks / due if due else 0.0

    @property
    def period(self) -> float:
        """The mean time between delivered ticks. A sample has its own `weight`."""
        return 1 / (self.achieved_rate or self.rate)
