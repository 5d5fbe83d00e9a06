"""Copy the frames of a running greenlet's parents, and of the greenlets that are suspended."""

from __future__ import annotations

import contextlib
import random
from typing import NamedTuple

from gdbprof.cpython.concurrency import greenlet_structures as structures
from gdbprof.cpython.concurrency.greenlet_search import Heap, Search
from gdbprof.cpython.concurrency.greenlet_structures import GREENLET, Family, Greenlet
from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.memo import Memo
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.stack import Chain, StackReader
from gdbprof.memory import Unreadable

MAX_PARENTS = 100
MAX_THREADS = 10_000


class GreenletsCopy(NamedTuple):
    parents: list[Chain]  # the nearest first
    suspended: dict[int, Greenlet]
    is_sampled: bool  # there were more than the limit


class _Thread:
    def __init__(self, objects: Objects, family: Family) -> None:
        self.family = family
        self.search = Search(objects, family)
        self.chosen: list[int] = []
        self.is_sampled = False


class Greenlets:
    """`prepare` runs before the pause. `copy` does nothing for a thread in which it found none."""

    def __init__(self, objects: Objects, stacks: StackReader, cache: bool) -> None:
        self._objects = objects
        self._types = Memo(objects, _greenlet_type, cache)
        self._greenlets: Memo[tuple[Family, int], Greenlet] = Memo(
            objects, lambda reader, key: structures.read(reader, stacks, *key), cache
        )
        self._threads: dict[int, _Thread] = {}  # by thread state

    def __contains__(self, state: int) -> bool:
        return state in self._threads

    def prepare(self, state: int, interpreter: int, pointer: int, limit: int, heap: Heap) -> None:
        """`limit` is how many suspended greenlets to read; zero for none."""
        thread = self._threads.pop(state, None)
        with contextlib.suppress(Unreadable):
            kind = self._types.get(interpreter)
            family = structures.find_family(self._objects, kind, pointer, state) if kind else None
            if family is None:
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
        thread.chosen = []
        for start in range(0, len(candidates), limit + 1):
            keys = [(thread.family, each) for each in candidates[start : start + limit + 1]]
            found = self._greenlets.get_all(keys)
            for key in keys:
                if key in found and found[key].is_active:
                    thread.chosen.append(key[1])
                else:
                    del thread.search.found[key[1]]
            if len(thread.chosen) > limit:
                break
        thread.is_sampled = len(thread.chosen) > limit
        del thread.chosen[limit:]

    def copy(self, state: int, sp: int, running: Chain, limit: int) -> GreenletsCopy:
        """`running` holds the thread's own frames."""
        thread = self._threads[state]
        family, parents = thread.family, []
        with contextlib.suppress(Unreadable):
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
        return GreenletsCopy(parents, suspended, thread.is_sampled)

    def _lineage(self, family: Family, address: int) -> list[Greenlet]:
        found = [self._greenlets.get((family, address))]
        while found[-1].parent:
            if len(found) > MAX_PARENTS:
                raise Unreadable("a cycle of greenlets")
            found.append(self._greenlets.get((family, found[-1].parent)))
        return found


def _greenlet_type(objects: Objects, interpreter: int) -> int:
    """From the extension, since a program can put anything into the package."""
    module = dicts.module(objects, interpreter, "greenlet._greenlet")
    kind = module and dicts.attribute(objects, module, "greenlet")
    return kind if kind and objects.types.at(kind).name == GREENLET else 0
