"""The gdb that reads unwind data and debug information, and never sees the target.

Each library is loaded once, on first use, into a slot of its own. A gdb that dies or hangs is
replaced, and the question asked again.
"""

from __future__ import annotations

import contextlib
import errno
import json
import logging
import os
import re
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator
from importlib import resources
from typing import Any, BinaryIO, NamedTuple

from gdbprof.arch import Architecture
from gdbprof.elf.file import ElfFile, memory_file
from gdbprof.gdb import executable
from gdbprof.gdb.mi import CommandFailed, Gdb, GdbLost
from gdbprof.gdb.stub import CODE_LIMIT, Machine, Stub
from gdbprof.model.errors import GdbprofError, TooManyFiles
from gdbprof.model.log import ignored

SLOT = 1 << 33  # bytes of address space for each library
_PATIENCE = 10.0  # seconds for an answer, and one more for each megabyte of a library's files
_TRIES = 2
_MAX_FORGOTTEN = 100  # unused libraries that one gdb may hold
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
    """A library's files, as gdb is given them."""

    elf: ElfFile
    debug_file: ElfFile | None


class SymbolGdb:
    def __init__(self, arch: Architecture, name: str, debuginfod: bool) -> None:
        self._name = name
        self.arch, self.path = arch, self._find(arch)
        self.machine = Machine(arch)
        self.bases: dict[Binary, int] = {}  # where this gdb has each library
        self._debuginfod = debuginfod
        self._gdb: Gdb | None = None
        self._held = contextlib.ExitStack()  # what must stay open as long as this gdb lives
        self._fatal: set[Binary | None] = set()
        self._slots = 0  # that this gdb has used
        self.is_abandoned = False  # once set, even by a signal handler, nothing more is asked
        self.version = (0, 0)
        self.replacements = 0
        self.while_waiting: Callable[[], None] = lambda: None

    def _find(self, arch: Architecture) -> str:
        return executable.find(self._name, for_any_processor=arch.uname != os.uname().machine)

    def use(self, arch: Architecture) -> None:
        """Switch to the target's processor, if that is another. Call this before `start`."""
        if arch is not self.arch:
            self.path, self.machine = self._find(arch), Machine(arch)
            self.arch = arch

    def start(self) -> None:
        """Start gdb. Raises GdbprofError if it is unusable."""
        try:
            self._start()
        except (GdbLost, OSError) as error:
            self.close()
            if isinstance(error, OSError) and error.errno == errno.EMFILE:
                raise TooManyFiles() from None
            if isinstance(error, OSError) and error.filename != self.path:
                raise GdbprofError(
                    f"Cannot prepare a temporary folder for gdb: {error}.",
                    "Set TMPDIR to a writable folder with some space.",
                ) from None
            raise executable.diagnose(self.path) from None
        except BaseException:
            self.close()
            raise

    def forget(self, binaries: Iterable[Binary]) -> None:
        """Drop libraries.

        gdb cannot unload them, so it is replaced once it has many unused ones.
        """
        for binary in binaries:
            self.bases.pop(binary, None)
            self._fatal.discard(binary)
        if self._slots > len(self.bases) + _MAX_FORGOTTEN:
            self.close()

    def _wait(self) -> None:
        if self.is_abandoned:
            raise GdbLost
        self.while_waiting()

    def close(self) -> None:
        self._gdb, self._slots = None, 0
        self.bases.clear()
        self._held.close()

    def _start(self) -> None:
        argv = [self.path, "-nx", "-q", *(word for line in _SAFETY for word in ("-iex", line))]
        gdb = self._gdb = Gdb(argv, executable.environment(self._debuginfod), "/")
        self._held.callback(gdb.close)
        gdb.while_waiting = self._wait
        self.version = executable.version(gdb.console("show version", _PATIENCE), self.path)
        _log.info("%s (gdb %d.%d) gives unwind rules and names", self.path, *self.version)
        try:
            for line in self.arch.gdb_settings:
                gdb.console(line, _PATIENCE)
        except CommandFailed:
            raise executable.lacks_processor(self.path, self.arch.name) from None
        try:
            for line in _SETTINGS:
                gdb.console(line, _PATIENCE)
            with ignored(CommandFailed):  # not every gdb has it
                gdb.console(f"set debuginfod enabled {'on' if self._debuginfod else 'off'}", 10)
            path = descriptor_path(self._held.enter_context(memory_file(script())))
            gdb.console(f"python exec(open('{path}').read())", _PATIENCE)
            self._connect(gdb)
        except CommandFailed as error:
            raise GdbprofError(
                f"{self.path} cannot run gdbprof's script, which needs gdb's Python 3.9 or later: "
                f"{error}",
                executable.remedy(),
            ) from None

    def _connect(self, gdb: Gdb) -> None:
        """Connect gdb to the stub, by a socket in a private folder that is then removed."""

        def accept() -> None:
            connection = self._held.enter_context(listener.accept()[0])
            gdb.services = {connection.fileno(): Stub(connection, self.machine).serve}

        self.machine.reset(0)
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

    def ask(self, binary: Binary | None, question: Callable[[int], list[Any]]) -> Any:
        """Ask about a library.

        None if gdb answers with an error; Unanswered if gdb keeps failing.
        """
        if binary in self._fatal or self.is_abandoned:
            raise Unanswered
        size = sum(os.fstat(file.stream.fileno()).st_size for file in binary or () if file)
        patience = _PATIENCE + size / 1e6 + (600 if self._debuginfod else 0)
        for _ in range(_TRIES):
            try:
                if self._gdb is None:
                    self.start()
                if binary and binary not in self.bases:
                    self._load(binary, patience)
                base = self.bases[binary] if binary else 0
                return self._exchange(question(base), patience).get("value")
            except (GdbLost, CommandFailed, OSError) as error:
                self.close()
                if self.is_abandoned:
                    break
                _log.warning("gdb is replaced: %s", str(error) or type(error).__name__)
                self.replacements += 1
        self._fatal.add(binary)
        raise Unanswered

    def _load(self, binary: Binary, patience: float) -> None:
        self._slots += 1
        base = self._slots * SLOT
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
        self.bases[binary] = base

    @contextlib.contextmanager
    def _store_for(self, binary: Binary) -> Iterator[str | None]:
        """A temporary build-id folder with the dwz file, which gdb finds only by its build id."""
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
        """A path that keeps leading to this file, even if gdb resolves the link again later."""
        path = descriptor_path(stream)
        named = os.path.realpath(path)
        if os.path.exists(named) and not os.path.samefile(named, path):
            copy = self._held.enter_context(memory_file(b""))
            stream.seek(0)
            shutil.copyfileobj(stream, copy)
            copy.flush()
            return descriptor_path(copy)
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


def script() -> bytes:
    return resources.files("gdbprof.gdb_scripts").joinpath("queries.py").read_bytes()


def _own_pid() -> str:
    """Our pid as /proc has it, since /proc may belong to another pid namespace."""
    return os.readlink("/proc/self")


def descriptor_path(stream: BinaryIO) -> str:
    return f"/proc/{_own_pid()}/fd/{stream.fileno()}"
