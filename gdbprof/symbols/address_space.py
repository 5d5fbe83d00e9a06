"""Which library lies where in one process, at one time."""

from __future__ import annotations

import bisect
import os
from collections.abc import Collection, Sequence

from gdbprof.arch import Architecture
from gdbprof.derivation.rules import Deriver
from gdbprof.gdb.symbol_gdb import Unanswered
from gdbprof.model.frames import CodeLocation, Evidence, Frame, Kind, Reason, clean_text
from gdbprof.model.log import ignored
from gdbprof.model.mappings import Mapping
from gdbprof.model.rules import Derived, UnwindEntry
from gdbprof.symbols.generated_code import GeneratedCode
from gdbprof.symbols.library import Library

_MAX_ENTRIES = 50_000


class AddressSpace:
    """The `NativeCode` of one process."""

    def __init__(
        self,
        arch: Architecture,
        libraries: dict[Mapping, Library | None],
        generated: GeneratedCode,
        cache: bool = True,
    ) -> None:
        """A mapping has no library if it is anonymous, or its file could not be opened."""
        self.arch = arch
        self.libraries = libraries
        self.generated = generated
        self._mappings = sorted(libraries)
        self._starts = [mapping.start for mapping in self._mappings]
        top = self._mappings[-1].end - 1 if self._mappings and arch.signs_return_addresses else 0
        self.address_mask = (1 << (top.bit_length() or 64)) - 1
        self._limit = _MAX_ENTRIES if cache else 0
        self._entries: dict[int, UnwindEntry] = {}
        self._calls: dict[tuple[int, int], bool] = {}

    def entry(self, address: int) -> UnwindEntry | None:
        found = self._entries.get(address)
        if found is None and (mapping := self._mapping(address)):
            if len(self._entries) >= self._limit:
                self._entries.clear()
            if located := self.locate(address):
                found = located[0].entry(located[1])
            elif not mapping.is_generated:
                found = _unreadable(mapping, address)
            elif (found := self.generated.trampoline(mapping, address)) is None:
                return self.generated.entry(mapping, address)  # its name may come later, or change
            self._entries[address] = found
        return found

    def derive(self, pc: int, interrupted: bool, registers: Sequence[int | None]) -> Derived | None:
        address = pc - (not interrupted)
        with ignored(Unanswered):
            located = self.locate(address)
            if located and (rule := located[0].rounding_rule(located[1], registers)):
                return Derived(rule, Evidence.UNWIND_DATA)
        with ignored(Unanswered):
            deriver, bias = self._deriver(address)
            return deriver.derive(pc - bias, interrupted)
        return None

    def frame_size(self, pc: int, interrupted: bool) -> int | None:
        with ignored(Unanswered):
            deriver, bias = self._deriver(pc - (not interrupted))
            return deriver.frame_size(pc - bias, interrupted)
        return None

    def all_callers(self, address: int) -> Collection[int] | None:
        located = self.locate(address)
        callers = located[0].code.all_callers(located[1]) if located else None
        return {each + address - located[1] for each in callers} if located and callers else None

    def may_call(self, caller: int, address: int) -> bool:
        if (known := self._calls.get((caller, address))) is not None:
            return known
        known = False
        with ignored(Unanswered):
            known = self._may_call(caller, address)
        if len(self._calls) >= self._limit:
            self._calls.clear()
        if self.locate(caller):
            self._calls[caller, address] = known
        return known

    def variable_at(self, address: int) -> str:
        """The name of the global at an address. A library's data is assumed to follow its code."""
        index = bisect.bisect_right(self._starts, address) - 1
        located = self.locate(self._starts[index]) if index >= 0 else None
        return located[0].variable_at(located[1] + address - self._starts[index]) if located else ""

    def _may_call(self, caller: int, address: int) -> bool:
        arch, mapping = self.arch, self._mapping(caller - 1)
        if mapping is None or not (self.locate(caller - 1) or mapping.is_generated):
            return False
        deriver, bias = self._deriver(caller - 1)
        ends = (deriver.blocks.read(caller - bias - n, n) for n in range(arch.longest_call, 1, -1))
        code = next(filter(None, ends), b"")
        if arch.ends_with_indirect_call(code):
            return True
        target = arch.direct_call_target(code, caller)
        if target == caller and not self.locate(caller):  # a JIT's object is not relocated
            return True
        if target is None or self._mapping(target) is None:
            return False
        located = self.locate(address)
        function = located[0].code.function_at(located[1]) if located else None
        if located and function and function.start + address - located[1] == target:
            return True
        deriver, bias = self._deriver(target)
        return deriver.blocks.may_reach(target - bias, address - bias)

    def _deriver(self, address: int) -> tuple[Deriver, int]:
        """The deriver for an address, and the bias to subtract from addresses given to it."""
        if located := self.locate(address):
            return located[0].code.deriver, address - located[1]
        return self.generated.deriver(address, self._mapping), 0

    def _mapping(self, address: int) -> Mapping | None:
        index = bisect.bisect_right(self._starts, address) - 1
        return self._mappings[index] if index >= 0 and address < self._mappings[index].end else None

    def locate(self, address: int) -> tuple[Library, int] | None:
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
