"""What changed between two profiles, as one page. Its script is `output/page/diff.js`."""

from __future__ import annotations

import dataclasses

from gdbprof.analysis.tree import CallTree
from gdbprof.comparison import diff_report
from gdbprof.comparison import report as text
from gdbprof.comparison.alignment import Alignment
from gdbprof.comparison.diff_changes import Change, Scale
from gdbprof.comparison.diff_lines import MyFunction
from gdbprof.comparison.findings import Comparison, Function
from gdbprof.comparison.profiles import Totals
from gdbprof.output import flamegraph
from gdbprof.output.page import document
from gdbprof.output.spans import plain
from gdbprof.output.text import printable

_SCRIPTS = ("elements", "flame", "tables", "diff")
_BOX_SIGMAS = 3.5  # there are more boxes than functions, so a box needs more evidence


def page(alignment: Alignment, comparison: Comparison, change: Change) -> bytes:
    scale = Scale(alignment)
    indexes = {function: index for index, function in enumerate(alignment.functions)}
    notes = [*text.heading(comparison), diff_report.conclusion(comparison)]
    facts = {
        "headline": diff_report.headline(change),
        "remarks": list(diff_report.remarks(change)),
        "unit": change.unit,
        "runs": [dataclasses.asdict(run) for run in (change.before, change.after)],
        "functions": [_function(function) for function in alignment.functions],
        "rows": [
            {**dataclasses.asdict(row), "function": indexes[row.function]}
            for row in change.functions
        ],
        "mine": [_my_function(row) for row in change.mine],
        "boxes": _boxes(alignment, scale),
        "notes": plain([*notes, *text.findings(comparison, None)]),
    }
    title = f"{alignment.a.profile.source} → {alignment.b.profile.source}"
    start, end = document.around("diff", _SCRIPTS, title)
    return start + document.facts(facts) + end


def _function(function: Function) -> dict[str, str]:
    kind = "native" if function.native else "python"
    return {"kind": kind, "name": printable(function.name), "place": printable(function.file)}


def _my_function(row: MyFunction) -> dict[str, object]:
    lines = [
        {
            "name": diff_report.line_name(line),
            "before": line.before,
            "after": line.after,
            "text": printable(line.text),
        }
        for line in row.lines
    ]
    return {
        "item": _function(row.function),
        "before": row.before,
        "after": row.after,
        "lines": lines,
    }


def _boxes(alignment: Alignment, scale: Scale) -> list[tuple[int, int, float, float, bool]]:
    """The root first. Each has its parent, its function, both amounts, and whether it changed."""
    tree = CallTree()
    weights: list[dict[int, float]] = []
    for side in alignment.a, alignment.b:
        weights.append({})
        for path, sums in side.paths.items():
            node = 0
            for function in path:
                node = tree.child(node, function)
            weights[-1][node] = sums.weight
    totals = [[own.get(node, 0.0) for node in range(len(tree))] for own in weights]
    for total in totals:
        for node in range(len(tree) - 1, 0, -1):
            total[tree.parents[node]] += total[node]
    boxes: list[tuple[int, int, float, float, bool]] = []
    places = {0: -1}
    for node, pair in enumerate(zip(*totals, strict=True)):
        if node and all(
            w <= flamegraph.NARROWEST * t[0] for w, t in zip(pair, totals, strict=True)
        ):
            continue
        before, after = scale.amounts(Totals(weight=pair[0]), Totals(weight=pair[1]))
        is_real = scale.exceeds_noise(before, after, _BOX_SIGMAS)
        parent, function = places[tree.parents[node]], tree.label_ids[node]
        places[node] = len(boxes)
        boxes.append((parent, function, float(f"{before:.6g}"), float(f"{after:.6g}"), is_real))
    return boxes
