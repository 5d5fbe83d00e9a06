"""Collapsed stacks: `root;caller;leaf weight`, from py-spy, profiling.sampling or perf."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from gdbprof.comparison.profiles import (
    MAX_DEPTH,
    Clock,
    ImportedProfile,
    Stack,
    Stacks,
    threads_per_tick_bound,
    too_deep,
)
from gdbprof.comparison.readers.labels import colon_frame, enters_kernel, is_address, labelled_frame
from gdbprof.comparison.readers.source import (
    BadProfile,
    is_comment,
    last_word,
    numbered_lines,
    weight_of,
)
from gdbprof.comparison.readers.weights import one_sample
from gdbprof.model.frames import Frame, Kind

_MAX_COMMAND_LINES = 2000
_OPEN_COMMAND = re.compile(r'process \d+:"')
# A command may hold semicolons, and so may the name of a thread.
_PROCESSES = re.compile(r'(?:process \d+:".*?"(?:;|$))*', re.S)
_THREAD = re.compile(r"tid:\d+(?:;|$)|thread \(\w+\)(?:[^;]*(?:;[^;()]*(?=;|$))*)(?:;|$)")
_PERF = re.compile(r"\[unknown\]|_start|__libc_start_.*|_PyEval_EvalFrameDefault|.*_\[k\]")


def read_collapsed(source: str, text: str) -> ImportedProfile:
    found = Stacks(source)
    threads: defaultdict[str, float] = defaultdict(float)
    weights: list[float] = []
    labelled, colons = cache(labelled_frame), cache(_tachyon_frame)
    is_tachyon = has_trampolines = False
    for place, line in _whole_lines(source, text):
        names, word = last_word(line)
        weight = weight_of(source, place, line, word)
        if not weight:
            continue
        thread, names = _split_roots(names)
        labels = names.split(";", MAX_DEPTH)
        if len(labels) > MAX_DEPTH:
            raise too_deep(source, place)
        is_tachyon |= thread.startswith("tid:")
        has_trampolines |= ";py::" in names
        frames = map(colons if thread.startswith("tid:") else labelled, map(str.strip, labels))
        found.add(tuple(filter(None, frames)), weight, place=place)
        threads[thread] += weight
        weights.append(weight)

    tool = "tachyon" if is_tachyon else "perf" if has_trampolines else _tool_of(found.totals)
    stacks = _without_perf_extras(found) if tool == "perf" else found
    is_located = any(frame.file for stack in found.totals for frame in stack)
    each = one_sample(weights, are_counts=is_located and tool != "perf")
    for sums in stacks.totals.values():
        sums.count = sums.weight = sums.squares = sums.python_squares = sums.weight / each
    profile = ImportedProfile(
        source,
        "collapsed",
        tool,
        {Clock.RUNNING if tool == "perf" else Clock.UNKNOWN: stacks},
        all_threads=tool == "perf",
        threads_per_tick=threads_per_tick_bound(threads.values()) if "" not in threads else None,
    )
    if each != 1:
        profile.notes.append(
            f"its weights are not counts, so a weight of {each:.12g} is treated as one sample"
        )
    return profile


def _whole_lines(source: str, text: str) -> Iterator[tuple[str, str]]:
    """Rejoin the lines that py-spy splits when a command, such as `python -c`, has newlines."""
    lines = numbered_lines(source, text)
    for place, line in lines:
        if _OPEN_COMMAND.match(line) and not _ends_command(line.partition('"')[2]):
            for rest in itertools.islice(lines, _MAX_COMMAND_LINES):
                if _ends_command(rest[1]):
                    line += " " + rest[1]
                    break
            else:
                raise BadProfile(source, place, "the file ends inside a process's command")
        if not is_comment(line):
            yield place, line


def _ends_command(text: str) -> bool:
    return '";' in text or last_word(text)[0].endswith('"')


def _split_roots(names: str) -> tuple[str, str]:
    """Split a stack into the frames that name its process and thread, and the rest."""
    processes = _PROCESSES.match(names)
    end = processes.end() if processes else 0
    thread = _THREAD.match(names, end)
    if not thread:
        return "", names[end:]
    # py-spy learns a thread's name only after its first samples.
    return names[:end] + thread[0].partition(")")[0], names[thread.end() :]


def _tachyon_frame(label: str) -> Frame | None:
    frame = colon_frame(label)
    return frame._replace(kind=Kind.PYTHON) if frame else None


def _tool_of(stacks: Iterable[Stack]) -> str:
    frames = {frame for stack in stacks for frame in stack}
    if any(frame.file and is_address(frame.name) for frame in frames):
        return "py-spy"
    if any(not frame.file and _PERF.fullmatch(frame.name) for frame in frames):
        return "perf"
    return ""


def _without_perf_extras(found: Stacks) -> Stacks:
    """Drop the command's name at the root, and charge the kernel's time to its caller."""
    called = {frame for stack in found.totals for frame in stack[1:]}
    stacks = Stacks(found.source)
    for stack, sums in found.totals.items():
        if stack and stack[0] not in called and not _PERF.fullmatch(stack[0].name):
            stack = stack[1:] if stack[0].kind is Kind.NATIVE else stack
        user = itertools.takewhile(lambda frame: not enters_kernel(frame.name), stack)
        stacks.totals_of(tuple(user)).add(sums)
    return stacks
