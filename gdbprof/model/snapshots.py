"""What an engine yields: snapshots of threads, and the events around them."""

from __future__ import annotations

from typing import NamedTuple

from gdbprof.model.causes import Cause
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import Frame, PythonStack, Reason
from gdbprof.model.growth import Release, Resident, Touch
from gdbprof.model.mappings import Mapping
from gdbprof.model.samples import Process, Spans, State, Status
from gdbprof.model.sources import Home
from gdbprof.model.waits import Blockage


class Moment(NamedTuple):
    tick: int
    time: float  # seconds since the run began


class ThreadContext(NamedTuple):
    """What the kernel knows of a thread that holds still."""

    state: State
    registers: tuple[int | None, ...]  # in the architecture's order
    syscall: str  # the one that it is in, if any
    futex: int | None  # the address that it sleeps on
    thread_pointer: int  # pthread_self(); zero if unknown
    stack_range: range | None  # the addresses of its own stack
    waits_for_cpu: bool = False
    result: int | None = None  # of its system call, if it was stopped while returning


class Block(NamedTuple):
    start: int
    content: bytes


class Registered(NamedTuple):
    """An object file that a JIT has registered for debuggers."""

    code: tuple[range, ...]
    packed: bytes  # the file, compressed by zlib


class NativeCopy(NamedTuple):
    registers: tuple[int | None, ...]  # in the architecture's order; a sleeper shows only a few
    stacks: tuple[Block, ...]  # a second one if the thread is on an alternate stack
    truncated: bool  # the stack goes on beyond the copy
    registered: tuple[Registered, ...] = ()  # the objects whose code may be on it
    pointees: tuple[Block, ...] = ()  # what its words point to, if the process is about to die
    has_crashed: bool = False  # if so, the mappings are final, and the thread's pc may be wild


class Variable(NamedTuple):
    name: str
    value: str  # written as Python would, and cut short
    is_argument: bool


class Task(NamedTuple):
    """An asyncio task or a suspended greenlet."""

    address: int
    name: str
    frames: tuple[Frame, ...]  # without the frames of the task that awaits it
    awaiter: int  # the address of the task that awaits it, or zero
    is_running: bool
    is_greenlet: bool = False


class Suspended(NamedTuple):
    """A task or greenlet that waits for its turn."""

    frames: tuple[Frame, ...]
    stands_for: int = 1  # above 1 where a random few of many tasks were chosen
    spans: Spans = ()
    address: int = 0  # of a task
    cause: Cause | None = None  # what it awaits


class Turns(NamedTuple):
    """Values that change whenever a thread yields its event loop or the GIL. None without one."""

    loop: float | None = None  # its event loop's clock, which is set after each poll
    gil: int | None = None  # how often the GIL that it holds has changed hands
    has_loop: bool = False  # true even while the loop is polling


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
    suspended: tuple[Suspended, ...] = ()
    locals: tuple[tuple[Variable, ...], ...] = ()  # for each Python frame, root first
    tasks: tuple[Task, ...] = ()
    notes: tuple[str, ...] = ()  # what was left out
    kernel: tuple[Frame, ...] = ()  # root first
    lacks_registers: bool = False  # if so, native frames were asked for but are missing
    turns: Turns = Turns()
    is_bystander: bool = False
    has_run: bool = True  # the thread has, or may have, run since its last snapshot
    spans: Spans = ()
    blockage: Blockage | None = None  # for a dump
    cause: Cause | None = None  # for a recording: what it waits for
    # For a recording: the locks that it holds, once any lock has been contended.
    locks: tuple[int, ...] = ()

    @property
    def was_copied(self) -> bool:
        if self.lacks_registers and not self.python.runs:
            return False
        return self.python.damage not in (Reason.NOT_COPIED, Reason.INTERNAL_ERROR)


class Image(NamedTuple):
    """What a process has loaded. It holds for the snapshots that come after it."""

    process: Process
    mappings: tuple[Mapping, ...]  # the executable ones


class Gone(NamedTuple):
    pid: int
    tid: int | None  # None for the whole process


class Note(NamedTuple):
    text: str


class CutCall(NamedTuple):
    """A stop has ended one of the target's system calls early."""

    name: str

    @property
    def note(self) -> str:
        return f"A stop made a call of {self.name} return early."


class Handled(NamedTuple):
    """A signal that could have ended a process, which handled or discarded it."""

    tid: int
    signal: int
    code: int | None  # this and the address are as in `Fatal`
    address: int
    pc: int  # where the signal interrupted the thread
    sp: int


class Fatal(NamedTuple):
    """A signal that ends a process."""

    pid: int
    tid: int
    signal: int
    code: int | None = None  # si_code: above zero for a fault; otherwise the signal was sent
    address: int = 0  # of a fault; or the pid of the sender
    # Of all its threads, unless they are sent as separate events.
    snapshots: tuple[Snapshot, ...] = ()
    # Each thread's latest handled signals, in order; None for a core.
    handled: tuple[Handled, ...] | None = None
    home: Home | None = None  # read by the probe, since the process is soon gone


class Touched(NamedTuple):
    """A thread that was sampled because it made memory grow, and not because a tick was due."""

    snapshot: Snapshot
    touch: Touch


Routine = Snapshot | Resident | Touched | Release  # events that can wait for a few more ticks
Event = Routine | Image | Gone | Note | CutCall | Fatal


class Tick(NamedTuple):
    moment: Moment | None  # None for what arrives after the last tick
    missed: int  # ticks skipped since the last message
    events: list[Event]
    unmoved: list[int]  # threads that are just as in their last snapshot
    weight: int = 1  # in ticks: its own, and its part of those that were skipped around it


class Started(NamedTuple):
    pid: int
    epoch: float
    host: str = ""  # set only for a remote process
    arch: str = ""  # a remote process's architecture, by gdb's name
    keeper: int = 0  # the process that adopts a command's orphans


class Ended(NamedTuple):
    time: float
    target_has_ended: bool
    exit_code: int | None  # the target's, if it has ended and the kernel would tell
    failure: GdbprofError | None = None  # what ended the run before its time
