"""The samples of each instruction of a native function."""

from __future__ import annotations

import bisect
import contextlib
import math
import socket
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from gdbprof.analysis.display import Display, label_of
from gdbprof.analysis.listings import Texts
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.tables import add_weights
from gdbprof.binaries.files import Binaries, has_code
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import CodeLocation
from gdbprof.output.spans import Line, Span, named
from gdbprof.output.text import printable
from gdbprof.pipeline.options import Options
from gdbprof.symbols.library import Library

_NEAR = 8  # instructions around those with samples, in a long function
_SHORT = 150


@dataclass(slots=True)
class _Samples:
    """Weights by place: where the thread was, and where it had made a call."""

    own: Counter[CodeLocation] = field(default_factory=Counter)
    calling: Counter[CodeLocation] = field(default_factory=Counter)
    whole: int = 0
    here_since: float = math.inf  # when the first run began; zero if one was on another machine


def disassembly(
    profile: Profile, function: str, options: Options, is_whole: bool
) -> Iterator[Line]:
    """List a function's instructions. An inlined one is shown within each of its callers."""
    samples, texts = _count(profile, function), Texts(profile.paths)
    places = [place for place, _ in (samples.own + samples.calling).most_common()]
    if not places:
        raise GdbprofError(
            f"No selected sample has a native function {function!r}.",
            "Give its name as `gdbprof report` shows it. For Python code, use --source.",
        )
    with contextlib.closing(Binaries(options)) as binaries:
        while places:
            first = places[0]
            library = binaries.library(first.library, first.build_id)
            if not first.build_id:
                library = binaries.unchanged(first.library, samples.here_since)
            if not (library and library.binary and has_code(library.binary.elf)):
                raise GdbprofError(
                    f"{first.library} is not on this machine, or is not the build that ran.",
                    "Give --debug-dir a folder that has a copy of that build.",
                )
            code = library.instructions(first.offset)
            if not code:
                raise GdbprofError(
                    f"Nothing in {first.library} tells where {function} begins and ends.",
                    "Give --debug-dir a folder that has the library's debug file.",
                )
            end = code[-1][0] + library.binary.elf.arch.longest_call
            inside = [
                place
                for place in places
                if place is first
                or (place.library == first.library and code[0][0] <= place.offset < end)
            ]
            places = [place for place in places if place not in inside]
            shown = texts if profile.display.source else None
            yield from _listing(library, code, inside, samples, shown, is_whole)


def _count(profile: Profile, function: str) -> _Samples:
    found, displays = _Samples(), (Display(), Display(full_names=True))
    for part in profile.parts():
        merges: Counter[int] = Counter()
        for batch in part.batches():
            add_weights(merges, batch.merges, batch.weights)
        is_local = part.facts.host == socket.gethostname()
        found.here_since = min(found.here_since, part.facts.started * is_local)
        found.whole += merges.total()
        _, _, frames = part.recording.tree
        wanted = {
            frame._replace(plumbing=False)
            for frame in frames.values()
            if frame.library and any(label_of(frame, d).is_function(function) for d in displays)
        }
        for merge, weight in merges.items() if wanted else ():
            stack = part.recording.stack(part.recording.merges.stacks[merge])
            if wanted.isdisjoint(frame._replace(plumbing=False) for frame in stack):
                continue
            native = part.recording.evidence(merge)[0].frames
            for depth, (place, *_) in enumerate(reversed(native)):
                if not wanted.isdisjoint(f._replace(plumbing=False) for f in place.frames):
                    (found.calling if depth else found.own)[place] += weight
                    break
    return found


def _listing(
    library: Library,
    code: list[tuple[int, str]],
    places: list[CodeLocation],
    samples: _Samples,
    texts: Texts | None,
    is_whole: bool,
) -> Iterator[Line]:
    starts, own, calling = [at for at, _ in code], Counter[int](), Counter[int]()
    for place in places:
        index = bisect.bisect_right(starts, place.offset) - 1
        own[index] += samples.own[place]
        calling[index] += samples.calling[place]
    shown = {index + step for index in own for step in range(-_NEAR, _NEAR + 1)}
    title = label_of(places[0].frames[0]._replace(file="", line=0), Display())
    shares = (
        f": {own.total() / samples.whole:.1%} own, {calling.total() / samples.whole:.1%} in calls"
    )
    yield [*named(title), Span(shares, "heading")]
    yield [Span("A sample falls on the instruction after the one that took the time.", "dim")]
    yield [Span(f"{'own':>6} {'ticks':>7} {'calls':>6} {'address':>10}  instruction", "dim")]
    last_index, last_line = -1, None
    for index, (address, text) in enumerate(code):
        if not (is_whole or len(code) <= _SHORT or index in shown):
            continue
        if index > last_index + 1:
            yield [Span(f"{'⋮':>32}  {index - last_index - 1:,} more (--limit 0 shows all)", "dim")]
        last_index, here = index, library.name(address)
        if here and (frame := here.frames[-1]).line and frame[2:4] != last_line:
            last_line, lines = frame[2:4], texts.lines(frame.file)[0] if texts else []
            source = "".join(lines[frame.line - 1 : frame.line]).strip()
            yield [
                Span(" " * 34),
                *named(label_of(frame, Display())),
                Span(f"  {printable(source)}".rstrip()),
            ]
        mine = f"{own[index] / samples.whole:6.1%} {own[index]:7,}" if own[index] else ""
        calls = f"{calling[index] / samples.whole:6.1%}" if calling[index] else ""
        text = printable(" ".join(text.split()))
        yield [
            Span(f"{mine:14} {calls:6}", "heading"),
            Span(f" {address:#10x}  ", "dim"),
            Span(text),
        ]
    yield []
