"""Read frames' arguments and locals, while their thread holds still."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from gdbprof.cpython.layout import TAG_BITS
from gdbprof.cpython.objects.memo import steadily
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.objects.values import CUT, Writer
from gdbprof.model.log import log_ignored
from gdbprof.model.memory import Unreadable
from gdbprof.model.snapshots import Variable

MAX_FRAMES = 1_000  # the innermost of a thread
MAX_OBJECTS = 5_000  # for one thread; after that a variable's value is CUT
MAX_VARIABLES = 500  # of one frame
UNREADABLE = "<unreadable>"
_STARRED = (0x04, 0x08)  # CO_VARARGS, CO_VARKEYWORDS
_IN_CELL = 0x40 | 0x80  # CO_FAST_CELL, CO_FAST_FREE


class Slot(NamedTuple):
    name: str
    is_argument: bool
    is_cell: bool


def read_variables(objects: Objects, frames: Iterable[int]) -> dict[int, tuple[Variable, ...]]:
    """Each frame's variables. `frames` come leaf first, so the limits favour inner frames."""
    reader, found = _Reader(objects), {}
    for frame, _ in zip(frames, range(MAX_FRAMES), strict=False):
        try:
            found[frame] = reader.variables(frame)
        except Unreadable as error:
            log_ignored(error)
            continue
    return found


class _Reader:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._slots: dict[int, list[Slot]] = {}
        self._values: dict[int, str] = {}
        self._budget = MAX_OBJECTS

    def variables(self, frame: int) -> tuple[Variable, ...]:
        objects = self._objects
        code = objects.field(frame, "frame.code") & ~TAG_BITS
        if code not in self._slots:
            self._slots[code] = slots_of(objects, code)[:MAX_VARIABLES]
        slots = self._slots[code]
        words = objects.words(frame + objects.at["frame.locals"], len(slots))
        values: dict[str, Variable | None] = {}  # an argument in a cell has two slots up to 3.10
        for slot, word in zip(slots, words, strict=True):
            value = self._value(word, slot.is_cell)
            if value or slot.name not in values:
                values[slot.name] = Variable(slot.name, value, slot.is_argument) if value else None
        return tuple(filter(None, values.values()))

    def _value(self, word: int, is_cell: bool) -> str:
        """A variable's value as text. Empty if the variable is not bound."""
        if word & TAG_BITS == TAG_BITS:
            return repr((word - (word >> 63 << 64)) >> 2)
        address = word & ~TAG_BITS
        try:
            # A frame that has only just begun has not yet put its arguments into cells.
            if is_cell and self._objects.is_a(address, "cell"):
                address = self._objects.first_member(address)
            if address and address not in self._values:
                if self._budget <= 0:
                    return CUT
                self._values[address] = steadily(self._objects, partial(self._write, address))[0]
        except Unreadable as error:
            log_ignored(error)
            return UNREADABLE
        return self._values.get(address, "")

    def _write(self, address: int, objects: Objects) -> str:
        writer = Writer(objects)
        try:
            return writer.write(address)
        finally:
            self._budget -= writer.parts


def slots_of(objects: Objects, code: int) -> list[Slot]:
    def names(field: str) -> list[str]:
        return [
            objects.text(name) for name in objects.items(objects.field(code, field), MAX_VARIABLES)
        ]

    objects.expect(code, "code")
    flags = objects.number(code, "code.flags")
    count = objects.number(code, "code.arguments") + sum(bool(flags & flag) for flag in _STARRED)
    if "code.keyword_arguments" in objects.at:
        count += objects.number(code, "code.keyword_arguments")
    variables = names("code.variables")
    if "code.variable_kinds" in objects.at:
        table = objects.field(code, "code.variable_kinds")
        kinds = objects.strings.read_bytes(objects.memory, table, MAX_VARIABLES)
        rows = enumerate(zip(variables, kinds, strict=False))
        return [Slot(name, index < count, bool(kind & _IN_CELL)) for index, (name, kind) in rows]
    cells = names("code.cells") + names("code.free_variables")
    slots = [Slot(name, index < count, False) for index, name in enumerate(variables)]
    return slots + [Slot(name, name in variables[:count], True) for name in cells]
