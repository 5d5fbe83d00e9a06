"""How much memory a process has, and where a thread was when that grew.

Times are in seconds since the run began, and sizes are in bytes.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Resident(NamedTuple):
    """A reading of a process's resident memory, which holds until the next one."""

    time: float
    pid: int
    anonymous: int = 0
    file: int = 0
    shared: int = 0  # tmpfs, System V and shared anonymous mappings
    swapped: int = 0
    peak: int = 0  # the kernel's high-water mark of the resident size, since the last exec
    inherited: int | None = None  # what a forked process has not yet copied, if that was measured

    @property
    def total(self) -> int:
        """The resident set size. It is zero once the process has ended."""
        return self.anonymous + self.file + self.shared


class Timing(str, Enum):
    """How the moment at which a stack was copied relates to the growth that prompted the copy."""

    AT_FAULT = "at-fault"  # the thread's registers were still those of the sampled page fault
    AFTER_FAULT = "after-fault"  # the thread may have run on since the sampled page fault
    GROWING = "growing"  # no fault was sampled, but the thread faulted just before and just after
    AFTER_GROWTH = "after-growth"  # the thread had faulted before, and did not do so just after
    AT_TICK = "at-tick"  # the thread had faulted since the last touch, and a tick found it running

    @property
    def is_of_fault(self) -> bool:
        return self in (Timing.AT_FAULT, Timing.AFTER_FAULT)


class Page(str, Enum):
    """What the page of a sampled fault was."""

    NEW = "new"  # anonymous, and not mapped before the fault
    REWRITTEN = "rewritten"  # anonymous, and mapped read-only before the fault
    MAPPED = "mapped"  # part of a file, or of shared memory
    UNKNOWN = "unknown"


class Touch(NamedTuple):
    """The state of memory when a stack was sampled for growth. Such a sample is called a touch."""

    time: float
    timing: Timing
    anonymous: int  # resident in the whole process at that moment
    mapped: int  # likewise, of files and shared memory together
    faulted: int  # the faults since the previous touch, each counted as one small page
    address: int = 0  # of the sampled fault, if there is one
    page: Page = Page.UNKNOWN


class Release(NamedTuple):
    """The page of a sampled fault has stopped being resident."""

    time: float  # when it was found absent
    pid: int
    address: int
    since: float  # when it was last known to be resident


def size_text(size: float) -> str:
    """Write a number of bytes in decimal units, such as `137 MB` or `1.52 GB`."""
    for unit in "B", "kB", "MB", "GB":
        if abs(size) < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} TB"
