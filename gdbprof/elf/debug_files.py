"""Find a binary's separate debug file, and the file that dwz shares among several of those.

A file is taken only if its build id or its checksum shows that it belongs.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from gdbprof.elf import rebuilt
from gdbprof.elf.file import ElfFile, memory_file, open_elf, open_regular
from gdbprof.model.log import ignored

SYSTEM_DEBUG_DIR = "/usr/lib/debug"
_MAX_MINI_DEBUG_INFO = 256 << 20  # bytes


def find_debug_file(
    elf: ElfFile, path: str, root: str = "", debug_dirs: Sequence[str] = ()
) -> ElfFile | None:
    """Look by build id, then by debug link, in `debug_dirs` and the usual places under `root`."""
    if elf.has_dwarf:
        _attach_supplement(elf, [root + path], root, debug_dirs)
        return None
    link = elf.section(".gnu_debuglink")
    for candidate in _debug_paths(elf, link, path, root, debug_dirs):
        if found := open_elf(open_regular(candidate)):
            same = found.build_id == elf.build_id if elf.build_id else _crc(found) == link[-4:]
            if same and (found.has_dwarf or ".symtab" in found.sections):
                _attach_supplement(
                    found, [candidate, os.path.realpath(candidate)], root, debug_dirs
                )
                return found
            found.close()
    return None


def open_with_debug_file(
    stream: BinaryIO, path: str, root: str, debug_dirs: Sequence[str]
) -> tuple[ElfFile, ElfFile | None] | None:
    """A library's files, fit to be given to gdb together."""
    elf = open_elf(stream)
    if elf is None or not elf.is_supported:
        return None
    debug_file = find_debug_file(elf, path, root, debug_dirs)
    if debug_file and rebuilt.is_rebuilt(elf):
        image = rebuilt.with_sections_of(elf, debug_file)
        if not (image and (restored := open_elf(memory_file(image)))):
            debug_file.close()
            return elf, None
        return restored, debug_file
    return elf, debug_file


def mini_debug_info(elf: ElfFile) -> ElfFile | None:
    """The local symbols that Fedora and RHEL keep, compressed, in a stripped file."""
    if packed := elf.section(".gnu_debugdata"):
        with ignored(Exception):  # damaged data, or a Python that was built without lzma
            import lzma

            unpacker = lzma.LZMADecompressor(memlimit=_MAX_MINI_DEBUG_INFO)
            return open_elf(memory_file(unpacker.decompress(packed, _MAX_MINI_DEBUG_INFO)))
    return None


def _attach_supplement(
    elf: ElfFile, own_paths: Sequence[str], root: str, debug_dirs: Sequence[str]
) -> None:
    link, _, build_id = elf.section(".gnu_debugaltlink").partition(b"\0")
    if not build_id:
        return
    name, stores = os.fsdecode(link), _stores(root, debug_dirs)
    paths = [root + name, *(os.path.join(os.path.dirname(own), name) for own in own_paths)]
    paths += _by_build_id(build_id.hex(), stores)
    for tail in name.removeprefix(SYSTEM_DEBUG_DIR), os.path.basename(name):
        paths += [f"{store}/{tail}" for store in stores]
    for path in paths:
        if found := open_elf(open_regular(path)):
            if found.build_id == build_id.hex():
                elf.supplement = found
                return
            found.close()


def _stores(root: str, debug_dirs: Sequence[str]) -> list[str]:
    return [*debug_dirs, root + SYSTEM_DEBUG_DIR, SYSTEM_DEBUG_DIR]


def _by_build_id(build_id: str, stores: Sequence[str]) -> list[str]:
    """The paths at which a build id's debug file may be, ending with debuginfod's cache."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    downloads = os.environ.get("DEBUGINFOD_CACHE_PATH") or f"{cache}/debuginfod_client"
    paths = [f"{store}/.build-id/{build_id[:2]}/{build_id[2:]}.debug" for store in stores]
    return [*paths, f"{downloads}/{build_id}/debuginfo"]


def _debug_paths(
    elf: ElfFile, link: bytes, path: str, root: str, debug_dirs: Sequence[str]
) -> Iterator[str]:
    stores = _stores(root, debug_dirs)
    if elf.build_id:
        yield from _by_build_id(elf.build_id, stores)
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
