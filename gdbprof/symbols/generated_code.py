"""Code that one process makes at run time: its names, and how to unwind it.

Its instructions are read from the process, a moment after the sample, and may be rewritten at any
time. So what is remembered of them is compared with the process whenever it is used.

`python -X perf` runs every Python function through its own copy of a trampoline. Those few
instructions are recognised, byte for byte, and their frame is known.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gdbprof.derivation.blocks import Blocks
from gdbprof.derivation.rules import Deriver
from gdbprof.elf.file import Symbol
from gdbprof.gdb.resolver import Resolver
from gdbprof.model.frames import CodeLocation, Evidence, Frame, Kind, Reason, Role, clean_text
from gdbprof.model.mappings import Mapping
from gdbprof.model.memory import PAGE
from gdbprof.model.rules import UnwindEntry
from gdbprof.model.snapshots import Registered
from gdbprof.symbols.jitdump import JitDump
from gdbprof.symbols.library import Library
from gdbprof.symbols.perf_map import PerfMap
from gdbprof.targets.target import TargetFiles

NAMELESS = "<generated code>"
_MAX_ARENA = 16 << 20
_SMALL, _MAX_SPARE = 1 << 20, 32 << 20  # bytes of one mapping, and of all, that are copied at once
_MAX_PAGES = 4096
_HEAD = 64  # bytes, more than a trampoline
_TRAMPOLINE = CodeLocation("", 0, (Frame(Kind.NATIVE, "<perf trampoline>", plumbing=True),))
_CPYTHON_JIT = "py::jit"  # how the names of its traces begin


class GeneratedCode:
    def __init__(
        self,
        target: TargetFiles,
        resolver: Resolver,
        open_object: Callable[[bytes], Library],
    ) -> None:
        self._memory = target.memory
        self._resolver = resolver
        self._arch = resolver.arch
        self._open_object = open_object
        self.registered: Sequence[Registered] = ()  # those of the snapshot that is being unwound
        self._perf_map: PerfMap | None = None
        self._dumps: dict[str, JitDump] = {}
        self._trampolines: dict[Mapping, bytes] = {}
        self._spare: dict[Mapping, bytes] = {}  # for samples that outlive their code
        self._mapping_at: Callable[[int], Mapping | None] = lambda address: None
        self._pages: dict[int, bytes] = {}  # those that the deriver has seen
        self._deriver = self._new_deriver()

    def note(self, mappings: Sequence[Mapping], target: TargetFiles) -> None:
        """Copy code that may not last. This asks gdb nothing, so any thread may call it."""
        self._memory = target.memory  # an exec may have invalidated the previous one
        if not self._perf_map and (file := target.perf_map()):
            self._perf_map = PerfMap(file)
        for mapping in mappings:
            if mapping.is_jitdump and mapping.name not in self._dumps:
                if stream := target.open_mapped(mapping):
                    self._dumps = self._dumps | {mapping.name: JitDump(stream)}
            elif mapping.is_generated and not self._trampolines.get(mapping):
                self._copy(mapping)

    def _object_at(self, address: int) -> Library | None:
        for each in self.registered:
            if any(address in part for part in each.code):
                library = self._open_object(each.packed)
                return library if library.binary else None
        return None

    def _copy(self, mapping: Mapping) -> None:
        size, read = mapping.end - mapping.start, self._memory.read_some
        # CPython fills a mapping with trampolines at once, and never changes it.
        if self._arch.trampoline_rule(read(mapping.start, _HEAD), 0):
            self._trampolines[mapping] = read(mapping.start, min(size, _MAX_ARENA))
        elif size <= _SMALL and mapping not in self._spare:
            self._spare[mapping] = read(mapping.start, size)
            while sum(map(len, self._spare.values())) > _MAX_SPARE:
                del self._spare[next(iter(self._spare))]

    def trampoline(self, mapping: Mapping, address: int) -> UnwindEntry | None:
        arena = self._trampolines.get(mapping, b"")
        rule = self._arch.trampoline_rule(arena, address - mapping.start)
        return UnwindEntry(_TRAMPOLINE, rule) if rule else None

    def entry(self, mapping: Mapping, address: int) -> UnwindEntry:
        """The entry for generated code. A nameless frame omits its address, which varies by run."""
        library = self._object_at(address)
        path, offset = clean_text(mapping.name), address - mapping.start + mapping.offset
        rule = None
        if library:
            location, rule, _ = library.entry(address)
            location = location._replace(evidence=Evidence.JIT_UNWIND_DATA) if rule else location
        else:
            symbol, file, line = self._named(address)
            frame = Frame(Kind.NATIVE, symbol.name if symbol else NAMELESS, file, line, 0, path)
            location = CodeLocation(
                path, offset, (frame,), Role.OTHER if symbol else Role.GENERATED
            )
        if location.frames[0].name.startswith(_CPYTHON_JIT):
            frames = tuple(frame._replace(plumbing=True) for frame in location.frames)
            location = location._replace(frames=frames, offset=0)
        return UnwindEntry(location, rule, Reason.UNKNOWN_CODE)

    def deriver(self, address: int, mapping_at: Callable[[int], Mapping | None]) -> Deriver:
        """A deriver that is up to date for the code at the address."""
        if library := self._object_at(address):
            return library.code.deriver
        self._mapping_at, page = mapping_at, address & -PAGE
        pages = [page] if page in self._pages else list(self._pages)
        if len(self._pages) > _MAX_PAGES or any(
            self._page(each) not in (self._pages[each], b"") for each in pages
        ):
            self._pages, self._deriver = {}, self._new_deriver()
        return self._deriver

    def _new_deriver(self) -> Deriver:
        """A deriver without function entries: a JIT's symbol may be a trace, entered by a jump."""
        return Deriver(Blocks(self._arch, self._read, self._resolver.disassemble), lambda _: [])

    def _named(self, address: int) -> tuple[Symbol | None, str, int]:
        for dump in self._dumps.values():
            if symbol := dump.covering(address):
                return symbol, *dump.line_at(symbol, address)
        return self._perf_map.covering(address) if self._perf_map else None, "", 0

    def _page(self, page: int) -> bytes:
        if (mapping := self._mapping_at(page)) is None:
            return b""
        spare = self._spare.get(mapping, b"")
        return self._memory.read_some(page, PAGE) or spare[page - mapping.start :][:PAGE]

    def _read(self, address: int, size: int) -> bytes:
        first, parts = address & -PAGE, []
        for page in range(first, address + size, PAGE):
            if not (content := self._pages.get(page) or self._page(page)):
                break
            parts.append(self._pages.setdefault(page, content))
        return b"".join(parts)[address - first :][:size]
