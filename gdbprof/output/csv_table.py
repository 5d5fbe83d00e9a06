"""The table of functions as comma-separated values."""

from __future__ import annotations

from typing import BinaryIO

from gdbprof.analysis.profile import Profile
from gdbprof.output.data import as_csv
from gdbprof.output.table import usual_question


def write(profile: Profile, out: BinaryIO) -> None:
    out.write(as_csv(usual_question(profile), profile, None).encode())
