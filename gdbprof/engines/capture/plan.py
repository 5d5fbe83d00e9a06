"""What to copy of a thread, and what comes back. Both are plain data.

The C library and `in_python` execute the same plan. Neither decodes anything: the result is the
text of a few files in /proc, registers, and whole pages of memory.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gdbprof.linux.perf import Switch, SwitchEvent
from gdbprof.model.chains import Comparison, FrameChain, StackExtent

SAME_SWITCH = 1500  # nanoseconds between two threads' times of one context switch, at most
ANY_SLEEPS, NO_SLEEPS = sys.maxsize, -2  # values of `Guard.sleeps` that always and never pass


class Place(NamedTuple):
    """Where a thread is in its Python code, and whether it holds the GIL."""

    holds_gil: bool = False
    code: int = 0  # of the innermost Python frame
    position: int = 0


class Hazard(NamedTuple):
    """A place at which the thread has been seen in a system call that a stop could cut short."""

    place: Place
    depth: int = 0  # the number of Python frames; `address` says nothing at another depth
    address: int = 0  # on the C stack; zero if the thread may be in the call anywhere at the place
    word: int = 0  # the return address that is at `address` during the call


class Guard(NamedTuple):
    """Says whether a preempted thread may be stopped by ptrace for its registers."""

    sleeps: int  # a stop at an unknown place is allowed up to this count of sleeps
    hazards: tuple[Hazard, ...] = ()
    cleared: tuple[Place, ...] = ()  # places that were watched, and showed no breakable call

    def knows(self, place: Place) -> bool:
        return any(hazard.place == place for hazard in self.hazards)

    def allows(self, place: Place, depth: int, sleeps: int, word_at: Callable[[int], int]) -> bool:
        """True if a stop is harmless here. `guard_allows` in copy.c mirrors this."""
        here = [hazard for hazard in self.hazards if hazard.place == place]
        if not here:
            return place.holds_gil or place in self.cleared or sleeps <= self.sleeps
        own = [hazard for hazard in here if hazard.depth == depth]
        is_precise = all(hazard.address for hazard in here)
        return is_precise and bool(own) and all(word_at(h.address) != h.word for h in own)


class Plan(NamedTuple):
    spans: bytes = b""  # packed `SPAN`s that are always copied
    stack: StackExtent | None = None
    chain: FrameChain | None = None
    gil: tuple[Comparison, ...] = ()  # all of these hold while the thread has the GIL
    event: SwitchEvent | None = None  # gives the registers that the thread had when it left its CPU
    guard: Guard | None = None  # None forbids a stop
    # No copy is needed while the sleep line and the run count equal these.
    known: tuple[bytes | None, bytes] | None = None


class Observer(NamedTuple):
    """The capturing thread, just after its own timer has woken it."""

    cpu: int = -1  # negative for a look from another CPU
    last_switch: int = -1  # when it got that CPU, in nanoseconds; negative if Linux does not tell
    delay: float = 0.0  # seconds between its timer and its getting the CPU


AFAR = Observer()


class Look(NamedTuple):
    """What /proc showed of a thread."""

    runs: bytes  # the thread's run count, which is read first
    line: bytes | None = None  # the content of /proc/TID/syscall, if the thread is asleep
    cpu: int = -1  # the observer's CPU
    is_here: bool = False  # the thread waits for the observer's CPU, or has just left it
    gap: int = -1  # nanoseconds between its last switch and the observer's; negative if unknown
    delay: float = 0.0  # see `Observer.delay`
    sleeps: int = -1  # how often the thread has given up its CPU; negative if unknown


class Stopped(NamedTuple):
    """What a ptrace stop showed."""

    registers: list[int]  # the architecture's `kernel_registers`
    is_job_stop: bool
    has_signal: bool  # the target had a signal of its own, which may have ended its system call


class Capture(NamedTuple):
    look: Look
    is_still: bool = False  # the thread provably did not run while it was copied
    pages: Mapping[int, bytes | memoryview] = {}  # by address; an unreadable one is empty
    place: Place = Place()
    depth: int = 0  # the number of frames in the chain
    switch: Switch | None = None
    stopped: Stopped | None = None
    held: float = 0.0  # seconds for which a capture thread kept the thread from running
    is_unmoved: bool = False  # the thread matches `Plan.known`, so nothing was copied
