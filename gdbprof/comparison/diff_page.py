"""What changed between two profiles, as one page: the verdict, the flame graph and the table."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Sequence
from html import escape
from importlib import resources

from gdbprof.comparison import diff_report
from gdbprof.comparison import report as text
from gdbprof.comparison.alignment import Alignment
from gdbprof.comparison.findings import Comparison, Difference, FunctionShares
from gdbprof.output.spans import Line
from gdbprof.output.text import printable

_ROWS = 200


def page(alignment: Alignment, comparison: Comparison) -> str:
    graph = diff_report.draw(alignment).partition("?>")[2]
    script = re.search(r"<script><!\[CDATA\[(.*)\]\]></script>", graph, re.S)
    assert script
    rows = sorted(comparison.functions, key=lambda row: not text.has_changed(row))[:_ROWS]
    own = resources.files(__package__) / "diff_page.html"
    return own.read_text("utf-8").format(
        title=_text(f"{alignment.a.profile.source} → {alignment.b.profile.source}"),
        style=(resources.files("gdbprof.output.page") / "page.css").read_text("utf-8"),
        digest=base64.b64encode(hashlib.sha256(script[1].encode()).digest()).decode(),
        verdict=_paragraphs([diff_report.conclusion(comparison)]),
        graph=graph,
        rows="\n".join(_row(row, comparison) for row in rows),
        notes=_paragraphs([*text.heading(comparison), *text.findings(comparison, None)]),
    )


def _paragraphs(lines: Sequence[Line]) -> str:
    def span(words: str, style: str) -> str:
        return f"<b>{_text(words)}</b>" if style in ("heading", "warning") else _text(words)

    lines = [[each._replace(text=each.text.replace(" (*)", "")) for each in line] for line in lines]
    return "".join(f"<p>{''.join(span(*each) for each in line)}</p>" for line in lines if line)


def _row(row: FunctionShares, comparison: Comparison) -> str:
    a, b, seconds = comparison.a.seconds, comparison.b.seconds, ""
    if a is not None and b is not None:
        seconds = f"{row.total.a.value * a:.2f} → {row.total.b.value * b:.2f}"
    name = f'<span class="name">{_text(row.function.name)}</span>'
    place = f'<span class="place">{_text(row.function.file)}</span>'
    cells = f'{_cell(row.own)}{_cell(row.total)}<td class="inside">{seconds}</td>'
    return f"<tr><td>{name}{place}</td>{cells}</tr>"


def _cell(difference: Difference) -> str:
    change = difference.change
    kind = "steady" if not difference.significant else "grew" if change.value > 0 else "shrank"
    shares = f'<span class="range">{difference.a.value:.1%} → {difference.b.value:.1%}</span>'
    interval = f"95% range: {100 * change.low:+.1f} to {100 * change.high:+.1f} points"
    return f'<td title="{interval}"><b class="{kind}">{100 * change.value:+.1f}</b> {shares}</td>'


def _text(words: str) -> str:
    return escape(printable(words))
