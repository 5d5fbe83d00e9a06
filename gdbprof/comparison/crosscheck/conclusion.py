"""Compare another profiler's samples with gdbprof's recording of the same run."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from gdbprof.comparison.alignment import align
from gdbprof.comparison.crosscheck.peers import dotted
from gdbprof.comparison.crosscheck.runner import PeerResult
from gdbprof.comparison.findings import Comparison, Verdict
from gdbprof.comparison.judgement import judge, samples_needed
from gdbprof.comparison.profiles import Clock, ImportedProfile, Stacks
from gdbprof.comparison.readers.detect import parse
from gdbprof.comparison.readers.recorded import Excerpt, read_recording
from gdbprof.comparison.readers.source import EmptyProfile
from gdbprof.model.errors import GdbprofError
from gdbprof.model.samples import RunFacts
from gdbprof.output.remarks import plural

_UNMISSABLE = 50  # samples
_SECOND_OPINION = (
    "This checks only how threads are held and how their registers and memory are read. Both sides"
    " choose their moments, preempt threads, unwind and merge with the same code, so a fault there"
    " would not show."
)


def default_duration(in_turns: bool, rate: float, margin: float) -> float:
    """The seconds that a verdict on one busy thread needs, with some ticks to spare."""
    seconds = 1.25 * samples_needed(margin) / rate
    return max(seconds, 15) * 8 / 3 if in_turns else max(seconds, 2)


def conclude(
    recording: Path,
    facts: RunFacts,
    kept: Path,
    result: PeerResult,
    margin: float,
    tolerance: float,
) -> Comparison:
    peer, in_turns = result.peer, result.in_turns
    clock = Clock.WALL if facts.idle else Clock.RUNNING
    ours = read_recording(recording, Excerpt(result.pid, result.spans, clock, in_turns))
    theirs = _read(kept, b"".join(result.outputs), clock)
    if in_turns:
        theirs.turns = [_read(kept, output, clock).clocks[clock] for output in result.outputs]
    if result.errors and not theirs.dropped:
        theirs.dropped = min(result.errors / max(result.seconds * facts.rate, 1), 1.0)
    theirs.tool = peer.name
    ours.duration = theirs.duration = facts.duration
    found = judge(align(ours, theirs, ("gdbprof", peer.name)), margin, tolerance)
    is_blank = not found.b.samples and found.verdict is not Verdict.DISAGREE
    if is_blank and found.a.effective_samples >= _UNMISSABLE:
        raise GdbprofError(
            f"{peer.name} took no sample while gdbprof took {found.a.samples:,} of Python code,"
            f" and reports {plural(result.errors, 'error')}.",
            f"Check that {peer.name} supports Python {dotted(result.python)}, or name another"
            " profiler with --with.",
        )
    return dataclasses.replace(found, notes=(*_notes(result, facts, found), *found.notes))


def _read(path: Path, data: bytes, clock: Clock) -> ImportedProfile:
    """Parse the other profiler's output. An empty profile is a finding here, not an error."""
    try:
        profile = parse(str(path), data)
    except EmptyProfile:
        return ImportedProfile(str(path), "collapsed", "", {clock: Stacks(str(path))})
    profile.clocks = {clock: next(iter(profile.clocks.values()))}
    return profile


def _notes(result: PeerResult, facts: RunFacts, found: Comparison) -> list[str]:
    peer, request = result.peer, result.peer.request
    who = f"{peer.name} {dotted(peer.version)}"
    if result.in_turns:
        how = (
            f"{who} pauses threads, and a thread can have only one tracer, so the two took turns:"
            f" {plural(len(result.outputs), 'slice')} of about a second each."
        )
    else:
        pausing = "which gdbprof never stops" if request.stops_threads else "without pausing it"
        how = f"{who} sampled process {result.pid} at the same time, {pausing}."
    errors = f"{peer.name} reports {plural(result.errors, 'error')} of its own."
    notes = [how, _SECOND_OPINION if peer.name == "gdb" else errors]
    if (
        peer.name == "py-spy"
        and not (request.stops_threads or facts.idle)
        and result.python < (3, 11)
    ):
        notes.append(
            "Before Python 3.11, py-spy --nonblocking mistakes most sleeping threads for running"
            " ones. Add --blocking or --idle to check it on a program that sleeps."
        )
    if not facts.idle and not (found.a.samples or found.b.samples or found.unseen):
        notes.append("No thread was seen running. Add --idle to compare waiting threads.")
    if facts.exit_code:
        notes.append(f"The program ended with status {facts.exit_code}.")
    return notes
