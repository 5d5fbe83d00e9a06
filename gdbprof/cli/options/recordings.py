"""The recordings that arguments name."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gdbprof.model.errors import GdbprofError
from gdbprof.recording.schema import SUFFIX


def recordings_in(arguments: Sequence[Path]) -> list[Path]:
    """Each recording once. Those of a folder come in natural order: run-2 before run-10."""
    paths: dict[str, Path] = {}
    for argument in arguments:
        found = [argument]
        if os.path.isdir(argument):
            found = sorted(argument.glob(f"*{SUFFIX}"), key=_natural)
            if not found:
                raise GdbprofError(
                    f"The folder {argument} holds no recording.", f"Name a {SUFFIX} file."
                )
        for path in found:
            paths.setdefault(os.path.realpath(path), path)
    return list(paths.values())


def _natural(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)
