"""The engine for a core file, whose threads all hold still: it yields one tick."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gdbprof.builds.interpreter import NoLayout
from gdbprof.engines.engine import OnImage, SamplingOptions
from gdbprof.engines.single_tick import SingleTickEngine
from gdbprof.model.errors import GdbprofError
from gdbprof.model.snapshots import Fatal, Note, Snapshot
from gdbprof.targets.core import Core

_WHOLE_CORE = "Make a complete core file, with `ulimit -c unlimited` and enough disk space."


class CoreFile(NamedTuple):
    path: Path
    root: str = ""  # a folder that stands for the process's `/`


class CoreEngine(SingleTickEngine):
    name = "core"
    stops_threads = False

    def __init__(self, file: CoreFile, options: SamplingOptions) -> None:
        self._path = file.path
        self._core = Core(*file)
        super().__init__(self._core, options)
        self._core.known_thread_pointers = self._reader.thread_pointers

    def begin(self, on_image: OnImage) -> None:
        core = self._core
        missing = [m.name for m in core.mappings if m.path[:1] == "/" and not core.has_file(m)]
        self._require_interpreter(missing)
        on_image(image := self._reader.image(), core)
        snapshots = list(map(self._snapshot, core.thread_ids()))
        notes = map(Note, self._notes(missing, snapshots))
        self._yield([image, *snapshots, *notes, *self._fatal()], has_target_ended=True)

    def close(self) -> None:
        self._core.close()

    def _snapshot(self, tid: int) -> Snapshot:
        self._reader.prepare(tid)
        snapshot = self._decode(tid, self._reader.copy(self._core.context(tid)))
        native = snapshot.native and snapshot.native._replace(has_crashed=any(self._fatal()))
        return snapshot._replace(native=native)

    def _require_interpreter(self, missing: list[str]) -> None:
        found, path = self._reader.find_interpreter(), self._path
        if found and found.runtime:
            return
        if self._core.is_truncated:
            raise GdbprofError(f"{path} is cut off.", _WHOLE_CORE)
        if found:
            raise NoLayout(found.build, self._finder.layout)
        if self._core.lacks_headers and not self._core.root:
            raise GdbprofError(
                f"{path} has no ELF headers (coredump_filter lacked bit 4), so gdbprof cannot check"
                " which builds the process ran.",
                "If this machine has the same files, add --root /. Otherwise give a copy of the"
                " process's file system with --root DIR.",
            )
        if missing:
            needed = next((n for n in missing if "python" in n.rpartition("/")[2]), missing[0])
            raise GdbprofError(
                f"{path} needs {needed}, which is missing here or is another build.",
                "Read the core on the machine that made it, or give a copy of that machine's files"
                " with --root DIR.",
            )
        raise GdbprofError(
            f"{path} is a core of `{self._core.command}`, which is not a Python process.",
            "Give the core of a process that runs CPython. Use gdb itself for other cores.",
        )

    def _notes(self, missing: list[str], snapshots: list[Snapshot]) -> Iterator[str]:
        yield from (f"{name} is missing here, or is another build." for name in missing)
        yield from (note for snapshot in snapshots for note in snapshot.notes)
        if self._core.is_truncated:
            yield f"The core file is cut off. {_WHOLE_CORE}"
        if self._core.lacks_headers:
            yield "The core has no ELF headers, so the files under --root are taken on trust."

    def _fatal(self) -> Iterator[Fatal]:
        core = self._core
        tid, number, _ = next(iter(core.threads.values()))
        # Gcore records these two signals, which are no crash.
        if 0 < number < signal.NSIG and number not in (signal.SIGSTOP, signal.SIGINT):
            yield Fatal(core.pid, tid, number, *core.signal_details)
