"""One ELF file, and what each address in it means. Every process that maps the file shares it."""

from __future__ import annotations

import contextlib
import logging
import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from typing import BinaryIO

from gdbprof.builds.build import is_cpython
from gdbprof.elf.copies import without_dwarf
from gdbprof.elf.debug_files import mini_debug_info, open_with_debug_file
from gdbprof.elf.symbol_index import SymbolIndex
from gdbprof.elf.unwind_index import UnwindIndex
from gdbprof.gdb.resolver import Call, Resolver
from gdbprof.gdb.stub import LOW_BITS, FrameState
from gdbprof.gdb.symbol_gdb import Binary, Unanswered
from gdbprof.model.frames import SIGNAL_HANDLER, CodeLocation, Frame, Kind, Reason, Role, clean_text
from gdbprof.model.log import ignored
from gdbprof.model.mappings import VDSO
from gdbprof.model.rules import Rule, UnwindEntry
from gdbprof.model.snapshots import Variable
from gdbprof.symbols import jumps, link_register
from gdbprof.symbols.builtins import builtin_names
from gdbprof.symbols.cython_code import CythonCode
from gdbprof.symbols.interpreter_code import InterpreterCode
from gdbprof.symbols.machine_code import MachineCode
from gdbprof.symbols.naming import Named, Naming
from gdbprof.symbols.plt import Plt

MAX_ENTRIES = 50_000  # remembered for one library
_FUSED = re.compile(r"^__pyx_fuse_[\d_]*\d(?=\D)")  # Cython's prefix for one set of types
_GREENLET_ROLES = (
    (re.compile(r"slp_|g_switchstack"), Role.GREENLET_SWITCH),
    (re.compile(r"inner_bootstrap|g_initialstub"), Role.GREENLET_START),
)
_log = logging.getLogger(__name__)


