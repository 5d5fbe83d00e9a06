"""The names that a JIT gives its code in /tmp/perf-PID.map: `START SIZE name`, a line each.

Anyone can write to /tmp, the file grows as the process runs, and it outlives the process.
"""

from __future__ import annotations

import bisect
import os
import re

from gdbprof.elf.file import Symbol, open_regular
from gdbprof.model.log import ignored
from gdbprof.model.mappings import PerfMapFile

MAX_SIZE = 64 << 20
MAX_SYMBOLS = 200_000
MAX_NAME = 300
_CLOCK_SLACK = 0.05  # seconds; file times and start times are both coarse
_LINE = re.compile(
    rb"^(?:0x)?([0-9a-f]{1,16}) (?:0x)?([0-9a-f]{1,8}) +(\S[^\r\n]{0,%d})" % (MAX_NAME - 1),
    re.MULTILINE | re.IGNORECASE,
)


class Names:
    """A JIT reuses memory, so a later symbol replaces those that it overlaps."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._symbols: list[Symbol] = []

    def covering(self, address: int) -> Symbol | None:
        index = bisect.bisect_right(self._starts, address) - 1
        symbol = self._symbols[index] if index >= 0 else None
        return symbol if symbol and address < symbol.address + symbol.size else None

    def add(self, symbol: Symbol) -> None:
        if not symbol.size:
            return
        first = bisect.bisect_left(self._starts, symbol.address)
        last = bisect.bisect_left(self._starts, symbol.address + symbol.size)
        if first and self._starts[first - 1] + self._symbols[first - 1].size > symbol.address:
            first -= 1
        kept = [symbol] if len(self._symbols) - (last - first) < MAX_SYMBOLS else []
        self._symbols[first:last] = kept
        self._starts[first:last] = [each.address for each in kept]


class PerfMap:
    def __init__(self, file: PerfMapFile) -> None:
        self._path, self._owners, self._started = file
        self._inode = self._offset = self._size = 0
        self._names = Names()

    def covering(self, address: int) -> Symbol | None:
        with ignored(OSError):
            self._catch_up()
        return self._names.covering(address)

    def _catch_up(self) -> None:
        named = os.lstat(self._path)
        if (named.st_ino, named.st_size) == (self._inode, self._size):
            return
        if named.st_uid not in self._owners or named.st_mtime < self._started - _CLOCK_SLACK:
            return
        stream = open_regular(self._path)
        if stream is None:
            return
        with stream:
            if not os.path.samestat(os.fstat(stream.fileno()), named):  # a link
                return
            if named.st_ino != self._inode or named.st_size < self._size:
                self._offset, self._names = 0, Names()
            self._inode, self._size = named.st_ino, named.st_size
            if named.st_size > MAX_SIZE:  # what is not read may replace any name
                self._names = Names()
                return
            stream.seek(self._offset)
            text = stream.read(max(named.st_size - self._offset, 0))
        whole = text.rfind(b"\n") + 1  # the last line may be half written
        self._offset += whole
        for line in _LINE.finditer(text, 0, whole):
            name = line[3].decode(errors="backslashreplace").rstrip()
            self._names.add(Symbol(name, int(line[1], 16), int(line[2], 16)))
