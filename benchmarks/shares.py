"""Hold each engine's shares against the clocks of programs that are made to bias a sampler.

    python -m benchmarks.shares [--samples 10000] [SCENE…]

Linux `perf` is an outside witness: it samples each program in a run of its own, and sees only time
on a CPU. The target must be a Python with frame pointers and `-X perf`, such as conda-forge's 3.15.
The exit status is 1 if an engine with the cure is more than 2 points off. docs/evidence.md has the
results.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import gdbprof
from benchmarks.targets import program, running
from tests.live import machine
from tests.live.denying import denying
from tests.live.watching import GDBPROF, profile_facts

LIMIT = 2.0  # points
SHARES = machine.PROGRAMS / "shares.py"


class Scene(NamedTuple):
    views: tuple[str, ...]  # "wall", or "cpu" for time on a CPU
    is_pinned: bool = False  # the target to one CPU, and gdbprof to another
    clock: str = ""  # the one that stands for both, where the thread never sleeps
    rate: int = 300
    threads: int = 1


SCENES = {
    "syscalls": Scene(("cpu",), is_pinned=True, clock="wall"),
    "faults": Scene(("cpu",), is_pinned=True, clock="wall"),
    "sleeps": Scene(("wall", "cpu"), rate=200),
    "pipes": Scene(("wall",), rate=200),
    "deep": Scene(("wall",)),
    "diving": Scene(("wall",)),
    "gil": Scene(("wall", "cpu"), rate=200, threads=3),
    "crowd": Scene(("wall", "cpu"), rate=100, threads=8),
}
ENGINES = {
    "perf": ((), "perf"),
    "ptrace": ((), "ptrace"),
    "gdb": ((), "gdb"),
    "no cure": (denying("sched_setaffinity"), "ptrace"),
}


def normalised(totals):
    return {name: value / sum(totals.values()) for name, value in totals.items()}


def worst_error(seen, truth):
    """In points, with the part that has it."""
    seen, truth = normalised(seen), normalised(truth)
    errors = {name: 100 * (seen.get(name, 0) - share) for name, share in truth.items()}
    name = max(errors, key=lambda name: abs(errors[name]))
    return errors[name], name.removeprefix("part_")


def parts_in(path):
    """The weight of each part in each view, the samples behind each view, and the share lost."""
    views, counts, lost = {"wall": Counter(), "cpu": Counter()}, Counter(), Counter()
    with gdbprof.open_recording(path) as recording:
        for sample in recording.samples():
            status = sample.status
            part = next((f.name for f in reversed(sample.stack) if f.name[:5] == "part_"), None)
            is_on_cpu = status.state is gdbprof.State.RUNNING and not status.waits_for_cpu
            for view in ("wall", "cpu")[: 1 + is_on_cpu]:
                lost[view] += sample.reason is gdbprof.Reason.NOT_COPIED
                if part:
                    views[view][part] += sample.weight
                    counts[view] += 1
    return views, counts, lost


def pinned(scene, cpu):
    return ("taskset", "-c", cpu) if scene.is_pinned else ()


def measure(name, engine, given, folder):
    scene, (prefix, flag), path = SCENES[name], ENGINES[engine], folder / "run.gdbprof"
    path.unlink(missing_ok=True)
    first, *rest = *pinned(scene, 0), given.python, SHARES, name, given.depth
    with program(*rest, python=first) as target:
        flags = [
            "--engine",
            flag,
            "--idle",
            "-r",
            given.rate or scene.rate,
            "-o",
            path,
            "-p",
            target.pid,
        ]
        argv = [*pinned(scene, 1), *prefix, *GDBPROF, "record", *flags]
        with running(argv, stderr=subprocess.DEVNULL) as profiler:
            deadline = time.monotonic() + given.seconds
            wanted = given.samples * 1.05 / scene.threads
            while time.monotonic() < deadline and profile_facts(path).ticks < wanted:
                time.sleep(1)
            profiler.terminate()
            clocks = json.loads(target.communicate()[0])
            profiler.wait()
    views, counts, lost = parts_in(path)
    return {
        view: (*worst_error(views[view], clocks[scene.clock or view]), counts[view], lost[view])
        for view in scene.views
    }


def witness(name, given, folder):
    """How far `perf` is from the program's own clock."""
    scene, data = SCENES[name], folder / "perf.data"
    # With -X perf each call takes C stack too.
    with program("-X", "perf", SHARES, name, 200, python=given.python) as target:
        record = ["perf", "record", "-q", "-g", "-e", "cpu-clock", "-F", "1999", "-o", data]
        subprocess.run([*record, "-p", str(target.pid), "sleep", "8"], check=True)
        clocks = json.loads(target.communicate()[0])
    script = ["perf", "script", "-F", "ip,sym", "-i", data]
    stacks = subprocess.check_output(script, text=True, stderr=subprocess.DEVNULL).split("\n\n")
    Path(f"/tmp/perf-{target.pid}.map").unlink()
    parts = (re.search(r"py::[\w.<>]*?(part_\w+)", stack) for stack in stacks)
    return worst_error(Counter(found[1] for found in parts if found), clocks[scene.clock or "cpu"])


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=120, help="at most, for each run")
    parser.add_argument("--rate", type=int, help="in place of each scene's own")
    parser.add_argument("--depth", type=int, default=2000, help="of the deep scenes")
    parser.add_argument("--engine", action="append", choices=ENGINES)
    parser.add_argument("--no-witness", action="store_true")
    parser.add_argument("--python", default=machine.python("3.15"))
    parser.add_argument("scenes", nargs="*", default=list(SCENES))
    return parser.parse_args()


def main():
    given, worst = arguments(), 0.0
    engines = given.engine or [each for each in ENGINES if each != "gdb"]  # it is slow
    print(f"| program | time | {' | '.join(engines)} | Linux perf |")
    print("|---|---|" + "---|" * (len(engines) + 1))
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.scenes:
            scene, folder = SCENES[name], Path(scratch)
            # Without the cure, only a thread that keeps to another CPU is sure to show the bias.
            tried = [engine for engine in engines if engine != "no cure" or scene.is_pinned]
            results = {engine: measure(name, engine, given, folder) for engine in tried}
            for view in scene.views:
                cells = dict.fromkeys([*engines, "witness"], "")
                for engine, found in results.items():
                    error, part, samples, lost = found[view]
                    cells[engine] = f"{error:+.1f} ({part}; {samples:,}, {lost:,} lost)"
                    worst = max(worst, abs(error) * (engine != "no cure"))
                if view == "cpu" and not given.no_witness:
                    cells["witness"] = "{:+.1f} ({})".format(*witness(name, given, folder))
                print(f"| {name} | {view} | {' | '.join(cells.values())} |", flush=True)
    print(f"\nThe worst error with the cure is {worst:.1f} points.")
    return worst > LIMIT


if __name__ == "__main__":
    sys.exit(main())
