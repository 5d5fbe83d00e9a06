"""Hold `record --memory` against programs that know how they grew, and time it beside its peers.

    python -m benchmarks.growth [error] [slowdown] [peers]

It wants an otherwise idle machine, and root for the first column. docs/evidence.md has the results.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.scoreboard.profilers import UNPRIVILEGED, markdown
from benchmarks.scoreboard.slowdown import estimate, turn
from benchmarks.targets import program
from gdbprof.pipeline.options import Options
from gdbprof.session.session import Session
from tests.live import machine
from tests.live.denying import denying
from tests.live.leaks import build_leaks, recorded_growth, worst_error

WAYS = {
    "root": (),
    "no privilege": UNPRIVILEGED,
    "no perf events": (*UNPRIVILEGED, *denying("perf_event_open")),
}
SCENES = ("mixed", "numpy", "fragments", "bursts", "threads", "forked")
ROUNDS, PAIRS = 60, 100
FAULTING = Path(__file__).with_name("faulting.py")


def error(folder):
    library = build_leaks(folder)
    environment = {**os.environ, "PYTHONPATH": str(machine.packages("3.11", "numpy"))}

    def cell(scene, prefix):
        argv = [machine.python(), machine.PROGRAMS / "leaks.py", scene, str(ROUNDS), library]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(argv, env=environment, **pipes) as target:
            pid = int(target.stdout.readline().split()[1])
            truth, seen = recorded_growth(target, pid, folder / "run.gdbprof", prefix)
        share, part = worst_error(truth, seen)
        print(scene, prefix[-1:], json.dumps(truth), seen, file=sys.stderr)
        return f"{share:.1%} (`{part}`)"

    rows = ([scene, *(cell(scene, prefix) for prefix in WAYS.values())] for scene in SCENES)
    for line in markdown(["program", *WAYS], rows, words=1):
        print(line, flush=True)


def slowdown(folder):
    """One process works in short turns, and gdbprof leaves it alone in one turn of each pair."""

    def take_turns(target, session, name, ratios):
        def seconds(switch):
            switch()
            time.sleep(0.08)  # the probe obeys at its next tick
            return turn(target, name)

        try:
            for _ in range(20):  # gdb loads the libraries, and the period settles
                turn(target, name)
            for _ in range(PAIRS):
                order = random.sample([session.resume, session.pause], 2)
                found = {switch: seconds(switch) for switch in order}
                ratios.append(found[session.resume] / found[session.pause])
        finally:
            session.stop()

    def cell(name, engine):
        ratios, options = [], Options(memory=True, engine=engine)
        with (
            program(FAULTING) as target,
            Session(target.pid, folder / "run.gdbprof", options) as session,
        ):
            threading.Thread(target=take_turns, args=(target, session, name, ratios)).start()
            session.run()
        return "{:.1f} ±{:.1f}".format(*estimate(ratios))

    rows = ([name, cell(name, "auto"), cell(name, "ptrace")] for name in ("pages", "objects"))
    for line in markdown(["program", "page faults, %", "the estimate, %"], rows, words=1):
        print(line, flush=True)


def peers(folder):
    """They run inside the program, so each has runs of its own, in turns with plain ones."""
    site = machine.packages("3.11", "memray", "scalene")
    environment, output = {**os.environ, "PYTHONPATH": str(site)}, folder / "profile"
    commands = {
        "Memray": ["-m", "memray", "run", "-q", "-f", "-o", output],
        "Memray `--native`": ["-m", "memray", "run", "-q", "-f", "--native", "-o", output],
        "Scalene": ["-m", "scalene", "run", "-o", f"{output}.json"],
    }

    def seconds(words, name):
        argv = [machine.python(), *words, FAULTING]
        lines = subprocess.run(
            argv,
            input=f"{name}\n" * 12,
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        ).stdout.splitlines()
        return statistics.median(map(float, lines[lines.index("ready") + 3 :][:10]))

    def cell(words, name):
        ratios = [100 * (seconds(words, name) / seconds([], name) - 1) for _ in range(5)]
        return f"{statistics.median(ratios):.0f} ({min(ratios):.0f} to {max(ratios):.0f})"

    rows = (
        [name, *(cell(each, name) for each in commands.values())] for name in ("pages", "objects")
    )
    for line in markdown(["program", *(f"{name}, %" for name in commands)], rows, words=1):
        print(line, flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (error, slowdown, peers)}
    with tempfile.TemporaryDirectory() as scratch:
        for word in sys.argv[1:] or parts:
            parts[word](Path(scratch))
