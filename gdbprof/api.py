"""The functions that `import gdbprof` offers. docs/library.md describes them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from gdbprof.analysis.mine import Mine
from gdbprof.dumping.dump import examine
from gdbprof.engines.core import CoreFile
from gdbprof.engines.engine import Remote
from gdbprof.model.dumps import Dump
from gdbprof.model.frames import Frame
from gdbprof.model.samples import RunFacts, Sample
from gdbprof.pipeline.options import Options
from gdbprof.recording import reader
from gdbprof.session.session import Session

PathLike = str | os.PathLike[str]


def record(
    target: int | Sequence[str] | Remote,
    path: PathLike,
    *,
    rate: float = 20,
    duration: float | None = None,
    idle: bool = False,
    native: bool = True,
    subprocesses: bool = False,
    tasks: bool = False,
    layout: PathLike | None = None,
    debug_dirs: Sequence[PathLike] = (),
    gdb: PathLike = "gdb",
    engine: str = "auto",
    nonblocking: bool = False,
    kernel: bool = False,
) -> RunFacts:
    """Sample a pid, a command given as a list of words, or a remote, into the recording at `path`.

    Returns when the target ends or the duration is over; a command is then left running.
    """
    options = Options(
        rate,
        duration,
        idle,
        native,
        subprocesses,
        tasks,
        layout=os.fspath(layout) if layout else None,
        debug_dirs=tuple(os.fspath(folder) for folder in debug_dirs),
        gdb=os.fspath(gdb),
        engine=engine,
        nonblocking=nonblocking,
        kernel=kernel,
    )
    with Session(target, Path(path), options) as session:
        facts = session.run()
    if session.failure:
        raise session.failure
    return facts


def dump(
    pid: int | Remote,
    *,
    native: bool = True,
    locals: bool = False,
    gdb: PathLike = "gdb",
    engine: str = "auto",
    nonblocking: bool = False,
    kernel: bool = False,
    subprocesses: bool = False,
) -> Dump:
    """Take each thread's merged stack now, with what the thread waits for and any deadlock."""
    options = Options(
        subprocesses=subprocesses,
        native=native,
        locals=locals,
        gdb=os.fspath(gdb),
        engine=engine,
        nonblocking=nonblocking,
        kernel=kernel,
    )
    return examine(pid, options).dump


def dump_core(
    path: PathLike,
    *,
    native: bool = True,
    locals: bool = False,
    gdb: PathLike = "gdb",
    root: PathLike = "",
) -> Dump:
    """Read each thread's merged stack from a core file."""
    options = Options(native=native, locals=locals, gdb=os.fspath(gdb))
    return examine(CoreFile(Path(path), os.fspath(root)), options).dump


class Recording:
    """An open recording, as it was when it was opened. Use it in a `with` statement."""

    def __init__(self, path: PathLike) -> None:
        self._reader = reader.open_recording(path)

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._reader.close()

    @property
    def facts(self) -> RunFacts:
        return self._reader.facts

    def crashes(self) -> list[Dump]:
        """A dump of each process that `record --on-crash` saw die, taken at the fatal signal."""
        return self._reader.crashes()

    def samples(self) -> Iterator[Sample]:
        """Every sample, read from the file as it is needed."""
        return self._reader.samples()


def is_mine(frame: Frame, *patterns: str) -> bool:
    """True if reports count the frame as your own code. Patterns work as those of `--mine` do."""
    return _mine(patterns).has(frame)


_mine = lru_cache(maxsize=16)(Mine)


def open_recording(path: PathLike) -> Recording:
    """Open a recording, even one that is still being written or whose recorder was killed."""
    return Recording(path)
