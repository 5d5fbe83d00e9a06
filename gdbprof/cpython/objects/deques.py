"""The items of a deque and of a SimpleQueue, whose structures no layout has.

Both are read from the newest item backwards. A caller checks the type of each item.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.reader import Objects
from gdbprof.model.memory import WORD

_BLOCK = 64  # items in one block of a deque, which has a link before them and one after


def newest_in_deque(objects: Objects, deque: int, limit: int) -> Iterator[int]:
    objects.expect(deque, "collections.deque")
    length, _, block, _, last = objects.words(deque + objects.at["object.size"], 5)
    left = min(length, limit)
    while left > 0 and block and last < _BLOCK:
        earlier, *items = objects.words(block, last + 2)
        yield from islice(reversed(items), left)
        left, block, last = left - len(items), earlier, _BLOCK - 1


def newest_in_queue(objects: Objects, queue: int, limit: int) -> Iterator[int]:
    """A SimpleQueue has a list up to 3.12, and a ring from 3.13. A Queue has a deque."""
    if not objects.is_a(queue, "_queue.SimpleQueue"):
        yield from newest_in_deque(objects, dicts.attribute(objects, queue, "queue"), limit)
        return
    members = objects.words(queue + objects.at["object.body"], 6)
    if objects.is_a(members[2], "list"):
        yield from islice(reversed(objects.items(members[2])), limit)
        return
    _, put, _, ring, capacity, length = members
    for back in range(1, min(length, capacity, limit) + 1):
        yield objects.word(ring + WORD * ((put - back) % capacity))
