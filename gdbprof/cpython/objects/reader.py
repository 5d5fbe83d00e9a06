"""Read objects by address. Each method checks the type, and raises Unreadable for any other.

No read includes a reference count, so a `Witness` of the reads holds while the values do.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

from gdbprof.cpython.objects.types import Type, Types
from gdbprof.cpython.strings import MAX_TEXT, Strings
from gdbprof.model.memory import SPAN, WORD, Memory, Unreadable, read, read_int, read_word

MAX_ITEMS = 1 << 21  # slots of one container
MAX_DIGITS = 1 << 16  # of an int, 30 bits each
_DIGIT_BITS = 30
_DELETED = (1 << 64) - 1  # the hash of a set's entry whose key was removed
_PYTHON_2_DELETED = "<dummy key>"


class Objects:
    def __init__(self, types: Types, strings: Strings, memory: Memory | None = None) -> None:
        self.types = types
        self.strings = strings
        self.memory = memory or types.memory
        self.at = types.offsets
        self.conventions = types.layout.conventions

    def through(self, memory: Memory) -> Objects:
        return Objects(self.types, self.strings, memory)

    @property
    def unwitnessed(self) -> Objects:
        """A reader that bypasses any `Witness`: for a search, where only the result matters."""
        return Objects(self.types, self.strings)

    def word(self, address: int) -> int:
        return read_word(self.memory, address)

    def words(self, address: int, count: int) -> Sequence[int]:
        if not 0 <= count <= MAX_ITEMS:
            raise Unreadable(f"{count} items at {address:#x}")
        return memoryview(read(self.memory, address, count * WORD)).cast("Q")

    def word_of_each(self, addresses: Sequence[int], offset: int) -> Sequence[int]:
        """The word at one offset in each of many objects, read in one system call."""
        try:
            spans = b"".join([SPAN.pack(address + offset, WORD) for address in addresses])
        except struct.error:
            raise Unreadable("one of several objects has a wild address") from None
        data = self.memory.gather(spans, WORD * len(addresses))
        if len(data) != WORD * len(addresses):
            raise Unreadable("one of several objects is gone")
        return memoryview(data).cast("Q")

    def field(self, address: int, name: str) -> int:
        return read_word(self.memory, address + self.at[name])

    def number(self, address: int, name: str, size: int = 4) -> int:
        return read_int(self.memory, address + self.at[name], size)

    def first_member(self, address: int) -> int:
        """What a cell, a weak reference or a wrapper refers to: the word after the header."""
        return self.field(address, "object.body")

    def type_of(self, address: int) -> Type:
        return self.types.at(self.field(address, "object.type"))

    def expect(self, address: int, *names: str) -> Type:
        """The first of these types that the object is an instance of."""
        kind = self.type_of(address)
        for name in names:
            if base := kind.base(name):
                return base
        raise Unreadable(f"a {kind.name} at {address:#x}, not a {names[0]}")

    def is_a(self, address: int, name: str) -> bool:
        """True if the object is an instance of that type. False if it is not an object at all."""
        try:
            return bool(address and self.type_of(address).base(name))
        except Unreadable:
            return False

    def text(self, address: int, limit: int = MAX_TEXT) -> str:
        return self.strings.read_text(self.memory, address, limit)

    def integer(self, address: int) -> int:
        if self.expect(address, "int", "long").name == "int" and "str.length" not in self.at:
            return self.number(address, "object.body", WORD)  # Python 2's machine word
        size = self.digit_count(address)
        if abs(size) > MAX_DIGITS:
            raise Unreadable(f"an int of {size} digits")
        digits = read(self.memory, address + self.at["int.digits"], 4 * abs(size))
        bits = "".join(f"{digit:0{_DIGIT_BITS}b}" for digit in memoryview(digits).cast("I")[::-1])
        return int(bits or "0", 2) * (-1 if size < 0 else 1)

    def digit_count(self, address: int) -> int:
        """The number of digits in an int, negated if the int is negative."""
        if "int.tag" not in self.at:
            return self.number(address, "object.size", WORD)
        tag = self.field(address, "int.tag")
        return (tag >> 3) * (1 - (tag & 3))

    def real(self, address: int) -> float:
        self.expect(address, "float")
        return float(struct.unpack("d", read(self.memory, address + self.at["object.body"], 8))[0])

    def items(self, address: int, limit: int = MAX_ITEMS) -> Sequence[int]:
        """The first items of a tuple or a list."""
        if self.expect(address, "tuple", "list").name == "tuple":
            start = address + self.at["tuple.items"]
        else:
            start = self.field(address, "list.items")
        return self.words(start, min(self.field(address, "object.size"), limit))

    def members(self, address: int, slots: int = MAX_ITEMS // 2) -> list[int]:
        """The members of a set that are in the first slots of its table."""
        self.expect(address, "set", "frozenset")
        count = min(self.field(address, "set.mask") + 1, slots)
        table = self.words(self.field(address, "set.table"), 2 * count)
        place = self.at["set.key"] // WORD
        pairs = zip(table[place::2], table[1 - place :: 2], strict=True)
        found = [key for key, hashed in pairs if key and hashed != _DELETED]
        if "str.length" in self.at:
            return found
        return [k for k in found if not self.is_a(k, "str") or self.text(k) != _PYTHON_2_DELETED]
