"""Which library lies where in one process, at one time."""

from __future__ import annotations

import bisect
import hashlib
import os
from collections.abc import Sequence
from typing import NamedTuple

from gdbprof.arch import Architecture
from gdbprof.gdb.resolver import Resolver
from gdbprof.model.frames import CodeLocation, Frame, Kind, Reason, clean_text
from gdbprof.model.mappings import VDSO, Mapping
from gdbprof.model.rules import UnwindEntry
from gdbprof.symbols import generated_code
from gdbprof.symbols.library import Library
from gdbprof.symbols.perf_map import PerfMap
from gdbprof.targets.target import TargetFiles

_MAX_ENTRIES = 50_000


class AddressSpace:
    def __init__(
        self,
        arch: Architecture,
        libraries: dict[Mapping, Library | None],
        cache: bool = True,
        trampolines: dict[Mapping, bytes] | None = None,
        perf_map: PerfMap | None = None,
    ) -> None:
        """A mapping has no library if it is anonymous, or its file could not be opened."""
        self.arch = arch
        self.libraries = libraries
        self.trampolines = trampolines or {}
        self.perf_map = perf_map
        self._mappings = sorted(libraries)
        self._starts = [mapping.start for mapping in self._mappings]
        self._limit = _MAX_ENTRIES if cache else 0
        self._entries: dict[int, UnwindEntry] = {}

    def entry(self, address: int) -> UnwindEntry | None:
        found = self._entries.get(address)
        if found is None and (mapping := self._mapping(address)):
            if len(self._entries) >= self._limit:
                self._entries.clear()
            if located := self._locate(address):
                found = located[0].entry(located[1])
            elif not generated_code.is_generated(mapping):
                found = _unreadable(mapping, address)
            else:
                arena = self.trampolines.get(mapping, b"")
                found = generated_code.trampoline_entry(arena, address - mapping.start, self.arch)
                if found is None:  # not remembered: its name may come later, or change
                    return generated_code.generated_entry(mapping, address, self.perf_map)
            self._entries[address] = found
        return found

    def frame_size(self, address: int) -> int | None:
        located = self._locate(address)
        return located[0].frame_size(located[1]) if located else None

    def follows_call(self, address: int) -> bool:
        located = self._locate(address)
        return located is not None and located[0].follows_call(located[1])

    def returns_from(self, caller: int, address: int) -> bool:
        located, other = self._locate(address), self._locate(caller)
        if located is None or other is None or located[0] is not other[0]:
            return False
        return located[0].returns_from(other[1], located[1])

    def _mapping(self, address: int) -> Mapping | None:
        index = bisect.bisect_right(self._starts, address) - 1
        return self._mappings[index] if index >= 0 and address < self._mappings[index].end else None

    def _locate(self, address: int) -> tuple[Library, int] | None:
        """The library, and the address as its file has it."""
        mapping = self._mapping(address)
        library = self.libraries[mapping] if mapping else None
        if mapping and library and library.binary:
            bias = library.binary.elf.bias(mapping)
            if bias is not None:
                return library, address - bias
        return None


def _unreadable(mapping: Mapping, address: int) -> UnwindEntry:
    path, offset = clean_text(mapping.name), address - mapping.start + mapping.offset
    frame = Frame(Kind.NATIVE, f"{os.path.basename(path)}+{offset:#x}", library=path)
    return UnwindEntry(CodeLocation(path, offset, (frame,)), None, Reason.UNREADABLE_LIBRARY)


class SymbolOptions(NamedTuple):
    gdb: str = "gdb"
    debug_dirs: tuple[str, ...] = ()
    debuginfod: bool = False
    cache: bool = True


class Libraries:
    """Opens each mapped file once, while its process is still there to show which it is."""

    def __init__(self, arch: Architecture, options: SymbolOptions) -> None:
        self.resolver = Resolver(arch, options.gdb, options.debuginfod)
        self._debug_dirs = options.debug_dirs
        self._cache = options.cache
        self._known: dict[object, Library] = {}

    def close(self) -> None:
        self.resolver.close()
        for library in self._known.values():
            library.close()

    def address_space(
        self, mappings: Sequence[Mapping], target: TargetFiles, earlier: AddressSpace | None
    ) -> AddressSpace:
        """`earlier` is the same process's last one, whose unchanged mappings are taken over."""
        arch = self.resolver.arch
        kept = earlier.libraries if earlier else {}
        libraries = {m: kept.get(m) or self._library(m, target) for m in mappings}
        copied = earlier.trampolines if earlier else {}
        trampolines = {
            m: copied.get(m) or generated_code.copy_trampolines(m, target.memory, arch)
            for m in mappings
            if not m.has_image
        }
        perf_map = earlier.perf_map if earlier else None
        if not perf_map and (file := target.perf_map()):
            perf_map = PerfMap(file)
        return AddressSpace(arch, libraries, self._cache, trampolines, perf_map)

    def _library(self, mapping: Mapping, target: TargetFiles) -> Library | None:
        if mapping.path == VDSO and VDSO in self._known:
            return self._known[VDSO]
        stream = target.open_mapped(mapping) if mapping.has_image else None
        if stream is None:
            return None
        file = os.fstat(stream.fileno())
        key: object = file.st_dev, file.st_ino, file.st_mtime_ns, file.st_size
        if file.st_ino != mapping.inode and mapping.inode:  # a copy, or an overlay's other name
            key = mapping.inode, mapping.name, file.st_size
            if mapping.rewritten:
                key = mapping.name, hashlib.sha256(stream.read()).digest()
        if mapping.path == VDSO:
            key = VDSO
        if key in self._known:
            stream.close()
        else:
            self._known[key] = Library(
                stream, mapping.name, target.root, self.resolver, self._debug_dirs, self._cache
            )
        return self._known[key]
