"""Decide, for each type, how its instances are measured and where their references are.

CPython asks a type's `tp_traverse`, which we may not call. So the built-in types are known by
their structures, and any type's slots and dict by its type object. The other words of a C
structure are guesses: one that points at a live object is probably a reference to it.
"""

from __future__ import annotations

from collections.abc import Iterable

from gdbprof.cpython.objects.reader import Objects
from gdbprof.heap import attributes, buffers, containers
from gdbprof.heap.frames import Frames
from gdbprof.heap.kinds import MANAGED_DICT, Guess, Kind, Part
from gdbprof.heap.pages import AFTER, Marks, Pages, Words
from gdbprof.heap.paths import ATTRIBUTES, CELL, GLOBALS
from gdbprof.model.memory import WORD

_GENERATORS = ("generator", "coroutine", "async_generator")
_WEAK = (
    *("weakref", "weakproxy", "weakcallableproxy"),  # up to 3.9
    *("weakref.ReferenceType", "weakref.ProxyType", "weakref.CallableProxyType"),
)
_TENSORS = ("torch._C.TensorBase", "torch._C._TensorBase")
_MAX_GUESSES = 4096  # words of one object
_HEAP_TYPE = 1 << 9  # Py_TPFLAGS_HEAPTYPE


class Anatomy:
    def __init__(self, objects: Objects, pages: Pages, marks: Marks) -> None:
        self._layout, self._pages, self._marks = objects.types.layout, pages, marks
        self.frames = Frames(objects, pages)
        self._storages: dict[int, int] = {}

    def describe(self, kind: Kind) -> None:
        layout, pages = self._layout, self._pages
        content, known = self._content(kind)
        steps = self._steps(kind)
        parts = [content] if content else []
        if steps:
            parts.append(attributes.members_part(pages, steps))
        if layout.conventions.managed_dict and kind.type.flags & MANAGED_DICT:
            parts.append(attributes.managed_part(layout, pages, kind))
        elif kind.type.dict_offset < 0:
            parts.append(attributes.trailing_dict_part(layout, pages, kind))

        end = kind.type.size
        is_generator = not self.frames.are_objects and bool(kind.native(*_GENERATORS))
        if is_generator:
            end = layout["generator.frame"]
        elif kind.native("frame"):
            end = known if self.frames.are_objects else min(end, layout["frame_object.line"])
        offsets = range(known, min(end - WORD + 1, _MAX_GUESSES * WORD), WORD)
        unknown = [at // WORD for at in offsets if at not in steps and at != kind.weak_list]
        kind.guess = self._guess(unknown)
        if is_generator or kind.native("frame"):
            part, kind.guess = self.frames.readers(is_generator, kind.guess)
            parts.append(part)
        elif kind.native("type"):
            part, kind.guess = self._type_readers(kind, unknown)
            parts.append(part)
        elif kind.item_size and not content:
            parts.append(containers.variable_part(layout, kind.item_size))
            kind.guess = self._guess(unknown, end if kind.item_size == WORD else 0)
        kind.parts = tuple(parts)

    def _content(self, kind: Kind) -> tuple[Part | None, int]:
        """The reader for a known built-in type, and the offset below which nothing is guessed."""
        layout, pages, whole = self._layout, self._pages, kind.type.size
        if base := kind.native("str"):
            return containers.str_part(layout, base.size), base.size
        if kind.native("int"):
            return containers.int_part(layout), whole
        if kind.native("bytes"):
            return containers.variable_part(layout, 1), whole
        if kind.native("tuple"):
            return containers.tuple_part(layout, pages), whole
        if base := kind.native("list"):
            return containers.list_part(layout, pages), base.size
        if base := kind.native("dict", "frozendict"):
            return containers.dict_part(layout, pages), base.size
        if base := kind.native("set", "frozenset"):
            return containers.set_part(layout, pages, base.size), base.size
        if base := kind.native("collections.deque"):
            return containers.deque_part(layout, pages), base.size
        if base := kind.native("bytearray"):
            return buffers.bytearray_part(layout, self._marks), base.size
        if base := kind.native("array.array"):
            return buffers.array_part(layout, pages), base.size
        if base := kind.native("numpy.ndarray"):
            return buffers.ndarray_part(layout, pages), base.size
        if kind.native(*_TENSORS):
            return buffers.tensor_part(layout, pages, self._storages), layout["object.body"]
        if base := kind.native("float", "complex", *_WEAK):
            return None, base.size
        return None, layout["object.body"]

    def _steps(self, kind: Kind) -> dict[int, str]:
        """The references that lie at fixed offsets, with the names that Python has for them."""
        layout, body = self._layout, self._layout["object.body"]
        steps = {at: f".{name}" for name, at in kind.type.members.items()}
        if kind.type.dict_offset > 0:
            steps[kind.type.dict_offset] = ATTRIBUTES
        if kind.native("cell"):
            steps[body] = CELL
        elif kind.native("traceback"):
            steps |= {body: ".tb_next", body + WORD: ".tb_frame"}
        elif kind.native("BaseException"):  # these follow its dict
            names = ["args", "__notes__", "__traceback__", "__context__", "__cause__"]
            names = [name for name in names if name != "__notes__" or layout.version >= (3, 11)]
            steps |= {body + WORD * place: f".{name}" for place, name in enumerate(names, 1)}
        elif kind.native("function"):
            code = layout["function.code"]
            defaults = code + WORD * (1 if layout.version >= (3, 10) else 2)
            steps |= {code: ".__code__", defaults: ".__defaults__"}
            steps[defaults + WORD] = ".__kwdefaults__"
        elif kind.native("builtin_function_or_method"):
            steps[layout["builtin.self"]] = ".__self__"
        elif self.frames.are_objects and kind.native("frame"):
            steps[layout["frame.code"] + 2 * WORD] = GLOBALS
        return {at: step for at, step in steps.items() if at != kind.weak_list and not at % WORD}

    def _guess(self, indexes: list[int], items_at: int = 0) -> Guess | None:
        """A reader of possible references. `items_at` is the offset of `ob_size` more words."""
        if not indexes and not items_at:
            return None
        pages, size = self._pages, self._layout["object.size"] // WORD
        span = max(indexes, default=0) + 1

        def guess(page: Words, at: int, address: int) -> Iterable[int]:
            if span > AFTER:
                page, at = pages.words(address, span), 0
            words = [page[at + index] for index in indexes]
            if items_at and page[at + size] <= _MAX_GUESSES:
                words += pages.words(address + items_at, page[at + size])
            return words

        return guess

    def _type_readers(self, kind: Kind, unknown: list[int]) -> tuple[Part, Guess]:
        """Readers for type objects.

        A static type is much shorter than the size that `type` states.
        """
        layout = self._layout
        flags, size = layout["type.flags"] // WORD, layout["object.size"] // WORD
        static_size = layout["type.dict_offset"] + 15 * WORD
        # The rest of a type object is pointers to C functions.
        first, last = layout["type.base"] // WORD, layout["type.shared_keys"] // WORD - 4
        own = [index for index in unknown if first <= index < static_size // WORD]
        static, heap = self._guess(own), self._guess(own + [i for i in unknown if i >= last])

        def read(page: Words, at: int, address: int, found: containers.Found) -> int:
            if page[at + flags] & _HEAP_TYPE:
                return page[at + size] * kind.item_size
            return static_size - kind.size

        def guess(page: Words, at: int, address: int) -> Iterable[int]:
            chosen = heap if page[at + flags] & _HEAP_TYPE else static
            return chosen(page, at, address) if chosen else ()

        return read, guess
