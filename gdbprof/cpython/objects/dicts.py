"""Dicts, and the attributes and modules that are kept in them.

A dict has one array of entries. A split dict shares its keys with its class's other instances and
has only an array of values. From 3.11 an instance has just those values until its dict is asked
for. `Conventions.managed_dict` says where they are:

    beside  3.11       a pointer to them lies before the pointer to the dict
    tagged  3.12       one word points at the dict, or is odd and points at them
    inline  from 3.13  they follow the instance's own members
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.objects.types import Type
from gdbprof.model.memory import SPAN, WORD, Unreadable

_INLINE_VALUES, _MANAGED_DICT = 1 << 2, 1 << 4  # Py_TPFLAGS_*
_HASH_MODULUS = (1 << 61) - 1


class _Table(NamedTuple):
    entries: int
    length: int
    width: int  # words in an entry: a hash unless all keys are strings, the key, the value
    values: int  # the array of a split dict

    def key_slot(self, index: int) -> int:
        return self.entries + WORD * (self.width * (index + 1) - 2)

    def value_slot(self, index: int) -> int:
        return self.values + WORD * index if self.values else self.key_slot(index) + WORD


def pairs(objects: Objects, address: int, slots: int = 1 << 16) -> Iterator[tuple[int, int]]:
    """The keys and values that are in a dict's first slots."""
    return _pairs(objects, _table_of(objects, address), slots)


def _pairs(objects: Objects, table: _Table, slots: int) -> Iterator[tuple[int, int]]:
    length, width = min(table.length, slots), table.width
    entries = objects.words(table.entries, length * width)
    values = objects.words(table.values, length) if table.values else entries[width - 1 :: width]
    return (pair for pair in zip(entries[width - 2 :: width], values, strict=True) if all(pair))


def by_name(objects: Objects, address: int, name: str) -> int:
    """The value under an ASCII string, or zero."""
    return _by_name(objects, _table_of(objects, address), name)


def by_number(objects: Objects, address: int, number: int) -> int:
    """The value under an int that is not negative, or zero."""
    table = _table_of(objects, address)
    if table.width == 3:
        hashes = list(objects.unwitnessed.words(table.entries, 3 * table.length)[::3])
        index = -1
        for _ in range(hashes.count(number % _HASH_MODULUS)):
            index = hashes.index(number % _HASH_MODULUS, index + 1)
            value = objects.word(table.value_slot(index))
            if value and objects.integer(objects.word(table.key_slot(index))) == number:
                return value
    objects.field(address, "dict.used")  # so that a witness sees the key arrive
    return 0


def attribute(objects: Objects, address: int, name: str) -> int:
    """What an instance itself has under a name, in a slot or its dict; or zero."""
    kind = objects.type_of(address)
    if name in kind.members:
        return objects.word(address + kind.members[name])
    table = _own_table(objects, address, kind)
    return _by_name(objects, table, name) if table else 0


def attributes(objects: Objects, address: int, slots: int) -> Iterator[tuple[int | str, int]]:
    """The first of an instance's own: a slot's name or a key's address, and the value."""
    kind = objects.type_of(address)
    yield from ((name, objects.word(address + at)) for name, at in kind.members.items())
    if table := _own_table(objects, address, kind):
        yield from _pairs(objects, table, slots)


def _own_table(objects: Objects, address: int, kind: Type) -> _Table | None:
    if objects.conventions.managed_dict and kind.flags & _MANAGED_DICT:
        return _managed_table(objects, address, kind)
    own = kind.dict_offset > 0 and objects.word(address + kind.dict_offset)
    return _table_of(objects, own) if own else None


def module(objects: Objects, interpreter: int, name: str) -> int:
    """A module that an interpreter has imported, or zero."""
    modules = objects.field(interpreter, "interpreter.modules")
    found = by_name(objects, modules, name)
    if not found:
        objects.field(modules, "dict.used")  # so that a witness sees the import
    return found if objects.is_a(found, "module") else 0


def _table_of(objects: Objects, address: int) -> _Table:
    objects.expect(address, "dict")
    if "dict.table" in objects.at:
        length = objects.field(address, "dict.mask") + 1
        return _Table(objects.field(address, "dict.table"), length, 3, 0)
    keys = objects.field(address, "dict.keys")
    return _keyed_table(objects, keys, objects.field(address, "dict.values"))


def _keyed_table(objects: Objects, keys: int, values: int) -> _Table:
    at = objects.at
    if "keys.size" in at:
        size = objects.field(keys, "keys.size")
        index_bytes, width = size * (1 if size <= 0xFF else 2 if size <= 0xFFFF else 4), 3
    else:
        index_bytes = 1 << (objects.number(keys, "keys.log_index_bytes", 1) & 63)
        width = 2 if objects.number(keys, "keys.kind", 1) else 3
    length = objects.field(keys, "keys.count")
    if values and "values.capacity" in at:
        length = min(length, objects.number(values, "values.capacity", 1) & 0xFF)
    values = values and values + at.get("values.items", 0)
    return _Table(keys + at["keys.indices"] + index_bytes, length, width, values)


def _managed_table(objects: Objects, address: int, kind: Type) -> _Table | None:
    form = objects.conventions.managed_dict
    # Two words of the collector's lie between, except in a free-threaded build.
    own = objects.word(address - WORD * (1 if objects.types.layout.free_threaded else 3))
    values = 0
    if form == "tagged" and own & 1:
        values = own + 1
    elif own:
        return _table_of(objects, own)
    elif form == "beside":
        values = objects.word(address - 4 * WORD)
    elif form == "inline" and kind.flags & _INLINE_VALUES:
        values = address + kind.size
        values = values if objects.number(values, "values.valid", 1) else 0
    if not values:
        return None
    return _keyed_table(objects, objects.field(kind.address, "type.shared_keys"), values)


def _by_name(objects: Objects, table: _Table, name: str) -> int:
    """Look up a string key. Its hash is salted, so read the start of every key, in one call."""
    search = objects.unwitnessed
    entries = search.words(table.entries, table.length * table.width)
    keys = [(i, key) for i, key in enumerate(entries[table.width - 2 :: table.width]) if key]
    start = objects.at.get("str.ascii_data") or objects.at["bytes.data"]
    wanted = name.encode() + b"\0"
    size = len(wanted)
    heads = search.memory.gather(
        b"".join([SPAN.pack(key + start & (1 << 63) - 1, size) for _, key in keys]),
        size * len(keys),
    )
    if len(heads) != size * len(keys):  # a short key lies at the very end of a mapping
        parts = (search.memory.read_some(key + start, size) for _, key in keys)
        heads = b"".join(part.ljust(size, b"?") for part in parts)
    found = heads.find(wanted)
    while found >= 0:
        if found % size == 0:
            index = keys[found // size][0]
            if objects.text(objects.word(table.key_slot(index))) != name:
                raise Unreadable("a dict is changing")
            return objects.word(table.value_slot(index))
        found = heads.find(wanted, found + 1)
    return 0
