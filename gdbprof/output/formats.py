"""The output formats. Each is a module with `write(profile, out)`, imported when it is used."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gdbprof.analysis.display import Display
from gdbprof.analysis.selection import Selection
from gdbprof.model.errors import GdbprofError
from gdbprof.output.files import writing
from gdbprof.recording.schema import SUFFIX

if TYPE_CHECKING:  # `record` imports this module before its first sample
    from gdbprof.analysis.profile import Profile


class Format(NamedTuple):
    endings: tuple[str, ...]  # of the file names that ask for it; the first is the usual one
    how_to_open: str  # with {} for the file
    module: str = ""  # below gdbprof.output, if it is not named like the format


_NEUTRAL_ENDINGS = (".out", ".dat", ".data", ".tmp", ".profile")
_LONGEST_ENDING = len(".parquet")  # a longer one, or one with capitals, is part of a name
DEFAULT_FORMAT = "speedscope"
FORMATS = {
    "speedscope": Format(
        (".speedscope.json", ".json", ".speedscope"),
        "Drop it on https://www.speedscope.app, or run: npx speedscope {}",
    ),
    "html": Format((".html", ".htm"), "Open it in a browser: xdg-open {}", "page.writer"),
    "flamegraph": Format((".svg",), "Open it in a browser: xdg-open {}"),
    "raw": Format((".txt", ".raw", ".folded", ".collapsed"), "It has a line for each stack."),
    "chrometrace": Format((".trace.json", ".trace"), "Open it at https://ui.perfetto.dev"),
    "pprof": Format((".pb.gz", ".pprof", ".pprof.gz"), "Run: go tool pprof -http : {}"),
    "table": Format((".table.txt", ".table"), "It is plain text."),
    "csv": Format((".csv",), "It has a row for each function.", "csv_table"),
}


def format_for(path: Path | None, named: str | None) -> str:
    """The format that was named, or else the one with the longest extension that fits the path."""
    if named is not None:
        if named not in FORMATS:
            raise GdbprofError(f"There is no format {named!r}.", f"Use {', '.join(FORMATS)}.")
        return named
    name = path.name.lower() if path else ""
    fits = [
        (len(ending), format)
        for format, about in FORMATS.items()
        for ending in about.endings
        if name.endswith(ending)
    ]
    return max(fits)[1] if fits else DEFAULT_FORMAT


def ending_warning(path: Path | None, named: str | None) -> str | None:
    """Refuse the extension of a format that gdbprof cannot write. Warn of a generic one."""
    known = (*(end for about in FORMATS.values() for end in about.endings), SUFFIX)
    ending = path.suffix.lower() if path and not named else ""
    if not path or not ending[1:].isalnum() or path.name.lower().endswith(known):
        return None
    if ending[1].isdigit():  # a version or a pid
        return None
    if ending not in _NEUTRAL_ENDINGS and len(ending) <= _LONGEST_ENDING and path.suffix.islower():
        usual = ", ".join(about.endings[0] for about in FORMATS.values())
        raise GdbprofError(
            f"gdbprof writes no format that ends in {ending}.",
            f"End the name in one of {usual}, or name a format with -f.",
        )
    return f"Warning: no format ends in {ending}, so {path.name} will hold speedscope's JSON."


def suffix_of(format: str) -> str:
    return FORMATS[format].endings[0]


def check_output(output: Path, recordings: Sequence[Path]) -> None:
    """Refuse an output that would take the place of a recording."""
    is_input = os.path.exists(output) and any(
        os.path.exists(path) and output.samefile(path) for path in recordings
    )
    # `-o run-*.gdbprof`, with the output's name forgotten, must not cost the first recording.
    if is_input or (output.suffix == SUFFIX and os.path.exists(output)):
        raise GdbprofError(
            f"The output would overwrite the recording {output}.", "Name another file with -o."
        )


def render(
    recordings: Sequence[Path], format: str, output: Path, display: Display, selection: Selection
) -> None:
    """Write the selected samples of the recordings as one file."""
    from gdbprof.analysis.profile import Profile

    profile = Profile(recordings, display.for_format(format), selection.for_format(format))
    write_profile(profile, format, output)


def write_profile(profile: Profile, format: str, output: Path) -> None:
    format = format_for(output, format)
    module = importlib.import_module(f"gdbprof.output.{FORMATS[format].module or format}")
    check_output(output, profile.paths)
    with writing(output) as out:
        module.write(profile, out)
