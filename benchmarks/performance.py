"""What gdbprof costs, beside `py-spy record --native`. docs/evidence.md has the results.

    python -m benchmarks.performance [pause] [start] [rate] [attached]
                                     [staying] [labels] [group] [scientific=MINUTES]

It wants an otherwise idle machine.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import gdbprof
from benchmarks import targets
from benchmarks.targets import profiler, program, spread
from tests.live import machine

WORKLOADS = Path(__file__).with_name("workloads.py")
RATE = 20
ROUNDS = 3


def pause_per_tick(name, threads, levels, output):
    with program(WORKLOADS, "nested", threads, levels) as target:
        flags = "--idle", "-r", RATE
        with profiler(name, target.pid, output, *flags) if name else program("-c", "print()"):
            time.sleep(1.5)
            before = targets.held_back(target.pid)
            time.sleep(3)
            return (targets.held_back(target.pid) - before) * 1000 / (3 * RATE)


def pause(output):
    print("| program | gdbprof, ms | py-spy, ms | ratio |\n|---|---|---|---|")
    for threads, levels in (1, 10), (1, 60), (16, 10), (64, 10):
        names = None, "gdbprof", "py-spy"
        runs = [[pause_per_tick(n, threads, levels, output) for n in names] for _ in range(ROUNDS)]
        floor = statistics.median(run[0] for run in runs)
        ours, theirs = ([run[column] - floor for run in runs] for column in (1, 2))
        ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
        cells = f"{threads} threads, {levels} levels", spread(ours), spread(theirs)
        print("|", " | ".join([*cells, spread(ratios, ".3f")]), "|", flush=True)


def start(output):
    delays, gaps = [], []
    for _ in range(5):
        with program(WORKLOADS, "nested", 1, 10) as target:
            began = time.time()
            with profiler("gdbprof", target.pid, output, "-d", 1) as run:
                run.wait()
        with gdbprof.open_recording(output.with_suffix(".gdbprof")) as recording:
            delays.append(recording.facts.started + next(recording.samples()).time - began)
        busy = "import os, sys, time\nend = time.time() + 1\nwhile time.time() < end: pass\n"
        again = "os.execv(sys.executable, [sys.executable, '-c', sys.argv[1]])"
        facts = gdbprof.record([sys.executable, "-c", busy + again, busy], output)
        with gdbprof.open_recording(output) as recording:
            gaps.append(facts.ticks + facts.missed - sum(1 for _ in recording.samples()))
    print(f"seconds from the command to the first sample: {spread(delays)}")
    print(f"ticks without a sample in a run with an exec: {spread(gaps, '.0f')}")


def rate(output):
    for threads, asked in (1, 20), (1, 200), (1, 1000), (500, 20):
        with program(WORKLOADS, "nested", threads, 10) as target:
            flags = "-r", asked, "-d", 10, *["--idle"] * (threads > 1)
            with profiler("gdbprof", target.pid, output, *flags) as run:
                time.sleep(4)
                before = targets.cpu_seconds(run.pid)
                time.sleep(5)
                share = (targets.cpu_seconds(run.pid) - before) / 5
                run.wait()
        with gdbprof.open_recording(output.with_suffix(".gdbprof")) as recording:
            facts, samples = recording.facts, list(recording.samples())
        exact = sum(sample.quality is gdbprof.Quality.EXACT for sample in samples) / len(samples)
        size = output.with_suffix(".gdbprof").stat().st_size / len(samples)
        print(
            f"{threads} threads at {asked} Hz: {facts.achieved_rate / asked:.1%} of ticks, "
            f"{exact:.1%} exact, {share:.1%} of a core, {size:.0f} bytes a sample",
            flush=True,
        )


def attached(output):
    for threads, way in (1, "local"), (16, "local"), (16, "remote"):
        with program(WORKLOADS, "nested", threads, 10) as target:
            remote = gdbprof.Remote(f"| gdbserver --attach - {target.pid}")
            source = remote if way == "remote" else target.pid
            facts = gdbprof.record(source, output, duration=8, idle=True, engine="gdb")
        with gdbprof.open_recording(output) as recording:
            pause = statistics.median(1000 * s.pause for s in recording.samples() if s.pause)
        kept = facts.achieved_rate / RATE
        print(f"{threads} threads, {way}: {kept:.1%} of ticks, {pause:.1f} ms", flush=True)


def staying(output):
    """What `--on-crash` adds to each signal and each new thread."""
    setup = "import signal, threading; signal.signal(signal.SIGUSR1, lambda *_: None)"
    events = {
        "a signal": "signal.raise_signal(signal.SIGUSR1)",
        "a thread": "each = threading.Thread(); each.start(); each.join()",
    }
    watching = targets.PROFILERS["gdbprof"], "record", "--on-crash", "-o", output, "--"
    for name, event in events.items():
        for way, prefix in ("alone", ()), ("with --on-crash", watching):
            command = *prefix, sys.executable, "-m", "timeit", "-s", setup, event
            done = subprocess.run(command, capture_output=True, text=True, check=True)
            print(f"{name}, {way}: {done.stdout.splitlines()[0]}", flush=True)


def labels(output):
    block = "with gdbprof.label(request='/users'): pass"
    runs = timeit.repeat(block, "import gdbprof", number=200_000, repeat=15)
    print(f"microseconds for a labelled block: {spread([run * 5 for run in runs])}")


def group(output, ranks=10_000):
    with program(WORKLOADS, "nested", 4, 10) as target:
        command = targets.PROFILERS["gdbprof"], "dump", "--json", "-p", str(target.pid)
        dump = json.loads(subprocess.check_output(command))
    with output.open("w") as out:
        for rank in range(ranks):
            threads = [thread | {"rank": rank} for thread in dump["threads"]]
            print(json.dumps(dump | {"host": f"node{rank}", "threads": threads}), file=out)
    began = time.monotonic()
    subprocess.run([command[0], "group", output], stdout=subprocess.DEVNULL, check=True)
    seconds, megabytes = time.monotonic() - began, output.stat().st_size / 1e6
    print(f"{ranks} ranks of 4 threads, {megabytes:.0f} MB: {seconds:.1f} s")


def scientific(output, minutes="10"):
    python = machine.python("3.11")
    site = machine.packages(python, "numpy", "scipy", "pandas")
    env = {**os.environ, "PYTHONPATH": str(site), "OPENBLAS_NUM_THREADS": "1"}
    path = output.with_suffix(".gdbprof")
    with (
        program(WORKLOADS, "scientific", python=python, env=env) as target,
        profiler("gdbprof", target.pid, output) as run,
    ):
        cpu = size = 0
        for minute in range(1, int(minutes) + 1):
            time.sleep(60)
            cpu, size, before = targets.cpu_seconds(run.pid), path.stat().st_size, (cpu, size)
            print(
                f"minute {minute}: {targets.megabytes(run.pid):.0f} MB, "
                f"{(cpu - before[0]) / 60:.1%} of a core, "
                f"{(size - before[1]) / 60 / RATE:.0f} bytes a sample",
                flush=True,
            )
        run.terminate()
        run.wait()
    with gdbprof.open_recording(path) as recording:
        samples = [(1000 * sample.pause, sample.quality) for sample in recording.samples()]
    pauses = sorted(pause for pause, _ in samples)
    exact = sum(quality is gdbprof.Quality.EXACT for _, quality in samples) / len(samples)
    median, rare = pauses[len(pauses) // 2], pauses[len(pauses) * 99 // 100]
    print(f"pause, ms: median {median:.2f}, 99% {rare:.2f}, longest {pauses[-1]:.2f}")
    print(f"{exact:.2%} of {len(samples)} samples exact")


if __name__ == "__main__":
    every = pause, start, rate, attached, staying, labels, group, scientific
    parts = {part.__name__: part for part in every}
    with tempfile.TemporaryDirectory() as folder:
        for word in sys.argv[1:] or parts:
            name, *arguments = word.split("=")
            parts[name](Path(folder, "stacks.txt"), *arguments)
