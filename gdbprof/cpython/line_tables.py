"""Decode CPython's line tables: which line each byte of bytecode came from.

A decoder yields (offset, line) wherever a line begins. Instructions that the compiler added
belong to no line, and are counted to the one before. Damaged tables decode to something or
other; they never raise.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator

Starts = Iterator[tuple[int, int]]


def _signed(byte: int) -> int:
    return byte - 256 if byte > 127 else byte


def _lnotab(table: bytes, line: int, line_step: Callable[[int], int] = _signed) -> Starts:
    """Pairs of steps, in offset and in line. See Objects/lnotab_notes.txt in CPython 3.9."""
    offset = 0
    for size, step in zip(table[::2], table[1::2], strict=False):
        offset += size
        line += line_step(step)
        yield offset, line


def _linetable(table: bytes, line: int) -> Starts:
    """Pairs of a range's size and its step in line; -128 means no line. See PEP 626."""
    offset = 0
    for size, step in zip(table[::2], table[1::2], strict=False):
        if step != 128:
            line += _signed(step)
            if size:
                yield offset, line
        offset += size


def _locations(table: bytes, line: int) -> Starts:
    """Entries that start at a byte with its top bit set. See CPython's Objects/locations.md."""
    offset = 0
    for index, head in enumerate(table):
        if head < 128:
            continue
        form = head >> 3 & 15
        if form in (13, 14):
            line += _signed_varint(table[index + 1 : index + 7])
        elif form in (11, 12):
            line += form - 10
        if form != 15:
            yield offset, line
        offset += 2 * ((head & 7) + 1)


def _signed_varint(chunks: bytes) -> int:
    value = 0
    for index, chunk in enumerate(chunks):
        value |= (chunk & 63) << 6 * index
        if not chunk & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1


DECODERS: dict[str, Callable[[bytes, int], Starts]] = {
    "unsigned lnotab": lambda table, line: _lnotab(table, line, int),
    "lnotab": _lnotab,
    "linetable": _linetable,
    "locations": _locations,
}


class LineTable:
    def __init__(self, form: str, table: bytes, first_line: int) -> None:
        self._first_line = first_line
        self._offsets = [0]
        self._lines = [first_line]
        for offset, line in DECODERS[form](table, first_line):
            if line != self._lines[-1]:
                self._offsets.append(offset)
                self._lines.append(line)

    def line_at(self, offset: int) -> int:
        """The line at an offset. A frame that has not begun, or line 0, gives the first line."""
        line = self._lines[bisect.bisect_right(self._offsets, offset) - 1] if offset >= 0 else 0
        return line if line > 0 else self._first_line
