"""The libraries of all processes of a run, each opened once and closed when none maps it."""

from __future__ import annotations

import hashlib
import os
import resource
import threading
import weakref
import zlib
from collections.abc import Sequence
from functools import partial
from typing import BinaryIO, NamedTuple

from gdbprof.arch import Architecture
from gdbprof.elf.file import memory_file
from gdbprof.gdb.resolver import Resolver
from gdbprof.model.log import ignored
from gdbprof.model.mappings import VDSO, Mapping
from gdbprof.symbols.address_space import AddressSpace
from gdbprof.symbols.generated_code import GeneratedCode
from gdbprof.symbols.library import Library
from gdbprof.targets.target import TargetFiles

JIT = "JIT"  # the library of code that a JIT has registered
MAX_UNUSED = 64  # libraries that stay open, for the next process that maps them
_MAX_JIT_OBJECTS = 200  # that are kept open


class SymbolOptions(NamedTuple):
    gdb: str = "gdb"
    debug_dirs: tuple[str, ...] = ()
    debuginfod: bool = False
    cache: bool = True


class Libraries:
    """Opens each mapped file once, while its process is still there to show which it is."""

    def __init__(self, arch: Architecture, options: SymbolOptions) -> None:
        self.resolver = Resolver(arch, options.gdb, options.debuginfod, options.cache)
        self._debug_dirs = options.debug_dirs
        self._cache = options.cache
        self._known: dict[object, Library] = {}
        self._objects: dict[bytes, Library] = {}
        self._spaces: weakref.WeakSet[AddressSpace] = weakref.WeakSet()
        self._lock = threading.Lock()  # address spaces are made in the engine's thread

    def close(self) -> None:
        self.resolver.close()
        for library in *self._known.values(), *self._objects.values():
            library.close()

    def close_unused(self) -> None:
        """Close the oldest unmapped libraries.

        Call this in the thread that asks gdb, between samples.
        """
        with self._lock:
            if len(self._known) <= MAX_UNUSED:
                return
            used = {library for space in self._spaces for library in space.libraries.values()}
            unused = [key for key, library in self._known.items() if library not in used]
            gone = [self._known.pop(key) for key in unused[:-MAX_UNUSED]]
        for library in gone:
            library.close()

    def address_space(
        self, mappings: Sequence[Mapping], target: TargetFiles, earlier: AddressSpace | None
    ) -> AddressSpace:
        """Build an address space.

        `earlier` is the process's last one, whose libraries are reused.
        """
        arch = self.resolver.arch
        kept = earlier.libraries if earlier else {}
        generated = earlier.generated if earlier else None
        generated = generated or GeneratedCode(target, self.resolver, self._jit_object)
        generated.note(mappings, target)
        with self._lock:
            libraries = {m: kept.get(m) or self._library(m, target) for m in mappings}
            self._spaces.add(space := AddressSpace(arch, libraries, generated, self._cache))
        return space

    def _has_room(self) -> bool:
        """True if another library can stay open, with half the descriptors left for other files."""
        wanted = 2 * len(self._known) + 32
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft <= wanted < hard:
            with ignored(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * wanted, hard), hard))
        return wanted < resource.getrlimit(resource.RLIMIT_NOFILE)[0]

    def _jit_object(self, packed: bytes) -> Library:
        library = self._objects.pop(packed, None)
        if len(self._objects) >= _MAX_JIT_OBJECTS:
            self._objects.pop(next(iter(self._objects))).close()  # the one longest unused
        if library is None:
            library = Library(memory_file(zlib.decompress(packed)), JIT, os.devnull, self.resolver)
        return self._objects.setdefault(packed, library)

    def _library(self, mapping: Mapping, target: TargetFiles) -> Library | None:
        if mapping.path == VDSO and VDSO in self._known:
            return self._known[VDSO]
        is_file = mapping.has_image and not mapping.is_jitdump
        stream = target.open_mapped(mapping) if is_file else None
        if stream is None:
            return None
        key = _identity(stream, mapping)
        if key not in self._known:
            has_room = self._has_room()
            source = stream if has_room else partial(_open_again, target, mapping, key)
            self._known[key] = Library(
                source, mapping.name, target.root, self.resolver, self._debug_dirs, self._cache
            )
            if has_room:
                return self._known[key]
        stream.close()
        return self._known[key]


def _identity(stream: BinaryIO, mapping: Mapping) -> object:
    file = os.fstat(stream.fileno())
    if mapping.path == VDSO:
        return VDSO
    if file.st_ino == mapping.inode or not mapping.inode:
        return file.st_dev, file.st_ino, file.st_mtime_ns, file.st_size
    if mapping.rewritten:
        return mapping.name, hashlib.sha256(stream.read()).digest()
    return mapping.inode, mapping.name, file.st_size  # a copy, or an overlay's other name


def _open_again(target: TargetFiles, mapping: Mapping, identity: object) -> BinaryIO | None:
    if (stream := target.open_mapped(mapping)) and _identity(stream, mapping) != identity:
        stream.close()
        return None
    return stream
