"""What a type says about its instances."""

from __future__ import annotations

import struct
from typing import NamedTuple

from gdbprof.cpython.layout import Layout
from gdbprof.model.memory import Memory, Unreadable, Witness, read, read_int, read_word

MAX_CACHED = 2_000  # types
_MAX_BASES = 64
_MAX_MEMBERS = 256
_MAX_NAME = 200
_HEAP_TYPE, _METATYPE = 1 << 9, 1 << 31  # Py_TPFLAGS_*
_MEMBER = struct.Struct("<Qi4xq16x")  # PyMemberDef, which is part of the stable ABI
_OBJECT_MEMBERS = (6, 16)  # T_OBJECT, T_OBJECT_EX


class Offsets(dict[str, int]):
    """A layout's offsets. A missing one raises Unreadable, as unreadable memory does."""

    def __missing__(self, field: str) -> int:
        raise Unreadable(f"the layout lacks {field}")


class Type(NamedTuple):
    address: int
    name: str  # tp_name, which has the module's name only if the type is written in C
    flags: int
    size: int
    dict_offset: int
    lineage: dict[str, Type]  # its bases by name, without itself
    members: dict[str, int]  # the offsets of slots, its bases' too

    @property
    def is_static(self) -> bool:
        return not self.flags & _HEAP_TYPE

    def base(self, name: str) -> Type | None:
        """This type or its base with this name, or None."""
        return self.lineage.get(name) or (self if self.name == name else None)


class Types:
    """A cache of types. A class's address can be reused, so it is rechecked after each `doubt`."""

    def __init__(self, memory: Memory, layout: Layout) -> None:
        self.memory = memory
        self.layout = layout
        self.offsets = Offsets(layout.offsets)
        self._known: dict[int, tuple[Type, Witness]] = {}
        self._static: dict[int, Type] = {}
        self._checked: dict[int, Type] = {}

    def doubt(self) -> None:
        self._checked = {}

    def at(self, address: int, depth: int = 0) -> Type:
        if found := self._static.get(address) or self._checked.get(address):
            return found
        known = self._known.get(address)
        if known is None or not known[1].holds():
            if len(self._known) > MAX_CACHED:
                self._known, self._static, self._checked = {}, {}, {}
            witness = Witness(self.memory)
            known = self._known[address] = self._read(witness, address, depth), witness
        (self._static if known[0].is_static else self._checked)[address] = known[0]
        return known[0]

    def _read(self, memory: Memory, address: int, depth: int) -> Type:
        at = self.offsets
        metatype = read_word(memory, address + at["object.type"])
        flags = read_word(memory, address + at["type.flags"])
        is_type = read_word(self.memory, metatype + at["type.flags"]) & _METATYPE
        if not is_type or depth > _MAX_BASES:
            raise Unreadable(f"no type at {address:#x}")
        lineage: dict[str, Type] = {}
        members: dict[str, int] = {}
        if base_address := read_word(memory, address + at["type.base"]):
            base = self.at(base_address, depth + 1)
            lineage, members = {base.name: base, **base.lineage}, dict(base.members)
        size = read_word(memory, address + at["type.size"])
        members.update(self._members(read_word(memory, address + at["type.members"]), size))
        name = self._name(memory, read_word(memory, address + at["type.name"]))
        dict_offset = read_int(memory, address + at["type.dict_offset"], 8)
        return Type(address, name, flags, size, dict_offset, lineage, members)

    def _members(self, table: int, size: int) -> dict[str, int]:
        found = {}
        for index in range(_MAX_MEMBERS if table else 0):
            row = read(self.memory, table + index * _MEMBER.size, _MEMBER.size)
            name, kind, offset = _MEMBER.unpack(row)
            if not name:
                break
            if kind in _OBJECT_MEMBERS and 0 < offset < size:
                found[self._name(self.memory, name)] = offset
        return found

    def _name(self, memory: Memory, address: int) -> str:
        """Read a C string. It is measured first, so that a witness records nothing past its end."""
        length = len(self.memory.read_some(address, _MAX_NAME).partition(b"\0")[0])
        return read(memory, address, length + 1)[:length].decode(errors="backslashreplace")
