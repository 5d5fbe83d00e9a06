"""Read strings and bytes, checking each object's type and bounding its length."""

from __future__ import annotations

from gdbprof.cpython.layout import Layout
from gdbprof.model.frames import clean_text
from gdbprof.model.memory import Memory, Unreadable, read, read_word

MAX_TEXT = 4096  # characters; a longer name is cut
_BYTES_FLAG, _STR_FLAG = 1 << 27, 1 << 28  # Py_TPFLAGS_*_SUBCLASS
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}


class Strings:
    """Each method reads an object's header and its data from the memory that it is given."""

    def __init__(self, memory: Memory, layout: Layout) -> None:
        self._memory = memory
        self._layout = layout
        self._type_at = layout["object.type"]
        self._flags: dict[int, int] = {}

    def _header(self, memory: Memory, address: int, end: int, flag: int) -> bytes:
        """Read an object up to `end`. Its reference count keeps changing, so that is zeroed."""
        start = self._type_at
        header = bytes(start) + read(memory, address + start, end - start)
        kind = _word(header, start)
        if not self._flags.get(kind, 0) & flag:
            flags = read_word(self._memory, kind + self._layout["type.flags"])
            if flags & (_BYTES_FLAG | _STR_FLAG) != flag or len(self._flags) > 1000:
                raise Unreadable(f"no string at {address:#x}")
            self._flags[kind] = flags
        return header

    def read_bytes(self, memory: Memory, address: int, limit: int) -> bytes:
        """The first `limit` bytes of a bytes object, or of Python 2's str."""
        size_at = self._layout["object.size"]
        size = _word(self._header(memory, address, size_at + 8, _BYTES_FLAG), size_at)
        if size >> 40:
            raise Unreadable(f"no string at {address:#x}")
        return read(memory, address + self._layout["bytes.data"], min(size, limit))

    def read_text(self, memory: Memory, address: int, limit: int = MAX_TEXT) -> str:
        """Read a string in a form that is safe to print and store."""
        if "str.length" not in self._layout:
            return self.read_bytes(memory, address, limit).decode(errors="backslashreplace")
        return clean_text(self.read_exact(memory, address, limit))

    def read_exact(self, memory: Memory, address: int, limit: int) -> str:
        """Python 3's str, with any lone surrogates."""
        layout = self._layout
        state_end = max(layout["str.kind_bit"] + 3, layout["str.ascii_bit"] + 1) // 8 + 1
        header = self._header(memory, address, state_end, _STR_FLAG)
        bits = int.from_bytes(header, "little")
        width = bits >> layout["str.kind_bit"] & 7
        length = _word(header, layout["str.length"])
        if width not in _ENCODINGS or length >> 40:
            raise Unreadable(f"no string at {address:#x}")
        if not bits >> layout["str.compact_bit"] & 1:  # an instance of a subclass of str
            data = read_word(memory, address + layout["str.compact_data"])
        elif bits >> layout["str.ascii_bit"] & 1:
            data = address + layout["str.ascii_data"]
        else:
            data = address + layout["str.compact_data"]
        try:
            raw = read(memory, data, min(length, limit) * width)
            return raw.decode(_ENCODINGS[width], "surrogatepass")
        except UnicodeDecodeError:
            raise Unreadable(f"no string at {address:#x}") from None


def _word(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 8], "little")
