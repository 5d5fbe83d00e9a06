"""What changed between two profiles: a table, and a flame graph in which only change has colour."""

from __future__ import annotations

from collections.abc import Iterator

from gdbprof.analysis.display import Label
from gdbprof.analysis.tree import CallTree
from gdbprof.comparison import report as text
from gdbprof.comparison.alignment import Aligned, Alignment, Path
from gdbprof.comparison.findings import Comparison, Difference, FunctionShares, Verdict
from gdbprof.comparison.hypothesis_tests import HypothesisTests
from gdbprof.comparison.profiles import Totals
from gdbprof.comparison.tally import Measure
from gdbprof.model.frames import Kind
from gdbprof.output import flamegraph
from gdbprof.output.remarks import plural
from gdbprof.output.spans import Line, Span

_GREW = ("#f9c9c0", "#f4a092", "#ee7663")
_SHRANK = ("#c3dcf7", "#98c2f0", "#69a5e8")
_NOISE = "#dedede"
_STEPS = (0.03, 0.10)  # the changes of share at which the colour deepens
_GRAIN = 1_000_000  # the graph's widths are whole numbers


def report(comparison: Comparison, limit: int | None) -> Iterator[Line]:
    yield from text.heading(comparison)
    changed = [row for row in comparison.functions if text.has_changed(row)]
    steady = [row for row in comparison.functions if not text.has_changed(row)]
    for title, rows in ("Changed", changed), ("Within the noise", steady):
        if rows:
            yield []
            yield [Span(title, "heading")]
            yield [Span(_columns(comparison), "heading")]
            yield from (_row(row, comparison) for row in rows[:limit])
            yield from text.more_rows(len(rows) - len(rows[:limit]))
    yield [Span("Each range is for its row alone; * allows for the number of rows.", "dim")]
    yield from text.findings(comparison, limit)
    yield []
    yield conclusion(comparison)


def conclusion(comparison: Comparison) -> Line:
    if comparison.verdict is Verdict.DISAGREE:
        changed = sum(map(text.has_changed, comparison.functions))
        count = f"{plural(changed, 'function')} changed share (*)."
        words = " Where one share falls the others rise, even if their seconds stay the same."
        return [Span("Changed.", "heading"), Span(f" {count}{words}" if changed else "")]
    if comparison.verdict is Verdict.AGREE:
        return [Span("No change. ", "heading"), Span(text.likeness(comparison))]
    return [Span("Too few samples. ", "heading"), Span(text.shortfall(comparison))]


def _is_timed(comparison: Comparison) -> bool:
    return comparison.a.seconds is not None and comparison.b.seconds is not None


def _columns(comparison: Comparison) -> str:
    seconds = f"{'own seconds':>17}  " if _is_timed(comparison) else ""
    own, total = (f"{kind:>16} {'points':>7} {'95% range':>14}  " for kind in ("own", "total"))
    return f"{own}{seconds}{total}function"


def _row(row: FunctionShares, comparison: Comparison) -> Line:
    seconds = ""
    if _is_timed(comparison):
        before = row.own.a.value * (comparison.a.seconds or 0)
        after = row.own.b.value * (comparison.b.seconds or 0)
        seconds = f"{before:7.2f} ->{after:7.2f}  "
    return [*_cells(row.own), Span(seconds), *_cells(row.total), *text.function_name(row.function)]


def _cells(difference: Difference) -> Iterator[Span]:
    shift, is_real = difference.change, difference.significant
    yield Span(f"{difference.a.value:6.1%} -> {difference.b.value:6.1%} ")
    yield Span(f"{100 * shift.value:+6.1f}{'*' if is_real else ' '}", "warning" if is_real else "")
    yield Span(f" {_range(difference):>14}  ", "dim")


def _range(difference: Difference) -> str:
    return f"{100 * difference.change.low:+.1f} to {100 * difference.change.high:+.1f}"


def draw(alignment: Alignment) -> str:
    """Widths are those after. Each box is a test of its own, corrected for the number of boxes."""
    tree = CallTree()
    labels = [
        tree.label_id(Label(Kind.NATIVE if each.native else Kind.PYTHON, each.name, each.file))
        for each in alignment.functions
    ]

    def nodes(path: Path) -> Path:
        found = [0]
        for function in path:
            found.append(tree.child(found[-1], labels[function]))
        return tuple(found[1:])

    def by_node(side: Aligned) -> Aligned:
        paths: dict[Path, Totals] = {nodes(path): sums for path, sums in side.paths.items()}
        return Aligned(side.name, side.profile, paths)

    before, after = by_node(alignment.a), by_node(alignment.b)
    trial = HypothesisTests(Alignment(before, after, [], []))
    whole = trial.b.whole.weight
    counts = {path[-1]: round(_GRAIN * sums.weight / whole) for path, sums in after.paths.items()}

    def fill(node: int) -> str:
        difference = trial.difference(Measure("total", node))
        if not difference.significant:
            return _NOISE
        shift = difference.change.value
        return (_GREW if shift > 0 else _SHRANK)[sum(abs(shift) >= step for step in _STEPS)]

    def detail(node: int) -> str:
        if not node:
            return f"{trial.a.whole.count:,.0f} samples before, {trial.b.whole.count:,.0f} after"
        found = trial.difference(Measure("total", node))
        return (
            f"{found.a.value:.1%} before, {found.b.value:.1%} after: {_range(found)} points,"
            f" {'a change' if found.significant else 'within the noise'}"
        )

    ends = (Measure("total", path[-1]) for path in before.paths)
    gone = sum(trial.a.share(end._replace(kind="own")) for end in ends if not trial.b.weight(end))
    subtitle = "Widths are the shares after."
    if gone >= 0.005:
        subtitle += f" {gone:.1%} of the time before was in stacks that are gone, and is not drawn."
    return flamegraph.draw(
        tree,
        counts,
        title=f"{before.profile.source} → {after.profile.source}",
        subtitle=subtitle,
        legend=(("grew", _GREW[-1]), ("shrank", _SHRANK[-1]), ("within the noise", _NOISE)),
        fill=fill,
        detail=detail,
    )
