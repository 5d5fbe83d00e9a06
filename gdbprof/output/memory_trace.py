"""Memory in the Trace Event format: counters of the resident size, and of each line's growth."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from functools import cache

from gdbprof.analysis.profile import Profile
from gdbprof.model.frames import Kind
from gdbprof.output.text import printable


def events(profile: Profile) -> Iterator[str]:
    """Growth is added up under the innermost Python line, at the time when it was touched."""
    tree = profile.tree

    @cache
    def line_of(node: int) -> str:
        labels = [tree.labels[each] for each in tree.path(node)]
        python = [label for label in labels if label.kind is Kind.PYTHON]
        doubts = [label.name for label in labels if label.kind is Kind.MARKER] * bool(python)
        return printable(" ".join([(python or labels)[-1].text, *doubts]))

    for part in profile.parts():
        source, offset = f"{part.name}: " * (len(profile.paths) > 1), round(1e6 * part.delay)
        for reading in part.recording.readings():
            time = offset + round(1e6 * reading.time)
            yield _counter(f"{source}RSS", reading.pid, time, reading.total)
        sums = Counter[tuple[int, str]]()
        for batch in part.batches():
            columns = batch.times, batch.lanes, batch.nodes, batch.weights
            for time, lane, node, size in zip(*columns, strict=True):
                pid, name = key = lane.process.pid, source + line_of(node)
                sums[key] += size
                yield _counter(name, pid, offset + time, sums[key])


def _counter(name: str, pid: int, time: int, size: int) -> str:
    return json.dumps({"name": name, "ph": "C", "pid": pid, "ts": time, "args": {"bytes": size}})
