"""The rows of a recording's tables about memory: `memory`, `touches` and `releases`."""

from __future__ import annotations

from typing import NamedTuple

from gdbprof.model.growth import Page, Release, Resident, Timing, Touch
from gdbprof.recording import validation
from gdbprof.recording.database import Row

COLUMNS = {
    "memory": "time, pid, anonymous, file, shared, swapped, peak, inherited",
    "touches": "time, thread, status, merge, timing, anonymous, mapped, faulted, address, page",
    "releases": "time, pid, address, since",
}
_LARGEST = 1 << 58  # above every size, and every address of user space


class StoredTouch(NamedTuple):
    """A touch with the ids of its stack, as a sample has them."""

    thread: int
    status: int
    merge: int
    touch: Touch


MemoryRecord = Resident | StoredTouch | Release


def encode(record: MemoryRecord, delay: float) -> tuple[str, Row]:
    """The table for a record, and its row there, with `delay` seconds added to its times."""

    def stored(time: float) -> int:
        return max(round((time + delay) * 1e6), 0)

    if isinstance(record, Resident):
        return "memory", (stored(record.time), *record[1:])
    if isinstance(record, Release):
        return "releases", (stored(record.time), record.pid, record.address, stored(record.since))
    time, timing, *numbers, page = record.touch
    return "touches", (stored(time), *record[:3], timing.value, *numbers, page.value)


def reading(row: Row) -> Resident:
    time, pid, anonymous, file, shared, swapped, peak = map(_amount, row[:-1])
    inherited = None if row[-1] is None else _amount(row[-1])
    return Resident(time / 1e6, pid, anonymous, file, shared, swapped, peak, inherited)


def touch(row: Row) -> StoredTouch:
    time, thread, status, merge = map(_amount, row[:4])
    anonymous, mapped, faulted, address = map(_amount, row[5:-1])
    found = Touch(time / 1e6, Timing(row[4]), anonymous, mapped, faulted, address, Page(row[-1]))
    return StoredTouch(thread, status, merge, found)


def release(row: Row) -> Release:
    time, pid, address, since = map(_amount, row)
    return Release(time / 1e6, pid, address, since / 1e6)


def _amount(value: object) -> int:
    if not 0 <= (number := validation.integer(value)) < _LARGEST:
        raise ValueError("a number is out of range")
    return number
