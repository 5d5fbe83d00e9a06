"""Objects whose bytes lie in a buffer: bytearrays, arrays, and those of numpy and PyTorch.

A buffer counts once, for the object that owns it, at its full size even if it was never touched.
"""

from __future__ import annotations

import math
from functools import cache

from gdbprof.cpython.layout import Layout
from gdbprof.heap.containers import Found, items, length_of
from gdbprof.heap.kinds import Part
from gdbprof.heap.pages import Marks, Pages, Words
from gdbprof.model.memory import WORD, Unreadable, read_word

_OWNS_DATA = 4  # NPY_ARRAY_OWNDATA
_MAX_DIMENSIONS = 64
_STORAGE = b"N3c1011StorageImplE\0"  # the mangled names of PyTorch's classes
_TENSOR = b"N3c1010TensorImplE\0"


def bytearray_part(layout: Layout, marks: Marks) -> Part:
    allocated = layout["object.size"] // WORD + 1
    # From 3.15 the buffer is a bytes object, which must not count a second time.
    header = layout["bytes.data"] + 1 if layout.version >= (3, 15) else 0

    def read(page: Words, at: int, address: int, found: Found) -> int:
        size = page[at + allocated]
        if header and size:
            marks.put(page[at + allocated + 4])
        return size and size + header

    return read


def array_part(layout: Layout, pages: Pages) -> Part:
    """A reader for `array.array`: its length is followed by its items, capacity and type."""
    allocated = layout["object.size"] // WORD + 2

    @cache
    def item_size(description: int) -> int:
        """The item size follows the type code, which is a character, a string or a pointer."""
        first = read_word(pages.memory, description)
        return first >> 32 if 0 < first >> 32 <= 16 else _low_int(description + WORD)

    def _low_int(address: int) -> int:
        return min(read_word(pages.memory, address) & 0xFFFFFFFF, 16)

    def read(page: Words, at: int, address: int, found: Found) -> int:
        return page[at + allocated] * item_size(page[at + allocated + 1])

    return read


def ndarray_part(layout: Layout, pages: Pages) -> Part:
    """A reader for numpy arrays. The members used are the same in numpy 1 and 2."""
    body = layout["object.body"] // WORD

    def read(page: Words, at: int, address: int, found: Found) -> int:
        data, rank, shape, strides, base, dtype, flags = page[at + body : at + body + 7]
        if (rank := rank & 0xFFFFFFFF) > _MAX_DIMENSIONS:
            raise Unreadable("an array is changing")
        found.append((((base, dtype), "", (".base", ".dtype")),))
        size = 0
        if flags & _OWNS_DATA and (count := math.prod(lengths := pages.words(shape, rank))):
            # An array that owns its data has no gaps, so its widest axis spans all of it.
            steps = map(length_of, pages.words(strides, rank))
            size = max((n * step for n, step in zip(lengths, steps, strict=True)), default=WORD)
            if pages.word(dtype + WORD * (body + 1)) & 0xFF == ord("O"):
                found.append(items(pages, data, count))
        return size + 2 * WORD * rank

    return read


def tensor_part(layout: Layout, pages: Pages, owners: dict[int, int]) -> Part:
    """A tensor points at a TensorImpl, and that at a StorageImpl, which views of it share.

    PyTorch has no stable ABI, so C++'s type information must confirm both. They begin with the
    same counts. Then the first has its storage, and the second has a pointer to the data, a
    deleter, a context, a device and a size. `owners` has the first tensor of each storage.
    """
    body, memory = layout["object.body"] // WORD, pages.memory

    @cache
    def class_name(table: int) -> bytes:
        try:
            name = read_word(memory, read_word(memory, table - WORD) + WORD)
        except Unreadable:
            return b""
        return memory.read_some(name, len(_STORAGE))

    def is_a(address: int, name: bytes) -> bool:
        return pages.regions.hold(address) and class_name(pages.word(address)).startswith(name)

    def read(page: Words, at: int, address: int, found: Found) -> int:
        for tensor in page[at + body : at + body + 2]:  # a flag may come first
            for place in (2, 3) if is_a(tensor, _TENSOR) else ():
                if is_a(storage := pages.word(tensor + WORD * place), _STORAGE):
                    data, _, _, device, size = pages.words(storage + WORD * place, 5)
                    is_here = not device & 0xFF and pages.regions.hold(data, size)
                    return size if is_here and owners.setdefault(storage, address) == address else 0
        return 0

    return read
