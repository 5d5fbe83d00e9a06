"""The names and lines that a JIT writes for perf in jit-PID.dump. It grows as the process runs."""

from __future__ import annotations

import bisect
import os
import struct
from typing import BinaryIO

from gdbprof.elf.file import Symbol
from gdbprof.model.log import ignored
from gdbprof.symbols.perf_map import MAX_NAME, MAX_SYMBOLS, Names

MAX_RECORDS = 2_000_000
_MAX_LINE_TABLE = 1 << 20  # bytes
_PERF_HEADER = 64  # bytes
_HEADER = struct.Struct("<4s4xI")  # magic, and the header's size
_RECORD = struct.Struct("<II8x")  # kind and size
_LOAD, _MOVE, _DEBUG_INFO = range(3)
_LOADED = struct.Struct("<16xQQ8x")  # the code's address and size; then its name
_MOVED = struct.Struct("<16xQQQ")  # from, to, and the size
_LINES = struct.Struct("<QQ")  # the code's address, and the number of rows
_ROW = struct.Struct("<QI4x")  # an address and a line; then the file's name
Row = tuple[int, int, str]


class JitDump:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._offset = self._records = 0
        self._may_shift = True
        self._names = Names()
        self._awaiting: dict[int, list[Row]] = {}  # lines come before their code
        self._rows: dict[int, list[Row]] = {}

    def covering(self, address: int) -> Symbol | None:
        with ignored(OSError):
            self._catch_up()
        return self._names.covering(address)

    def line_at(self, symbol: Symbol, address: int) -> tuple[str, int]:
        rows = self._rows.get(symbol.address, [])
        index = bisect.bisect_right(rows, address - symbol.address, key=lambda row: row[0]) - 1
        return (rows[index][2], rows[index][1]) if index >= 0 else ("", 0)

    def _read(self, offset: int, size: int) -> bytes:
        return os.pread(self._stream.fileno(), size, offset)

    def _catch_up(self) -> None:
        end = os.fstat(self._stream.fileno()).st_size
        if not self._offset:
            magic, size = _HEADER.unpack(self._read(0, _HEADER.size).ljust(_HEADER.size))
            self._offset = size if magic == b"DTiJ" else 0
        while self._offset and len(head := self._read(self._offset, _RECORD.size)) == _RECORD.size:
            kind, size = _RECORD.unpack(head)
            if size < _RECORD.size or self._offset + size > end:
                return
            if self._records >= MAX_RECORDS:  # what is not read may replace any name
                self._names = Names()
                return
            wanted = _MAX_LINE_TABLE if kind == _DEBUG_INFO else _LOADED.size + MAX_NAME
            with ignored(struct.error):
                self._take(
                    kind, self._read(self._offset + len(head), min(size - len(head), wanted))
                )
            self._offset, self._records = self._offset + size, self._records + 1

    def _take(self, kind: int, body: bytes) -> None:
        if len(self._rows) + len(self._awaiting) > MAX_SYMBOLS:
            self._rows, self._awaiting = {}, {}
        if kind == _LOAD:
            address, size = _LOADED.unpack_from(body)
            self._names.add(Symbol(_text(body, _LOADED.size)[0], address, size))
            self._rows[address] = self._awaiting.pop(address, [])
        elif kind == _MOVE:
            old, new, size = _MOVED.unpack_from(body)
            if symbol := self._names.covering(old):
                self._names.add(Symbol(symbol.name, new, size))
                self._rows[new] = self._rows.get(old, [])
        elif kind == _DEBUG_INFO:
            (start, count), at, rows = _LINES.unpack_from(body), _LINES.size, list[Row]()
            for _ in range(min(count, len(body))):
                address, line = _ROW.unpack_from(body, at)
                file, at = _text(body, at + _ROW.size)
                is_same = body[at - 2 : at] == b"\xff\0" and rows
                rows.append((address - start, line, rows[-1][2] if is_same else file))
            self._awaiting[start] = self._unshifted(sorted(rows))

    def _unshifted(self, rows: list[Row]) -> list[Row]:
        """LLVM adds the size of the ELF header that `perf inject` puts before the code.

        A JIT that does not gives itself away by a row within the first bytes of some function.
        """
        self._may_shift &= not rows or rows[0][0] >= _PERF_HEADER
        return [(at - _PERF_HEADER * self._may_shift, line, file) for at, line, file in rows]


def _text(body: bytes, start: int) -> tuple[str, int]:
    """A NUL-terminated string, and the offset at which the next field begins."""
    end = body.find(b"\0", start) % (len(body) + 1)
    return body[start:end].decode(errors="backslashreplace"), end + 1
