"""Copies of a library that spare gdb what it cannot read, or need not."""

from __future__ import annotations

import os
import re
import struct

from gdbprof.elf.file import ElfFile, memory_file, open_elf

_DEBUG_SECTION = re.compile(
    r"\.(?:z?debug_(?!frame)\w+|gdb_index|gnu_debug\w+|note\.gnu\.build-id)", re.A
)
_UNWIND_DATA = (".eh_frame", ".eh_frame_hdr", ".debug_frame")
_HEADER = struct.Struct("<IIQQQQIIQQ")  # of a section
_PROGRAM_HEADER = 56  # bytes
_ALLOCATED, _NO_BITS = 2, 8


def without_dwarf(elf: ElfFile) -> ElfFile | None:
    """A copy in which gdb finds the code and its unwind data, and nothing else to read."""
    names = elf.parsed._get_section_header(elf.parsed.get_shstrndx())
    hidden = {name: part for name, part in elf.sections.items() if _DEBUG_SECTION.fullmatch(name)}
    copy, source, at = memory_file(b""), elf.stream.fileno(), 0
    size = os.fstat(source).st_size
    for offset, length in [*sorted(part[1:] for part in hidden.values()), (size, 0)]:
        copy.seek(at)
        while at < offset and (block := os.pread(source, min(offset - at, 1 << 20), at)):
            at += copy.write(block)
        at = max(at, offset + length)
    copy.truncate(size)
    table = os.pread(source, min(names["sh_size"], size), names["sh_offset"])
    for name in hidden:
        table = table.replace(name.encode() + b"\0", name.upper().encode() + b"\0")
    copy.seek(names["sh_offset"])
    copy.write(table)
    copy.flush()
    return open_elf(copy)


def only_unwind_data(elf: ElfFile) -> ElfFile | None:
    """A sparse copy in which every other section has its address, and no content."""
    parsed, copy = elf.parsed, memory_file(b"")
    names, count = parsed.get_shstrndx(), parsed.num_sections()
    headers = bytearray(elf.bytes_at(parsed["e_shoff"], count * _HEADER.size))
    parts = [(0, parsed["e_ehsize"]), (parsed["e_phoff"], parsed.num_segments() * _PROGRAM_HEADER)]
    kept = [elf.sections.get(name) for name in _UNWIND_DATA]
    for index in range(1, len(headers) // _HEADER.size):
        name, _, flags, address, offset, size, *_ = _HEADER.unpack_from(
            headers, index * _HEADER.size
        )
        if index == names or (address, offset, size) in kept:
            parts.append((offset, size))
        else:
            kind = _NO_BITS if flags & _ALLOCATED else 0
            emptied = name, kind, flags & 7, address, offset, size if kind else 0, 0, 0, 1, 0
            _HEADER.pack_into(headers, index * _HEADER.size, *emptied)
    for offset, size in parts:
        if content := elf.bytes_at(offset, size):
            os.pwrite(copy.fileno(), content, offset)
    os.pwrite(copy.fileno(), headers, parsed["e_shoff"])
    return open_elf(copy)
