"""A flame graph as one SVG file, root at the top. It is a plain image, but zooms in a browser."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from importlib import resources
from typing import BinaryIO

from gdbprof.analysis.display import Label
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.tree import CallTree
from gdbprof.model.frames import Kind
from gdbprof.model.growth import size_text
from gdbprof.output import remarks
from gdbprof.output.text import printable

NARROWEST = 1 / 10_000  # of the whole; narrower boxes are left out, and their callers stay whole
_WIDTH, _TOP, _ROW, _CHARACTER = 1200, 84, 18, 7.3  # pixels; the width is assumed until scripts run
_HEADING = 100  # characters
_SHADES = {
    Kind.PYTHON: ("#8fbcf2", "#9fc6f5", "#b0d0f7"),
    Kind.CYTHON: ("#7fd1ae", "#92d9bb", "#a6e0c7"),
    Kind.NATIVE: ("#f5b266", "#f7be7d", "#f9ca94"),
    Kind.MARKER: ("#d3d0de",),
}
KINDS = (
    ("Python", _SHADES[Kind.PYTHON][0]),
    ("Cython", _SHADES[Kind.CYTHON][0]),
    ("native", _SHADES[Kind.NATIVE][0]),
    ("marker", _SHADES[Kind.MARKER][0]),
)


def write(profile: Profile, out: BinaryIO) -> None:
    tree, counts, waits = profile.rooted_counts()
    noun = "weighted sample" if profile.is_weighted else "sample"
    subtitle = f"{remarks.plural(sum(counts.values()), noun)} of {profile.selection.subject}"
    if profile.selection.memory:
        noun, subtitle = "byte", f"{size_text(counts.total())} of {profile.selection.subject}"
    subtitle = "; only ".join([subtitle, *profile.filters])
    text = draw(tree, counts, title=profile.title, subtitle=subtitle, noun=noun, cpu_waits=waits)
    out.write(text.encode())


def draw(
    tree: CallTree,
    counts: Mapping[int, int],
    *,
    title: str,
    subtitle: str = "",
    noun: str = "sample",
    cpu_waits: Mapping[int, int] | None = None,
    legend: Sequence[tuple[str, str]] = KINDS,
    fill: Callable[[int], str] | None = None,
    detail: Callable[[int], str] | None = None,
) -> str:
    """The SVG text for a tree whose nodes have `counts` samples of their own.

    `fill` gives a node's CSS colour and `detail` the words after its name in the tooltip; node 0
    is the box "all". `legend` pairs words with colours. `cpu_waits` is the part of `counts` in
    which threads had no CPU. Every text is escaped here.
    """
    totals = tree.totals(counts)
    whole = totals[0] or 1
    waited = tree.totals(cpu_waits) if cpu_waits else None

    def share(node: int) -> str:
        amount = size_text(totals[node]) if noun == "byte" else remarks.plural(totals[node], noun)
        wait = f"; CPU wait {waited[node] / whole:.2%}" if waited and waited[node] else ""
        return f"{amount}, {totals[node] / whole:.2%}{wait}"

    boxes, rows = [], 0
    for node, depth, start in _layout(tree, totals):
        label = tree.label(node) if node else Label(Kind.MARKER, "all")
        name = printable(label.text)
        is_call = label.kind is not Kind.MARKER or label.name.startswith("[")
        mark = "" if is_call else ' class="root"'
        left, width = start / whole, totals[node] / whole if node else 1
        top, rows = _TOP + depth * _ROW, max(rows, depth + 1)
        boxes.append(
            f'<g data-box="{depth} {start} {totals[node]} {len(name)}"{mark}>'
            f"<title>{escape(name)} ({_text((detail or share)(node))})</title>"
            f'<rect x="{left:.4%}" y="{top}" width="{width:.4%}" height="{_ROW - 1}"'
            f' fill="{_text(fill(node) if fill else _shade(label))}"/>'
            f'<text x="{left:.4%}" dx="4" y="{top + 13}">{escape(_fitted(name, width))}</text></g>'
        )
    keys, x = [], 12.0
    for words, colour in legend:
        keys.append(
            f'<rect x="{x:.0f}" y="53" width="10" height="10" rx="2" fill="{_text(colour)}"/>'
            f'<text x="{x + 15:.0f}" y="62">{_text(words)}</text>'
        )
        x += 32 + len(words) * _CHARACTER
    files = resources.files(__package__)
    return (
        (files / "flamegraph.svg")
        .read_text("utf-8")
        .format(
            height=_TOP + rows * _ROW + 16,
            title=_text(title),
            heading=_text(title if len(title) <= _HEADING else title[: _HEADING - 1] + "…"),
            subtitle=_text(subtitle),
            legend="".join(keys),
            boxes="\n".join(boxes),
            script=(files / "flamegraph.js").read_text("utf-8"),
        )
    )


def _layout(tree: CallTree, totals: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Each box's node, depth and start in samples; callers first, and siblings by name."""
    least = totals[0] * NARROWEST
    children: dict[int, list[int]] = {}
    for node, total in enumerate(totals):
        if node and total and total >= least:
            children.setdefault(tree.parents[node], []).append(node)
    pending = [(0, 0, 0)]
    while pending:
        node, depth, start = box = pending.pop()
        yield box
        below = []
        for child in sorted(children.get(node, ()), key=lambda child: tree.label(child)[1:]):
            below.append((child, depth + 1, start))
            start += totals[child]
        pending += reversed(below)


def _shade(label: Label) -> str:
    shades = _SHADES[label.kind]
    return shades[zlib.crc32(printable(label.name).encode()) % len(shades)]


def _fitted(name: str, width: float) -> str:
    room = int((width * _WIDTH - 8) / _CHARACTER)
    if len(name) <= room:
        return name
    return name[: room - 1] + "…" if room >= 3 else ""


def _text(text: str) -> str:
    return escape(printable(text))
