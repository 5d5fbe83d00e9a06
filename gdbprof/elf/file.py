"""An open ELF file: its sections, segments and symbols.

pyelftools reads the headers. Symbol tables are unpacked here, because it takes a second over a
table that `struct` reads in a few milliseconds.
"""

from __future__ import annotations

import bisect
import os
import stat
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import BinaryIO, NamedTuple

from elftools.elf.elffile import ELFFile

from gdbprof.arch import Architecture, of_elf
from gdbprof.model.log import log_ignored
from gdbprof.model.mappings import Mapping

_SYMBOL = struct.Struct("<IBxHQQ")
_RELOCATION = struct.Struct("<QIIq")
_FUNCTION_TYPES = (0, 2, 10)  # untyped (assembly), function, indirect function
_OBJECT_TYPE = 1
_MAPPING_SYMBOLS = (b"$x", b"$d")  # on aarch64, they only mark where code and data begin


class NotElf(Exception):
    pass


class Section(NamedTuple):
    address: int
    offset: int
    size: int  # zero if the file holds none of its bytes


class Segment(NamedTuple):
    address: int
    offset: int
    size: int
    executable: bool


class Symbol(NamedTuple):
    name: str
    address: int
    size: int


class ElfFile:
    def __init__(self, stream: BinaryIO) -> None:
        """Takes over `stream`, which must be a real file."""
        self.stream = stream
        self.supplement: ElfFile | None = None  # holds the DWARF that dwz moved out of this file
        self._size = os.fstat(stream.fileno()).st_size
        try:
            self.parsed = elf = ELFFile(stream)
            self._arch = of_elf(elf["e_machine"], elf.elfclass) if elf.little_endian else None
            self.entry: int = elf["e_entry"]
            self.segments = [
                Segment(s["p_vaddr"], s["p_offset"], s["p_filesz"], bool(s["p_flags"] & 1))
                for s in map(elf._get_segment_header, range(elf.num_segments()))
                if s["p_type"] == "PT_LOAD"
            ]
            headers = list(map(elf._get_section_header, range(elf.num_sections())))
            # Only the headers: whole section objects parse hash tables and the like.
            self.sections = {
                elf._get_section_name(s): Section(
                    s["sh_addr"], s["sh_offset"], s["sh_size"] * (s["sh_type"] != "SHT_NOBITS")
                )
                for s in headers
                if s is not None
            }
            # An object that a JIT has registered has only sections, each at its place in memory.
            loaded = [] if self.segments else [s for s in headers if s and s["sh_addr"]]
            self.segments += [
                Segment(s["sh_addr"], s["sh_offset"], s["sh_size"], bool(s["sh_flags"] & 4))
                for s in loaded
            ]
            self.origin: int = min((s["sh_addr"] for s in loaded), default=0) & -4096
            is_relocatable = elf["e_type"] == "ET_REL"
            self._bases = [s["sh_addr"] if s else 0 for s in headers] if is_relocatable else []
        except Exception as error:  # pyelftools lets many kinds through on a damaged file
            stream.close()
            raise NotElf(str(error)) from None

    @property
    def is_supported(self) -> bool:
        return self._arch is not None

    @property
    def arch(self) -> Architecture:
        assert self._arch, "only a supported file is read beyond its headers"
        return self._arch

    def close(self) -> None:
        self.stream.close()
        if self.supplement:
            self.supplement.close()

    def _pread(self, offset: int, size: int) -> bytes:
        size = min(size, self._size - offset)
        return os.pread(self.stream.fileno(), size, offset) if size > 0 else b""

    def head(self, size: int) -> bytes:
        return self._pread(0, size)

    def section(self, name: str) -> bytes:
        found = self.sections.get(name)
        return self._pread(found.offset, found.size) if found else b""

    def section_holds(self, name: str, address: int) -> bool:
        found = self.sections.get(name)
        return found is not None and 0 <= address - found.address < found.size

    def read(self, address: int, size: int) -> bytes:
        """What the file puts at an address, before relocation."""
        for segment in self.segments:
            if 0 <= (into := address - segment.address) < segment.size:
                return self._pread(segment.offset + into, min(size, segment.size - into))
        return b""

    def bias(self, mapping: Mapping) -> int | None:
        """What the loader added to this file's addresses, given one executable mapping of it."""
        page = self.arch.largest_page
        for segment in sorted(self.segments, key=lambda segment: not segment.executable):
            if segment.offset & -page <= mapping.offset < segment.offset + segment.size:
                return mapping.start - (segment.address - segment.offset + mapping.offset)
        return None

    @property
    def has_dwarf(self) -> bool:
        return any(self.sections.get(n, (0, 0, 0))[2] for n in (".debug_info", ".zdebug_info"))

    @cached_property
    def build_id(self) -> str:
        return self.section(".note.gnu.build-id")[16:80].hex()

    def _tables(self) -> Iterator[tuple[bytes, bytes]]:
        for symbols, names in (".dynsym", ".dynstr"), (".symtab", ".strtab"):
            table = self.section(symbols)
            yield table[: len(table) - len(table) % _SYMBOL.size], self.section(names)

    def find_symbols(self, *wanted: str) -> dict[str, Symbol]:
        """Those of the named symbols that this file defines."""
        found: dict[str, Symbol] = {}
        for table, names in self._tables():
            places = {}
            for name in set(wanted) - set(found):
                at = -1
                while (at := names.find(name.encode() + b"\0", at + 1)) >= 0:
                    places[at] = name
            if places:
                for place, _, section, address, size in _SYMBOL.iter_unpack(table):
                    if section and place in places:
                        found.setdefault(places[place], Symbol(places[place], address, size))
        return found

    def functions(self, global_only: bool = False) -> Iterator[Symbol]:
        for table, names in self._tables():
            for place, info, section, address, size in _SYMBOL.iter_unpack(table):
                if global_only and not info >> 4:
                    continue
                if place and 0 < section < 0xFF00 and info & 15 in _FUNCTION_TYPES:
                    name = names[place : names.find(b"\0", place)].partition(b"@")[0]
                    address += self._bases[section] if section < len(self._bases) else 0
                    if size or not name.startswith(_MAPPING_SYMBOLS):
                        yield Symbol(name.decode(errors="backslashreplace"), address, size)

    def variable_at(self, address: int) -> Symbol | None:
        for table, names in self._tables():
            for place, info, section, start, size in _SYMBOL.iter_unpack(table):
                if 0 <= address - start < size and section and info & 15 == _OBJECT_TYPE:
                    name = names[place : names.find(b"\0", place)].partition(b"@")[0]
                    return Symbol(name.decode(errors="backslashreplace"), start, size)
        return None

    def relocated(self, section: str) -> Iterator[tuple[int, int]]:
        """In a relocatable object: offsets in the section, and the address that each refers to."""
        symbols, table = self.section(".symtab"), self.section(f".rela{section}")
        for offset, _, number, addend in _RELOCATION.iter_unpack(table[: len(table) // 24 * 24]):
            if (number + 1) * _SYMBOL.size <= len(symbols):
                _, _, index, value, _ = _SYMBOL.unpack_from(symbols, number * _SYMBOL.size)
                if index < len(self._bases):
                    yield offset, self._bases[index] + value + addend


class SymbolIndex:
    """Finds the function that really covers an address, never just the nearest one."""

    def __init__(self, *files: ElfFile) -> None:
        best: dict[int, Symbol] = {}
        self._others: dict[int, list[Symbol]] = {}
        for file in files:
            for symbol in file.functions():
                other = best.get(symbol.address)
                if other and other.name != symbol.name:
                    self._others.setdefault(symbol.address, [other]).append(symbol)
                if other is None or self._rank(symbol) < self._rank(other):
                    best[symbol.address] = symbol
        self._starts = sorted(best)
        self.symbols = [best[start] for start in self._starts]

    @staticmethod
    def _rank(symbol: Symbol) -> tuple[bool, int, int]:
        """Among aliases, prefer `read` to `__read` and `__libc_read`."""
        name = symbol.name
        return not symbol.size, len(name) - len(name.lstrip("_")), len(name)

    def names_at(self, symbol: Symbol) -> list[str]:
        """Its own name, then those of the other symbols for just the same code."""
        others = self._others.get(symbol.address, ())
        return [*dict.fromkeys([symbol.name, *(s.name for s in others if s.size == symbol.size)])]

    def next_start(self, address: int) -> int | None:
        """Of a symbol that has a size."""
        index = bisect.bisect_right(self._starts, address)
        return next((each.address for each in self.symbols[index : index + 64] if each.size), None)

    def covering(self, address: int, function_start: int | None = None) -> Symbol | None:
        """A symbol without a size counts only if unwind data shows a function starting there."""
        index = bisect.bisect_right(self._starts, address)
        # Labels without a size may lie between a function's start and the address.
        for symbol in reversed(self.symbols[max(index - 64, 0) : index]):
            if symbol.size:
                return symbol if address < symbol.address + symbol.size else None
            if symbol.address == function_start:
                return symbol
        return None


def open_regular(path: str) -> BinaryIO | None:
    """The target's owner chooses what is at a path, so never open a pipe or a device."""
    try:
        if stat.S_ISREG(os.stat(path).st_mode):
            return open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK))
    except (OSError, ValueError) as error:
        if not isinstance(error, FileNotFoundError):
            log_ignored(error)
    return None


def memory_file(content: bytes) -> BinaryIO:
    stream = os.fdopen(os.memfd_create("image"), "w+b")
    stream.write(content)
    stream.seek(0)
    return stream


def open_elf(stream: BinaryIO | None) -> ElfFile | None:
    try:
        return ElfFile(stream) if stream else None
    except NotElf as error:
        log_ignored(error)
        return None
