"""`gdbprof explain`: show how stacks were merged, and why some are in doubt."""

from __future__ import annotations

import shutil
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click

from gdbprof.analysis.display import Display
from gdbprof.cli.headings import CommandWithHeadings
from gdbprof.cli.options.dump import dump_options, dump_source
from gdbprof.cli.options.target import engine_options, reading_options
from gdbprof.cli.terminal import show
from gdbprof.cli.views.backtraces import verification
from gdbprof.cli.views.merge_account import account, build_of, dumped_cases
from gdbprof.dumping.dump import take_dump
from gdbprof.dumping.held import dump_with_backtraces, first_difference, holding, side_by_side
from gdbprof.engines.engine import Remote
from gdbprof.model.frames import Evidence, Quality, Reason
from gdbprof.output.files import writing
from gdbprof.output.formats import check_output
from gdbprof.output.text import printable
from gdbprof.pipeline.options import Options
from gdbprof.recording import bundle
from gdbprof.recording.bundle import Case
from gdbprof.recording.reader import RecordingReader, open_recording
from gdbprof.stacks.jit_switches import naming_advice
from gdbprof.stacks.merge import COLLECTION, merge
from gdbprof.stacks.pairing_by_count import miscount

MAX_COUNTED = 2000  # pairing by count is tried on this many of a recording's commonest merges
_MISCOUNTED = "The commonest exact stack that pairing by count gets wrong"


@click.command(cls=CommandWithHeadings)
@click.argument("file", type=Path, required=False)
@dump_options
@click.option(
    "--save",
    type=Path,
    metavar="FILE",
    help="Save these stacks as a JSON bundle, which `explain` can replay.",
)
@click.option(
    "--verify", is_flag=True, help="Compare gdbprof's unwinding with gdb's own backtrace."
)
@reading_options
@engine_options
def explain(
    file: Path | None,
    pid: int | None,
    core: Path | None,
    remote: str | None,
    root: str | None,
    save: Path | None,
    verify: bool,
    options: Options,
    **shown: Any,
) -> None:
    """Show how the Python stack and the native stack were merged, with the evidence.

    FILE is a recording, or a bundle that --save wrote. A recording's inexact samples are grouped by
    reason. The output also says whether pairing by count would fail. Fast samplers use that method,
    which pairs the nth call of the interpreter loop with the nth group of Python frames.

    \b
    Examples:
      gdbprof explain --pid 1234
      gdbprof explain profile.gdbprof --save doubts.json
      gdbprof explain doubts.json
      gdbprof explain --verify --pid 1234    (exit status 3 if they differ)
    """
    if sum(source is not None for source in (file, pid, core, remote)) != 1:
        raise click.UsageError(
            "Give one of --pid N, --core FILE, --remote TARGET, or the path of a recording or"
            " bundle."
        )
    if verify:
        if file or core or save:
            raise click.UsageError("--verify takes --pid N or --remote TARGET, and no file.")
        sys.exit(_verify(pid or Remote(remote or "", root or ""), options))
    if save:
        check_output(save, [path for path in (file, core) if path])
    if file is None:
        taken, stacks = take_dump(dump_source(pid, core, remote, root), options)
        overview, cases = list(taken.notes), list(dumped_cases(taken, stacks))
    elif bundle.looks_like_bundle(file):
        overview, cases = [], bundle.load(file)
    else:
        with open_recording(file) as recording:
            overview, cases = _survey(recording)
    display = Display(**shown)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    blocks = ["\n".join(map(printable, overview))]
    blocks += ["\n".join(account(case, display, width)) for case in cases]
    if save:
        with writing(save) as out:
            out.write(bundle.encode(cases))
        blocks.append(printable(f"Saved to {save}. `gdbprof explain {save}` replays it anywhere."))
    show("\n\n".join(filter(None, blocks)), sys.stdout)


def _verify(source: int | Remote, options: Options) -> int:
    with holding(source, options) as held:
        _, stacks, backtraces = dump_with_backtraces(held, options)
    tables = [
        side_by_side(each.native, theirs) for each, theirs in zip(stacks, backtraces, strict=True)
    ]
    show("\n\n".join(map("\n".join, map(verification, stacks, tables))), sys.stdout)
    differences = map(first_difference, tables)
    return 3 if any(first is not None and is_by_data for first, is_by_data in differences) else 0


def _survey(recording: RecordingReader) -> tuple[list[str], list[Case]]:
    """Summarize a recording, with an example of each reason for doubt and of a wrong count."""
    counts = recording.merge_counts()
    total = sum(count for *_, count in counts)
    if not total:
        return ["The recording holds no sample. If the program was asleep, record with --idle."], []
    by_quality: Counter[Quality] = Counter()
    by_reason: Counter[Reason] = Counter()
    examples: dict[Reason, int] = {}
    for merge_id, quality, reason, count in counts:
        by_quality[quality] += count
        if reason:
            by_reason[reason] += count
            examples.setdefault(reason, merge_id)
    titles = {
        examples[reason]: f"{count:,} of {total:,} samples ({count / total:.1%}): {reason.value}"
        for reason, count in by_reason.most_common()
    }
    tried = failed = 0
    advice: dict[str, None] = {}
    derived: Counter[Evidence] = Counter()
    for merge_id, quality, _, count in counts[:MAX_COUNTED]:
        native, python = recording.evidence(merge_id)
        tried += count
        advice[naming_advice(native)] = None
        for kind in {frame.location.evidence for frame in native.frames} - {Evidence.UNWIND_DATA}:
            derived[kind] += count
        if miscount(native, python, merge(native, python)):
            failed += count
            if quality is Quality.EXACT and _MISCOUNTED not in titles.values():
                titles[merge_id] = _MISCOUNTED
    shares = ", ".join(f"{by_quality[quality]:,} {quality.value}" for quality in Quality)
    among = "them" if tried == total else f"the {tried:,} with the commonest stacks"
    overview = [
        f"{total:,} samples: {shares}.",
        f"Pairing by count fails on {failed:,} of {among}. Fast samplers use that method: they"
        " match Python frames to native frames by position, and gdbprof matches them by address.",
    ]
    if derived:
        kinds = ", ".join(f"{count:,} {kind.value}" for kind, count in derived.most_common())
        overview.append(f"Samples in which a caller was found without unwind data: {kinds}.")
    overview += filter(None, advice)
    build = "; ".join(dict.fromkeys(filter(None, map(build_of, recording.processes.values()))))
    verdicts = {merge_id: (quality, reason) for merge_id, quality, reason, _ in counts}
    cases = []
    for merge_id, title in (titles or {counts[0][0]: "The commonest stack"}).items():
        stack = recording.stack(recording.merges.stacks[merge_id])
        evidence = recording.evidence(merge_id)
        cases.append(Case(title, build, *evidence, COLLECTION in stack, stack, *verdicts[merge_id]))
    return overview, cases
