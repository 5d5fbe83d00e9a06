"""The sizes and references of the built-in containers, strings and numbers.

A size is what `sys.getsizeof` gives. Each function returns the `Part` for one type, as a closure
over the indexes of its words, since it is called for millions of objects.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat

from gdbprof.cpython.layout import Layout
from gdbprof.heap.kinds import Group, Part
from gdbprof.heap.pages import WINDOW, Pages, Words
from gdbprof.heap.paths import ITEM, KEY, VALUE
from gdbprof.model.memory import WORD, Unreadable

Found = list[Iterable[Group]]
# Where a dict's entries are, how many there are, their width in words, how many values a dict
# that shares them has room for, and their bytes unless they are shared.
Keys = tuple[int, int, int, int, int]

MAX_SIZE = 1 << 44  # bytes; a larger one was read from an object that was changing
_DELETED = (1 << 64) - 1  # the hash of a set's entry whose key was removed
_DEQUE_BLOCK = 64  # items, between two links
_MAX_SHARED = 1 << 15  # entries of keys that instances share


def length_of(word: int) -> int:
    """The magnitude of `ob_size`, which some types make negative."""
    return (1 << 64) - word if word >> 63 else word


def variable_part(layout: Layout, item_size: int) -> Part:
    size = layout["object.size"] // WORD

    def read(page: Words, at: int, address: int, found: Found) -> int:
        return length_of(page[at + size]) * item_size

    return read


def int_part(layout: Layout) -> Part:
    tag = layout.offsets.get("int.tag", layout["object.size"]) // WORD
    is_tagged, least = "int.tag" in layout, int(layout.version >= (3, 11))

    def read(page: Words, at: int, address: int, found: Found) -> int:
        word = page[at + tag]
        digits = word >> 3 if is_tagged else (1 << 64) - word if word >> 63 else word
        return 4 * (digits or least)

    return read


def str_part(layout: Layout, basic_size: int) -> Part:
    """A reader for strings. It may return less than zero, as compact strings have short headers."""
    length, (state, kind_bit) = layout["str.length"] // WORD, divmod(layout["str.kind_bit"], 64)
    compact, is_ascii = 1 << layout["str.compact_bit"] % 64, 1 << layout["str.ascii_bit"] % 64
    ascii_extra, plain = layout["str.ascii_data"] + 1 - basic_size, compact | is_ascii
    compact_extra = layout["str.compact_data"] - basic_size
    utf8_length, data = layout["str.ascii_data"] // WORD, layout["str.compact_data"] // WORD

    def read(page: Words, at: int, address: int, found: Found) -> int:
        bits = page[at + state]
        if bits & plain == plain:
            return page[at + length] + ascii_extra
        size = (page[at + length] + 1) * (bits >> kind_bit & 7)
        utf8 = page[at + utf8_length + 1]  # a copy that is kept once C code has asked for it
        if utf8 and (bits & compact or utf8 != page[at + data]):
            size += page[at + utf8_length] + 1
        return size + compact_extra if bits & compact else size

    return read


def items(pages: Pages, address: int, count: int) -> Iterable[Group]:
    if count <= WINDOW:
        return ((pages.words(address, count), ITEM, None),)
    return ((window, ITEM, None) for window in pages.windows(address, count))


def tuple_part(layout: Layout, pages: Pages) -> Part:
    size, first = layout["object.size"] // WORD, layout["tuple.items"]

    def read(page: Words, at: int, address: int, found: Found) -> int:
        length = page[at + size]
        found.append(items(pages, address + first, length))
        return length * WORD

    return read


def list_part(layout: Layout, pages: Pages) -> Part:
    size, array = layout["object.size"] // WORD, layout["list.items"] // WORD

    def read(page: Words, at: int, address: int, found: Found) -> int:
        if not page[at + array]:  # it is empty, or is being sorted
            return 0
        if page[at + size] > (allocated := page[at + array + 1]):
            raise Unreadable("a list is changing")
        found.append(items(pages, page[at + array], page[at + size]))
        return allocated * WORD

    return read


def set_part(layout: Layout, pages: Pages, basic_size: int) -> Part:
    mask, table = layout["set.mask"] // WORD, layout["set.table"] // WORD

    def members(windows: Iterable[Words]) -> Iterator[Group]:
        for window in windows:
            pairs = zip(window[::2], window[1::2], strict=True)
            yield [key for key, hashed in pairs if key and hashed != _DELETED], ITEM, None

    def read(page: Words, at: int, address: int, found: Found) -> int:
        entries, words = page[at + table], 2 * (page[at + mask] + 1)
        found.append(members(pages.windows(entries, words)))
        return 0 if 0 < entries - address < basic_size else words * WORD

    return read


def deque_part(layout: Layout, pages: Pages) -> Part:
    """A reader for deques: the length is followed by two blocks and the first item's index."""
    size = layout["object.size"] // WORD

    def blocks(block: int, index: int, left: int) -> Iterator[Group]:
        while left > 0:
            if not block or index >= _DEQUE_BLOCK:
                raise Unreadable("a deque is changing")
            words = pages.words(block, _DEQUE_BLOCK + 2)
            yield words[1 + index : 1 + min(index + left, _DEQUE_BLOCK)], ITEM, None
            block, index, left = words[-1], 0, left - (_DEQUE_BLOCK - index)

    def read(page: Words, at: int, address: int, found: Found) -> int:
        length, block, _, index = page[at + size : at + size + 4]
        if length * WORD > pages.regions.size:
            raise Unreadable("a deque is changing")
        found.append(blocks(block, index, length))
        return -(-(index + length) // _DEQUE_BLOCK) * (_DEQUE_BLOCK + 2) * WORD

    return read


def keys_reader(layout: Layout, pages: Pages) -> Callable[[int], Keys]:
    count, indices = layout["keys.count"] // WORD, layout["keys.indices"]
    is_old = "keys.size" in layout

    def read(address: int) -> Keys:
        page, at = pages.locate(address)
        shape = page[at + 1]
        if is_old:
            slots, width = shape, 3
            index_bytes = slots * (1 if slots <= 0xFF else 2 if slots <= 0xFFFF else 4)
            room = 2 * slots // 3
        else:  # a byte each: log2 of the slots, log2 of the index's bytes, and the kind of keys
            slots, index_bytes = 1 << (shape & 63), 1 << (shape >> 8 & 63)
            width = 2 if shape & 0xFF0000 else 3
            room = page[at + count] + page[at + count - 1]  # with `dk_usable`
        start = indices + index_bytes
        size = start + 2 * slots // 3 * width * WORD if page[at] == 1 else 0
        return address + start, page[at + count], width, room, size

    return read


def dict_part(layout: Layout, pages: Pages) -> Part:
    keys_at, values_at = layout["dict.keys"] // WORD, layout["dict.values"] // WORD
    keys_of, first_value = keys_reader(layout, pages), layout.offsets.get("values.items", 0)
    has_header = "values.capacity" in layout

    def entries(window: Words, width: int) -> tuple[Group, Group]:
        keys = window[width - 2 :: width]
        return (window[width - 1 :: width], VALUE, keys), (keys, KEY, None)

    def read(page: Words, at: int, address: int, found: Found) -> int:
        start, count, width, room, size = keys_of(page[at + keys_at])
        if not (values := page[at + values_at]):
            if count * width <= WINDOW:
                found.append(entries(pages.words(start, count * width), width))
            else:
                windows = pages.windows(start, count * width)
                found.append(chain.from_iterable(map(entries, windows, repeat(width))))
            return size
        if has_header:  # a byte each: its capacity, its size, and whether it is in an instance
            header = pages.word(values)
            count, room = min(count, header & 0xFF), 0 if header & 0xFF0000 else room
        count = min(count, _MAX_SHARED // width)
        names = pages.words(start, count * width)[width - 2 :: width]
        found.append(((pages.words(values + first_value, count), VALUE, names),))
        return size + room * WORD

    return read
