"""`gdbprof explain`: show how stacks were merged, and why some are in doubt."""

from __future__ import annotations

import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from gdbprof.analysis.display import Display, frame_label
from gdbprof.cli.options.dump import dump_options, dump_source
from gdbprof.cli.options.target import engine_options, reading_options
from gdbprof.cli.terminal import show, styled
from gdbprof.cli.views.merge_table import merge_table
from gdbprof.model.frames import Quality, Reason
from gdbprof.model.samples import Process
from gdbprof.output.files import writing
from gdbprof.output.formats import check_output
from gdbprof.output.text import printable
from gdbprof.recording import bundle
from gdbprof.recording.bundle import Case
from gdbprof.recording.reader import RecordingReader, open_recording
from gdbprof.session.dump import Dump, take_dump
from gdbprof.session.options import Options
from gdbprof.session.pipeline import Unwound
from gdbprof.stacks.merge import COLLECTION, merge
from gdbprof.stacks.pairing_by_count import miscount
from gdbprof.stacks.plumbing import tidy_merge
from gdbprof.stacks.reasons import ACCOUNTS

MAX_COUNTED = 2000  # of a recording's distinct merges, the commonest are tried by count
_MISCOUNTED = "The commonest exact stack that pairing by count gets wrong"


@click.command()
@click.argument("file", type=Path, required=False)
@dump_options
@click.option("--save", type=Path, metavar="FILE", help="Write these merges as a bundle.")
@reading_options
@engine_options
def explain(
    file: Path | None,
    pid: int | None,
    core: Path | None,
    root: str | None,
    save: Path | None,
    options: Options,
    **shown: bool,
) -> None:
    """Show both stacks beside their merge, with the address that proves each pairing.

    FILE is a recording, whose doubtful samples are grouped by reason, or a bundle to replay.
    It also says whether pairing by count, as fast samplers do, would fail.

    \b
    Examples:
      gdbprof explain --pid 1234
      gdbprof explain profile.gdbprof --save doubts.json
      gdbprof explain doubts.json
    """
    if sum(source is not None for source in (file, pid, core)) != 1:
        raise click.UsageError("Give one of --pid N, --core FILE, a recording or a bundle.")
    if save:
        check_output(save, [path for path in (file, core) if path])
    if file is None:
        taken, stacks = take_dump(dump_source(pid, core, root), options)
        overview, cases = list(taken.notes), list(_dumped_cases(taken, stacks))
    elif bundle.looks_like_bundle(file):
        overview, cases = [], bundle.load(file)
    else:
        with open_recording(file) as recording:
            overview, cases = _survey(recording)
    display = Display(**shown)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    blocks = ["\n".join(map(printable, overview))]
    blocks += ["\n".join(_account(case, display, width)) for case in cases]
    if save:
        with writing(save) as out:
            out.write(bundle.encode(cases))
        blocks.append(printable(f"Saved to {save}. `gdbprof explain {save}` replays it anywhere."))
    show("\n\n".join(filter(None, blocks)), sys.stdout)


def _build(process: Process) -> str:
    return f"Python {process.python}, layout from {process.layout}" if process.layout else ""


def _dumped_cases(taken: Dump, stacks: list[Unwound]) -> Iterator[Case]:
    for each, unwound in zip(taken.threads, stacks, strict=True):
        thread = each.thread
        yield Case(
            f"Thread {thread.tid}" + (f' "{thread.name}"' if thread.name else ""),
            _build(thread.process),
            unwound.native,
            unwound.python,
            each.status.collecting,
            each.stack,
            each.quality,
            each.reason,
        )


def _survey(recording: RecordingReader) -> tuple[list[str], list[Case]]:
    """An example for each reason, and for the commonest failure of counting."""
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
    for merge_id, quality, _, count in counts[:MAX_COUNTED]:
        native, python = recording.evidence(merge_id)
        tried += count
        if miscount(native, python, merge(native, python)):
            failed += count
            if quality is Quality.EXACT and _MISCOUNTED not in titles.values():
                titles[merge_id] = _MISCOUNTED
    shares = ", ".join(f"{by_quality[quality]:,} {quality.value}" for quality in Quality)
    among = "them" if tried == total else f"the {tried:,} with the commonest stacks"
    overview = [
        f"{total:,} samples: {shares}.",
        f"Pairing by count fails on {failed:,} of {among}.",
    ]
    build = "; ".join(dict.fromkeys(filter(None, map(_build, recording.processes.values()))))
    verdicts = {merge_id: (quality, reason) for merge_id, quality, reason, _ in counts}
    cases = []
    for merge_id, title in (titles or {counts[0][0]: "The commonest stack"}).items():
        stack = recording.stack(recording.merges.stacks[merge_id])
        evidence = recording.evidence(merge_id)
        cases.append(Case(title, build, *evidence, COLLECTION in stack, stack, *verdicts[merge_id]))
    return overview, cases


def _account(case: Case, display: Display, width: int | None) -> Iterator[str]:
    def paragraph(text: str, style: str = "") -> str:
        wrapped = textwrap.fill(printable(text), min(width or 100, 100) - 2)
        return styled(textwrap.indent(wrapped, "  "), style)

    merged = tidy_merge(case.native, case.python, case.collecting)
    yield styled(printable(f"{case.title}: {merged.quality.value}"), "heading")
    if case.build:
        yield paragraph(f"{case.build}.", "dim")
    if merged.reason:
        yield paragraph(ACCOUNTS[merged.reason].meaning, "warning")
        yield paragraph(f"Remedy: {ACCOUNTS[merged.reason].remedy}")
    if (merged.frames, merged.quality) != (case.merged, case.quality):
        changed = (
            f"This version merges it otherwise than the one that stored it ({case.quality.value})."
        )
        yield paragraph(changed, "warning")
    yield ""
    yield from merge_table(case, display, width)
    yield ""
    if wrong := miscount(case.native, case.python, merged):
        where = frame_label(wrong.frame, display)
        yield paragraph(f"Pairing by count fails at {where}: {wrong.cause}.", "warning")
    elif case.native.frames and case.python.runs and merged.quality is not Quality.PARTIAL:
        yield paragraph("Pairing by count gives the same result.")
