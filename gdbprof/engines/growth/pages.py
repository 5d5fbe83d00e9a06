"""Find out when the pages of sampled faults stop being resident."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator

from gdbprof.linux.resident import PageMap
from gdbprof.model.growth import Release

_MOST = 100_000  # pages; beyond it the oldest are no longer watched
_NEWEST, _OLDER = 96, 160  # pages that one check looks at
_SHARE = 0.03  # of the time, which checks may take


class SampledPages:
    """Each check looks at the newest pages, and at some of the others in turn."""

    def __init__(self, pid: int, tid: int, epoch: float) -> None:
        """Raises OSError if the process's page map cannot be opened."""
        self.map = PageMap(tid)
        self._pid, self._epoch = pid, epoch
        self._seen: dict[int, float] = {}  # by address, when it was last known to be resident
        self._turn: list[int] = []  # addresses that are still to be checked in this pass
        self._owed = 0  # pages still to check since the resident size last fell
        self._next_check = 0.0

    def add(self, address: int, when: float) -> None:
        """Watch a page. `when` is in seconds since the run began."""
        if self._seen.pop(address, None) is None and len(self._seen) >= _MOST:
            del self._seen[next(iter(self._seen))]
        self._seen[address] = when

    def suspect(self) -> None:
        """Have every page checked again, because the process has freed memory."""
        self._owed = len(self._seen)

    def check(self, is_last: bool = False) -> Iterator[Release]:
        """Yield the pages that are gone, if the process has freed memory. Raises OSError."""
        began = time.monotonic()
        if not is_last and (self._owed <= 0 or began < self._next_check):
            return
        self._turn = self._turn or list(self._seen)
        newest = itertools.islice(reversed(self._seen), None if is_last else _NEWEST)
        due = dict.fromkeys([*newest, *self._turn[-_OLDER:]])
        del self._turn[-_OLDER:]
        self._owed -= _OLDER
        for address in filter(self._seen.__contains__, due):
            now = time.monotonic() - self._epoch
            if self.map.is_resident(address):
                self._seen[address] = now
            else:
                yield Release(now, self._pid, address, self._seen.pop(address))
        self._next_check = began + (time.monotonic() - began) / _SHARE
