"""`gdbprof group`: gather the dumps of many processes by their stacks."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from gdbprof.analysis.dump_streams import Found, Skipped, decoded, read_dumps
from gdbprof.analysis.groups import Gatherer
from gdbprof.cli.options.dump import check_option, check_status
from gdbprof.cli.terminal import print_report, warn
from gdbprof.cli.views.group_text import group_lines
from gdbprof.model.errors import GdbprofError
from gdbprof.output.remarks import plural

MAX_FILE = 4 << 30  # bytes
_MAX_WARNINGS, _MAX_LABELS = 40, 12
_REMEDY = "Give files that `gdbprof dump --json` has written."


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path, allow_dash=True))
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    default=30,
    metavar="N",
    help="Show this many stacks (default: 30), or all with 0.",
)
@check_option
def group(files: tuple[Path, ...], limit: int, check: bool) -> None:
    """Group many dumps by stack, and print the rarest stacks first.

    A file may hold many dumps, and its lines may have the prefixes that srun, pdsh or mpirun add.
    Other lines, such as a host's error, are skipped with a warning. Give a folder to read its .json
    files, or - to read stdin.

    \b
    Examples:
      srun --overlap --ntasks-per-node 1 -o 'dump-%N.json' gdbprof dump --match train.py --json
      gdbprof group dump-*.json
      pdsh -w 'node[1-64]' gdbprof dump --match train.py --json | gdbprof group -
    """
    gatherer, warnings = Gatherer(), list[str]()
    for path in files:
        members = sorted(path.glob("*.json")) if path.is_dir() else [path]
        warnings += [f"The folder {path} holds no .json file."] * (not members)
        for member in members:
            try:
                warnings += _gather(gatherer, member)
            except GdbprofError as error:
                if member is path:
                    raise
                warnings.append(error.problem)
    if not gatherer.gathered.processes:
        raise GdbprofError("\n".join(_shortened(warnings)) or "No dump was found.", _REMEDY)
    if repeated := len(gatherer.repeated):
        _, host, pid = gatherer.repeated[0]
        warnings.insert(
            0,
            f"Process {pid} on {host} is in more than one dump ({plural(repeated, 'repeat')} in"
            " all). A process counts once for each stack that it had.",
        )
    for warning in _shortened(warnings):  # a host that hangs must not cost the others' dumps
        warn(f"Warning: {warning}")
    print_report("\n".join(group_lines(gatherer.gathered, limit or None)))
    sys.exit(check_status([cycle for _, cycle in gatherer.gathered.cycles]) if check else 0)


def _gather(gatherer: Gatherer, path: Path) -> list[str]:
    """Add the dumps of one file, and return a warning for each other thing that is in it."""
    name = "stdin" if str(path) == "-" else str(path)
    lost: list[Found | Skipped] = []
    texts: dict[str, list[Skipped]] = {}  # many hosts may print the same banner
    served: set[str] = set()
    for each in read_dumps(decoded(_read(path))):
        if isinstance(each, Found) and gatherer.add(each.document, each.label or path.stem):
            served.add(each.label)
        elif isinstance(each, Skipped) and each.text is not None:
            texts.setdefault(each.text, []).append(each)
        else:
            lost.append(each)
    if not (served or texts or any(each.label for each in lost)):
        return [f"{name} is empty, cut off, or not a dump."]
    warnings = [
        f"{_place(name, [each])}: the JSON that begins here is cut off, or is not a dump."
        for each in lost
    ]
    # An error from a host that gave no dump matters more than a banner.
    for text, lines in sorted(texts.items(), key=lambda pair: pair[1][0].label in served):
        warnings.append(f'{_place(name, lines)}: skipped "{text}", which is not a dump.')
    return warnings


def _read(path: Path) -> bytes:
    try:
        if str(path) == "-":
            return sys.stdin.buffer.read()
        if path.stat().st_size > MAX_FILE:
            raise GdbprofError(f"{path} is larger than {MAX_FILE >> 30} GB.", _REMEDY)
        return path.read_bytes()
    except OSError as error:
        raise GdbprofError(f"Cannot read {path}: {error.strerror}.", _REMEDY) from None


def _place(name: str, lines: Sequence[Found | Skipped]) -> str:
    """Describe where lines are, such as `job.out, line 7 and 2 more (labelled 3, 4, 9)`."""
    labels = list(dict.fromkeys(each.label for each in lines if each.label))
    shown = ", ".join(labels[:_MAX_LABELS] + ["…"] * (len(labels) > _MAX_LABELS))
    text = f"{name}, line {lines[0].line}" + f" and {len(lines) - 1:,} more" * (len(lines) > 1)
    return text + f" (labelled {shown})" * bool(labels)


def _shortened(warnings: list[str]) -> list[str]:
    """Limit the number of warnings, keeping first those about lost dumps."""
    ordered = sorted(warnings, key=lambda warning: ': skipped "' in warning)
    more = len(ordered) - _MAX_WARNINGS
    return ordered[:_MAX_WARNINGS] + [f"{more:,} more warnings are not shown."] * (more > 0)
