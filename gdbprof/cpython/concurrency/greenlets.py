"""Copy the frames of a running greenlet's parents, and of the greenlets that are suspended."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from gdbprof.arch import Architecture
from gdbprof.cpython.concurrency import greenlet_structures as structures
from gdbprof.cpython.concurrency.greenlet_structures import (
    GREENLET,
    Family,
    Greenlet,
    greenlet_with_mark,
)
from gdbprof.cpython.concurrency.tasks import share_out
from gdbprof.cpython.frame_groups import Chain
from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.memo import Memo
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.stack import StackReader, ThreadState
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD, Unreadable

MAX_PARENTS = 100
MAX_THREADS = 10_000
FIRST_SEARCH = 512 << 20  # bytes
LATER_SEARCH = 8 << 20
MAX_FOUND = 200_000
_PIECE = 1 << 20
Heap = Callable[[], Iterable[range]]


class GreenletsCopy(NamedTuple):
    parents: list[Chain]  # the nearest first
    suspended: dict[int, Greenlet]
    is_sampled: bool  # there were more than the limit
    weights: dict[int, int]  # how many each of a random few stands for


class _Thread:
    def __init__(self, objects: Objects, family: Family) -> None:
        self.family = family
        self.search = Search(objects, family)
        self.chosen: list[int] = []
        self.is_sampled = False
        self.weights: dict[int, int] = {}


class Greenlets:
    """Finds and copies greenlets. `prepare` searches before the pause, and `copy` runs in it."""

    def __init__(self, objects: Objects, stacks: StackReader, cache: bool) -> None:
        self._objects = objects
        self._types = Memo(objects, _greenlet_type, cache)
        self._greenlets: Memo[tuple[Family, int], Greenlet] = Memo(
            objects, lambda reader, key: structures.read(reader, stacks, *key), cache
        )
        self._threads: dict[int, _Thread] = {}  # by thread state

    def __contains__(self, state: int) -> bool:
        return state in self._threads

    def prepare(self, found: ThreadState, arch: Architecture, limit: int, heap: Heap) -> None:
        """Find a thread's greenlets. `limit` is how many suspended ones to read; zero for none."""
        state, interpreter, pointer = found
        thread = self._threads.pop(state, None)
        with ignored(Unreadable):
            kind = self._types.get(interpreter)
            family = kind and structures.find_family(self._objects, arch, kind, pointer, state)
            if not family:
                return
            if thread is None or thread.family != family:
                thread = _Thread(self._objects, family)
            if len(self._threads) > MAX_THREADS:
                self._threads.clear()
            self._threads[state] = thread
            if limit:
                thread.search.advance(heap, len(self._threads))
                thread.search.add(family.mark if family.tail_at else 0)
                self._choose(thread, limit)
            self._lineage(family, structures.current_of(self._objects, family))

    def _choose(self, thread: _Thread, limit: int) -> None:
        candidates = list(thread.search.found)
        random.shuffle(candidates)
        thread.chosen, examined = [], 0
        for start in range(0, len(candidates), limit + 1):
            keys = [(thread.family, each) for each in candidates[start : start + limit + 1]]
            found = self._greenlets.get_all(keys)
            examined += len(keys)
            for key in keys:
                if key in found and found[key].is_active:
                    thread.chosen.append(key[1])
                else:
                    del thread.search.found[key[1]]
            if len(thread.chosen) > limit:
                break
        thread.is_sampled = len(thread.chosen) > limit
        # Assume that the same share of the unexamined candidates is alive.
        alive = round(len(thread.chosen) * len(candidates) / max(examined, 1))
        del thread.chosen[limit:]
        thread.weights = share_out(alive, thread.chosen)

    def copy(self, state: int, sp: int, running: Chain, limit: int) -> GreenletsCopy:
        """Copy a thread's greenlets. `running` holds the thread's own frames."""
        thread = self._threads[state]
        family, parents = thread.family, []
        with ignored(Unreadable):
            current = structures.current_of(self._objects, family)
            own, *others = self._lineage(family, current)
            # During a switch the thread's frames and the running greenlet change one at a time.
            if own.is_active and own.is_in_place and not own.chain and sp < own.stack_end:
                parents = [each.chain for each in others if each.chain]
            if limit:
                thread.search.add(current)
        if any(not running.keys().isdisjoint(chain) for chain in parents):
            parents = []
        found = self._greenlets.get_all([(family, each) for each in thread.chosen if limit])
        suspended = {
            address: greenlet
            for (_, address), greenlet in found.items()
            if greenlet.chain and running.keys().isdisjoint(greenlet.chain)
        }
        return GreenletsCopy(parents, suspended, thread.is_sampled, thread.weights)

    def _lineage(self, family: Family, address: int) -> list[Greenlet]:
        found = [self._greenlets.get((family, address))]
        while found[-1].parent:
            if len(found) > MAX_PARENTS:
                raise Unreadable("a cycle of greenlets")
            found.append(self._greenlets.get((family, found[-1].parent)))
        return found


def _greenlet_type(objects: Objects, interpreter: int) -> int:
    """Get the type from the extension module, since a program can replace it in the package."""
    module = dicts.module(objects, interpreter, "greenlet._greenlet")
    kind = module and dicts.attribute(objects, module, "greenlet")
    return kind if kind and objects.types.at(kind).name == GREENLET else 0


class Search:
    """Finds suspended greenlets. Nothing lists them, but each points at its thread's main one.

    So the heap is searched for that pointer, a part at each tick, while the process runs.
    """

    def __init__(self, objects: Objects, family: Family) -> None:
        self._objects = objects
        self._family = family
        self._pieces: Iterator[tuple[int, int]] | None = None
        self._this_round: dict[int, None] = {}
        self.found: dict[int, None] = {}  # candidates; some have ended since, or never were one
        self._budget = FIRST_SEARCH

    def advance(self, heap: Heap, threads: int) -> None:
        """Search the next part of the heap. One tick's budget is divided among `threads`."""
        budget, self._budget = self._budget // threads, LATER_SEARCH
        self._pieces = self._pieces or (
            (start, min(_PIECE, part.stop - start)) for part in heap() for start in part[::_PIECE]
        )
        for start, size in self._pieces:
            self._search(start, size)
            if (budget := budget - size) <= 0:
                return
        self.found, self._this_round = self._this_round, {}
        self._pieces = None

    def add(self, greenlet: int) -> None:
        if greenlet and len(self.found) < MAX_FOUND:
            self.found[greenlet] = self._this_round[greenlet] = None

    def _search(self, start: int, size: int) -> None:
        data = self._objects.memory.read_some(start, size)
        mark = self._family.mark.to_bytes(WORD, "little")
        needle = mark.rstrip(b"\0")  # a heap is mostly zeros, which would slow the search
        at = data.find(needle)
        while at >= 0:
            if at % WORD == 0 and data.startswith(mark, at):
                with ignored(Unreadable):
                    self.add(greenlet_with_mark(self._objects, self._family, start + at))
            at = data.find(needle, at + 1)
