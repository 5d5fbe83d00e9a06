"""`gdbprof layout`: print or save the layout of a build of CPython."""

from __future__ import annotations

from pathlib import Path

import click

from gdbprof.builds.installation import best_layout, find_build
from gdbprof.cli.options.target import FOLDER, debug_dir_option
from gdbprof.output.files import writing
from gdbprof.output.text import printable


@click.command()
@click.argument("python")
@click.option(
    "-o", "--output", metavar="FILE", help="Write the layout to this file instead of stdout."
)
@debug_dir_option
@click.option(
    "--include",
    metavar="DIR",
    type=FOLDER,
    help="The folder with this build's Python.h, if it is not in the usual place.",
)
def layout(
    python: str, output: str | None, debug_dirs: tuple[str, ...], include: str | None
) -> None:
    """Print the struct offsets of a CPython build, for `record --layout`.

    PYTHON is a python command, or the executable or library that contains the interpreter. The
    layout comes from the first of these that is available: its debug information, its headers, or
    gdbprof's own tables.

    \b
    Examples:
      gdbprof layout python3.12
      gdbprof layout /opt/python/lib/libpython3.9.so.1.0 -o custom.json
    """
    build = find_build(python, debug_dirs)
    found = best_layout(build, include)
    if output in (None, "-"):
        click.echo(found.to_json(), nl=False)
    else:
        with writing(Path(str(output))) as out:
            out.write(found.to_json().encode())
    click.echo(printable(f"Python {build} in {build.path}: layout from {found.source}."), err=True)
