"""The object files that a JIT registers for debuggers, as LLVM and CPython 3.15 do.

`__jit_debug_descriptor` heads a doubly linked list, each entry of which points at an ELF file in
memory. The process runs on while it is read, so an entry is checked each time that it is used.
"""

from __future__ import annotations

import bisect
import struct
import threading
from collections.abc import Iterable
from typing import NamedTuple

from gdbprof.model.memory import Memory

MAX_OBJECTS = 20_000
MAX_BYTES = 256 << 20  # of all one process's objects
_DESCRIPTOR = struct.Struct("<IIQQ")  # version, action, the entry acted on, the first entry
_ENTRY = struct.Struct("<QQQQ")  # next, previous, the file's address and size
_HEADER = struct.Struct("<5s35xQ12xH")  # magic and class, where the sections are, how many
_SECTION = struct.Struct("<8xQQ8xQ24x")  # flags, address, size
_EXECUTABLE = 4


class JitObject(NamedTuple):
    entry: int
    address: int
    image: bytes
    code: tuple[range, ...]


def code_in(image: bytes) -> tuple[range, ...]:
    try:
        magic, table, count = _HEADER.unpack_from(image)
        sections = [_SECTION.unpack_from(image, table + n * _SECTION.size) for n in range(count)]
    except (struct.error, OverflowError):
        return ()
    found = (range(at, at + size) for flags, at, size in sections if flags & _EXECUTABLE and at)
    return tuple(filter(None, found)) if magic == b"\x7fELF\x02" else ()


class JitObjects:
    """Any thread may use it. What was last read stays, once the process has ended."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._lock = threading.Lock()
        self._descriptors: dict[int, bytes] = {}  # as they were when the lists were read
        self._objects: dict[int, JitObject] = {}  # by entry
        self._index: list[tuple[int, int, int]] = []  # each stretch of code, and its entry

    def follow(self, descriptors: Iterable[int]) -> None:
        with self._lock:
            self._descriptors = dict.fromkeys(descriptors, b"") | self._descriptors
            self._update()

    def covering(self, address: int) -> JitObject | None:
        with self._lock:
            if (found := self._find(address)) and self._is_current(found):
                return found
            self._update(is_stale=found is not None)
            return self._find(address)

    def _find(self, address: int) -> JitObject | None:
        at = bisect.bisect_right(self._index, (address, 1 << 64, 0)) - 1
        return (
            self._objects[self._index[at][2]] if at >= 0 and address < self._index[at][1] else None
        )

    def _entry(self, address: int) -> tuple[int, ...]:
        data = self._memory.read_some(address, _ENTRY.size)
        return _ENTRY.unpack(data) if len(data) == _ENTRY.size else (0, 0, 0, 0)

    def _is_current(self, found: JitObject) -> bool:
        _, previous, address, size = self._entry(found.entry)
        if (address, size) != (found.address, len(found.image)):
            return False
        links = [self._entry(previous)[0]] if previous else map(_first, self._read_heads().values())
        return found.entry in links and self._memory.read_some(address, size) == found.image

    def _read_heads(self) -> dict[int, bytes]:
        return {at: self._memory.read_some(at, _DESCRIPTOR.size) for at in self._descriptors}

    def _update(self, is_stale: bool = False) -> None:
        heads = self._read_heads()
        if not any(heads.values()) or (heads == self._descriptors and not is_stale):
            return
        objects: dict[int, JitObject] = {}
        room = MAX_BYTES
        for entry in map(_first, heads.values()):
            while entry and entry not in objects and len(objects) < MAX_OBJECTS:
                following, _, address, size = self._entry(entry)
                image = self._memory.read_some(address, size) if size <= room else b""
                known = self._objects.get(entry)
                is_known = known and (known.address, known.image) == (address, image)
                objects[entry] = (
                    known
                    if known and is_known
                    else JitObject(entry, address, image, code_in(image))
                )
                entry, room = following, room - len(image)
        self._descriptors, self._objects = heads, objects
        self._index = sorted((c.start, c.stop, at) for at, o in objects.items() for c in o.code)


def _first(descriptor: bytes) -> int:
    if len(descriptor) < _DESCRIPTOR.size:
        return 0
    version, _, _, first = _DESCRIPTOR.unpack(descriptor)
    return int(first) if version == 1 else 0
