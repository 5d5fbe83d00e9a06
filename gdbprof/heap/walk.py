"""Visit every object once, breadth first, and charge it to the first path that reaches it.

Certain references are followed before any guess, so a path is inferred only if there is no other.
Objects that no root reaches come last. As in the collector, one that has more references than its
companions account for is held from outside, and the rest are garbage.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from gdbprof.cpython.objects.reader import Objects
from gdbprof.heap.anatomy import Anatomy
from gdbprof.heap.containers import MAX_SIZE, Found
from gdbprof.heap.kinds import Group, Kinds
from gdbprof.heap.pages import (
    BEFORE,
    GRAIN_BITS,
    MARK_BITS,
    MARK_MASK,
    PAGE_BITS,
    PAGE_MASK,
    Marks,
    Pages,
)
from gdbprof.heap.paths import ATTRIBUTES, GARBAGE, GLOBALS, INSIDE, TOP, VALUE, Paths, unseen
from gdbprof.heap.pools import Pool, is_misplaced
from gdbprof.heap.roots import Roots
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD, Unreadable

COUNT_BITS = 40  # a tally is bytes above a count, in one int
PATH_BITS = 32  # the key of a tally is a kind's number above a path
_BATCH = 1 << 15  # objects between two reports of progress
_SCATTERED = _BATCH // 8  # pages read for one batch
_NEIGHBOURHOOD_BITS = 20
_MAX_MARK = 255
_THREAD = "<thread state>"


class Walk:
    def __init__(
        self,
        objects: Objects,
        pages: Pages,
        roots: Roots,
        pools: list[Pool],
        with_paths: bool,
        on_progress: Callable[[int], None],
    ) -> None:
        self._objects, self._pages, self._roots = objects, pages, roots
        self._pools = sorted(pools)
        self._with_paths, self._on_progress = with_paths, on_progress
        self.marks = Marks(pages.regions)
        self._anatomy = Anatomy(objects, pages, self.marks)
        self.kinds = Kinds(objects, pages, roots.metatype, self._anatomy.describe)
        self.paths = Paths()
        self.tallies: dict[int, int] = {}
        self.visited = 0
        self._torn = 0
        # The objects to visit, and the objects whose guessed references are still to be followed,
        # each with their paths.
        self._queue, self._queue_paths = array("Q"), array("I")
        self._doubtful, self._doubtful_paths = array("Q"), array("I")

    @property
    def lost(self) -> int:
        """How many references led to no object, or to one that was changing."""
        return self._torn + self.marks.strays

    def from_roots(self) -> None:
        roots, frames, at = self._roots, self._anatomy.frames, self._objects.at
        for key, module in roots.modules():
            self._follow([[((module,), key, None)]], TOP)
        for _ in "modules", "their dicts":  # so a global comes just before a local that equals it
            count = len(self._queue)
            self._visit(self._queue[:], self._queue_paths[:])
            del self._queue[:count], self._queue_paths[:count]
        guesses: list[tuple[Sequence[int], int]] = []
        for state in roots.thread_states():
            for name, frame in roots.frames(state):
                path = self.paths[TOP, name]
                with ignored(Unreadable):
                    self._follow([frames.references(frame)], path)
                    guesses.append(([*frames.guesses(frame), frame * frames.are_objects], path))
            with ignored(Unreadable):
                words = self._pages.words(state, at["thread.size"] // WORD)
                guesses.append((words, self.paths[TOP, _THREAD]))
        self._drain_certain()
        for words_there, path in guesses:
            self._follow_guesses(words_there, path)
        self._drain()

    def from_unreached(self, candidates: Iterable[int]) -> None:
        """`candidates` are objects that were found without following references.

        This ends the walk, and completes `tallies`.
        """
        counts, left = Marks(self._pages.regions), array("Q")
        for address in candidates:
            if not (self.marks.at(address) or counts.at(address)) and self.kinds.of_object(address):
                counts.put(address)
                left.append(address)
        if self._with_paths:
            self._count_references(left, counts)
            for address in left:
                page, at = self._pages.locate(address)
                count, kind = counts.at(address), self.kinds.of_object(address)
                if kind and count < _MAX_MARK and self.kinds.references(page, at) >= count:
                    self._follow([[((address,), unseen(kind.type.name), None)]], TOP)
            self._drain()
        self._follow([[(left, GARBAGE, None)]], TOP)
        self._drain()
        for kind in (kind for kind in self.kinds.numbered if kind.count):
            self.tallies[kind.number << PATH_BITS] = kind.bytes << COUNT_BITS | kind.count

    def _count_references(self, addresses: Iterable[int], counts: Marks) -> None:
        """Add one to an object's mark for each certain reference to it from these."""
        for address in addresses:
            page, at = self._pages.locate(address)
            if not (kind := self.kinds.of_object(address)):
                continue
            found: Found = []
            with ignored(Unreadable):
                for part in kind.parts:
                    part(page, at, address, found)
                for groups in found:
                    for target in (target for group in groups for target in group[0]):
                        if 0 < (count := counts.at(target)) < _MAX_MARK:
                            counts.put(target, count + 1)

    def _drain(self) -> None:
        self._drain_certain()
        while self._doubtful:
            doubtful = zip(self._doubtful, self._doubtful_paths, strict=True)
            self._doubtful, self._doubtful_paths = array("Q"), array("I")
            for address, path in doubtful:
                page, at = self._pages.locate(address)
                kind = self.kinds[page[at + self.kinds.type_word]]
                try:
                    words = kind.guess(page, at, address) if kind and kind.guess else ()
                except Unreadable:
                    continue
                self._follow_guesses(words, path)
            self._drain_certain()

    def _follow_guesses(self, words: Iterable[int], path: int) -> None:
        is_marked, holds, kind_of = self.marks.at, self._pages.regions.hold, self.kinds.of_object
        targets = [
            word
            for word in words
            if word and not is_marked(word) and holds(word)
            if (kind := kind_of(word)) and not is_misplaced(self._pools, word, kind)
        ]
        if targets:
            self._follow([[(targets, INSIDE, None)]], path)

    def _drain_certain(self) -> None:
        """The queue grows while it is iterated, so a long chain of objects costs nothing extra."""
        queue, queue_paths, pages = self._queue, self._queue_paths, self._pages
        gathered = 0  # how many at the front of the queue are in the order of their addresses
        while queue:
            addresses, paths, done, is_scattered = iter(queue), iter(queue_paths), 0, False
            while 2 * done < len(queue) and not is_scattered:
                reads = pages.reads
                done += self._visit(islice(addresses, _BATCH), paths)
                is_scattered = pages.reads - reads > _SCATTERED and done >= gathered
                self._on_progress(self.visited)
            del queue[:done], queue_paths[:done]
            gathered -= done
            if is_scattered:
                gathered = self._gather_neighbours()

    def _gather_neighbours(self) -> int:
        """Reorder the queue, so that a shuffled list does not cost a page for each item."""
        groups: dict[int, array[int]] = defaultdict(lambda: array("I"))
        low = (1 << _NEIGHBOURHOOD_BITS) - 1
        for address, path in zip(self._queue, self._queue_paths, strict=True):
            groups[address >> _NEIGHBOURHOOD_BITS].extend((address & low, path))
        del self._queue[:], self._queue_paths[:]
        while groups:
            number, pairs = groups.popitem()
            self._queue.extend([number << _NEIGHBOURHOOD_BITS | offset for offset in pairs[::2]])
            self._queue_paths.extend(pairs[1::2])
        return len(self._queue)

    def _visit(self, addresses: Iterable[int], paths: Iterable[int]) -> int:
        """Visit objects, and return their number. This hot loop is inlined by hand."""
        pages, kinds, tallies, marks = self._pages, self.kinds, self.tallies, self.marks
        type_word, references, with_paths = kinds.type_word, kinds.references, self._with_paths
        count_word, has_one_count = type_word - 1, not kinds.free_threaded
        push, push_path = self._queue.append, self._queue_paths.append
        # Indexing a subclass of dict is slow, so that is left for what `get` does not find.
        known_page, known_kind, known_marks = pages.get, kinds.get, marks.get
        found: Found = []
        done = 0
        for address, path in zip(addresses, paths, strict=False):
            done += 1
            page = known_page(address >> PAGE_BITS) or pages[address >> PAGE_BITS]
            at = ((address & PAGE_MASK) >> 3) + BEFORE
            kind = known_kind(page[at + type_word]) or kinds[page[at + type_word]]
            if kind is None or not (
                (has_one_count and 0 < page[at + count_word] < 0x3FFFFFFF) or references(page, at)
            ):
                self._torn += 1
                continue
            if not kind.is_met:
                kind.is_met = True
                found.append([((kind.type.address,), ".__class__", None)])
            size = kind.size
            try:
                for part in kind.parts:
                    size += part(page, at, address, found)
                if found:
                    if with_paths:
                        self._follow(found, path)
                    else:
                        for groups in found:
                            for targets, _, _ in groups:
                                for target in targets:
                                    if target:
                                        number = target >> MARK_BITS
                                        seen = known_marks(number) or marks[number]
                                        if not seen[place := (target & MARK_MASK) >> GRAIN_BITS]:
                                            seen[place] = 1
                                            push(target)
                                            push_path(TOP)
                    found = []
            except Unreadable:
                size, found = MAX_SIZE, []
            if size >= MAX_SIZE:
                self._torn += 1
                size = kind.size
            if kind.guess:
                self._doubtful.append(address)
                self._doubtful_paths.append(path)
            if with_paths:
                key = kind.number << PATH_BITS | path
                tallies[key] = tallies.get(key, 0) + (size << COUNT_BITS | 1)
            else:
                kind.count += 1
                kind.bytes += size
        self.visited += done
        return done

    def _follow(self, found: Iterable[Iterable[Group]], path: int) -> None:
        """Queue the objects that have not been seen. `path` is that of their holder."""
        marks, paths, with_paths = self.marks, self.paths, self._with_paths
        push, push_path = self._queue.append, self._queue_paths.append
        for groups in found:
            for targets, step, names in groups:
                if (
                    with_paths
                    and names is not None
                    and (step != VALUE or paths.steps[path] in (ATTRIBUTES, GLOBALS))
                ):
                    for target, name in zip(targets, names, strict=False):
                        if target:
                            seen = marks.get(target >> MARK_BITS) or marks[target >> MARK_BITS]
                            if not seen[place := (target & MARK_MASK) >> GRAIN_BITS]:
                                seen[place] = 1
                                push(target)
                                push_path(paths.get((path, name)) or paths[path, name])
                    continue
                onward = TOP
                for target in targets:
                    if target:
                        seen = marks.get(target >> MARK_BITS) or marks[target >> MARK_BITS]
                        if not seen[place := (target & MARK_MASK) >> GRAIN_BITS]:
                            seen[place] = 1
                            push(target)
                            if with_paths and not onward:
                                onward = paths.get((path, step)) or paths[path, step]
                            push_path(onward)
