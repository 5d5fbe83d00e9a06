"""Where a walk begins: modules, the frames of threads, and the collector's lists."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.runtime import Runtime
from gdbprof.heap.kinds import GC_HEAD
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
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD, Unreadable

_ATTEMPTS = 5
_MAX_MODULES = 1 << 18
_GC_STATE = 256  # bytes of the collector's state, in which the heads of its lists lie
_LINK = ~3  # the low bits of a link are flags


class RunningFrame(NamedTuple):
    name: str  # such as `app.py:train`
    address: int


class Roots:
    """Raises Unreadable if the interpreter has no modules, as before it starts."""

    def __init__(self, runtime: Runtime, objects: Objects) -> None:
        self._runtime, self._objects = runtime, objects
        self.interpreters = runtime.interpreters()[::-1]
        if not self.interpreters:
            raise Unreadable("no interpreter")
        modules = objects.field(self.interpreters[0], "interpreter.modules")
        self.metatype = objects.field(objects.expect(modules, "dict").address, "object.type")

    def modules(self) -> Iterator[tuple[int, int]]:
        """Each name and module. `__main__` is first, so that an alias there is preferred."""
        objects = self._objects
        for interpreter in self.interpreters:
            with ignored(Unreadable):
                table = objects.field(interpreter, "interpreter.modules")
                main = dicts.by_name(objects, table, "__main__")
                pairs = list(dicts.pairs(objects, table, _MAX_MODULES))
                # Later imports are more often the program's own than the standard library's.
                pairs = list({module: (name, module) for name, module in pairs[::-1]}.values())
                yield from sorted(pairs, key=lambda pair: pair[1] != main)

    def thread_states(self) -> list[int]:
        for _ in range(_ATTEMPTS):
            with ignored(Unreadable):
                by_thread = self._runtime.thread_states().values()
                return [state.address for states in by_thread for state in states]
        return []

    def frames(self, state: int) -> Iterator[RunningFrame]:
        """A thread's frames, outermost first, since an argument is usually a caller's variable."""
        stacks = self._runtime.stacks
        python = stacks.copy([state])
        for chain in (each.chain for each in python.states):
            for address in reversed(stacks.without_shims(chain)):
                if code := python.codes.get(stacks.code_of(chain[address])):
                    file, name = os.path.basename(code.function.file), code.function.name
                    yield RunningFrame(f"{file}:{code.function.full_name or name}", address)

    def tracked(self, pages: Pages, marks: Marks) -> Iterator[int]:
        """The unmarked objects in the collector's lists. A free-threaded build has no such lists.

        Generations have moved between versions, so a head is known by its neighbours' links.
        """
        layout, word = self._runtime.layout, pages.word
        if layout.free_threaded or "gc.state" not in layout:
            return
        for interpreter in self.interpreters:
            start = interpreter + layout["gc.state"]
            state = range(start, start + _GC_STATE, WORD)
            for head in state:
                first, last = word(head) & _LINK, word(head + WORD) & _LINK
                if head in (word(first + WORD) & _LINK, word(last) & _LINK):
                    yield from _unmarked(first, state, pages, marks)


def _unmarked(link: int, heads: range, pages: Pages, marks: Marks) -> Iterator[int]:
    """Yield a list's unmarked objects. Brent's method ends the walk if the list has a loop."""
    low, high, steps = heads.start, heads.stop, 64
    while True:
        anchor, steps = link, 2 * steps
        for _ in range(steps):
            if not link or low <= link < high:
                return
            address = link + GC_HEAD
            seen = marks.get(address >> MARK_BITS) or marks[address >> MARK_BITS]
            if not seen[(address & MARK_MASK) >> GRAIN_BITS]:
                yield address
            page = pages.get(link >> PAGE_BITS) or pages[link >> PAGE_BITS]
            link = page[((link & PAGE_MASK) >> 3) + BEFORE] & _LINK
            if link == anchor:
                return
