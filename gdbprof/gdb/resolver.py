"""The gdb that reads unwind data and debug information, and never sees the target.

Each library is loaded once, on first use, into a slot of its own. Questions are about an offset
in a library, so one gdb serves every process, wherever each has the library mapped.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import logging
import os
import re
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from importlib import resources
from typing import Any, BinaryIO, NamedTuple

from gdbprof.arch import Architecture
from gdbprof.elf.copies import only_unwind_data
from gdbprof.elf.file import ElfFile, memory_file
from gdbprof.gdb import answers, executable
from gdbprof.gdb.mi import CommandFailed, Gdb, GdbLost
from gdbprof.gdb.stub import CODE_LIMIT, LISTED_AT, LOW_BITS, FrameState, Machine, Stub
from gdbprof.linux import cache as disk_cache
from gdbprof.model.errors import GdbprofError, TooManyFiles
from gdbprof.model.frames import clean_text
from gdbprof.model.instructions import Instruction
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD
from gdbprof.model.rules import Formula, Rule
from gdbprof.model.snapshots import Variable
from gdbprof.version import VERSION

_SLOT = 1 << 33  # bytes of address space for each library
_PATIENCE = 10.0  # seconds for an answer, and one more for each megabyte of a library's files
_TRIES = 2
_MANY_SYMBOLS = 256 << 10  # bytes of symbol tables
_MAX_FORGOTTEN = 100  # libraries that one gdb holds in vain
_MANGLED = re.compile(r"_[ZR][\w.$]{1,4000}", re.ASCII)
_ADDRESS = re.compile(r"(?<![$#])0x[0-9a-f]{9,16}")
# Given on the command line, before gdb reads any file.
_SAFETY = ("set auto-load off", "set may-write-memory off", "set may-call-functions off")
_SETTINGS = (
    *("set confirm off", "set width 0", "set height 0", "set complaints 0"),
    *("set backtrace past-main on", "set backtrace past-entry on"),
    *("set osabi none", "set remotetimeout 1000000", "set print demangle on"),
)
_log = logging.getLogger(__name__)


class Unanswered(Exception):
    """gdb failed on a question, also after being replaced."""


class Binary(NamedTuple):
    """A library's files, as the resolver is given them."""

    elf: ElfFile
    debug_file: ElfFile | None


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
        self._name = gdb
        self.arch, self._path = arch, self._find(arch)
        self._debuginfod = debuginfod
        self._machine = Machine(arch)
        self._gdb: Gdb | None = None
        self._held = contextlib.ExitStack()  # what must stay open as long as this gdb lives
        self._bases: dict[Binary, int] = {}
        self._fatal: set[Binary | None] = set()
        self._has_cache = cache and not debuginfod  # what a server has may change
        self._answers: dict[Binary, answers.Answers | None] = {}
        self._slim: dict[Binary, Binary] = {}
        self._slots = 0  # that this gdb has used
        self._subject: Binary | None = None
        self.is_abandoned = False  # once set, even by a signal handler, nothing more is asked
        self.version = (0, 0)
        self.replacements = 0
        self.while_waiting: Callable[[], None] = lambda: None

    def _find(self, arch: Architecture) -> str:
        return executable.find(self._name, for_any_processor=arch.uname != os.uname().machine)

    def use(self, arch: Architecture) -> None:
        """Before `start`, if the target has turned out to be for another processor."""
        if arch is not self.arch:
            self._path, self._machine = self._find(arch), Machine(arch)
            self.arch = arch

    def start(self) -> None:
        """Raises GdbprofError if this gdb will not do."""
        try:
            self._start()
        except (GdbLost, OSError) as error:
            self._end_gdb()
            if isinstance(error, OSError) and error.errno == errno.EMFILE:
                raise TooManyFiles() from None
            if isinstance(error, OSError) and error.filename != self._path:
                raise GdbprofError(
                    f"Cannot prepare a temporary folder for gdb: {error}.",
                    "Set TMPDIR to a writable folder with some space.",
                ) from None
            raise executable.diagnose(self._path) from None
        except BaseException:
            self._end_gdb()
            raise

    def close(self) -> None:
        self._end_gdb()
        self.forget([*self._answers, *self._slim])

    def forget(self, binaries: Iterable[Binary]) -> None:
        """Their files are about to be closed."""
        has_saved = False
        for binary in binaries:
            known, slim = self._answers.pop(binary, None), self._slim.pop(binary, binary)
            has_saved |= bool(known and known.save())
            for each in binary, slim:
                self._bases.pop(each, None)
                self._fatal.discard(each)
            if slim is not binary:
                slim.elf.close()
        if has_saved:
            disk_cache.trim(answers.KIND)
        if self._slots > len(self._bases) + _MAX_FORGOTTEN:
            self._end_gdb()

    @property
    def reading(self) -> str:
        """The name of the file that gdb is at work on, if any."""
        if self._subject is None:
            return ""
        path = os.path.realpath(_descriptor_path(self._subject.elf.stream))
        return "a library" if path.startswith("/memfd:") else clean_text(os.path.basename(path))

    def _wait(self) -> None:
        if self.is_abandoned:
            raise GdbLost
        self.while_waiting()

    def _end_gdb(self) -> None:
        self._gdb, self._slots = None, 0
        self._bases.clear()
        self._held.close()

    def _start(self) -> None:
        argv = [self._path, "-nx", "-q", *(word for line in _SAFETY for word in ("-iex", line))]
        gdb = self._gdb = Gdb(argv, executable.environment(self._debuginfod), "/")
        self._held.callback(gdb.close)
        gdb.while_waiting = self._wait
        self.version = executable.version(gdb.console("show version", _PATIENCE), self._path)
        _log.info("%s (gdb %d.%d) gives unwind rules and names", self._path, *self.version)
        try:
            for line in self.arch.gdb_settings:
                gdb.console(line, _PATIENCE)
        except CommandFailed:
            raise executable.lacks_processor(self._path, self.arch.name) from None
        try:
            for line in _SETTINGS:
                gdb.console(line, _PATIENCE)
            with ignored(CommandFailed):  # not every gdb has it
                gdb.console(f"set debuginfod enabled {'on' if self._debuginfod else 'off'}", 10)
            path = _descriptor_path(self._held.enter_context(memory_file(_script())))
            gdb.console(f"python exec(open('{path}').read())", _PATIENCE)
            self._connect(gdb)
        except CommandFailed as error:
            raise GdbprofError(
                f"{self._path} cannot run gdbprof's script, which needs gdb's Python 3.9 or later: "
                f"{error}",
                executable.remedy(),
            ) from None

    def _connect(self, gdb: Gdb) -> None:
        """The socket has a name only until gdb has connected, in a folder that is ours alone."""

        def accept() -> None:
            connection = self._held.enter_context(listener.accept()[0])
            gdb.services = {connection.fileno(): Stub(connection, self._machine).serve}

        self._machine.reset(0)
        with (
            tempfile.TemporaryDirectory(prefix="gdbprof-") as folder,
            contextlib.ExitStack() as own,
        ):
            listener = own.enter_context(socket.socket(socket.AF_UNIX))
            own.callback(os.close, handle := os.open(folder, os.O_PATH))
            path = f"/proc/{_own_pid()}/fd/{handle}/stub"  # short and plain, whatever TMPDIR is
            listener.bind(path)
            listener.listen()
            gdb.services = {listener.fileno(): accept}
            gdb.console(f"target remote {path}", _PATIENCE)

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
            self._machine.reset(base + address, low_bits, loaded)
            return ["step", [self.arch.registers, self._flush]]

        def ask() -> Any:
            reply = self._ask(self._for_unwinding(binary), question)
            if reply and "registers" in reply:
                reply["registers"] = [self._machine.formula(each) for each in reply["registers"]]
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
        """Without DWARF, gdb has only rules to give, and symbols would cost it seconds."""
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
            file = os.stat(self._path)
            own = VERSION, self._path, file.st_size, file.st_mtime_ns, self.arch.registers
            return repr(own).encode() + _script()
        return os.urandom(16)

    @property
    def _flush(self) -> str:
        return "maintenance flush register-cache" if self.version >= (11,) else "flushregs"

    def variables(self, binary: Binary, address: int, state: FrameState) -> list[list[Variable]]:
        """gdb is shown the frame's registers and a copy of memory. It can run nothing."""

        def question(base: int) -> list[Any]:
            self._machine.reset(base + address)
            self._machine.real = state
            return ["variables", [self._flush]]

        try:
            calls = self._ask(binary, question) or []
        finally:
            self._machine.reset(0)
        return [
            [Variable(clean_text(n), clean_text(v), is_argument) for n, v, is_argument in call]
            for call in calls
        ]

    def disassemble(
        self, code: bytes, address: int, binary: Binary | None = None
    ) -> list[tuple[int, int, Instruction]]:
        """Any bytes, as if they lay at the address. Each instruction has its start and its end.

        The answer is kept with those of `binary`.
        """
        self._machine.listed, found, at = code, [], address
        question = ["disassemble", [LISTED_AT, LISTED_AT + len(code)]]
        key = f"code {hashlib.sha256(code).hexdigest()[:32]}"
        listed = self._remembered(binary, key, lambda: self._ask(None, lambda _: question))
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
        return self._remembered(binary, name, lambda: self._ask(None, lambda _: question)) or name

    def listing(self, binary: Binary, code: range) -> list[tuple[int, str]]:
        """Instructions with their addresses, which like those in their text are gdb's own."""
        return self._remembered(binary, f"list {code}", lambda: self._list(binary, code)) or []

    def _list(self, binary: Binary, code: range) -> Any:
        return self._ask(binary, lambda b: ["instructions", [b + code.start, b + code.stop]])

    def readable_listing(self, binary: Binary, code: range) -> list[tuple[int, str]]:
        """Likewise, but of any length, and with the file's own addresses."""

        def own(found: re.Match[str]) -> str:
            address = int(found[0], 16) - self._bases[binary]
            return f"{address:#x}" if 0 <= address < _SLOT else found[0]

        found: list[tuple[int, str]] = []
        while part := self._list(binary, code):
            found += [(at - self._bases[binary], _ADDRESS.sub(own, text)) for at, text in part]
            if len(part) == 1 or found[-1][0] + self.arch.longest_call >= code.stop:
                break
            code = range(found.pop()[0], code.stop)
        return found

    def branch_targets(self, binary: Binary, function: range) -> list[int]:
        """Where a function's direct calls and jumps lead, outside itself."""
        targets = self.arch.branch_targets([text for _, text in self.listing(binary, function)])
        return [target % _SLOT for target in targets if target % _SLOT not in function]

    def _ask(self, binary: Binary | None, question: Callable[[int], list[Any]]) -> Any:
        """None if gdb answers with an error. A gdb that dies or hangs is replaced."""
        if binary in self._fatal or self.is_abandoned:
            raise Unanswered
        size = sum(os.fstat(file.stream.fileno()).st_size for file in binary or () if file)
        patience = _PATIENCE + size / 1e6 + (600 if self._debuginfod else 0)
        for _ in range(_TRIES):
            try:
                if self._gdb is None:
                    self.start()
                if binary and binary not in self._bases:
                    self._load(binary, patience)
                base = self._bases[binary] if binary else 0
                return self._exchange(question(base), patience).get("value")
            except (GdbLost, CommandFailed, OSError) as error:
                self._end_gdb()
                if self.is_abandoned:
                    break
                _log.warning("gdb is replaced: %s", str(error) or type(error).__name__)
                self.replacements += 1
        self._fatal.add(binary)
        raise Unanswered

    def _load(self, binary: Binary, patience: float) -> None:
        self._slots += 1
        base = self._slots * _SLOT
        if base >= CODE_LIMIT:
            raise GdbLost  # every slot is taken; a new gdb has none
        base -= binary.elf.origin
        path, debug_path = (file and self._path_for_gdb(file.stream) for file in binary)
        with self._store_for(binary) as store:
            reply = self._exchange(["load", [path, base % (1 << 64), debug_path, store]], patience)
        if "error" in reply:
            _log.warning("gdb cannot load %s: %s", os.path.realpath(path or ""), reply["error"])
            self._fatal.add(binary)
            raise Unanswered
        self._bases[binary] = base

    @contextlib.contextmanager
    def _store_for(self, binary: Binary) -> Iterator[str | None]:
        """gdb cannot be handed the file that dwz shares, but looks for it by its build id."""
        shared = (binary.debug_file or binary.elf).supplement
        if shared is None:
            yield None
            return
        with (
            tempfile.TemporaryDirectory(prefix="gdbprof-") as folder,
            contextlib.ExitStack() as own,
        ):
            link = f"{folder}/.build-id/{shared.build_id[:2]}/{shared.build_id[2:]}.debug"
            os.makedirs(os.path.dirname(link))
            os.symlink(self._path_for_gdb(shared.stream), link)
            own.callback(os.close, handle := os.open(folder, os.O_PATH))
            yield f"/proc/{_own_pid()}/fd/{handle}"

    def _path_for_gdb(self, stream: BinaryIO) -> str:
        """gdb follows the link and opens its text again later, so that must be the same file."""
        path = _descriptor_path(stream)
        named = os.path.realpath(path)
        if os.path.exists(named) and not os.path.samefile(named, path):
            copy = self._held.enter_context(memory_file(b""))
            stream.seek(0)
            shutil.copyfileobj(stream, copy)
            copy.flush()
            return _descriptor_path(copy)
        return path

    def _exchange(self, question: list[Any], patience: float) -> dict[str, Any]:
        assert self._gdb
        _log.debug("question: %s", question)
        printed = self._gdb.console(
            f"python answer('{json.dumps(question).encode().hex()}')", patience
        )
        found = re.search(r"answer:([0-9a-f]+)", printed)
        if not found:
            raise GdbLost
        reply: dict[str, Any] = json.loads(bytes.fromhex(found[1]))
        _log.debug("answer: %.2000s", reply)
        return reply


def _script() -> bytes:
    return resources.files("gdbprof.gdb_scripts").joinpath("queries.py").read_bytes()


def _own_pid() -> str:
    """As /proc has it, which may belong to another pid namespace."""
    return os.readlink("/proc/self")


def _descriptor_path(stream: BinaryIO) -> str:
    return f"/proc/{_own_pid()}/fd/{stream.fileno()}"
