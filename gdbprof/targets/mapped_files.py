"""Open the very file that a process has mapped.

A path in /proc/PID/maps may name another file by now, or another one here than in the process's
mount namespace. So a file is taken only if its inode or its first bytes show it to be the same.
Failing that, it is rebuilt from the process's memory.
"""

from __future__ import annotations

import contextlib
import mmap
import os
from typing import BinaryIO

from gdbprof.elf import rebuilt
from gdbprof.elf.file import ElfFile, NotElf, memory_file, open_regular
from gdbprof.linux import maps, proc
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.mappings import VDSO, Mapping
from gdbprof.model.memory import Memory

_MAX_COPY = 64 << 20  # bytes
_HEADER = 1024  # bytes, enough for the program headers and the build id


def root_of(pid: int) -> str:
    return f"/proc/{pid}/root"


def open_mapped(pid: int, mapping: Mapping, memory: Memory) -> BinaryIO | None:
    if mapping.path == VDSO:
        image = memory.read_some(mapping.start, min(mapping.end - mapping.start, 1 << 20))
        return memory_file(image) if image else None
    mapped = f"/proc/{pid}/map_files/{mapping.start:x}-{mapping.end:x}"
    paths = [mapped, root_of(pid) + mapping.name, mapping.name, f"/proc/{pid}/exe"]
    with ignored(OSError):  # it needs no privilege, and has the name unescaped
        paths.append(root_of(pid) + os.readlink(mapped))
    for path in paths:
        if stream := open_regular(path):
            if os.fstat(stream.fileno()).st_ino == mapping.inode:
                return _as_it_was(stream, mapping.rewritten) if mapping.rewritten else stream
            stream.close()
    # Overlay file systems may show other inodes in maps than in stat.
    for path in paths:
        if stream := open_regular(path):
            if _is_loaded(stream, mapping, memory):
                return stream
            stream.close()
    return _rebuild(pid, mapping, memory)


def _as_it_was(stream: BinaryIO, changed: int) -> BinaryIO | None:
    """A copy of a file that may be rewritten again; None if it already has been."""
    if os.fstat(stream.fileno()).st_size > _MAX_COPY:
        return stream
    with stream:
        content = stream.read(_MAX_COPY)
        return memory_file(content) if os.fstat(stream.fileno()).st_mtime_ns == changed else None


def _rebuild(pid: int, mapping: Mapping, memory: Memory) -> BinaryIO | None:
    try:
        mappings = maps.parse(proc.read_file(f"/proc/{pid}/maps"))
    except OSError as error:
        log_ignored(error)
        return None
    own = [each for each in mappings if (each.inode, each.name) == (mapping.inode, mapping.name)]
    heads = [each.start for each in own if not each.offset and each.start <= mapping.start]
    image = rebuilt.rebuild(memory, heads[-1], mapping, mmap.PAGESIZE) if heads else None
    return memory_file(image) if image and _is_still_mapped(pid, mapping) else None


def _is_still_mapped(pid: int, mapping: Mapping) -> bool:
    """Check the mapping again, since the process kept running while it was read."""
    with ignored(OSError):
        now = maps.parse_code(proc.read_file(f"/proc/{pid}/maps"))
        return any(each[:4] == mapping[:4] for each in now)
    return False


def _is_loaded(stream: BinaryIO, mapping: Mapping, memory: Memory) -> bool:
    try:
        elf = ElfFile(os.fdopen(os.dup(stream.fileno()), "rb"))
    except NotElf as error:
        log_ignored(error)
        return False
    with contextlib.closing(elf):
        bias = elf.bias(mapping) if elf.is_supported else None
        if bias is None or not elf.build_id:
            return False
        first = elf.segments[0].address
        header = elf.read(first, _HEADER)
        return memory.read_some(first + bias, len(header)) == header
