"""Turn a walk's tallies into rows: by type, by path, and by variable."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

from gdbprof.cpython.objects.reader import Objects
from gdbprof.heap.answer import Basis, HoldingPath, TypeRow, Variable
from gdbprof.heap.paths import GARBAGE, INSIDE, is_unseen
from gdbprof.heap.walk import COUNT_BITS, PATH_BITS, Walk
from gdbprof.model.log import ignored
from gdbprof.model.memory import Unreadable

_MAX_NAME = 120
_PATHS_OF_A_VARIABLE = 3


def _split(tally: int) -> tuple[int, int]:
    """The count and the bytes."""
    return tally & (1 << COUNT_BITS) - 1, tally >> COUNT_BITS


def is_named(name: str, wanted: str) -> bool:
    """`Order` and `shop.Order` both name `app.shop.Order`."""
    return name == wanted or name.endswith(f".{wanted}")


class Tables:
    def __init__(self, walk: Walk, objects: Objects) -> None:
        self._walk, self._objects = walk, objects
        self._name = cache(lambda number: walk.kinds.name(walk.kinds.numbered[number]))

    def _tallies(self) -> Iterator[tuple[int, str, int]]:
        """Each path, type and tally."""
        for key, tally in self._walk.tallies.items():
            yield key & (1 << PATH_BITS) - 1, self._name(key >> PATH_BITS), tally

    def types(self) -> tuple[TypeRow, ...]:
        totals: Counter[str] = Counter()
        for _, name, tally in self._tallies():
            totals[name] += tally
        return tuple(TypeRow(name, *_split(tally)) for name, tally in totals.most_common())

    def holders(self, wanted: str, limit: int) -> tuple[HoldingPath, ...]:
        """The largest paths to a type, or to any type if none is named."""
        rows = (row for row in self._tallies() if not wanted or is_named(row[1], wanted))
        return self._largest(rows, limit)

    def variables(self, limit: int) -> tuple[Variable, ...]:
        roots = self._walk.paths.variables()
        totals: Counter[int] = Counter()
        for path, _, tally in self._tallies():
            totals[roots[path]] += tally
        largest, rows = dict(totals.most_common(limit)), defaultdict(list)
        for row in self._tallies():
            if roots[row[0]] in largest:
                rows[roots[row[0]]].append(row)
        return tuple(
            Variable(
                self._spell(root), *_split(tally), self._largest(rows[root], _PATHS_OF_A_VARIABLE)
            )
            for root, tally in largest.items()
        )

    def _largest(self, rows: Iterable[tuple[int, str, int]], limit: int) -> tuple[HoldingPath, ...]:
        totals: Counter[tuple[int, str]] = Counter()
        for path, name, tally in rows:  # classes that are made by one function share a name
            totals[path, name] += tally
        return tuple(
            HoldingPath(
                self._spell(path), name, *_split(tally), self._reached[path], self._basis(path)
            )
            for (path, name), tally in heapq.nlargest(limit, totals.items(), key=lambda row: row[1])
        )

    @cached_property
    def _reached(self) -> list[int]:
        parents = self._walk.paths.parents
        sizes = [0] * len(parents)
        for path, _, tally in self._tallies():
            sizes[path] += _split(tally)[1]
        for path in range(len(parents) - 1, 0, -1):  # a path is younger than its parent
            sizes[parents[path]] += sizes[path]
        return sizes

    def _basis(self, path: int) -> Basis:
        route = self._walk.paths.route(path)
        if route[0] == GARBAGE:
            return "garbage"
        return "native" if is_unseen(route[0]) else "inferred" if INSIDE in route else "certain"

    def _spell(self, path: int) -> str:
        return self._walk.paths.spell(path, self._text)

    def _text(self, address: int) -> str:
        with ignored(Unreadable):
            return self._objects.text(address, _MAX_NAME)
        return ""
