"""The references of frames: those that threads run, and those in generators and tracebacks.

A frame's variables are certain. Its stack of values is not, since a running frame does not store
how deep that is, so whatever lies there is only a guess.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from gdbprof.cpython.layout import TAG_BITS
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.variables import slots_of
from gdbprof.heap.containers import Found
from gdbprof.heap.kinds import Group, Guess, Part
from gdbprof.heap.pages import Pages, Words
from gdbprof.heap.paths import GLOBALS, local
from gdbprof.model.memory import WORD

_MAX_STACK = 1 << 12  # values
_UNKNOWN = 0xFFFFFFFF


class _Shape(NamedTuple):
    steps: list[str]  # one for each variable
    stack: int  # how many values its stack has room for


def _pointers(words: Iterable[int]) -> list[int]:
    return [0 if word & TAG_BITS == TAG_BITS else word & ~TAG_BITS for word in words]


class Frames:
    """Methods take the address of an interpreter frame, and raise Unreadable."""

    def __init__(self, objects: Objects, pages: Pages) -> None:
        self._objects, self._pages, self._at = objects, pages, objects.at
        self._shapes: dict[int, _Shape] = {}
        self.are_objects = "frame.owner" not in self._at  # as they are up to 3.10

    def _shape(self, frame: int) -> _Shape:
        code = self._pages.word(frame + self._at["frame.code"]) & ~TAG_BITS
        if code not in self._shapes:
            steps = [local(slot.name) for slot in slots_of(self._objects, code)]
            after = "code.flags" if self.are_objects else "code.first_line"  # follows co_stacksize
            stack = self._objects.word(code + self._at[after] - 4) & 0xFFFFFFFF
            self._shapes[code] = _Shape(steps, min(stack, _MAX_STACK))
        return self._shapes[code]

    def _depth(self, frame: int) -> int:
        """How many of a frame's variables and values are in use. Very large if that is unknown."""
        at, word = self._at, self._pages.word
        if "frame.stack_depth" in at:  # -1 while it runs; in 3.10 it leaves out the variables
            depth = word(frame + at["frame.stack_depth"]) & _UNKNOWN
            return depth + len(self._shape(frame).steps) * self.are_objects
        top, first = word(frame + at["frame.stack_pointer"]), frame + at["frame.locals"]
        if top >= first:
            return (top - first) // WORD
        if not self.are_objects:
            return _UNKNOWN
        place, within = divmod(frame + at["frame.state"], WORD)  # f_executing
        return _UNKNOWN if word(place * WORD) >> 8 * within & 0xFF else 0

    def references(self, frame: int) -> list[Group]:
        at, pages, steps = self._at, self._pages, self._shape(frame).steps
        first, count = frame + at["frame.locals"], len(steps)
        if self.are_objects:
            return [(pages.words(first, count), "", steps)]
        # A frame that has been cleared keeps stale pointers, above its depth.
        count = min(count, self._depth(frame))
        # f_globals is the second member in 3.11, and the third before `frame_obj` later.
        scope = pages.word(frame + (WORD if at["frame.code"] else at["frame.object"] - 3 * WORD))
        return [(_pointers(pages.words(first, count)), "", steps), ((scope,), GLOBALS, None)]

    def guesses(self, frame: int) -> list[int]:
        """Words that may be references: the frame's function, code and so on, and its stack."""
        shape, first = self._shape(frame), self._at["frame.locals"]
        depth = min(shape.stack, max(self._depth(frame) - len(shape.steps), 0))
        stack = self._pages.words(frame + first + WORD * len(shape.steps), depth)
        return _pointers([*self._pages.words(frame, first // WORD), *stack])

    def size(self, frame: int) -> int:
        shape = self._shape(frame)
        return WORD * (len(shape.steps) + shape.stack)

    def of_frame_object(self, address: int) -> int:
        """The frame inside a frame object. Zero while a thread or a generator owns the frame."""
        if self.are_objects:
            return address
        frame = self._pages.word(address + self._at["frame_object.frame"])
        return frame if 0 < frame - address < 32 * WORD else 0

    def of_generator(self, address: int) -> int:
        """The frame inside a generator, from 3.11. Zero once the generator has finished."""
        place, within = divmod(address + self._at["generator.state"], WORD)
        state = self._pages.word(place * WORD) >> 8 * within & 0xFF
        last = max(self._objects.conventions.generator_states, default=0)
        return 0 if last < state < 0x80 else address + self._at["generator.frame"]

    def readers(self, is_generator: bool, header: Guess | None) -> tuple[Part, Guess]:
        """Readers for an object that contains a frame. `header` guesses at its other members."""
        frame_of = self.of_generator if is_generator else self.of_frame_object

        def read(page: Words, at: int, address: int, found: Found) -> int:
            if not (frame := frame_of(address)):
                return 0
            found.append(self.references(frame))
            return self.size(frame)

        def guess(page: Words, at: int, address: int) -> list[int]:
            frame, own = frame_of(address), header(page, at, address) if header else ()
            return [*own, *(self.guesses(frame) if frame else ())]

        return read, guess
