"""What changed between two profiles, as an SVG flame graph in which only change has colour."""

from __future__ import annotations

from gdbprof.analysis.display import Label
from gdbprof.analysis.tree import CallTree
from gdbprof.comparison.alignment import Aligned, Alignment, Path
from gdbprof.comparison.hypothesis_tests import HypothesisTests
from gdbprof.comparison.profiles import Totals
from gdbprof.comparison.tally import Measure
from gdbprof.model.frames import Kind
from gdbprof.output import flamegraph

_GREW = ("#f9c9c0", "#f4a092", "#ee7663")
_SHRANK = ("#c3dcf7", "#98c2f0", "#69a5e8")
_NOISE = "#dedede"
_STEPS = (0.03, 0.10)  # the changes of share at which the colour deepens
_GRAIN = 1_000_000  # the graph's widths are whole numbers


def draw(alignment: Alignment, headline: str) -> str:
    """Draw the later profile. Each box is tested for change, corrected for the number of boxes."""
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
        points = f"{100 * found.change.low:+.1f} to {100 * found.change.high:+.1f}"
        return (
            f"{found.a.value:.1%} before, {found.b.value:.1%} after: {points} points,"
            f" {'a change' if found.significant else 'within the noise'}"
        )

    ends = (Measure("total", path[-1]) for path in before.paths)
    gone = sum(trial.a.share(end._replace(kind="own")) for end in ends if not trial.b.weight(end))
    subtitle = (
        f"{headline} Widths show the shares after the change, and colours how the shares changed."
    )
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
