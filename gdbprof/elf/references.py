"""Who can call a function: the places in a file that call it, jump to it or hold its address."""

from __future__ import annotations

import bisect
from collections import defaultdict
from functools import cached_property

from gdbprof.elf.file import ElfFile
from gdbprof.model.instructions import Reference

MAX_CODE = 16 << 20  # bytes; a larger file is not searched
_POINTER_SECTIONS = (".rela.dyn", ".rela.plt", ".dynsym", ".data", ".data.rel.ro", ".got")
_LOWEST_FIXED = 1 << 20  # the least address of a program that cannot be moved


class References:
    def __init__(self, elf: ElfFile) -> None:
        self._elf = elf
        self._code = [segment for segment in elf.segments if segment.executable]
        self._is_searched = sum(segment.size for segment in self._code) <= MAX_CODE

    @cached_property
    def _by_target(self) -> dict[int, list[tuple[Reference, int]]]:
        found = defaultdict(list)
        for address, _, size, _ in self._code if self._is_searched else ():
            for kind, end, target in self._elf.arch.references(
                self._elf.read(address, size), address
            ):
                if address <= target < address + size:
                    found[target].append((kind, end))
        return dict(found)

    @cached_property
    def _entries(self) -> list[int]:
        return sorted(
            target
            for target, sources in self._by_target.items()
            if any(kind is not Reference.JUMP for kind, _ in sources)
        )

    def entries_in(self, addresses: range) -> list[int]:
        """The addresses in this range that seem to be called, or to have their address taken."""
        low, high = (
            bisect.bisect_left(self._entries, a) for a in (addresses.start, addresses.stop)
        )
        return self._entries[low:high]

    def all_callers(self, function: range) -> frozenset[int] | None:
        """A function's only possible return addresses.

        None if it may be reached other than by call.
        """
        elf, sources = self._elf, self._by_target.get(function.start, ())
        if not self._is_searched or any(
            kind is Reference.ADDRESS or (kind is Reference.JUMP and end not in function)
            for kind, end in sources
        ):
            return None
        pointer = function.start.to_bytes(8, "little")
        if any(pointer in elf.section(name) for name in _POINTER_SECTIONS):
            return None
        if elf.segments[0].address >= _LOWEST_FIXED and any(
            pointer[:4] in elf.read(segment.address, segment.size) for segment in elf.segments
        ):
            return None
        return frozenset(end for kind, end in sources if kind is Reference.CALL)
