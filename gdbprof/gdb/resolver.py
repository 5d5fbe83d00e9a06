"""Ask gdb for names, unwind rules, instructions and variables, and remember its answers.

Questions are about an offset in a library, so one gdb serves every process, wherever each has the
library mapped.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from gdbprof.arch import Architecture
from gdbprof.elf.copies import only_unwind_data
from gdbprof.gdb import answers
from gdbprof.gdb.stub import LISTED_AT, LOW_BITS, FrameState
from gdbprof.gdb.symbol_gdb import SLOT, Binary, SymbolGdb, Unanswered, descriptor_path, script
from gdbprof.linux import cache as disk_cache
from gdbprof.model.frames import clean_text
from gdbprof.model.instructions import Instruction
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD
from gdbprof.model.rules import Formula, Rule
from gdbprof.model.snapshots import Variable
from gdbprof.version import VERSION

_WORKING = "working-gdbs"  # in the cache, a file for each gdb that has started well
_MANY_SYMBOLS = 256 << 10  # bytes of symbol tables
_MANGLED = re.compile(r"_[ZR][\w.$]{1,4000}", re.ASCII)
_ADDRESS = re.compile(r"(?<![$#])0x[0-9a-f]{9,16}")


class Call(NamedTuple):
    name: str
    linkage: str
    file: str
    line: int
    first_line: int


class Resolver:
    def __init__(
        self, arch: Architecture, gdb: str, debuginfod: bool = False, cache: bool = False
    ) -> None:
        """With `cache`, answers are kept on disk until the next run."""
        self.gdb = SymbolGdb(arch, gdb, debuginfod)
        self._debuginfod = debuginfod
        self._has_cache = cache and not debuginfod  # what a server has may change
        self._answers: dict[Binary, answers.Answers | None] = {}
        self._slim: dict[Binary, Binary] = {}
        self._subject: Binary | None = None

    @property
    def arch(self) -> Architecture:
        return self.gdb.arch

    def check_gdb(self) -> None:
        """Start gdb now, unless it has worked before. In that case it starts on first use.

        Raises GdbprofError if this gdb will not do.
        """
        name = hashlib.sha256(self._identity).hexdigest()[:24]
        if not self._has_cache or disk_cache.read(_WORKING, name) is None:
            self.gdb.start()
            if self._has_cache:
                disk_cache.write(_WORKING, name, b"works")

    def close(self) -> None:
        self.gdb.close()
        self.forget([*self._answers, *self._slim])

    def forget(self, binaries: Iterable[Binary]) -> None:
        """Save and drop what is known of these binaries, whose files are about to be closed."""
        has_saved = False
        for binary in binaries:
            known, slim = self._answers.pop(binary, None), self._slim.pop(binary, binary)
            has_saved |= bool(known and known.save())
            self.gdb.forget([binary, slim])
            if slim is not binary:
                slim.elf.close()
        if has_saved:
            disk_cache.trim(answers.KIND)

    @property
    def reading(self) -> str:
        """The name of the file that gdb is at work on, if any."""
        if self._subject is None:
            return ""
        path = os.path.realpath(descriptor_path(self._subject.elf.stream))
        return "a library" if path.startswith("/memfd:") else clean_text(os.path.basename(path))

    def describe(self, binary: Binary, address: int) -> tuple[list[Call], Rule | None]:
        """The calls at an address, outermost first, and the rule by which gdb unwinds from it.

        The rule is a guess, and must be ignored, where the library has no unwind data.
        """
        return self._step(binary, address)

    def rounding_rule(self, binary: Binary, address: int, low_bits: Sequence[int]) -> Rule | None:
        """For unwind data that rounds a register: the rule while each has these low bits."""
        rules = {
            self._step(binary, address, low_bits, loaded)[1] for loaded in (0, LOW_BITS & -WORD)
        }
        return rules.pop() if len(rules) == 1 else None

    def _step(
        self, binary: Binary, address: int, low_bits: Sequence[int] = (), loaded: int = 0
    ) -> tuple[list[Call], Rule | None]:
        def question(base: int) -> list[Any]:
            self.gdb.machine.reset(base + address, low_bits, loaded)
            return ["step", [self.arch.registers, self._flush]]

        def ask() -> Any:
            reply = self.gdb.ask(self._for_unwinding(binary), question)
            if reply and "registers" in reply:
                reply["registers"] = [self.gdb.machine.formula(each) for each in reply["registers"]]
            return reply

        reply = self._remembered(binary, f"step {address:x} {list(low_bits)} {loaded}", ask)
        if reply is None:
            raise Unanswered
        calls = [Call(clean_text(name), *rest) for name, *rest in reply["calls"]]
        if "registers" not in reply:
            return calls, Rule(is_outermost=True) if reply["outermost"] else None
        formulas = [each and Formula(each[0], tuple(each[1])) for each in reply["registers"]]
        if formulas[self.arch.sp] is None or formulas[self.arch.pc] is None:
            return calls, None
        lost = None if reply["signal"] else self.arch.link  # the call has overwritten it
        changes = [(n, f) for n, f in enumerate(formulas) if f != Formula(n, (0,)) and n != lost]
        return calls, Rule.of(changes, self.arch.sp, reply["signal"])

    def _for_unwinding(self, binary: Binary) -> Binary:
        """The file to unwind by.

        Without DWARF, symbols are dropped: they would cost gdb seconds.
        """
        elf = binary.elf
        if binary not in self._slim:
            tables = sum(elf.sections.get(name, (0, 0, 0))[2] for name in (".symtab", ".dynsym"))
            has_dwarf = self._debuginfod or any(file and file.has_dwarf for file in binary)
            has_frames = binary.debug_file and ".debug_frame" in binary.debug_file.sections
            is_wanted = tables > _MANY_SYMBOLS and not (has_dwarf or has_frames or elf.origin)
            slim = only_unwind_data(elf) if is_wanted else None
            self._slim[binary] = Binary(slim, None) if slim else binary
        return self._slim[binary]

    def _remembered(self, binary: Binary | None, question: str, ask: Callable[[], Any]) -> Any:
        if binary and binary not in self._answers:
            files = [each for file in binary if file for each in (file, file.supplement) if each]
            name = answers.name_for(files, self._identity) if self._has_cache else None
            self._answers[binary] = answers.Answers(name) if name else None
        known, self._subject = self._answers[binary] if binary else None, binary
        try:
            return known.get(question, ask) if known else ask()
        finally:
            self._subject = None

    @cached_property
    def _identity(self) -> bytes:
        """All that an answer depends on, besides the library."""
        with ignored(OSError):
            file = os.stat(self.gdb.path)
            own = VERSION, self.gdb.path, file.st_size, file.st_mtime_ns, self.arch.registers
            return repr(own).encode() + script()
        return os.urandom(16)

    @property
    def _flush(self) -> str:
        return "maintenance flush register-cache" if self.gdb.version >= (11,) else "flushregs"

    def variables(self, binary: Binary, address: int, state: FrameState) -> list[list[Variable]]:
        """A frame's variables.

        gdb sees only its registers and a copy of memory, and runs nothing.
        """

        def question(base: int) -> list[Any]:
            self.gdb.machine.reset(base + address)
            self.gdb.machine.real = state
            return ["variables", [self._flush]]

        try:
            calls = self.gdb.ask(binary, question) or []
        finally:
            self.gdb.machine.reset(0)
        return [
            [Variable(clean_text(n), clean_text(v), is_argument) for n, v, is_argument in call]
            for call in calls
        ]

    def disassemble(
        self, code: bytes, address: int, binary: Binary | None = None
    ) -> list[tuple[int, int, Instruction]]:
        """Disassemble bytes as if they lay at the address. Each instruction has a start and an end.

        The answer is kept with those of `binary`.
        """
        self.gdb.machine.listed, found, at = code, [], address
        question = ["disassemble", [LISTED_AT, LISTED_AT + len(code)]]
        key = f"code {hashlib.sha256(code).hexdigest()[:32]}"
        listed = self._remembered(binary, key, lambda: self.gdb.ask(None, lambda _: question))
        for length, text in listed or ():
            instruction = self.arch.decode(text)
            if instruction.target is not None:
                instruction = instruction._replace(target=instruction.target - LISTED_AT + address)
            found.append((at, at := at + length, instruction))
        return found

    def demangle(self, name: str, binary: Binary | None = None) -> str:
        if not _MANGLED.fullmatch(name):
            return name
        question = ["demangle", [name]]
        return (
            self._remembered(binary, name, lambda: self.gdb.ask(None, lambda _: question)) or name
        )

    def listing(self, binary: Binary, code: range) -> list[tuple[int, str]]:
        """Instructions with their addresses. All addresses are as gdb has loaded the file."""
        return self._remembered(binary, f"list {code}", lambda: self._list(binary, code)) or []

    def _list(self, binary: Binary, code: range) -> Any:
        return self.gdb.ask(binary, lambda b: ["instructions", [b + code.start, b + code.stop]])

    def readable_listing(self, binary: Binary, code: range) -> list[tuple[int, str]]:
        """Like `listing`, but of any length, and with the file's own addresses."""

        def own(found: re.Match[str]) -> str:
            address = int(found[0], 16) - self.gdb.bases[binary]
            return f"{address:#x}" if 0 <= address < SLOT else found[0]

        found: list[tuple[int, str]] = []
        while part := self._list(binary, code):
            found += [(at - self.gdb.bases[binary], _ADDRESS.sub(own, text)) for at, text in part]
            if len(part) == 1 or found[-1][0] + self.arch.longest_call >= code.stop:
                break
            code = range(found.pop()[0], code.stop)
        return found

    def branch_targets(self, binary: Binary, function: range) -> list[int]:
        """Where a function's direct calls and jumps lead, outside itself."""
        targets = self.arch.branch_targets([text for _, text in self.listing(binary, function)])
        return [target % SLOT for target in targets if target % SLOT not in function]
