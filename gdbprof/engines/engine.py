"""The interface of every engine: its options, and the messages that it yields."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple, Protocol

from gdbprof.arch import Architecture
from gdbprof.builds.interpreter import BuildOptions
from gdbprof.engines.launch import StartedCommand
from gdbprof.model.snapshots import Ended, Image, Started, Tick
from gdbprof.targets.reader import CopyOptions
from gdbprof.targets.target import TargetFiles

ENGINES = ("auto", "perf", "ptrace", "gdb")
Message = Started | Tick | Ended
OnImage = Callable[[Image, TargetFiles], None]


class Remote(NamedTuple):
    """A process that a gdbserver serves."""

    target: str  # as gdb's `target remote` takes it: HOST:PORT, a socket, or `| COMMAND`
    root: str = ""  # a folder here that holds its programs at their paths


class SamplingOptions(NamedTuple):
    rate: float = 20.0
    duration: float | None = None
    once: bool = False  # take one tick, and end
    idle: bool = False  # also sample threads that sleep
    subprocesses: bool = False
    wait: bool = False  # accept a process that has no interpreter yet
    cache: bool = True  # a thread that has not run keeps its last snapshot
    engine: str = "auto"  # one of ENGINES
    gdb: str = "gdb"  # the gdb program, for the gdb engine
    nonblocking: bool = False  # never stop a thread
    kernel: bool = False  # also take the kernel's frames
    on_crash: bool = False  # stay attached, and send all stacks at a fatal signal
    crash_locals: bool = False
    causes: bool = False  # look up what each sleeper waits for
    may_fork: bool = False  # the caller is a small program with one thread, such as gdbprof itself
    lacking: frozenset[int] = frozenset()  # threads whose sleeps need more registers than /proc has
    copy: CopyOptions = CopyOptions()
    builds: BuildOptions = BuildOptions()
    children_of: int = 0  # with `subprocesses`, another process whose children are followed too
    memory: bool = False  # also sample threads where they make memory grow
    left_out: tuple[int, ...] = ()  # processes that are not to be sampled


class Wish(Enum):
    STOP = "stop"
    PAUSE = "pause"  # leave the target alone; no tick counts as missed
    RESUME = "resume"


class Engine(Protocol):
    """Its messages are one `Started`, any number of `Tick`s, and one `Ended`."""

    name: str
    why: str  # a clause that says why no better engine could be used, or empty
    arch: Architecture
    is_native: bool  # its snapshots have C stacks
    may_stop_sleepers: bool  # it may stop a sleeping thread to read its registers
    stops_threads: bool  # if so, no other tracer can attach to the target meanwhile
    command: StartedCommand | None  # the command that the engine starts, if any

    def begin(self, on_image: OnImage) -> None:
        """Start sampling.

        `on_image` is called for each image at once, while the image's files can still be opened.
        That call may come from another thread.
        """

    def get(self, timeout: float) -> Message | None:
        """The next message, or None after `timeout`. Raises GdbprofError if sampling failed."""

    def waiting(self) -> list[Message]:
        """The messages that have arrived, and that `get` has not yet returned."""

    def tell(self, wish: Wish) -> None:
        """Stop, pause or resume. This is safe in any thread, and in a signal handler."""

    def ask_for_registers(self, tid: int) -> None:
        """Ask for all registers of a sleeping thread, as those in /proc could not unwind it."""

    def close(self) -> None: ...
