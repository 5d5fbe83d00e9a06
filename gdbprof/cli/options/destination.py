"""Where a run's output and recording go."""

from __future__ import annotations

import os
import re
import socket
import tempfile
import time
from pathlib import Path

from gdbprof.linux.ranks import job_rank
from gdbprof.model.errors import CannotWrite, GdbprofError
from gdbprof.output.formats import FORMATS, format_for, suffix_of
from gdbprof.recording.schema import SUFFIX

_SPACE_CHECK = 128 << 10  # bytes, about what an empty recording takes


class Destination:
    """The paths that `-o` and `-f` ask for. `-o NAME.gdbprof` without `-f` is only a recording."""

    def __init__(
        self, pattern: str | None, named_format: str | None, rotates: bool = False
    ) -> None:
        self.format = format_for(Path(pattern) if pattern else None, named_format)
        rank = job_rank()
        unique = "" if rank is None else "-{host}-{rank}"
        own_name = f"profile-{{time}}{unique}-{{pid}}"
        if pattern is None:
            pattern = own_name + (SUFFIX if rotates else suffix_of(self.format))
        if rotates and (
            named_format or "{time}" not in Path(pattern).name or not pattern.endswith(SUFFIX)
        ):
            raise GdbprofError(
                "--rotate writes only recordings, and needs {time} in their name.",
                "Use -o 'run-{time}.gdbprof' without -f; `gdbprof report` renders the folder.",
            )
        self._started = time.time()
        self._output: str | None = pattern
        if pattern.endswith(SUFFIX):
            self._recording = pattern
            stem = pattern.removesuffix(SUFFIX)
            self._output = stem + suffix_of(self.format) if named_format else None
        elif _is_stream(pattern):
            self._recording = own_name + SUFFIX
        else:
            self._recording = _stem(pattern) + SUFFIX
        # Rank 0 may be the job's only task, and a script may have put the rank in the name.
        self.may_collide = bool(rank) and not re.search(
            rf"{{rank}}|{{pid}}|{rank}", self._recording
        )
        self._fields = {"host": socket.gethostname(), "rank": str(rank or 0)}

    def output(self, pid: int, suffix: str = "") -> Path | None:
        """The output's path, with `suffix` before its extension. None if there is no output."""
        if not self._output:
            return None
        stem, suffix = _stem(self._output), "" if _is_stream(self._output) else suffix
        return self._expand(stem + suffix + self._output[len(stem) :], pid)

    def recording(self, pid: int, started: float | None = None) -> Path:
        return self._expand(self._recording, pid, started)

    def check(self, pid: int) -> None:
        """Find out now, before anything is started, whether the files can be written.

        A missing folder is made only with its first file, since its name may hold the pid.
        """
        for path in filter(None, (self.output(pid), self.recording(pid))):
            if os.path.isdir(path) or not path.name:
                raise GdbprofError(f"{path} is a folder.", "Name a file with -o.")
            if os.path.exists(path) and not os.access(path, os.W_OK):
                raise CannotWrite(path, "Permission denied")
            if not _is_stream(str(path)):
                folder = next(filter(os.path.lexists, path.parents), path.parent)
                try:
                    if len(os.fsencode(path.name)) > os.pathconf(folder, "PC_NAME_MAX") - 16:
                        raise CannotWrite(path, "File name too long")
                    with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
                        os.posix_fallocate(trial.fileno(), 0, _SPACE_CHECK)
                except OSError as error:
                    raise CannotWrite(path, error.strerror or str(error)) from None

    def _expand(self, pattern: str, pid: int, started: float | None = None) -> Path:
        when = time.strftime("%Y%m%d-%H%M%S", time.localtime(started or self._started))
        for name, value in {**self._fields, "pid": str(pid), "time": when}.items():
            pattern = pattern.replace(f"{{{name}}}", value)
        return Path(pattern)


def _is_stream(path: str) -> bool:
    """True for a pipe or a device, beside which no recording can be kept."""
    is_special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    return is_special or path == "-" or path.startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))


def _stem(path: str) -> str:
    endings = [end for about in FORMATS.values() for end in about.endings]
    known = max((end for end in endings if path.lower().endswith(end)), key=len, default="")
    return path[: -len(known)] if known else os.path.splitext(path)[0]
