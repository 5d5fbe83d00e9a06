"""An open ELF file: its sections, segments and symbols.

pyelftools reads the headers. Symbol tables are unpacked here, because it takes a second over a
table that `struct` reads in a few milliseconds.
"""

from __future__ import annotations

import ctypes
import os
import stat
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import BinaryIO, NamedTuple

from elftools.elf.elffile import ELFFile

from gdbprof.arch import Architecture, host_architecture, of_elf
from gdbprof.model.log import log_ignored
from gdbprof.model.mappings import Mapping

_SYMBOL = struct.Struct("<IBxHQQ")
_RELOCATION = struct.Struct("<QIIq")
_FUNCTION_TYPES = (0, 2, 10)  # untyped (assembly), function, indirect function
_OBJECT_TYPE = 1
_MFD_CLOEXEC = 1
_TABLES = (".dynsym", ".dynstr"), (".symtab", ".strtab")
_BLOCK = 4 << 20  # bytes
_LONGEST_NAME = 1 << 20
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
            self._end: int = max(
                (s["sh_addr"] + s["sh_size"] for s in headers if s), default=1 << 64
            )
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

    def bytes_at(self, offset: int, size: int) -> bytes:
        size = min(size, self._size - offset)
        return os.pread(self.stream.fileno(), size, offset) if size > 0 else b""

    def head(self, size: int) -> bytes:
        return self.bytes_at(0, size)

    def section(self, name: str) -> bytes:
        found = self.sections.get(name)
        return self.bytes_at(found.offset, found.size) if found else b""

    def section_holds(self, name: str, address: int) -> bool:
        found = self.sections.get(name)
        return found is not None and 0 <= address - found.address < found.size

    def read(self, address: int, size: int) -> bytes:
        """What the file puts at an address, before relocation."""
        for segment in self.segments:
            if 0 <= (into := address - segment.address) < segment.size:
                return self.bytes_at(segment.offset + into, min(size, segment.size - into))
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

    def _tables(self, *any_of: str) -> Iterator[tuple[bytes, bytes]]:
        for symbols, names in _TABLES:
            is_large = any_of and self.sections.get(names, (0, 0, 0))[2] > _BLOCK
            if not is_large or any(self.holds_text(names, f"{n}\0".encode()) for n in any_of):
                table = self.section(symbols)
                yield table[: len(table) - len(table) % _SYMBOL.size], self.section(names)

    def find_symbols(self, *wanted: str) -> dict[str, Symbol]:
        """Those of the named symbols that this file defines."""
        found: dict[str, Symbol] = {}
        for table, names in self._tables(*wanted):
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

    def holds_text(self, section: str, text: bytes) -> bool:
        """True if a section contains the text. A large section is read in blocks."""
        _, offset, size = self.sections.get(section, (0, 0, 0))
        return any(
            text in self.bytes_at(offset + at, min(_BLOCK + len(text), size - at))
            for at in range(0, min(size, self._size), _BLOCK)
        )

    def symbol_tables(self) -> list[SymbolTable]:
        return [SymbolTable(self, *names) for names in _TABLES if names[0] in self.sections]

    def global_functions(self, without_size: bool = False) -> Iterator[Symbol]:
        for table in self.symbol_tables():
            for _, number in table.functions():
                _, info, _, _, size = _SYMBOL.unpack_from(table.rows, number * _SYMBOL.size)
                if info >> 4 and not (size and without_size) and (found := table.symbol(number)):
                    yield found

    def variable_at(self, address: int) -> Symbol | None:
        if address >= self._end:  # in the heap, say, which is not worth a search of every symbol
            return None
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


class SymbolTable:
    """One symbol table. A large table's names stay in the file until they are asked for."""

    def __init__(self, file: ElfFile, symbols: str, names: str) -> None:
        rows = file.section(symbols)
        self.rows = memoryview(rows)[: len(rows) - len(rows) % _SYMBOL.size]
        self._file, self._section = file, names
        _, self._offset, self._size = file.sections.get(names, (0, 0, 0))
        is_lasting = os.fstat(file.stream.fileno()).st_nlink
        self._names = None if is_lasting and self._size > _BLOCK else file.section(names)

    def functions(self) -> Iterator[tuple[int, int]]:
        """The address and the symbol number of each function."""
        bases, rows = self._file._bases, enumerate(_SYMBOL.iter_unpack(self.rows))
        return (
            (address + bases[section] if section < len(bases) else address, number)
            for number, (place, info, section, address, _) in rows
            if place and 0 < section < 0xFF00 and info & 15 in _FUNCTION_TYPES
        )

    def symbol(self, number: int) -> Symbol | None:
        place, _, section, address, size = _SYMBOL.unpack_from(self.rows, number * _SYMBOL.size)
        name, bases = self._name(place).partition(b"@")[0], self._file._bases
        if not size and name.startswith(_MAPPING_SYMBOLS):
            return None
        address += bases[section] if section < len(bases) else 0
        return Symbol(name.decode(errors="backslashreplace"), address, size)

    def mentions(self, text: bytes) -> bool:
        names = self._names
        return self._file.holds_text(self._section, text) if names is None else text in names

    def _name(self, place: int) -> bytes:
        if self._names is not None:
            return self._names[place : self._names.find(b"\0", place)]
        for length in 512, _LONGEST_NAME:
            text = self._file.bytes_at(self._offset + place, min(length, self._size - place))
            if b"\0" in text:
                break
        return text.partition(b"\0")[0]


def open_regular(path: str) -> BinaryIO | None:
    """Open a regular file, or return None.

    The target chooses paths, so never open a pipe or device.
    """
    try:
        if stat.S_ISREG(os.stat(path).st_mode):
            return open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK))
    except (OSError, ValueError) as error:
        if not isinstance(error, FileNotFoundError):
            log_ignored(error)
    return None


def memory_file(content: bytes) -> BinaryIO:
    """A file in memory. conda's Pythons lack `os.memfd_create`, so this makes the system call."""
    number = ctypes.c_long(host_architecture().syscall_numbers["memfd_create"])
    fd = ctypes.CDLL(None, use_errno=True).syscall(number, b"image", ctypes.c_long(_MFD_CLOEXEC))
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    stream = os.fdopen(fd, "w+b")
    stream.write(content)
    stream.seek(0)
    return stream


def open_elf(stream: BinaryIO | None) -> ElfFile | None:
    try:
        return ElfFile(stream) if stream else None
    except NotElf as error:
        log_ignored(error)
        return None
