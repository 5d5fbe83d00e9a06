"""Find suspended greenlets. Nothing lists them, but each points at its thread's main greenlet.

So the process's heap is searched for that pointer, a part at each tick, while the process runs.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator

from gdbprof.cpython.concurrency.greenlet_structures import Family, holder_of
from gdbprof.cpython.objects.reader import WORD, Objects
from gdbprof.memory import Unreadable

FIRST_SEARCH = 512 << 20  # bytes
LATER_SEARCH = 8 << 20
MAX_FOUND = 200_000
_PIECE = 1 << 20
Heap = Callable[[], Iterable[range]]


class Search:
    def __init__(self, objects: Objects, family: Family) -> None:
        self._objects = objects
        self._family = family
        self._pieces: Iterator[tuple[int, int]] | None = None
        self._this_round: dict[int, None] = {}
        self.found: dict[int, None] = {}  # candidates; some have ended since, or never were one
        self._budget = FIRST_SEARCH

    def advance(self, heap: Heap, threads: int) -> None:
        """`threads` share the bytes of one tick."""
        budget, self._budget = self._budget // threads, LATER_SEARCH
        self._pieces = self._pieces or (
            (start, min(_PIECE, part.stop - start)) for part in heap() for start in part[::_PIECE]
        )
        for start, size in self._pieces:
            self._search(start, size)
            if (budget := budget - size) <= 0:
                return
        self.found, self._this_round = self._this_round, {}
        self._pieces = None

    def add(self, greenlet: int) -> None:
        if greenlet and len(self.found) < MAX_FOUND:
            self.found[greenlet] = self._this_round[greenlet] = None

    def _search(self, start: int, size: int) -> None:
        data = self._objects.memory.read_some(start, size)
        mark = self._family.mark.to_bytes(WORD, "little")
        needle = mark.rstrip(b"\0")  # a heap is mostly zeros, which would slow the search
        at = data.find(needle)
        while at >= 0:
            if at % WORD == 0 and data.startswith(mark, at):
                with contextlib.suppress(Unreadable):
                    self.add(holder_of(self._objects, self._family, start + at))
            at = data.find(needle, at + 1)
