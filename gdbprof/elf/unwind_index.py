"""Which code has unwind data, and where each such function starts.

Where there is none, gdb guesses at the caller without saying so. So it is asked only about
addresses that this index covers.
"""

from __future__ import annotations

import bisect
import struct
from functools import cached_property

from elftools.dwarf.callframe import FDE

from gdbprof.elf.file import ElfFile
from gdbprof.model.log import ignored

# Version 1; a 32-bit pointer, count, and table of offsets from the header: all linkers' choice.
_USUAL_HEADER = b"\x01\x1b\x03\x3b"
_LARGEST_AVERAGE_FUNCTION = 32 << 10  # bytes


class UnwindIndex:
    def __init__(self, elf: ElfFile, debug: ElfFile | None = None) -> None:
        self._elf = elf
        self._debug = debug
        header = elf.section(".eh_frame_hdr")
        self._is_indexed = header.startswith(_USUAL_HEADER)
        table = header[12 : 12 + (len(header) - 12) // 8 * 8] if self._is_indexed else b""
        count = int.from_bytes(header[8:12], "little")
        entries = memoryview(table).cast("i")[: 2 * count]
        self._starts, self._entries = entries[::2], entries[1::2]
        self._base = elf.sections[".eh_frame_hdr"].address if header else 0

    @property
    def is_lacking(self) -> bool:
        """True if most code lacks unwind data. The odd assembly function may still have some."""
        code = sum(segment.size for segment in self._elf.segments if segment.executable)
        return (len(self._starts) + len(self._unindexed)) * _LARGEST_AVERAGE_FUNCTION < code

    def function_at(self, address: int) -> range | None:
        index = bisect.bisect_right(self._starts, address - self._base) - 1
        if index >= 0:
            start = self._base + self._starts[index]
            function = range(start, start + self._length(self._base + self._entries[index], start))
            if address in function:
                return function
        index = bisect.bisect_right(self._unindexed, (address, 1 << 64)) - 1
        if index >= 0 and address < self._unindexed[index][1]:
            return range(*self._unindexed[index])
        return None

    def _length(self, entry: int, start: int) -> int:
        """A function's length. Its entry repeats the start, which shows how it is encoded."""
        fields = self._elf.read(entry + 8, 16).ljust(16, b"\0")
        for layout in "<qQ", "<iI":
            begin, length = struct.unpack_from(layout, fields)
            if start in (begin, begin + entry + 8):
                return int(length)
        return 0

    @cached_property
    def _unindexed(self) -> list[tuple[int, int]]:
        """Functions in .debug_frame, or in an .eh_frame without an index. Slow, and rare."""
        if ".rela.eh_frame" in self._elf.sections:
            return self._of_object()
        entries: list[object] = []
        for file in filter(None, (self._elf, self._debug)):
            use_eh = file is self._elf and not self._is_indexed and ".eh_frame" in file.sections
            if use_eh or ".debug_frame" in file.sections:
                with ignored(Exception):  # damaged data is no data
                    dwarf = file.parsed.get_dwarf_info(follow_links=False)
                    entries += dwarf.EH_CFI_entries() if use_eh else []
                    entries += dwarf.CFI_entries() if dwarf.has_CFI() else []
        return sorted(
            (entry["initial_location"], entry["initial_location"] + entry["address_range"])
            for entry in entries
            if isinstance(entry, FDE)
        )

    def _of_object(self) -> list[tuple[int, int]]:
        """The functions of a relocatable object, whose starts are given by relocations."""
        table, targets = self._elf.section(".eh_frame"), dict(self._elf.relocated(".eh_frame"))
        found, at = [], 0
        while size := int.from_bytes(table[at : at + 4], "little"):
            if start := targets.get(at + 8):
                narrow, wide = (int.from_bytes(table[at + n :][:4], "little") for n in (12, 16))
                found.append((start, start + (narrow or wide)))
            at += 4 + size
        return sorted(found)
