"""py-spy's four formats. Each differs a little from gdbprof's own of the same name."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from gdbprof.analysis.display import Label
from gdbprof.analysis.tree import CallTree
from gdbprof.model.frames import Kind
from gdbprof.model.samples import Thread
from gdbprof.output import flamegraph
from gdbprof.output.speedscope import SCHEMA
from gdbprof.standin.frames import SpyFrame
from gdbprof.standin.traces import Stack, Traces
from gdbprof.version import VERSION


def _counts(traces: Traces) -> dict[Stack, int]:
    """Each stack's count in ticks. A sample that stands for skipped ticks counts for them too."""
    seconds: dict[Stack, float] = defaultdict(float)
    for trace in traces:
        seconds[trace.stack] += trace.weight
    return {stack: max(round(total * traces.rate), 1) for stack, total in seconds.items()}


def _write_raw(traces: Traces, out: BinaryIO, title: str) -> None:
    for stack, count in _counts(traces).items():
        words = (frame.text.replace(";", r"\x3b") for frame in stack)
        out.write(f"{';'.join(words)} {count}\n".encode())


def _write_flame_graph(traces: Traces, out: BinaryIO, title: str) -> None:
    tree = CallTree()
    counts: dict[int, int] = defaultdict(int)
    for stack, count in _counts(traces).items():
        counts[tree.add(map(_label, stack))] += count
    out.write(flamegraph.draw(tree, counts, title=title).encode())


def _label(frame: SpyFrame) -> Label:
    if not frame.filename:
        return Label(Kind.MARKER, frame.name)
    kind = Kind.CYTHON if frame.filename.endswith(".pyx") else Kind.NATIVE
    kind = Kind.PYTHON if frame.module is None else kind
    return Label(kind, frame.name, frame.short_filename, frame.line)


def _write_speedscope(traces: Traces, out: BinaryIO, title: str) -> None:
    """Write one entry for each sample, since scripts that read py-spy's files count them."""
    frames: dict[SpyFrame, int] = {}
    stacks: dict[Stack, list[int]] = {}
    profiles: dict[tuple[int, int], dict[str, Any]] = {}
    for thread, _, weight, stack in traces:
        if stack not in stacks:
            stacks[stack] = [frames.setdefault(frame, len(frames)) for frame in stack]
        if (key := (thread.process.pid, thread.tid)) not in profiles:
            head = {"type": "sampled", "name": "", "unit": "seconds", "startValue": 0.0}
            profiles[key] = {**head, "endValue": 0.0, "samples": [], "weights": []}
        profile = profiles[key]
        profile["name"] = _thread_title(thread, traces.has_subprocesses)
        profile["endValue"] += weight
        profile["samples"].append(stacks[stack])
        profile["weights"].append(weight)
    shared = [{"name": f.name, "file": f.filename, "line": f.line, "col": None} for f in frames]
    content = {
        "$schema": SCHEMA,
        "profiles": sorted(profiles.values(), key=lambda profile: profile["name"]),
        "shared": {"frames": shared},
        "activeProfileIndex": None,
        "exporter": f"gdbprof@{VERSION}",
        "name": "py-spy profile",
    }
    out.write(json.dumps(content, separators=(",", ":")).encode() + b"\n")


def _thread_title(thread: Thread, with_process: bool) -> str:
    return f"Process {thread.process.pid} " * with_process + f'Thread {thread.tid} "{thread.name}"'


def _write_trace_events(traces: Traces, out: BinaryIO, title: str) -> None:
    out.write(b"[")
    for index, event in enumerate(_events(traces)):
        out.write(b"," * bool(index) + json.dumps(event, separators=(",", ":")).encode())
    out.write(b"]\n")


def _events(traces: Traces) -> Iterator[dict[str, Any]]:
    """The trace's events. Slices end where samples do, so that a sleep does not look like work."""
    opened: dict[tuple[int, int], tuple[Stack, float, float]] = {}  # with its start and its end
    for thread, time, weight, stack in traces:
        key = thread.process.pid, thread.tid
        before, start, end = opened.get(key, ((), 0.0, 0.0))
        time = max(time, start)
        if time > end + weight:
            yield from _change(key, before, (), end)
            before = ()
        yield from _change(key, before, stack, time)
        opened[key] = stack, time, time + weight
    for key, (before, _, end) in opened.items():
        yield from _change(key, before, (), end)


def _change(key: tuple[int, int], old: Stack, new: Stack, time: float) -> Iterator[dict[str, Any]]:
    pairs = enumerate(zip(old, new, strict=False))
    same = next((depth for depth, (a, b) in pairs if a != b), min(len(old), len(new)))
    for phase, frames in ("E", old[same:][::-1]), ("B", new[same:]):
        for frame in frames:
            yield {
                "args": {"filename": frame.filename, "line": frame.line or None},
                "cat": "py-spy",
                "name": frame.name,
                "ph": phase,
                "pid": key[0],
                "tid": key[1],
                "ts": round(time * 1e6),
            }


class Format(NamedTuple):
    write: Callable[[Traces, BinaryIO, str], None]  # the last argument is a title
    suffix: str
    noun: str  # in the line that says what was written


FORMATS = {
    "flamegraph": Format(_write_flame_graph, ".svg", "flamegraph data"),
    "raw": Format(_write_raw, ".txt", "raw flamegraph data"),
    "speedscope": Format(_write_speedscope, ".json", "speedscope file"),
    "chrometrace": Format(_write_trace_events, ".json", "chrome trace"),
}
