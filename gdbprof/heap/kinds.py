"""The types of a heap, with what the walk needs to know of each.

The members of a type object have kept their order since Python 2, so those that a layout does not
name are found beside those that it does. A layout file of any release therefore serves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.objects.types import Type
from gdbprof.heap.pages import Pages, Words
from gdbprof.heap.paths import Step
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD, Unreadable

INLINE_VALUES, MANAGED_WEAKREF, MANAGED_DICT, HAVE_GC = 1 << 2, 1 << 3, 1 << 4, 1 << 14
GC_HEAD = 2 * WORD
LOWEST_ADDRESS = 0x400000  # of a program that is not position independent
MAX_REFERENCES = 1 << 33  # an immortal object's count is just below 2**32
_MAX_SHARED = 1 << 32
_DEFERRED = 1 << 60  # added to the shared count of an object that only the collector may free
_UNUSED_BITS = 0xFC_FF00  # of the flags and the mutex that come before the owner's count
_MAX_TYPE_SIZE = 1 << 24
_MAX_REFUTED = 100_000
_MAX_BASES = 32
_MAX_NAME = 200
_GC_FLAGS = 3  # the low bits of the collector's links
_SELF_CONTAINED = ("str", "bytes", "int", "tuple")  # their content lies in their own block
_BLOCK_SLACK = 128  # bytes that rounding and the debug hooks can add to a block

# Some references of one object: their targets, the step that leads to them, and a name for each.
Group = tuple[Sequence[int], Step, Sequence[Step] | None]
# Reads one aspect of the object at `page[at]`, whose address comes third. It adds the references
# that it finds to the list, and returns the bytes that the object has there.
Part = Callable[[Words, int, int, list[Iterable[Group]]], int]
Guess = Callable[[Words, int, int], Iterable[int]]


@dataclass(slots=True, eq=False)
class Kind:
    type: Type
    number: int
    item_size: int
    weak_list: int  # the offset of the weak reference list, which keeps nothing alive
    prefix: int  # bytes of its block that lie before an object
    size: int  # bytes that every instance has
    parts: tuple[Part, ...] = ()
    guess: Guess | None = None  # the words of a C structure that may be references
    is_met: bool = False  # the walk has come upon an instance
    count: int = 0  # of its instances, and their bytes, in a walk that keeps no paths
    bytes: int = 0

    def native(self, *names: str) -> Type | None:
        """This type or a base of it with one of these names, if that is implemented in C."""
        for name in names:
            base = self.type.base(name)
            if base and (base.is_static or "." in name):
                return base
        return None


class Kinds(dict[int, Kind | None]):
    """Kinds by the address of the type object. None for an address that holds no type."""

    def __init__(
        self, objects: Objects, pages: Pages, metatype: int, describe: Callable[[Kind], None]
    ) -> None:
        """`metatype` is the address of `type`. `describe` fills in how instances are read."""
        super().__init__()
        self._objects, self._pages, self._describe = objects, pages, describe
        self._metatype = metatype
        layout = objects.types.layout
        self.free_threaded = layout.free_threaded
        self.type_word = layout["object.type"] // WORD
        # From 3.14 the top of the count's word holds flags.
        self.count_mask = (1 << (48 if layout.version >= (3, 14) else 64)) - 1
        self.numbered: list[Kind] = []

    def __missing__(self, address: int) -> Kind | None:
        kind = None
        if self._is_type(address):
            with ignored(Unreadable):
                kind = self._read(address)
        if kind or len(self) - len(self.numbered) < _MAX_REFUTED:
            self[address] = kind
        return kind

    def references(self, page: Words, at: int) -> int:
        """An object's reference count. Zero for one that is freed, or waits in a free list."""
        before = at + self.type_word - 1
        if self.free_threaded:  # the owning thread's count, and the signed one of all others
            own, shared = page[before - 1], page[before] - (page[before] >> 63 << 64) >> 2
            is_plausible = abs(shared) < _MAX_SHARED or abs(shared - _DEFERRED) < _MAX_SHARED
            return max((own >> 32) + shared, 0) if is_plausible and not own & _UNUSED_BITS else 0
        count = page[before] & self.count_mask
        return count if count < MAX_REFERENCES else 0

    def of_object(self, address: int) -> Kind | None:
        """None unless a live object lies at the address."""
        if address & 7:
            return None
        page, at = self._pages.locate(address)
        count = self.references(page, at)
        # The items `[None, int]` look like an object where addresses are small numbers.
        is_pointer = count >= LOWEST_ADDRESS and not count & 7 and self._pages.regions.hold(count)
        return self[page[at + self.type_word]] if count and not is_pointer else None

    def fits_block(self, address: int, block_size: int) -> bool:
        """True if a live object lies at the address, and could have been given such a block.

        A block that native code has reused can keep the type pointer of a freed object, beside
        words that look like a count and a length.
        """
        if not (kind := self.of_object(address)):
            return False
        is_collected = bool(kind.type.flags & HAVE_GC)
        if is_collected and not self.free_threaded and not self._has_gc_head(address):
            return False
        if kind.type.is_static and kind.type.name in _SELF_CONTAINED:
            try:
                size = kind.size + kind.parts[0](*self._pages.locate(address), address, [])
            except Unreadable:
                return False
            return size <= 3 * block_size  # a string's size includes its copy in UTF-8
        return is_collected or bool(kind.item_size) or block_size <= 2 * kind.size + _BLOCK_SLACK

    def _has_gc_head(self, address: int) -> bool:
        """The object is untracked, or its successor in the collector's list points back at it."""
        head, word = address - GC_HEAD, self._pages.word
        if following := word(head) & ~_GC_FLAGS:
            return word(following + WORD) & ~_GC_FLAGS == head
        return not word(head + WORD) & ~_GC_FLAGS

    def name(self, kind: Kind) -> str:
        """A type's name with its module, as `repr` shows a class."""
        objects, address = self._objects, kind.type.address
        if not kind.type.is_static:
            with ignored(Unreadable):
                own = objects.word(address + objects.at["type.shared_keys"] - WORD)  # ht_qualname
                module = dicts.attribute(objects, address, "__module__")
                name = f"{objects.text(module, _MAX_NAME)}.{objects.text(own, _MAX_NAME)}"
                return name.removeprefix("builtins.")
        return kind.type.name

    def _is_type(self, address: int) -> bool:
        if address & 7 or not self._pages.regions.hold(address):
            return False
        base = self._pages.word(address + self.type_word * WORD)
        for _ in range(_MAX_BASES):  # of its metatype
            if base in (0, self._metatype):
                return bool(base)
            base = self._pages.word(base + self._objects.at["type.base"])
        return False

    def _read(self, address: int) -> Kind | None:
        objects = self._objects
        found, at = objects.types.at(address), objects.at
        item_size = objects.word(address + at["type.size"] + WORD)
        weak_list = objects.word(address + at["type.flags"] + 5 * WORD)
        if max(found.size, item_size) > _MAX_TYPE_SIZE:
            return None
        prefix = GC_HEAD if found.flags & HAVE_GC and not self.free_threaded else 0
        if objects.conventions.managed_dict and found.flags & (MANAGED_DICT | MANAGED_WEAKREF):
            prefix += 2 * WORD
        kind = Kind(found, len(self.numbered), item_size, weak_list, prefix, prefix + found.size)
        self._describe(kind)
        self.numbered.append(kind)
        return kind
