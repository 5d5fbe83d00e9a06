"""`gdbprof symbolize`: give a recording's stripped libraries their names and lines."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from gdbprof.binaries import symbolize as names
from gdbprof.cli.options.target import debug_file_options
from gdbprof.cli.terminal import show
from gdbprof.model.errors import CannotWrite, GdbprofError
from gdbprof.output.remarks import plural
from gdbprof.output.text import printable
from gdbprof.pipeline.options import Options
from gdbprof.recording.schema import SUFFIX


@click.command()
@click.argument("recording", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="Write the copy to this file (default: NAME-named.gdbprof).",
)
@debug_file_options
def symbolize(recording: Path, output: Path | None, options: Options) -> None:
    """Write a copy of a recording, with names and lines from debug files.

    Files are matched by build id, so this works on any machine, without the program.

    \b
    Examples:
      gdbprof symbolize run.gdbprof --debug-dir ./debug
      DEBUGINFOD_URLS=https://debuginfod.debian.net gdbprof symbolize run.gdbprof --debuginfod
    """
    output = output or recording.with_name(f"{recording.stem}-named{SUFFIX}")
    if output.exists() and not (
        output.is_file() and recording.exists() and not output.samefile(recording)
    ):
        raise GdbprofError(f"The copy cannot overwrite {output}.", "Name a new file with -o.")
    try:
        improved, nameless = names.symbolize(recording, output, options)
    except CannotWrite as error:
        raise CannotWrite(output, error.problem.rpartition(": ")[2].rstrip(".")) from None
    lines = [f"Named {plural(n, 'place')} in {path}" for (path, _), n in improved.most_common()]
    lines += [
        f"No names for {plural(n, 'place')} in {path} ({f'build id {id}' if id else 'no build id'})"
        for (path, id), n in nameless.most_common()
    ]
    if not improved:
        lines.append(
            "No debug file added anything. Name the folder of the debug files with --debug-dir."
        )
    show("\n".join(map(printable, [*lines, f"Wrote {output}."])), sys.stderr)
