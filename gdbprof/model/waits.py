"""What a thread waits for: as it is read from the target, and as it is told to the user."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

AROUND_FUTEX = 16  # bytes before a futex that are kept, and twice as many from it on
_FUTEX_PRIVATE = 128


class Awaited(NamedTuple):
    """A Python object that a thread is blocked on."""

    kind: str  # its class, such as "Lock" or "Queue"
    name: str  # the program's, or empty
    address: int
    owner: int = 0  # the thread pointer of an RLock's holder, or of a thread that is joined
    method: str = ""
    workers: tuple[int, ...] = ()  # thread pointers of the executor's workers, for a queued future


class Blockage(NamedTuple):
    """All that a thread's memory and registers tell of its wait."""

    pointer: int  # its own thread pointer
    arguments: tuple[int | None, ...] = ()  # of its system call
    has_timeout: bool = False
    around_futex: bytes = b""
    polled: tuple[tuple[int, bool], ...] = ()  # descriptors, and whether it wants to write to each
    lock_kind: int | None = None  # the `l_type` that it gave to fcntl
    awaited: Awaited | None = None
    claims: tuple[int, ...] = ()  # locks that are in its `with` blocks, and futures that it runs
    resumed: str = ""  # the call that restart_syscall resumes, unless that is a futex
    methods_named: tuple[str, ...] = ()  # which of `acquire`, `release` and `cancel` its code names
    scheduled: tuple[int, ...] = ()  # futures that its event loop has yet to begin
    is_attached: bool = False  # in a free-threaded build: a stop-the-world must wait for it

    @property
    def is_private_futex(self) -> bool:
        """True if the thread sleeps on a futex that no other process can wake."""
        return bool(self.around_futex and (self.arguments[1] or 0) & _FUTEX_PRIVATE)


@dataclass(frozen=True, slots=True, order=True)
class Holder:
    """A thread, or a whole process, that can hold a lock or otherwise end a wait."""

    pid: int
    tid: int = 0  # zero for any thread of that process


@dataclass(frozen=True, slots=True)
class Wait:
    kind: str  # such as "Lock", "GIL", "mutex", "pipe", "file lock" or "child"
    name: str  # a variable, a symbol, a path, a peer or an address; may be empty
    text: str  # follows "waits", as in "for `audit`"
    link: str = ""  # joins that to its holders, as in ", held by"
    holders: tuple[Holder, ...] = ()
    is_inferred: bool = False  # the holder was inferred
    has_timeout: bool = False
    is_abandoned: bool = False  # its holder is gone, so it cannot end
    kernel_stack: tuple[str, ...] = ()  # innermost first, for an uninterruptible sleep


@dataclass(frozen=True, slots=True)
class Cycle:
    """Threads of which each waits for the next. It has one thread if a holder is gone."""

    threads: tuple[Holder, ...]
    text: str
    is_deadlock: bool
    remarks: tuple[str, ...] = ()  # what is inferred, and why the cycle may not be a deadlock
    is_probable: bool = False  # none of its threads has run, but something could still end it

    @property
    def title(self) -> str:
        if self.is_deadlock:
            return "Deadlock"
        return "Probable deadlock" if self.is_probable else "A cycle of waits"