class Library:
    """An ELF file, of which nothing is read until an address in it is asked about."""

    def __init__(
        self,
        stream: BinaryIO | Callable[[], BinaryIO | None],
        path: str,
        root: str,
        resolver: Resolver,
        debug_dirs: Sequence[str] = (),
        cache: bool = True,
    ) -> None:
        """`path` is the process's name for the file, and `root` leads to the process's `/`.

        `stream` may be a function that opens it.
        """
        self.path = clean_text(path)
        self.root = root
        self._stream = stream
        self._built = 0.0  # when the file was last written
        self._raw_path = path
        self._resolver = resolver
        self._arch = resolver.arch
        self._debug_dirs = debug_dirs
        self._limit = MAX_ENTRIES if cache else 0
        self._entries: dict[int, UnwindEntry] = {}
        self._without_dwarf: Binary | None = None
        self._rounding_rule = lru_cache(maxsize=1024)(self._ask_rounding_rule)
        self._overwritten: dict[range, list[range]] = {}
        self._misleading: set[int] = set()  # addresses whose unwind data is not to be used

    def close(self) -> None:
        binaries = [*filter(None, (self.__dict__.get("binary"), self._without_dwarf))]
        self._resolver.forget(binaries)
        if not callable(self._stream):
            self._stream.close()
        for file in (file for binary in binaries for file in binary if file):
            file.close()

    @cached_property
    def binary(self) -> Binary | None:
        stream = self._stream() if callable(self._stream) else self._stream
        if stream is None:
            return None
        self._stream, self._built = stream, os.fstat(stream.fileno()).st_mtime
        files = open_with_debug_file(stream, self._raw_path, self.root, self._debug_dirs)
        return Binary(*files) if files and files[0].arch is self._arch else None

    @cached_property
    def code(self) -> MachineCode:
        function_at = self._unwind_index.function_at
        disassemble = partial(self._resolver.disassemble, binary=self._binary)
        return MachineCode(
            self._binary.elf, self._symbols, self._plt, disassemble, function_at, self._is_fragment
        )

    @property
    def _binary(self) -> Binary:
        assert self.binary, "only a library that could be read is asked about"
        return self.binary

    @cached_property
    def _symbols(self) -> SymbolIndex:
        mini = mini_debug_info(self._binary.elf)
        with contextlib.closing(mini) if mini else contextlib.nullcontext():
            return SymbolIndex(*filter(None, (*self._binary, mini)))

    @cached_property
    def _unwind_index(self) -> UnwindIndex:
        return UnwindIndex(*self._binary)

    @cached_property
    def _plt(self) -> Plt:
        return Plt(self._binary.elf, self._symbols)

    @cached_property
    def _naming(self) -> Naming:
        binary = self._binary
        cython = CythonCode(binary.elf, self._symbols, self._raw_path, self.root, self._built)
        return Naming(self.path, partial(self._resolver.demangle, binary=binary), cython)

    @cached_property
    def _interpreter(self) -> InterpreterCode | None:
        binary = self._binary
        if not is_cpython(binary.elf):
            return None
        return InterpreterCode(
            binary.elf,
            self.path,
            self._symbols,
            self._unwind_index,
            lambda function: self._resolver.branch_targets(self._for_gdb, function),
        )

    def entry(self, address: int) -> UnwindEntry:
        found = self._entries.get(address)
        if found is None:
            if len(self._entries) >= self._limit:
                self._entries.clear()
            found = self._entries[address] = self._look_up(address)
        return found

    def name(self, address: int) -> CodeLocation | None:
        """What is at an address. This needs no code, so the file may be just a debug file."""
        with ignored(Unanswered):
            if self.binary:
                function = self._unwind_index.function_at(address)
                return self._location(address, function, self._describe(address)[0], None)
        return None

    def variable_at(self, address: int) -> str:
        """The name of a global, with the offset into it; or empty."""
        for file in filter(None, self._binary):
            if symbol := file.variable_at(address):
                name = re.sub(r"\.(?:lto_priv\.)?\d+$", "", symbol.name)
                with ignored(Unanswered):
                    name = self._resolver.demangle(name)
                return name + f"+{address - symbol.address}" * (address > symbol.address)
        return ""

    def variables(self, address: int, state: FrameState) -> list[list[Variable]]:
        """The variables of each call that runs at an address, outermost first."""
        with ignored(Unanswered):
            return self._resolver.variables(self._for_gdb, address, state)
        return []

    def instruction(self, address: int) -> str:
        with ignored(Unanswered):
            for _, text in self._resolver.readable_listing(
                self._for_gdb, range(address, address + 1)
            ):
                return " ".join(text.split())
        return ""

    def instructions(self, address: int) -> list[tuple[int, str]]:
        """The instructions of the function around an address, with the file's own addresses."""
        symbol = self._symbols.covering(address)
        function = self._unwind_index.function_at(address) or (
            range(symbol.address, symbol.address + symbol.size) if symbol else None
        )
        with ignored(Unanswered):
            return self._resolver.readable_listing(self._for_gdb, function) if function else []
        return []

    def rounding_rule(self, address: int, registers: Sequence[int | None]) -> Rule | None:
        """Where unwind data rounds an address, the rule depends on the registers' low bits."""
        if not self._unwind_index.function_at(address) or address in self._misleading:
            return None
        usual = self._rounding_rule(address, (0,) * len(registers))
        used = {formula.register for _, formula in (usual.changes if usual else ()) if formula}
        low_bits = ((value or 0) & LOW_BITS * (n in used) for n, value in enumerate(registers))
        return usual and self._rounding_rule(address, tuple(low_bits))

    def _ask_rounding_rule(self, address: int, low_bits: tuple[int, ...]) -> Rule | None:
        return self._resolver.rounding_rule(self._for_gdb, address, low_bits)

    @property
    def _for_gdb(self) -> Binary:
        return self._without_dwarf or self._binary

    def _describe(self, address: int) -> tuple[list[Call], Rule | None]:
        """Ask gdb about an address. If gdb cannot read the DWARF, ask again without it."""
        try:
            return self._resolver.describe(self._for_gdb, address)
        except Unanswered:
            if self._without_dwarf or not any(file and file.has_dwarf for file in self._binary):
                raise
        _log.warning("gdb cannot read the debug data of %s, and goes on without", self.path)
        if (bare := without_dwarf(self._binary.elf)) is None:
            raise Unanswered
        self._without_dwarf = Binary(bare, None)
        return self._resolver.describe(self._without_dwarf, address)

    def _look_up(self, address: int) -> UnwindEntry:
        function = self._unwind_index.function_at(address)
        try:
            calls, rule = self._describe(address)
            location = self._location(address, function, calls, rule)
            if function and rule and self._is_jumping(location, function, rule):
                return UnwindEntry(location, None, Reason.JUMPING)
            if function and rule and self._misleads(address, function, rule):
                self._misleading.add(address)
                return UnwindEntry(location, None)
            is_by_sp = function and rule and rule.base == self._arch.sp
            if function and is_by_sp and self.code.has_left_its_stack(address, function):
                return UnwindEntry(location, None, Reason.STACK_SWITCH)
        except Unanswered:
            symbol = self._symbols.covering(address)
            name = symbol.name if symbol else self._nameless(address, function)
            frame = Frame(Kind.NATIVE, name, library=self.path)
            return UnwindEntry(
                CodeLocation(self.path, address, (frame,), build_id=self._binary.elf.build_id),
                None,
                Reason.UNWINDER_FAILED,
            )
        if function is None:  # some linkers give the PLT no unwind data
            entry = self._plt.entry(address)
            rule = self._plt.rule(entry, address) if entry else None
        return UnwindEntry(location, rule)

    def _misleads(self, address: int, function: range, rule: Rule) -> bool:
        elf, describe = self._binary.elf, self._describe
        return elf.arch.link is not None and link_register.misleads(
            elf, self.code, lambda at: describe(at)[1], address, function, rule
        )

    def _is_jumping(self, location: CodeLocation, function: range, rule: Rule) -> bool:
        if jumps.is_jumping(location.frames[0].name, rule, self._arch):
            return True
        if not jumps.may_install_handler(rule, self._arch):
            return False
        if function not in self._overwritten:
            listing = self._resolver.listing(self._for_gdb, function)
            self._overwritten[function] = jumps.overwritten_code(listing, self._arch)
        return any(location.offset - function.start in part for part in self._overwritten[function])

    def _location(
        self, address: int, function: range | None, calls: list[Call], rule: Rule | None
    ) -> CodeLocation:
        named, is_named = self._frames(address, function, calls)
        if (function and rule and rule.is_signal) or (
            self.path == VDSO and link_register.is_signal_return(self._binary.elf, address)
        ):
            named = [Named(self._naming.plain(SIGNAL_HANDLER))]
        frames, pieces = [each.frame for each in named], tuple(each.piece for each in named)
        role = Role.OTHER
        if interpreter := self._interpreter:
            frames, role = interpreter.classify(address, function, frames, is_named)
            if function and rule and not is_named and self._is_fragment(function):
                role = Role.LOOP if interpreter.is_part_of_loop(function) else role
        elif re.match(r"_?greenlet\.", os.path.basename(self.path)) and self._is_greenlet:
            names = " ".join(frame.name for frame in frames)
            roles = [role for pattern, role in _GREENLET_ROLES if pattern.search(names)]
            role = roles[0] if roles else Role.OTHER if is_named else Role.GREENLET
            frames = [frame._replace(plumbing=True) for frame in frames]
        if role is Role.OTHER and self._is_nuitkas:
            frames, role = [frame._replace(plumbing=True) for frame in frames], Role.COMPILED
        return CodeLocation(
            self.path,
            address,
            tuple(frames),
            role,
            pieces if any(pieces) else (),
            self._binary.elf.build_id,
        )

    @cached_property
    def _is_greenlet(self) -> bool:
        return self._binary.elf.holds_text(".rodata", b"greenlet._C_API")

    @cached_property
    def _is_nuitkas(self) -> bool:
        """True if Nuitka compiled this library. Its Python frames tell what it is doing."""
        elf = self._binary.elf
        uses_python = self._interpreter or elf.holds_text(".dynstr", b"\0PyCode_Type\0")
        names = b"compiled_frame\0", b"compiled_function\0"
        return bool(uses_python) and all(elf.holds_text(".rodata", name) for name in names)

    def _is_fragment(self, function: range) -> bool:
        """True for a function's cold part, which begins with the function's frame already built."""
        rule, arch = self._describe(function.start)[1], self._arch
        if rule is None or rule == arch.entry_rule:
            return False
        # Assembly may be handed its frame in an argument.
        tops = [formula.register for n, formula in rule.changes if formula and n == arch.sp]
        return arch.link is None or not any(top in arch.syscall_arguments for top in tops)

    def _frames(
        self, address: int, function: range | None, calls: list[Call]
    ) -> tuple[list[Named], bool]:
        """The calls at an address, and whether anything names the outermost."""
        if entry := self._plt.entry(address):
            target = self._plt.target(entry)
            nameless = self._naming.plain(self._nameless(address, entry))
            return [Named(self._naming.stub(target) if target else nameless)], True
        symbol = self._symbols.covering(address, function.start if function else None)
        symbols = self._symbols.names_at(symbol) if symbol else []
        if self._interpreter:  # its roles go by one name
            del symbols[1:]
        frames = self._naming.frames(calls, symbols, self._nameless(address, function))
        is_named = bool(symbols or (calls and calls[0].name))
        if not is_named and function and (method := self._methods.get(function.start)):
            first = frames[0].frame
            frames[0] = Named(first._replace(name=_FUSED.sub("", method), full_name=first.name))
        return frames, is_named

    @cached_property
    def _methods(self) -> dict[int, str]:
        """A stripped extension still has the tables by which Python finds its functions."""
        elf = self._binary.elf
        is_extension = elf.holds_text(".dynstr", b"\0PyInit_") and not self._interpreter
        return builtin_names(elf) if is_extension else {}

    def _nameless(self, address: int, function: range | None) -> str:
        """Name nameless code by its function's start, if known, so that its samples add up."""
        return f"{os.path.basename(self.path)}+{function.start if function else address:#x}"
