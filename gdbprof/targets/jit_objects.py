"""The object files that a JIT registers for debuggers, as LLVM and CPython 3.15 do.

`__jit_debug_descriptor` heads a doubly linked list, each entry of which points at an ELF file in
memory. A JIT soon puts other code in the place of what it frees. So an object goes with a snapshot
only if it was listed just before the pause, and still is just after.
"""

from __future__ import annotations

import bisect
import contextlib
import re
import struct
import time
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from gdbprof.elf.file import open_elf
from gdbprof.model.mappings import VDSO, Mapping
from gdbprof.model.memory import WORD, Memory, whole_words
from gdbprof.model.snapshots import NativeCopy, Registered
from gdbprof.targets.target import Target

MAX_OBJECTS = 20_000
MAX_OBJECT, MAX_BYTES = 4 << 20, 256 << 20  # bytes of one object, and of all objects of a process
_SYMBOL = "__jit_debug_descriptor"
_LIKELY = re.compile(r"(?:llvm|python)[^/]*$", re.IGNORECASE)
_FIRST_SEARCH, _LATER_SEARCH = 0.1, 0.002  # seconds at a tick, for the other libraries
_NEWEST = 4  # entries whose files are read again, since a new one may lie just where an old one did
_DESCRIPTOR = struct.Struct("<IIQQ")  # version, action, the entry acted on, the first entry
_ENTRY = struct.Struct("<QQQQ")  # next, previous, the file's address and size
_HEADER = struct.Struct("<5s35xQ12xH")  # magic and class, where the sections are, how many
_SECTION = struct.Struct("<8xQQ8xQ24x")  # flags, address, size
_EXECUTABLE = 4


@dataclass(eq=False)
class _Object:
    entry: int
    address: int
    size: int
    image: bytes

    @cached_property
    def code(self) -> tuple[range, ...]:
        image = self.image
        try:
            magic, table, count = _HEADER.unpack_from(image)
            parts = [_SECTION.unpack_from(image, table + n * _SECTION.size) for n in range(count)]
        except (struct.error, OverflowError):
            return ()
        found = (range(at, at + size) for flags, at, size in parts if flags & _EXECUTABLE and at)
        return tuple(filter(None, found)) if magic == b"\x7fELF\x02" else ()

    @cached_property
    def registered(self) -> Registered:
        return Registered(self.code, zlib.compress(self.image, 1))


class JitList:
    """The object files that one `__jit_debug_descriptor` lists."""

    def __init__(self, memory: Memory, descriptor: int) -> None:
        self._memory = memory
        self._descriptor = descriptor
        self._head = b""  # the descriptor, when the list was last read
        self._objects: dict[int, _Object] = {}  # by entry, the newest first
        self._index: list[tuple[int, int, int]] = []  # each stretch of code, and its entry

    def update(self) -> None:
        head = self._memory.read_some(self._descriptor, _DESCRIPTOR.size)
        newest = next(iter(self._objects.values()), None)
        if head == self._head and (newest is None or self._is_listed(newest)):
            return
        objects: dict[int, _Object] = {}
        entry, room = _first(head), MAX_BYTES
        while entry and entry not in objects and len(objects) < MAX_OBJECTS:
            following, _, address, size = self._entry(entry)
            known = self._objects.get(entry)
            is_known = known and (known.address, known.size) == (address, size)
            if not (known and is_known) or len(objects) < _NEWEST:
                fits = size <= min(room, MAX_OBJECT)
                image = self._memory.read_some(address, size) if fits else b""
                if not (known and is_known and known.image == image):
                    known = _Object(entry, address, size, image)
            objects[entry], entry, room = known, following, room - len(known.image)
        self._head, self._objects = head, objects
        self._index = sorted((c.start, c.stop, at) for at, o in objects.items() for c in o.code)

    def covering(self, addresses: Iterable[int]) -> list[Registered]:
        """Of the objects that the last `update` found, those that are still listed."""
        index, entries, found = self._index, set(), []
        low, high = (index[0][0], index[-1][1]) if index else (0, 0)
        for address in [address for address in addresses if low <= address < high]:
            _, end, entry = index[bisect.bisect_right(index, (address, 1 << 64, 0)) - 1]
            entries |= {entry} if address < end else set()
        for each in map(self._objects.__getitem__, entries):
            if self._is_listed(each):
                found.append(each.registered)
            else:
                each.size, self._head = -1, b""  # so that it is read again
        return found

    def _entry(self, address: int) -> tuple[int, ...]:
        data = self._memory.read_some(address, _ENTRY.size)
        return _ENTRY.unpack(data) if len(data) == _ENTRY.size else (0, 0, 0, 0)

    def _is_listed(self, each: _Object) -> bool:
        read, (_, previous, address, size) = self._memory.read_some, self._entry(each.entry)
        link = (
            self._entry(previous)[0]
            if previous
            else _first(read(self._descriptor, _DESCRIPTOR.size))
        )
        is_linked = (link, address, size) == (each.entry, each.address, each.size)
        return is_linked and read(address, len(each.image)) == each.image


def _first(descriptor: bytes) -> int:
    if len(descriptor) < _DESCRIPTOR.size:
        return 0
    version, _, _, first = _DESCRIPTOR.unpack(descriptor)
    return int(first) if version == 1 else 0


class JitObjects:
    """The lists of one process. Its libraries are searched once it has generated code."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._mappings: Sequence[Mapping] = ()
        self._lists: dict[Mapping, JitList | None] = {}  # for each library that has been searched
        self._unsearched: list[Mapping] = []
        self._active: list[JitList] = []

    def prepare(self) -> None:
        mappings, is_first = self._target.mappings, not self._lists
        if mappings is not self._mappings:
            self._mappings = mappings
            is_needed = any(m.is_generated and not m.path.startswith("[v") for m in mappings)
            files = [m for m in mappings if is_needed and not m.is_generated and m.path != VDSO]
            self._lists = {m: self._lists[m] for m in files if m in self._lists}
            self._unsearched = [m for m in files if m not in self._lists]
            self._unsearched.sort(key=lambda mapping: bool(_LIKELY.search(mapping.name)))
            self._active = list(filter(None, self._lists.values()))
        end = time.monotonic() + (_FIRST_SEARCH if is_first else _LATER_SEARCH)
        while self._unsearched and (
            time.monotonic() < end or _LIKELY.search(self._unsearched[-1].name)
        ):
            mapping = self._unsearched.pop()
            found = self._lists[mapping] = self._search(mapping)
            self._active += [found] if found else []
        for each in self._active:
            each.update()

    def _search(self, mapping: Mapping) -> JitList | None:
        if (elf := open_elf(self._target.open_mapped(mapping))) is None:
            return None
        with contextlib.closing(elf):
            symbol = elf.find_symbols(_SYMBOL).get(_SYMBOL) if elf.is_supported else None
            bias = elf.bias(mapping) if symbol else None
        return (
            JitList(self._target.memory, bias + symbol.address)
            if symbol and bias is not None
            else None
        )

    def met_by(self, copy: NativeCopy) -> tuple[Registered, ...]:
        """The registered objects that the copy's registers or stack point into."""
        if not self._active:
            return ()
        words = set(filter(None, copy.registers))
        for start, content in copy.stacks:
            words.update(whole_words(content[-start % WORD :]))
        return tuple(found for each in self._active for found in each.covering(words))
