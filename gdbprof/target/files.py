"""Open the very file that a process has mapped, and its separate debug file.

A path in /proc/PID/maps may name another file by now, or another one here than in the process's
mount namespace. So a file is taken only if its inode or its first bytes show it to be the same.
"""

from __future__ import annotations

import contextlib
import os
import stat
import zlib
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from gdbprof.target.elf import ElfFile, NotElf
from gdbprof.target.maps import VDSO, Mapping
from gdbprof.target.memory import Memory

SYSTEM_DEBUG_DIR = "/usr/lib/debug"
_HEADER = 1024  # bytes, enough for the program headers and the build id


def open_regular(path: str) -> BinaryIO | None:
    """The target's owner chooses what is at a path, so never open a pipe or a device."""
    try:
        if stat.S_ISREG(os.stat(path).st_mode):
            return open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK))
    except (OSError, ValueError):
        pass
    return None


def memory_file(content: bytes) -> BinaryIO:
    stream = os.fdopen(os.memfd_create("image"), "w+b")
    stream.write(content)
    stream.seek(0)
    return stream


def root_of(pid: int | None) -> str:
    return f"/proc/{pid}/root" if pid else ""


def open_mapped(pid: int | None, mapping: Mapping, memory: Memory) -> BinaryIO | None:
    """`pid` is None for a core file, whose mappings have no inodes."""
    if mapping.path == VDSO:
        image = memory.read_some(mapping.start, min(mapping.end - mapping.start, 1 << 20))
        return memory_file(image) if image else None
    paths = [root_of(pid) + mapping.name, mapping.name]
    if pid:
        mapped = f"/proc/{pid}/map_files/{mapping.start:x}-{mapping.end:x}"
        paths = [mapped, *paths, f"/proc/{pid}/exe"]
    for path in paths:
        if stream := open_regular(path):
            if os.fstat(stream.fileno()).st_ino == mapping.inode:
                return stream
            stream.close()
    # Overlay file systems may show other inodes in maps than in stat.
    for path in paths:
        if stream := open_regular(path):
            if _is_loaded(stream, mapping, memory):
                return stream
            stream.close()
    return None


def _is_loaded(stream: BinaryIO, mapping: Mapping, memory: Memory) -> bool:
    try:
        elf = ElfFile(os.fdopen(os.dup(stream.fileno()), "rb"))
    except NotElf:
        return False
    with contextlib.closing(elf):
        bias = elf.bias(mapping)
        if bias is None or not elf.build_id:
            return False
        first = elf.segments[0].address
        header = elf.read(first, _HEADER)
        return memory.read_some(first + bias, len(header)) == header


def open_elf(stream: BinaryIO | None) -> ElfFile | None:
    try:
        return ElfFile(stream) if stream else None
    except NotElf:
        return None


def find_debug_file(
    elf: ElfFile, path: str, root: str = "", debug_dirs: Sequence[str] = ()
) -> ElfFile | None:
    """Look by build id, then by debug link, in `debug_dirs` and the usual places under `root`."""
    if elf.has_dwarf:
        return None
    link = elf.section(".gnu_debuglink")
    for candidate in _debug_paths(elf, link, path, root, debug_dirs):
        if found := open_elf(open_regular(candidate)):
            same = found.build_id == elf.build_id if elf.build_id else _crc(found) == link[-4:]
            if same and (found.has_dwarf or ".symtab" in found.sections):
                return found
            found.close()
    return None


def _debug_paths(
    elf: ElfFile, link: bytes, path: str, root: str, debug_dirs: Sequence[str]
) -> Iterator[str]:
    stores = [*debug_dirs, root + SYSTEM_DEBUG_DIR, SYSTEM_DEBUG_DIR]
    if elf.build_id:
        for store in stores:
            yield f"{store}/.build-id/{elf.build_id[:2]}/{elf.build_id[2:]}.debug"
    folder, own_name = os.path.split(path)
    name = os.path.basename(os.fsdecode(link.partition(b"\0")[0])) or f"{own_name}.debug"
    for prefix in root, "":
        yield f"{prefix}{folder}/{name}"
        yield f"{prefix}{folder}/.debug/{name}"
    for store in stores:
        yield f"{store}{folder}/{name}"
        yield f"{store}/{name}"


def _crc(elf: ElfFile) -> bytes:
    elf.stream.seek(0)
    crc = 0
    while block := elf.stream.read(1 << 20):
        crc = zlib.crc32(block, crc)
    return crc.to_bytes(4, "little")
