"""What the probe is asked to do, and the copies that it sends back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from gdbprof.linux.maps import Mapping
from gdbprof.model.frames import Frame, PythonStack
from gdbprof.model.samples import Process, Status

if TYPE_CHECKING:
    from gdbprof.stacks.unwind import Code


@dataclass(frozen=True, slots=True)
class Options:
    """What to sample, and how."""

    rate: float = 20.0
    duration: float | None = None
    idle: bool = False  # also sample threads that sleep
    native: bool = True
    subprocesses: bool = False
    tasks: bool = False  # also read asyncio tasks and suspended greenlets
    task_tree: bool = False  # give them as `Snapshot.tasks`, not as stacks
    locals: bool = False  # also read arguments and locals; never stored in a recording
    wait: bool = False  # accept a process that has no interpreter yet
    layout: str | None = None  # a file
    debug_dirs: tuple[str, ...] = ()
    debuginfod: bool = False
    gdb: str = "gdb"
    cache: bool = True


class Command(NamedTuple):
    """A program to start, with what it must inherit as if the shell had started it."""

    argv: tuple[str, ...]
    environment: dict[bytes, bytes]
    ignored_signals: tuple[int, ...]
    blocked_signals: tuple[int, ...]
    status_fd: int  # where its wait status is to be written


class Job(NamedTuple):
    options: Options
    pids: tuple[int, ...]  # the first is the target; others were followed by an earlier probe
    command: Command | None
    launched: bool  # the target is, or will be, a command that gdbprof started
    once: bool  # take one tick of every thread, and end
    after: Moment | None = None  # an earlier probe's last tick
    epoch: float | None = None  # the monotonic time at which an earlier probe began the run


class Moment(NamedTuple):
    tick: int
    time: float  # seconds since the run began


class Block(NamedTuple):
    start: int
    content: bytes


class NativeCopy(NamedTuple):
    registers: tuple[int | None, ...]  # cpu.REGISTERS; a sleeping thread shows only a few
    stacks: tuple[Block, ...]  # a second one if the thread is on an alternate stack
    truncated: bool  # the stack goes on beyond the copy


class Variable(NamedTuple):
    name: str
    value: str  # written as Python would, and cut short
    is_argument: bool


class Task(NamedTuple):
    """An asyncio task or a suspended greenlet."""

    address: int
    name: str
    frames: tuple[Frame, ...]  # only its own
    awaiter: int  # the address of the task that awaits it, or zero
    is_running: bool
    is_greenlet: bool = False


class Snapshot(NamedTuple):
    """One thread at one moment."""

    pid: int
    tid: int
    name: str
    status: Status  # `collecting` says only that the stack may hold the collector
    python: PythonStack
    native: NativeCopy | None
    # The ticks that it stands for: several, if it waited for a CPU and so could not move or stop.
    moments: tuple[Moment, ...] = ()
    pause: float = 0.0
    suspended: tuple[tuple[Frame, ...], ...] = ()  # tasks and greenlets that wait for their turn
    locals: tuple[tuple[Variable, ...], ...] = ()  # for each Python frame, root first
    tasks: tuple[Task, ...] = ()
    notes: tuple[str, ...] = ()  # what was left out


class Image(NamedTuple):
    """What a process has loaded. It holds for the snapshots that come after it."""

    process: Process
    mappings: tuple[Mapping, ...]  # the executable ones
    reader: int  # a live thread, through which /proc shows the process
    code: Code | None = None  # added by the controller, which opens the libraries


class Gone(NamedTuple):
    pid: int
    tid: int | None  # None for the whole process


class Note(NamedTuple):
    text: str


class Tick(NamedTuple):
    moment: Moment | None  # None for what arrives after the last tick
    missed: int  # ticks skipped just before this one
    events: list[Image | Snapshot | Gone | Note]
    unmoved: list[int]  # threads that are just as in their last snapshot


class Started(NamedTuple):
    pid: int
    epoch: float


class Ended(NamedTuple):
    time: float
    target_has_ended: bool
    exit_code: int | None  # the target's, if it has ended and the kernel would tell
