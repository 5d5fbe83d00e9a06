"""Rebuild a deleted library's file from what a process has loaded of it.

Only root may open a deleted file through /proc/PID/map_files. But code, unwind data and exported
symbols are all loaded, and the program headers and dynamic section say where. Section headers
are not loaded, so new ones are made.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from gdbprof.elf.file import ElfFile
from gdbprof.model.log import log_ignored
from gdbprof.model.mappings import Mapping
from gdbprof.model.memory import WORD, Memory

MAX_IMAGE = 512 << 20  # bytes
_MARK = ".rebuilt"  # an empty section
_CHUNK = 1 << 20
_PROGRAM_HEADER, _SECTION_HEADER = struct.Struct("<IIQQ8xQQ8x"), struct.Struct("<IIQQQQIIQQ")
_LOAD, _DYNAMIC, _NOTE, _EH_FRAME_HEADER = 1, 2, 4, 0x6474E550
_EXECUTABLE, _WRITABLE = 1, 2
_HASH, _STRTAB, _SYMTAB, _RELA, _RELASZ, _STRSZ, _GNU_HASH = 4, 5, 6, 7, 8, 10, 0x6FFFFEF5
_BUILD_ID_TYPE = b"\3\0\0\0GNU\0"
_KINDS = {".dynstr": 3, ".dynsym": 11, ".shstrtab": 3}  # sh_type; others are plain bytes
_SYMBOL_SIZE = 24


class _Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int
    memory_size: int

    @property
    def extent(self) -> range:
        return range(self.address, self.address + self.size)


class _Image:
    """A file's loaded bytes, each at its offset in the file."""

    def __init__(self, content: bytearray) -> None:
        self.content = content
        start, count = struct.unpack_from("<32xQ16xH", content)
        table = content[start : start + count * _PROGRAM_HEADER.size]
        self.segments = [_Segment(*fields) for fields in _PROGRAM_HEADER.iter_unpack(table)]
        self.loads = self.of_kind(_LOAD)

    def of_kind(self, kind: int) -> list[_Segment]:
        return [segment for segment in self.segments if segment.kind == kind]

    def load_at(self, address: int) -> _Segment:
        for load in self.loads:
            if 0 <= address - load.address < load.size:
                return load
        raise LookupError(address)

    def bias(self, code: Mapping, page: int) -> int:
        for load in self.loads:
            is_mapped = load.offset & -page <= code.offset < load.offset + load.size
            if is_mapped and load.flags & _EXECUTABLE:
                return code.start - code.offset - load.address + load.offset
        raise LookupError(code)

    def offset(self, address: int) -> int:
        load = self.load_at(address)
        return load.offset + address - load.address

    def number(self, form: str, address: int) -> int:
        return int(struct.unpack_from(form, self.content, self.offset(address))[0])


def is_rebuilt(elf: ElfFile) -> bool:
    return _MARK in elf.sections


def rebuild(memory: Memory, start: int, code: Mapping, page: int) -> bytes | None:
    """Rebuild the file whose first page is mapped at `start`. None if no ELF file is there."""
    head = memory.read_some(start, page)
    if not head.startswith(b"\x7fELF\2\1"):
        return None
    try:
        image = _Image(bytearray(head))
        bias = image.bias(code, page)
        size = max(load.offset + load.size for load in image.loads)
        if max(size, sum(load.size for load in image.loads)) > MAX_IMAGE:
            return None
        ends = (bias + load.address + load.size - 1 for load in image.loads if load.size)
        if not all(memory.read_some(end, 1) for end in ends):
            return None
        image.content = bytearray(size)
        for load in image.loads:
            _copy(memory, image, load, bias)
        return _with_sections(image, dict(_find_sections(image)))
    except (LookupError, ValueError, struct.error) as error:
        log_ignored(error)
        return None


def with_sections_of(elf: ElfFile, debug_file: ElfFile) -> bytes | None:
    """Give a rebuilt file its debug file's sections, by which gdb lines the two files up."""
    elf.stream.seek(0)
    image = _Image(bytearray(elf.stream.read()))
    sections = {}
    try:
        for section in debug_file.parsed.iter_sections():
            start, size = section["sh_addr"], section["sh_size"]
            if start and any(0 <= start - load.address < load.size for load in image.loads):
                sections[section.name] = range(start, start + size)
        sections.pop(".tbss", None)  # it takes no room, and overlaps the next
        return _with_sections(image, sections)
    except Exception as error:  # pyelftools lets many kinds through on a damaged file
        log_ignored(error)
        return None


