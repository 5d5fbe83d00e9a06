"""The answer to "which lines and stacks made memory grow?". All sizes are in bytes.

The profile's selection must name a measure of memory. Its weights are then bytes, so the code that
adds up the seconds of lines and functions adds up bytes.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

from gdbprof.analysis.display import Label
from gdbprof.analysis.lanes import Lane
from gdbprof.analysis.line_shares import label_for
from gdbprof.analysis.listings import Texts, listings
from gdbprof.analysis.my_lines import LineAttributor, LineState, LineTime, MyLines
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.resident import ProcessSize, process_sizes
from gdbprof.analysis.selection import MEASURES
from gdbprof.analysis.tables import tabulate
from gdbprof.growth.account import Backing, Block, Certainty
from gdbprof.growth.weighted import MARKERS, ByteWeighted
from gdbprof.model.frames import Kind


class Parts(NamedTuple):
    """How much of some growth is of each special kind. The kinds overlap."""

    estimated: int = 0  # its stack is not proven to be that of a page fault
    seen_later: int = 0  # part of that: its stack was sampled only after the growth
    copy_on_write: int = 0
    file_or_shared: int = 0


class LineGrowth(NamedTuple):
    frame: Label
    bytes: int
    total: int  # with the user's functions that it calls
    parts: Parts
    inside: str  # the native function below it that touched most, if one did


class RowGrowth(NamedTuple):
    frame: Label
    bytes: int
    total: int  # with all that it calls


class StackGrowth(NamedTuple):
    bytes: int
    parts: Parts
    stack: list[Label]  # root first


class SourceLine(NamedTuple):
    number: int  # 0 if it is not known
    text: str
    growth: LineGrowth | None


class Source(NamedTuple):
    frame: Label  # a function of the user's, with its first line
    bytes: int  # of its own lines
    lack: str  # why its text is not shown; empty if it is
    lines: list[SourceLine]


class Growth(NamedTuple):
    measure: str  # one of MEASURES
    is_estimate: bool  # no page faults were sampled at all
    bytes: int
    parts: Parts
    measures: dict[str, int]  # the same selection by each of MEASURES
    elsewhere: int  # touched with none of the user's code on the stack
    processes: list[ProcessSize]
    lines: list[LineGrowth]
    stacks: list[StackGrowth]
    rows: list[RowGrowth]  # empty unless a grouping was asked for
    functions: list[Source]  # empty without --source


class _Sum:
    def __init__(self) -> None:
        self.bytes, self.parts = 0, Parts()

    def add(self, block: Block, size: int) -> None:
        kinds = (
            block.certainty is not Certainty.EXACT,
            block.certainty is Certainty.LATER,
            block.backing is Backing.COPIED,
            block.backing is Backing.MAPPED,
        )
        self.bytes += size
        self.parts = Parts(*(old + size * it for old, it in zip(self.parts, kinds, strict=True)))


def growth_of(profile: Profile, by: str = "", sort: str = "own") -> Growth:
    """Measure the growth. `by` groups the `rows`, as for a table of time."""
    display, selection = profile.display, profile.selection
    # Here the markers are columns, and would hide the function that touched the memory.
    plain = profile.variant(hide=(*display.hide, *(marker.name for marker in MARKERS)))
    mine, whole, elsewhere, is_estimate = MyLines(plain.display, selection), _Sum(), 0, True
    by_line: defaultdict[object, _Sum] = defaultdict(_Sum)
    by_stack: defaultdict[tuple[Label, ...], _Sum] = defaultdict(_Sum)
    by_node = Counter[int]()
    for part in plain.parts():
        assert isinstance(part.recording, ByteWeighted)
        is_estimate &= part.recording.is_estimate
        attributor = LineAttributor(mine, part)
        for batch in part.batches():
            sums = Counter[tuple[LineState | None, Lane, int, int]]()
            keys = zip(attributor.add(batch), batch.lanes, batch.nodes, batch.merges, strict=True)
            for key, size in zip(keys, batch.weights, strict=True):
                sums[key] += size
            for (line_state, lane, node, merge), size in sums.items():
                block = part.recording.blocks[merge]
                whole.add(block, size)
                by_node[node] += size
                by_stack[(*lane.roots, *_stack(plain, node))].add(block, size)
                if line_state:
                    by_line[_innermost_line(mine, line_state.node)].add(block, size)
                else:
                    elsewhere += size
        attributor.close()

    def line(each: LineTime) -> LineGrowth:
        inside = max(each.inside, key=each.inside.__getitem__, default="")
        inside = inside if each.inside.get(inside, 0) >= each.seconds / 2 else ""
        label = label_for(each.function, each.line, display)
        parts = by_line[each.function.place(each.line)].parts
        return LineGrowth(label, round(each.seconds), round(each.total), parts, inside)

    functions = []
    for listing in listings(mine.lines(), Texts(profile.paths)) if display.source else ():
        function, times, lack = listing.function, listing.times, listing.lack
        lines = [
            SourceLine(
                number,
                listing.file_lines[number - 1] if number and not lack else "",
                line(times[number]) if number in times else None,
            )
            for number in sorted({*listing.numbers, *times})
        ]
        label = label_for(function, function.first_line, display)
        lack = f"{function.file} {lack}." if lack else ""
        functions.append(Source(label, round(listing.seconds), lack, lines))
    rows = [RowGrowth(*row) for row in tabulate(plain.tree, by_node, by)] if by else []
    rows.sort(
        key=lambda row: (-row.total, -row.bytes) if sort == "total" else (-row.bytes, -row.total)
    )
    stacks = [StackGrowth(each.bytes, each.parts, list(stack)) for stack, each in by_stack.items()]
    return Growth(
        selection.memory,
        is_estimate,
        whole.bytes,
        whole.parts,
        {m: whole.bytes if m == selection.memory else _total(profile, m) for m in MEASURES},
        elsewhere,
        process_sizes(profile),
        [line(each) for each in mine.hottest()],
        sorted(stacks, key=lambda each: -each.bytes),
        rows,
        functions,
    )


def _stack(profile: Profile, node: int) -> list[Label]:
    """A node's labels without native line numbers, which would scatter one call's bytes."""
    labels = map(profile.tree.labels.__getitem__, profile.tree.path(node))
    return [each._replace(line=0) if each.kind is Kind.NATIVE else each for each in labels]


def _innermost_line(mine: MyLines, node: int) -> object:
    path = mine.tree.path(node)
    last = [each for each in path if mine.functions[each].kind is not Kind.NATIVE][-1]
    return mine.functions[last].place(mine.tree.labels[last].line)


def _total(profile: Profile, measure: str) -> int:
    parts = profile.variant(replace(profile.selection, memory=measure)).parts()
    return sum(sum(batch.weights) for part in parts for batch in part.batches())
