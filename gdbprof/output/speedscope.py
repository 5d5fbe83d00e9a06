"""speedscope's file format: a sampled profile for each thread, in time order, weighted in seconds.

The file is written piece by piece, because as one Python object it would not fit in memory.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby, islice
from typing import BinaryIO

from gdbprof.analysis.display import Label
from gdbprof.analysis.lanes import Lane
from gdbprof.analysis.profile import Part, Profile
from gdbprof.analysis.tables import add_weights
from gdbprof.output.text import printable
from gdbprof.output.timeline import runs as run_tracks

SCHEMA = "https://www.speedscope.app/file-format-schema.json"


def write(profile: Profile, out: BinaryIO) -> None:
    tree = profile.tree
    frames: dict[Label, int] = {}

    def index(label: Label) -> str:
        return str(frames.setdefault(label, len(frames)))

    spelled = tree.speller(lambda label_id: index(tree.labels[label_id]), ",")
    head = {"$schema": SCHEMA, "exporter": "gdbprof", "name": printable(profile.paths[0].stem)}
    out.write(f'{json.dumps(head)[:-1]}, "profiles": ['.encode())
    sizes: list[int] = []
    unit = "bytes" if profile.selection.memory else "seconds"
    for part, tracks in run_tracks(profile):
        for lane, (_, _, nodes, weights) in tracks.items():
            out.write(b",\n" if sizes else b"\n")
            sizes.append(0 if lane.suspended else sum(weights))
            # Suspended tasks take turns within each tick, so their order would say nothing.
            stacks = _sums(nodes, weights) if lane.suspended else _streaks(nodes, weights)
            prefix = "".join(index(root) + "," for root in lane.roots)
            name = _name(lane, part, several=profile.catalog.has_runs)
            _write_profile(out, name, stacks, prefix, spelled, part.unit, unit)
    if not sizes:  # the viewer takes a file without profiles for one of another format
        _write_profile(out, "no samples", [], "", spelled, 0.0, unit)
    busiest = sizes.index(max(sizes)) if sizes else 0
    shared = json.dumps({"frames": [_frame(label) for label in frames]})
    out.write(f'],\n"activeProfileIndex": {busiest},\n"shared": {shared}}}\n'.encode())


def _streaks(nodes: Iterable[int], weights: Iterable[int]) -> Iterator[tuple[int, int]]:
    left = iter(weights)
    return ((node, sum(islice(left, len(list(streak))))) for node, streak in groupby(nodes))


def _sums(nodes: Iterable[int], weights: Sequence[int]) -> Iterable[tuple[int, int]]:
    sums: Counter[int] = Counter()
    add_weights(sums, nodes, weights)
    return sums.items()


def _write_profile(
    out: BinaryIO,
    name: str,
    weighted_nodes: Iterable[tuple[int, int]],
    prefix: str,
    spelled: Callable[[int], str],
    period: float,
    unit: str,
) -> None:
    head = {"type": "sampled", "name": name, "unit": unit, "startValue": 0}
    out.write(f'{json.dumps(head)[:-1]}, "samples": ['.encode())
    counts: list[int] = []
    remaining = iter(weighted_nodes)
    while chunk := list(islice(remaining, 256)):
        stacks = f"],[{prefix}".join([spelled(node) for node, _ in chunk])
        out.write(f"{',' if counts else ''}[{prefix}{stacks}]".encode())
        counts += [count for _, count in chunk]
    weights = ",".join(map(cache(lambda count: f"{count * period:.9g}"), counts))
    out.write(f'], "weights": [{weights}], "endValue": {sum(counts) * period:.9g}}}'.encode())


def _name(lane: Lane, part: Part, several: bool) -> str:
    words = [lane.source] if several else []
    if part.facts.subprocesses:
        words.append(f"process {lane.process.pid}")
    return printable(", ".join([*words, lane.title]))


def _frame(label: Label) -> dict[str, object]:
    frame: dict[str, object] = {"name": printable(label.name)}
    if label.file or label.library:
        frame["file"] = printable(label.file or label.library)
    if label.line:
        frame["line"] = label.line
    return frame