def _copy(memory: Memory, image: _Image, load: _Segment, bias: int) -> None:
    for done in range(0, load.size, _CHUNK):
        size, at = min(_CHUNK, load.size - done), load.offset + done
        data = memory.read_some(bias + load.address + done, size)
        if len(data) != size:
            raise ValueError("not loaded as its headers say")
        image.content[at : at + size] = data
    if load.flags & _WRITABLE and bias:  # undo relocation, for pointers into this same file
        own = range(bias, bias + image.loads[-1].address + image.loads[-1].memory_size)
        first, end = -(-load.offset & -WORD), (load.offset + load.size) & -WORD
        with memoryview(image.content)[first:end].cast("Q") as words:
            for index, word in enumerate(words):
                if word in own:
                    words[index] = word - bias


def _find_sections(image: _Image) -> Iterator[tuple[str, range]]:
    code = [load for load in image.loads if load.flags & _EXECUTABLE]
    for number, load in enumerate(code):
        yield f".text.{number}" if number else ".text", load.extent
    data = [load for load in reversed(image.loads) if load.flags & _WRITABLE]
    yield from zip((".data", ".data.rel.ro"), (load.extent for load in data), strict=False)
    for note in image.of_kind(_NOTE):
        at = image.content.find(_BUILD_ID_TYPE, note.offset + 8, note.offset + note.size) - 8
        if at >= 0:
            start = note.address + at - note.offset
            yield ".note.gnu.build-id", range(start, start + 16 + image.number("<I", start + 4))
    for header in image.of_kind(_EH_FRAME_HEADER):
        yield ".eh_frame_hdr", header.extent
        yield ".rodata", image.load_at(header.address).extent  # all linkers put them together
        yield ".eh_frame", _frame_entries(image, header.address + 4)
    for dynamic in image.of_kind(_DYNAMIC):
        content = image.content[dynamic.offset : dynamic.offset + dynamic.size]
        tags = dict(struct.iter_unpack("<QQ", content))
        yield ".dynstr", range(tags[_STRTAB], tags[_STRTAB] + tags[_STRSZ])
        size = _SYMBOL_SIZE * _count_symbols(image, tags)
        yield ".dynsym", range(tags[_SYMTAB], tags[_SYMTAB] + size)
        if tags.get(_RELASZ):
            yield ".rela.dyn", range(tags[_RELA], tags[_RELA] + tags[_RELASZ])


def _frame_entries(image: _Image, pointer: int) -> range:
    """Each entry begins with its length; a zero ends them, or else the end of the segment."""
    start = end = pointer + image.number("<i", pointer)
    load = image.load_at(start)
    limit = load.address + load.size
    while end + 4 <= limit and 0 < (length := image.number("<I", end)) <= limit - end - 4:
        end += 4 + length
    return range(start, end)


def _count_symbols(image: _Image, tags: dict[int, int]) -> int:
    """Count symbols from the hash table. GNU's ends each bucket's chain with an odd number."""
    if _HASH in tags:
        return image.number("<I", tags[_HASH] + 4)
    count, first, filters = struct.unpack_from("<III", image.content, image.offset(tags[_GNU_HASH]))
    buckets = tags[_GNU_HASH] + 16 + WORD * filters
    last: int = max(struct.unpack_from(f"<{count}I", image.content, image.offset(buckets)))
    if last < first:
        return int(first)
    while not image.number("<I", buckets + 4 * (count + last - first)) & 1:
        last += 1
    return last + 1


def _with_sections(image: _Image, sections: dict[str, range]) -> bytes:
    order = ["", *sections, _MARK, ".shstrtab"]
    names = b"\0".join(name.encode() for name in order) + b"\0"
    content, table = image.content, [bytes(_SECTION_HEADER.size)]
    for name in order[1:]:
        flags, address, offset, size = 0, 0, len(content), len(names) * (name != _MARK)
        if extent := sections.get(name):
            load = image.load_at(address := extent.start)
            offset, size = image.offset(address), len(extent)
            flags = 6 if load.flags & _EXECUTABLE and name.startswith((".text", ".plt")) else 2
        link, first_global, entry = 0, 0, 0
        if name == ".dynsym":
            link, first_global, entry = order.index(".dynstr"), 1, _SYMBOL_SIZE
        place = names.index(b"\0%s\0" % name.encode()) + 1
        # The build id is not marked as a note, or gdb would find a debug file by it unasked and
        # line that up with the made-up sections.
        fields = place, _KINDS.get(name, 1), flags, address, offset, size, link, first_global
        table.append(_SECTION_HEADER.pack(*fields, 1, entry))
    content += names + bytes(-(len(content) + len(names)) % WORD)
    struct.pack_into("<Q", content, 40, len(content))
    struct.pack_into("<HHH", content, 58, _SECTION_HEADER.size, len(order), len(order) - 1)
    return b"".join([content, *table])
