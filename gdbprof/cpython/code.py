"""Code objects, and a cache of them that cannot go stale.

A freed code object's address is soon another's, and so are the addresses of its strings. So each
entry keeps the bytes that it was made from, and is compared with them whenever it is used.
"""

from __future__ import annotations

from collections.abc import Collection

from gdbprof.cpython.layout import Layout
from gdbprof.cpython.line_tables import LineTable
from gdbprof.cpython.strings import Strings
from gdbprof.cpython.structs import Record
from gdbprof.model.frames import Frame, Kind
from gdbprof.model.log import log_ignored
from gdbprof.model.memory import Memory, PageCache, Unreadable, Witness, read, read_word

MAX_LINE_TABLE = 64 << 20  # bytes
MAX_CACHED = 20_000  # code objects
_CODE_UNIT = 2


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
        # What was there before a moment and after it was there at that moment, so the comparison
        # need not be with a copy that was made then.
        self._now = memory.behind if isinstance(memory, PageCache) else memory
        self._layout = layout
        self._strings = strings
        self._limit = MAX_CACHED if enabled else 0
        self._known: dict[int, Code] = {}
        self._code_type = 0
        self._record = Record(
            layout,
            *(("code.name", "Q"), ("code.qualified_name", "Q"), ("code.file", "Q")),
            *(("code.line_table", "Q"), ("code.first_line", "i")),
        )

    def current(self, addresses: Collection[int]) -> dict[int, Code]:
        """The code objects that are at these addresses now, less those that cannot be read."""
        known = self._known
        if len(known) > self._limit:
            known.clear()
        codes = {address: known[address] for address in addresses if address in known}
        witnesses = [code.witness for code in codes.values()]
        expected = b"".join([witness.content for witness in witnesses])
        spans = b"".join([witness.spans for witness in witnesses])
        if self._now.gather(spans, len(expected)) != expected:
            codes = {address: code for address, code in codes.items() if code.witness.holds()}
        if len(codes) < len(addresses):
            for address in addresses:
                if address not in codes:
                    try:
                        codes[address] = known[address] = self._read(address)
                    except Unreadable as error:
                        log_ignored(error)
                        known.pop(address, None)
        return codes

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
                raise Unreadable("a frame's code is no code object")
            self._code_type = kind
