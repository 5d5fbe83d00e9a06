"""Code objects, and a cache of them that cannot go stale.

A freed code object's address is soon reused, and so are the addresses of its strings. So each entry
keeps the bytes that it was made from, and is compared with them whenever it is used.

The comparison is with the bytes that were there when the thread held still. Once an object has
passed it many times, at an address that no other object has had, it is "settled": it is then enough
that it is unchanged after the pause, so a capture need not copy it.
"""

from __future__ import annotations

import array
from collections.abc import Collection

from gdbprof.cpython.layout import Layout
from gdbprof.cpython.line_tables import LineTable
from gdbprof.cpython.strings import Strings
from gdbprof.cpython.structs import Record
from gdbprof.model.frames import Frame, Kind
from gdbprof.model.log import ignored
from gdbprof.model.memory import Memory, PageCache, Unreadable, Witness, read, read_word

MAX_LINE_TABLE = 64 << 20  # bytes
MAX_CACHED = 20_000  # code objects
_CODE_UNIT = 2
_SETTLING = 20  # comparisons


class Code:
    def __init__(
        self, address: int, function: Frame, line_table: bytes, size: int, witness: Witness
    ) -> None:
        self.address = address
        self.function = function  # a frame without a line
        self.size = size  # of the bytecode; zero before 3.11
        self.witness = witness
        self.frames: dict[int, Frame] = {}  # by a frame's instruction pointer or index
        self.is_compiled: bool | None = None  # by Nuitka; known once a frame of it has been seen
        self.confirmations = 0
        self._line_table = line_table
        self._lines: LineTable | None = None

    @property
    def is_trampoline(self) -> bool:
        """From 3.13, a call of a class runs a hidden frame that checks what __init__ returns."""
        return self.function.name == self.function.file == "__init__"

    def frame_at(self, offset: int, form: str) -> Frame:
        if self._lines is None:
            self._lines = LineTable(form, self._line_table, self.function.first_line)
        return self.function._replace(line=self._lines.line_at(offset))


class CodeCache:
    def __init__(self, memory: Memory, layout: Layout, strings: Strings, enabled: bool) -> None:
        self._memory = memory
        self._now = memory.behind if isinstance(memory, PageCache) else memory
        self._layout = layout
        self._strings = strings
        self._limit = MAX_CACHED if enabled else 0
        self._known: dict[int, Code] = {}
        self._code_type = 0
        self._reused: set[int] = set()  # addresses that several code objects have had
        self._settled: bytes | None = b""
        # Only a capture plan gains by settling. On a remote it would cost many round trips.
        self._may_settle = False
        self._record = Record(
            layout,
            *(("code.name", "Q"), ("code.qualified_name", "Q"), ("code.file", "Q")),
            *(("code.line_table", "Q"), ("code.first_line", "i")),
        )

    @property
    def members(self) -> tuple[int, tuple[int, ...]]:
        """How many bytes of a code object are read, and the offsets of its strings."""
        names = "code.name", "code.qualified_name", "code.file", "code.line_table"
        offsets = tuple(self._layout[name] for name in names if name in self._layout)
        return self._record.start + self._record.size, offsets

    @property
    def settled(self) -> bytes:
        """The addresses of the settled code objects, sorted and packed."""
        self._may_settle = True
        if self._settled is None:
            found = (at for at, code in self._known.items() if code.confirmations >= _SETTLING)
            self._settled = array.array("Q", sorted(found)).tobytes()
        return self._settled

    def current(self, addresses: Collection[int]) -> dict[int, Code]:
        """The code objects that are at these addresses now. Unreadable ones are left out."""
        known = self._known
        if len(known) > self._limit:
            known.clear()
            self._settled = b""
        codes = {address: known[address] for address in addresses if address in known}
        settled = [code for code in codes.values() if code.confirmations >= _SETTLING]
        doubted = [code for code in codes.values() if code.confirmations < _SETTLING]
        if not _are_unchanged(settled, self._now):
            doubted += settled
        is_unchanged = _are_unchanged(doubted, self._memory)
        for code in doubted:
            if not (is_unchanged or code.witness.holds()):
                self._forget(codes.pop(code.address))
            elif self._may_settle and code.address not in self._reused:
                code.confirmations += 1
                self._settled = None if code.confirmations == _SETTLING else self._settled
        if len(codes) < len(addresses):
            for address in addresses:
                if address not in codes:
                    with ignored(Unreadable):
                        codes[address] = known[address] = self._read(address)
        return codes

    def _forget(self, code: Code) -> None:
        del self._known[code.address]
        if len(self._reused) > MAX_CACHED:
            self._reused.clear()
        self._reused.add(code.address)
        self._settled = None if code.confirmations >= _SETTLING else self._settled

    def _read(self, address: int) -> Code:
        layout, strings, witness = self._layout, self._strings, Witness(self._memory)
        self._check_type(read_word(self._memory, address + layout["object.type"]))
        members = read(witness, address + self._record.start, self._record.size)
        name_at, qualified_at, file_at, table_at, first_line = self._record.unpack(members)
        name = strings.read_text(witness, name_at)
        qualified = (
            strings.read_text(witness, qualified_at) if qualified_at not in (0, name_at) else ""
        )
        function = Frame(
            Kind.PYTHON,
            name,
            file=strings.read_text(witness, file_at),
            first_line=first_line,
            full_name=qualified if qualified != name else "",
        )
        units = 0
        if "code.instructions" in layout:
            units = read_word(witness, address + layout["object.size"])
        table = strings.read_bytes(witness, table_at, MAX_LINE_TABLE)
        return Code(address, function, table, units * _CODE_UNIT, witness)

    def _check_type(self, kind: int) -> None:
        if kind != self._code_type or not kind:
            name = read_word(self._memory, kind + self._layout["type.name"])
            if read(self._memory, name, 5) != b"code\0":
                raise Unreadable("a frame's code is not a code object")
            self._code_type = kind


def _are_unchanged(codes: list[Code], memory: Memory) -> bool:
    expected = b"".join([code.witness.content for code in codes])
    spans = b"".join([code.witness.spans for code in codes])
    return not codes or memory.gather(spans, len(expected)) == expected
