"""Turn the files and folders on a command line into a list of recordings."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gdbprof.cli.terminal import warn
from gdbprof.model.errors import GdbprofError
from gdbprof.recording.reader import open_recording
from gdbprof.recording.schema import SUFFIX

_MAX_WARNINGS = 10


def recordings_in(arguments: Sequence[Path]) -> list[Path]:
    """List each recording once. A folder's are in natural order: run-2 before run-10.

    A file that is only found in a folder is left out with a warning if it cannot be read. A kill or
    a full disk at the moment of a rotation leaves such a file.
    """
    paths: dict[str, Path] = {}
    for argument in arguments:
        found = [argument]
        if os.path.isdir(argument):
            found = sorted(argument.glob(f"*{SUFFIX}"), key=_natural)
            if not found:
                raise GdbprofError(
                    f"The folder {argument} holds no recording.", f"Name a {SUFFIX} file."
                )
            found = _readable(found)
        for path in found:
            paths.setdefault(os.path.realpath(path), path)
    return list(paths.values())


def _readable(paths: list[Path]) -> list[Path]:
    """Keep the readable recordings. If there is none, raise the first file's error."""
    faults = {path: fault for path in paths if (fault := _fault_of(path))}
    if len(faults) == len(paths):
        raise faults[paths[0]]
    for fault in list(faults.values())[:_MAX_WARNINGS]:
        warn(f"Warning: {fault.problem} It is left out.")
    if len(faults) > _MAX_WARNINGS:
        warn(f"Warning: {len(faults):,} of the {len(paths):,} files are left out in all.")
    return [path for path in paths if path not in faults]


def _fault_of(path: Path) -> GdbprofError | None:
    """The error that reading a recording raises, if any. Damage shows only in a full pass."""
    try:
        if os.path.isfile(path) and not os.path.getsize(path):
            return GdbprofError(f"{path} is empty.", "Record again.")
        with open_recording(path) as recording:
            for _ in recording.columns():
                pass
            recording.crashes()
            recording.sources()
    except GdbprofError as error:
        return error
    return None


def _natural(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)
