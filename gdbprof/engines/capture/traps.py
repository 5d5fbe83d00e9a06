"""The C library's traps, which capture a thread at a page fault or on request. See traps.c."""

from __future__ import annotations

import ctypes
from ctypes import c_int64
from typing import NamedTuple

from gdbprof.engines.capture.plan import Capture, Plan
from gdbprof.engines.capture.slots import Slot
from gdbprof.linux.threads import LiveThread

_EMPTY, _SET, _SPRUNG, _FULL = range(4)


class _Trap(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("state", "tid", "slot", "statm", "cpu", "time")),
        *((name, c_int64) for name in ("sample_size", "sizes_size")),
        ("sample", ctypes.c_uint8 * 512),
        ("sizes", ctypes.c_uint8 * 128),
    )


class Catch(NamedTuple):
    capture: Capture
    time: float  # by the monotonic clock
    cpu: int
    statm: bytes  # the process's /proc/PID/statm at that time
    sample: bytes  # the perf record of the fault; empty if the trap was sprung on request


class Trap:
    def __init__(self, functions: ctypes.PyDLL, address: int) -> None:
        self._functions, self._address = functions, address
        self._trap = _Trap.from_address(address)
        self._slot = Slot(functions)
        self._trap.slot = self._slot.address

    @property
    def is_empty(self) -> bool:
        return bool(self._trap.state == _EMPTY)

    def set(self, plan: Plan, thread: LiveThread, statm: int) -> None:
        """Arm an empty trap. The descriptors must stay open until the trap is empty again."""
        if self._slot.load(plan, thread):
            self._trap.tid, self._trap.statm = thread.tid, statm
            self._move(_EMPTY, _SET)

    def unset(self) -> bool:
        """Disarm the trap. False if it has been sprung, and its catch has not been taken."""
        return self._move(_SET, _EMPTY) or self.is_empty

    def spring(self, cpu: int) -> bool:
        """Capture the thread now. False if the trap is not set, or that CPU cannot do it."""
        return bool(self._functions.traps_spring(self._address, cpu))

    def take(self) -> Catch | None:
        """Empty a full trap. Raises OSError if its thread had ended."""
        trap = self._trap
        if trap.state != _FULL or not self._move(_FULL, _EMPTY):
            return None
        statm = bytes(trap.sizes)[: max(trap.sizes_size, 0)]
        sample = bytes(trap.sample)[: trap.sample_size]
        return Catch(self._slot.capture(), trap.time / 1e9, trap.cpu, statm, sample)

    def _move(self, old: int, new: int) -> bool:
        return bool(self._functions.traps_move(self._address, old, new))


class Traps:
    """The library has one table of traps, so a process makes only one of these."""

    def __init__(self, functions: ctypes.PyDLL) -> None:
        self._functions = functions
        self._made = 0
        self._spare: list[Trap] = []

    def start(self, cpu: int, ring_address: int = 0, ring_fd: int = -1) -> bool:
        """Start the thread that springs traps on that CPU."""
        return bool(self._functions.traps_start(cpu, ring_address, ring_fd))

    def borrow(self) -> Trap | None:
        """Return an empty trap, or None if all traps are in use."""
        if self._spare:
            return self._spare.pop()
        address = self._functions.traps_get(self._made, ctypes.sizeof(_Trap))
        self._made += bool(address)
        return Trap(self._functions, address) if address else None

    def give_back(self, trap: Trap) -> None:
        """Make a trap available again. It must be empty."""
        self._spare.append(trap)

    def take_sample_count(self) -> int:
        return int(self._functions.traps_take_sample_count())
