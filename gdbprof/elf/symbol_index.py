"""Find the function that really covers an address, never just the nearest one."""

from __future__ import annotations

import bisect
from array import array
from collections.abc import Iterator
from itertools import islice

from gdbprof.elf.file import ElfFile, Symbol

_NEARBY = 64  # addresses with only labels, past which a function is not looked for
_MAX_READ = 20_000
_NUMBER, _TABLE = 32, 8  # bits


class SymbolIndex:
    """An index by address. Names are read lazily: PyTorch has half a million, and few are shown."""

    def __init__(self, *files: ElfFile) -> None:
        self._tables = [table for file in files for table in file.symbol_tables()]
        keys = [
            (address % (1 << 64) << _TABLE | place) << _NUMBER | number
            for place, table in enumerate(self._tables)
            for address, number in table.functions()
        ]
        keys.sort()
        shift = _TABLE + _NUMBER
        self._starts = array("Q", (key >> shift for key in keys))
        self._rows = array("Q", (key & (1 << shift) - 1 for key in keys))
        self._read: dict[int, list[Symbol]] = {}

    def names_at(self, symbol: Symbol) -> list[str]:
        """A symbol's name, then the names of the other symbols for exactly the same code."""
        others = self._at(symbol.address)
        return [*dict.fromkeys([symbol.name, *(s.name for s in others if s.size == symbol.size)])]

    def names_with(self, text: str) -> list[str]:
        """The names that contain the text, in the order of their addresses."""
        if not any(table.mentions(text.encode()) for table in self._tables):
            return []
        names = (name for symbol in self._walk(0, 1) for name in self.names_at(symbol))
        return [name for name in names if text in name]

    def next_start(self, address: int) -> int | None:
        """The start of the next symbol that has a size."""
        later = self._walk(bisect.bisect_right(self._starts, address), 1)
        return next((each.address for each in islice(later, _NEARBY) if each.size), None)

    def covering(self, address: int, function_start: int | None = None) -> Symbol | None:
        """A symbol without a size counts only if unwind data shows a function starting there."""
        # Labels without a size may lie between a function's start and the address.
        earlier = self._walk(bisect.bisect_right(self._starts, address) - 1, -1)
        for symbol in islice(earlier, _NEARBY):
            if symbol.size:
                return symbol if address < symbol.address + symbol.size else None
            if symbol.address == function_start:
                return symbol
        return None

    def _walk(self, index: int, step: int) -> Iterator[Symbol]:
        """The best symbol of each address."""
        last = None
        while 0 <= index < len(self._starts):
            if self._starts[index] != last and (found := self._at(last := self._starts[index])):
                yield min(found, key=_rank)
            index += step

    def _at(self, start: int) -> list[Symbol]:
        if start not in self._read:
            if len(self._read) >= _MAX_READ:
                self._read.clear()
            first, end = bisect.bisect_left(self._starts, start), bisect.bisect(self._starts, start)
            rows = (divmod(row, 1 << _NUMBER) for row in self._rows[first:end])
            self._read[start] = [*filter(None, (self._tables[t].symbol(n) for t, n in rows))]
        return self._read[start]


def _rank(symbol: Symbol) -> tuple[bool, int, int]:
    """Among aliases, prefer `read` to `__read` and `__libc_read`."""
    name = symbol.name
    return not symbol.size, len(name) - len(name.lstrip("_")), len(name)
