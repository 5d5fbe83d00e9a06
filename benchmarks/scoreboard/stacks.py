"""Impossible and lost stacks, on a program whose frame names spell their true order."""

import re
from functools import partial

from benchmarks.scoreboard.profilers import markdown
from benchmarks.targets import program
from tests.live import machine
from tests.live.ladder import build_rungs, is_true

WEIGHT, RATE = 1.0, 500
_RUNG = re.compile(r"rung_(\d)_(\w)(\w)$")


def install(given):
    """It needs only a C compiler."""


def cells(given, contestants):
    return {each.name: partial(_measure, each) for each in contestants}


def is_true_in_python(names):
    """Without native frames, a level may be missing only where the next rung's caller is C."""
    level, kind = -1, "p"
    for rung in filter(None, map(_RUNG.match, names)):
        is_next = (int(rung[1]), rung[2]) == (level + 1, kind)
        if not (is_next or (int(rung[1]) > level + 1 and rung[2] == "c")):
            return False
        level, kind = int(rung[1]), rung[3]
    return names.count("climb_for_ever") == 1


def _measure(contestant, folder, seconds):
    build_rungs(contestant.python, folder)
    seconds = max(round(seconds - 2), 1)
    with program(machine.PROGRAMS / "ladder.py", folder, python=contestant.python) as target:
        read = contestant.record(target.pid, folder, RATE, seconds, idle=False)
    counts, _, lost = read()
    judge = is_true if contestant.is_native else is_true_in_python
    wrong = sum(count for stack, count in counts.items() if not judge(stack))
    return {"due": seconds * RATE, "samples": counts.total(), "wrong": wrong, "lost": lost}


def table(results):
    def row(name, found):
        if "failed" in found:
            return name, "failed", "", "", ""
        taken = found["samples"] + found["lost"]
        counts = (f"{found[each]:,} ({found[each] / taken:.1%})" for each in ("wrong", "lost"))
        return name, f"{taken:,}", f"{taken / found['due']:.0%}", *counts

    headings = "profiler", "as", "samples", f"of {RATE} Hz", "impossible stacks", "lost samples"
    return markdown(headings, (row(*each) for each in results.items()))
