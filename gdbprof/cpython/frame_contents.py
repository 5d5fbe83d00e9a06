"""The objects that a frame refers to: in its variables, and on its value stack.

A running frame does not store how deep that stack is, and what lies above the top is stale. But the
exception handler that covers the frame's instruction would cut the stack to a known depth, so that
much is live. The `__exit__` of every enclosing `with` block lies there.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from gdbprof.cpython.code import Code
from gdbprof.cpython.frame_groups import PythonCopy
from gdbprof.cpython.layout import TAG_BITS
from gdbprof.cpython.objects import coroutines
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.stack import StackReader
from gdbprof.cpython.variables import MAX_VARIABLES, slots_of
from gdbprof.model.frames import Frame
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD, Unreadable, read_int, whole_words

MAX_FRAMES = 300  # the innermost of a thread
_MAX_DEPTH = 200  # values on one stack
_MAX_NAMES, _NAME_LENGTH = 500, 16  # of one code object; characters
_MAX_TABLE = 1 << 20  # bytes
_MAX_BLOCKS, _BLOCK = 20, 12  # CO_MAXBLOCKS, and the size of a PyTryBlock


class LiveFrame(NamedTuple):
    address: int
    code: Code
    raw: tuple[int, ...]

    @property
    def function(self) -> Frame:
        return self.code.function


class FrameContents:
    """Reads frames' contents, and raises Unreadable. Its caches are valid for one dump only."""

    def __init__(self, objects: Objects, stacks: StackReader) -> None:
        self._objects, self._stacks = objects, stacks
        self._slots = cache(lambda code: slots_of(objects, code))
        self._handlers = cache(self._read_handlers)
        self._names = cache(self._read_names)

    def frames(self, python: PythonCopy) -> list[LiveFrame]:
        """A thread's frames, innermost first."""
        stacks, found = self._stacks, []
        for chain in (state.chain for state in python.states):
            for address in stacks.without_shims(chain)[:MAX_FRAMES]:
                if code := python.codes.get(stacks.code_of(chain[address])):
                    found.append(LiveFrame(address, code, chain[address]))
        return found

    def suspended(self, generator: int) -> list[LiveFrame]:
        """The frames of a generator that has yielded, with those that it delegates to."""
        objects, stacks = self._objects, self._stacks
        phase, addresses = coroutines.frames_of(objects, generator)
        if phase is not coroutines.Phase.SUSPENDED:
            return []
        chain = {address: stacks.read_frame(objects.memory, address) for address in addresses}
        codes = stacks.current_codes([chain])
        frames = ((at, codes.get(stacks.code_of(raw)), raw) for at, raw in chain.items())
        return [LiveFrame(address, code, raw) for address, code, raw in frames if code]

    def names(self, frame: LiveFrame) -> frozenset[str]:
        """The attributes and globals that a frame's code names. Long names are truncated."""
        return self._names(frame.code.address)

    def variables(self, frame: LiveFrame) -> dict[str, int]:
        objects, slots, found = self._objects, self._slots(frame.code.address), {}
        words = objects.words(frame.address + objects.at["frame.locals"], len(slots))
        for slot, word in zip(slots, map(_pointer, words), strict=True):
            if slot.is_cell and objects.is_a(word, "cell"):
                word = objects.first_member(word)
            if word:
                found[slot.name] = word
        return found

    def values(self, frame: LiveFrame, count: int) -> Sequence[int]:
        """The lowest `count` entries of a frame's value stack, of which some may be stale."""
        objects, slots = self._objects, len(self._slots(frame.code.address))
        start = frame.address + objects.at["frame.locals"] + WORD * slots
        content = objects.memory.read_some(start, WORD * count) if slots < MAX_VARIABLES else b""
        return list(map(_pointer, whole_words(content)))

    def managers(self, frame: LiveFrame) -> Iterator[int]:
        """The context managers of the `with` blocks that a frame is in."""
        objects, depth = self._objects, min(self._live_depth(frame), _MAX_DEPTH)
        values = self.values(frame, depth) if depth > 0 else ()
        for index, value in enumerate(values):
            with ignored(Unreadable):
                if objects.is_a(value, "method_descriptor") or objects.is_a(value, "function"):
                    yield from values[index + 1 : index + 2]  # from 3.14 the two are not bound
                elif owner := self.bound_to(value):
                    yield owner

    def bound_to(self, method: int) -> int:
        """A bound method's instance, which is its second member; zero for any other object."""
        objects = self._objects
        kinds = "builtin_function_or_method", "method", "instancemethod"
        is_bound = any(objects.is_a(method, kind) for kind in kinds)
        return objects.word(method + objects.at["object.body"] + WORD) if is_bound else 0

    def _live_depth(self, frame: LiveFrame) -> int:
        objects = self._objects
        if "frame.instruction_index" not in objects.at:
            unit = self._stacks.offset_of(frame.raw, frame.code) // 2
            handlers = self._handlers(frame.code.address)
            return next((depth for units, depth in handlers if unit in units), 0)
        # Up to 3.10 a frame has a stack of blocks, which ends where its variables begin.
        count = read_int(objects.memory, frame.address + objects.at["frame.instruction_index"] + 8)
        first = objects.at["frame.instruction_index"] + (16 if "str.length" in objects.at else 12)
        if not 0 < count <= _MAX_BLOCKS:
            return 0
        return read_int(objects.memory, frame.address + first + _BLOCK * (count - 1) + 8)

    def _read_names(self, code: int) -> frozenset[str]:
        """co_names follows co_consts, which is the first member or follows the bytecode."""
        objects = self._objects
        before = objects.at.get("code.bytecode") or objects.at["object.size"]
        names = objects.items(objects.word(code + before + 2 * WORD), _MAX_NAMES)
        return frozenset(objects.text(name, _NAME_LENGTH) for name in names)

    def _read_handlers(self, code: int) -> list[tuple[range, int]]:
        """co_exceptiontable is a code object's third member."""
        objects = self._objects
        table = objects.word(code + objects.at["object.size"] + 3 * WORD)
        return handlers_in(objects.strings.read_bytes(objects.memory, table, _MAX_TABLE))


def handlers_in(table: bytes) -> list[tuple[range, int]]:
    """Decode an exception table: the code units that each handler covers, and its stack depth."""
    numbers, number = [], 0
    for byte in table:
        number = (number << 6 | byte & 63) & 0xFFFFFFFF
        if not byte & 64:
            numbers.append(number)
            number = 0
    rows = zip(numbers[::4], numbers[1::4], numbers[3::4], strict=False)
    return [(range(start, start + length), depth >> 1) for start, length, depth in rows]


def _pointer(word: int) -> int:
    return 0 if word & TAG_BITS == TAG_BITS else word & ~TAG_BITS
