"""A target is a process to read, wherever it is: alive, here or elsewhere, or in a core file."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import BinaryIO, NamedTuple, Protocol

from gdbprof.arch import Architecture
from gdbprof.model.log import ignored
from gdbprof.model.mappings import Mapping, PerfMapFile
from gdbprof.model.memory import Memory, Unreadable, read_int
from gdbprof.model.samples import State
from gdbprof.model.snapshots import ThreadContext
from gdbprof.model.sources import Home


class ThreadInfo(NamedTuple):
    name: str  # the kernel's
    state: State


class TargetFiles(Protocol):
    """What the controller needs of a target.

    A method raises OSError if the process or the thread that it asks about has ended.
    """

    @property
    def memory(self) -> Memory: ...

    @property
    def root(self) -> str:
        """The local folder that stands for the target's `/`."""

    def open_mapped(self, mapping: Mapping) -> BinaryIO | None:
        """Open the very file that is mapped there. None if it is not available."""

    def perf_map(self) -> PerfMapFile | None: ...

    def home(self) -> Home | None:
        """Where the target's source files are. None if they cannot be read from here."""

    def thread_ids(self) -> Collection[int]: ...

    def thread_info(self, tid: int) -> ThreadInfo: ...


class Target(TargetFiles, Protocol):
    pid: int
    parent: int
    command: str
    arch: Architecture
    program: int  # changes at each exec
    mappings: tuple[Mapping, ...]  # the executable ones; the same object until they change

    def refresh(self) -> None:
        """Bring `command`, `program` and `mappings` up to date."""

    def heap(self) -> Iterable[range]:
        """The memory that can hold objects."""

    def thread_pointer(self, tid: int) -> int:
        """A thread's `pthread_self()`, or zero if that is not known."""

    def stack_range(self, tid: int) -> range | None: ...

    def context(self, tid: int) -> ThreadContext | None:
        """The registers of a thread that is asleep or stopped. None while it runs."""


def pointer_with_id(target: Target, pointers: Callable[[], Iterable[int]], tid: int) -> int:
    """The thread pointer among `pointers` whose descriptor holds this id, or zero."""
    with ignored(Unreadable):
        for pointer in pointers():
            with ignored(Unreadable):
                places = target.arch.tid_in_descriptor
                if tid in (read_int(target.memory, pointer + at) for at in places):
                    return pointer
    return 0
