"""Open the very file that a process has mapped.

A path in /proc/PID/maps may name another file by now, or another one here than in the process's
mount namespace. So a file is taken only if its inode or its first bytes show it to be the same.
Failing that, it is rebuilt from the process's memory.
"""

from __future__ import annotations

import contextlib
import os
import stat
from typing import BinaryIO

from gdbprof.elf import rebuilt
from gdbprof.elf.file import ElfFile, NotElf
from gdbprof.linux import maps, proc
from gdbprof.linux.maps import VDSO, Mapping
from gdbprof.model.memory import Memory

_MAX_COPY = 64 << 20  # bytes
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
        with contextlib.suppress(OSError):  # it needs no privilege, and has the name unescaped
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
    return _rebuild(pid, mapping, memory) if pid else None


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
    except OSError:
        return None
    own = [each for each in mappings if (each.inode, each.name) == (mapping.inode, mapping.name)]
    heads = [each.start for each in own if not each.offset and each.start <= mapping.start]
    image = rebuilt.rebuild(memory, heads[-1], mapping) if heads else None
    return memory_file(image) if image and _is_still_mapped(pid, mapping) else None


def _is_still_mapped(pid: int, mapping: Mapping) -> bool:
    """The process runs on while it is being read."""
    with contextlib.suppress(OSError):
        now = maps.parse_code(proc.read_file(f"/proc/{pid}/maps"))
        return any(each[:4] == mapping[:4] for each in now)
    return False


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
