"""`gdbprof group`: gather the dumps of many processes by their stacks."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from gdbprof.analysis.groups import Gatherer, documents
from gdbprof.cli.options.dump import check_option, check_status
from gdbprof.cli.terminal import print_report, show
from gdbprof.cli.views.group_text import group_lines
from gdbprof.model.errors import GdbprofError
from gdbprof.output.text import printable

MAX_FILE = 4 << 30  # bytes
_REMEDY = "Give files that `gdbprof dump --json` has written."


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path, allow_dash=True))
@click.option(
    "--limit", type=click.IntRange(min=0), default=30, metavar="N", help="Stacks (30); 0 shows all."
)
@check_option
def group(files: tuple[Path, ...], limit: int, check: bool) -> None:
    """Print each stack of many dumps once, with who shares it, the odd ones first.

    A file may hold many dumps, also with the labels of pdsh or srun before each line. A folder
    stands for its .json files, and - for stdin.

    \b
    Examples:
      srun --overlap --ntasks-per-node 1 -o 'dump-%N.json' gdbprof dump --match train.py --json
      gdbprof group dump-*.json
      pdsh -w 'node[1-64]' gdbprof dump --match train.py --json | gdbprof group -
    """
    gatherer, faults = Gatherer(), []
    for path in _expand(files):
        try:
            if str(path) != "-" and path.stat().st_size > MAX_FILE:
                raise GdbprofError(f"{path} is larger than {MAX_FILE >> 30} GB.", _REMEDY)
            content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
            if not content.strip():
                raise ValueError
            for document in documents(content.decode("utf-8-sig", "replace")):
                gatherer.add(document, path.stem)
        except OSError as error:
            raise GdbprofError(f"Cannot read {path}: {error.strerror}.", _REMEDY) from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
            faults.append(f"{path} is empty, cut off or no dump.")
    if not gatherer.gathered.processes:
        raise GdbprofError(faults[0] if faults else "There is no dump.", _REMEDY)
    for fault in faults:  # a host that hangs must not cost the dumps of the others
        show(printable(f"Warning: {fault}"), sys.stderr)
    print_report("\n".join(group_lines(gatherer.gathered, limit or None)))
    sys.exit(check_status([cycle for _, cycle in gatherer.gathered.cycles]) if check else 0)


def _expand(files: Sequence[Path]) -> Iterator[Path]:
    for path in files:
        yield from sorted(path.glob("*.json")) if path.is_dir() else [path]
