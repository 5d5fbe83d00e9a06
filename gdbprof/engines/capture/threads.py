"""The C library's capture threads, one on each CPU that the target uses."""

from __future__ import annotations

import array
import ctypes
from collections.abc import Collection, Sequence

from gdbprof.engines.capture.slots import Slot


class CaptureThreads:
    """The threads last as long as their process, so only the probe may start them."""

    def __init__(self, functions: ctypes.PyDLL) -> None:
        self._functions = functions
        self.event_fd: int = functions.capture_open()  # readable when a round or a stop has ended
        self._round: tuple[object, ...] = ()

    @property
    def is_busy(self) -> bool:
        """True while a round is armed or under way. Its slots must not be changed meanwhile."""
        return bool(self._functions.capture_is_busy())

    def reaches(self, cpu: int) -> bool:
        """Start that CPU's thread if it has none. False if no thread can run there."""
        return self.event_fd >= 0 and bool(self._functions.capture_reaches(cpu))

    def arm(self, slots: Sequence[Slot], cpus: Collection[int], at: float, then: float) -> None:
        """Have the slots captured at one moment. `then` is when the next round is likely to be."""
        addresses = array.array("Q", [slot.address for slot in slots]).tobytes()
        numbers = array.array("q", cpus).tobytes()
        self._round = slots, addresses, numbers
        times = int(at * 1e9), int(then * 1e9)
        self._functions.capture_arm(addresses, len(slots), numbers, len(cpus), *times)

    def forget_round(self) -> None:
        """Let go of the slots of a round that has ended, and so of their perf events."""
        self._round = ()

    def disarm(self) -> None:
        """Cancel the part of the round that has not begun."""
        self._functions.capture_disarm()
