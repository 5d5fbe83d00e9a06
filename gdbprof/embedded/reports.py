"""Run `gdbprof report` in a process of its own, so that this one imports none of it."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from pathlib import Path

from gdbprof.embedded.region import own_command
from gdbprof.model.errors import GdbprofError


def report(recordings: Sequence[Path], *flags: str) -> str:
    command = own_command("main", "report", *flags, "--", *map(str, recordings))
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8")
    if done.returncode:
        problem, _, remedy = done.stderr.rpartition("Error: ")[2].strip().partition("\n")
        raise GdbprofError(problem, remedy)
    return done.stdout
