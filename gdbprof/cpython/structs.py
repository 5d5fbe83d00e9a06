"""Unpack several members of a C structure in one call."""

from __future__ import annotations

import struct
from collections.abc import Callable
from operator import itemgetter
from typing import Any

from gdbprof.cpython.layout import Layout


class Record:
    """Members as (field, `struct` code). One that the layout lacks reads as zero."""

    def __init__(self, layout: Layout, *members: tuple[str, str]) -> None:
        present = sorted((layout[field], field, code) for field, code in members if field in layout)
        self.start = end = present[0][0]
        form = "<"
        for offset, _, code in present:
            form += f"{max(offset - end, 0)}x{code}"
            end = self.start + struct.calcsize(form)
        packing = struct.Struct(form)
        self.size = packing.size
        # The members in the order of their offsets, for loops that cannot spare a second call.
        self.unpack_raw = packing.unpack_from
        order = [field for _, field, _ in present]
        self.places = [order.index(field) if field in order else -1 for field, _ in members]
        self._pick: Callable[[tuple[int, ...]], Any] = itemgetter(*self.places)

    def arrange(self, raw: tuple[int, ...]) -> tuple[int, ...]:
        """Put raw members in the order in which they were asked for."""
        members: tuple[int, ...] = self._pick((*raw, 0))
        return members

    def unpack(self, data: bytes) -> tuple[int, ...]:
        """`data` begins `start` bytes into the structure."""
        return self.arrange(self.unpack_raw(data))
