"""The references that an instance has by name: its slots, and its dict or bare values.

`cpython.objects.dicts` describes where each version keeps the values of an instance that has no
dict yet. `sys.getsizeof` leaves those out. Here they count as the instance's own bytes.
"""

from __future__ import annotations

from collections.abc import Mapping

from gdbprof.cpython.layout import Layout
from gdbprof.heap.containers import Found, keys_reader, length_of
from gdbprof.heap.kinds import INLINE_VALUES, Kind, Part
from gdbprof.heap.pages import AFTER, Pages, Words
from gdbprof.heap.paths import ATTRIBUTES
from gdbprof.model.memory import WORD

_MAX_SHARED = 64  # keys; CPython shares 30 at most


def members_part(pages: Pages, steps: Mapping[int, str]) -> Part:
    """A reader of the references at fixed offsets. `steps` names them, by offset."""
    indexes, names = [offset // WORD for offset in steps], list(steps.values())
    span = max(indexes) + 1

    def read(page: Words, at: int, address: int, found: Found) -> int:
        if span > AFTER:
            page, at = pages.words(address, span), 0
        found.append((([page[at + index] for index in indexes], "", names),))
        return 0

    return read


def trailing_dict_part(layout: Layout, pages: Pages, kind: Kind) -> Part:
    """Up to 3.11, a subclass of int, tuple or bytes has its dict after its items."""
    size = layout["object.size"] // WORD

    def read(page: Words, at: int, address: int, found: Found) -> int:
        end = kind.type.size + length_of(page[at + size]) * kind.item_size + WORD - 1 & -WORD
        found.append((((pages.word(address + end + kind.type.dict_offset),), ATTRIBUTES, None),))
        return 0

    return read


def managed_part(layout: Layout, pages: Pages, kind: Kind) -> Part:
    form, own_at = layout.conventions.managed_dict, -1 if layout.free_threaded else -3
    names: list[int] = []
    room = 0
    if keys := pages.word(kind.type.address + layout["type.shared_keys"]):
        start, count, width, room, _ = keys_reader(layout, pages)(keys)
        names = list(pages.words(start, min(count, _MAX_SHARED) * width)[width - 2 :: width])
    count, is_tagged = len(names), form == "tagged"
    # The order in which the attributes were set comes first, with a byte for each.
    apart = WORD * min(room, _MAX_SHARED) + (min(room, _MAX_SHARED) + 2 + WORD - 1 & -WORD)
    header = kind.type.size // WORD

    def read_apart(page: Words, at: int, address: int, found: Found) -> int:
        own = page[at + own_at]
        if own and not own & 1:
            found.append((((own,), ATTRIBUTES, None),))
        elif values := own and own + 1 if is_tagged else page[at - 4]:
            found.append(((pages.words(values, count), "", names),))
            return apart
        return 0

    def read_inline(page: Words, at: int, address: int, found: Found) -> int:
        own = page[at + own_at]
        if header + _MAX_SHARED >= AFTER:
            page, at = pages.words(address, header + 1 + count), 0
        state = page[at + header]  # a byte each: capacity, size, embedded, valid
        capacity = state & 0xFF
        if own:
            found.append((((own,), ATTRIBUTES, None),))
        elif state & 0xFF000000:
            first = at + header + 1
            found.append(((page[first : first + min(count, capacity)], "", names),))
        return WORD * (capacity + 1) + (capacity + WORD - 1 & -WORD)

    def read_dict(page: Words, at: int, address: int, found: Found) -> int:
        found.append((((page[at + own_at],), ATTRIBUTES, None),))
        return 0

    if form != "inline":
        return read_apart
    return read_inline if kind.type.flags & INLINE_VALUES else read_dict
