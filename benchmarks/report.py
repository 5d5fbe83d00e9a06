"""Time `gdbprof report` and measure its peak memory, on made-up recordings of any size.

    python benchmarks/report.py                       # 100,000 and 1,000,000 samples
    python benchmarks/report.py --stacks 100000 --samples 1000000
    python benchmarks/report.py --ranks 256 --samples 4000

Stacks are some 60 frames deep, half of them plumbing. Eight threads each draw a new stack at
every tick, the common ones more often, which is harder on the timed formats than a real program.
"""

from __future__ import annotations

import argparse
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from gdbprof.model.frames import Frame, Kind, Merge, NativeStack, PythonStack, Quality
from gdbprof.model.samples import Gil, Process, RunFacts, Status, Thread
from gdbprof.output.formats import FORMATS, suffix_of
from gdbprof.recording.writer import RecordingWriter

THREADS, RATE, FUNCTIONS = 8, 20, 2000
LOOP = Frame(Kind.NATIVE, "_PyEval_EvalFrameDefault", library="libpython.so", plumbing=True)


def make_stacks(count: int) -> list[tuple[Frame, ...]]:
    """Each stack branches off near the end of an earlier one."""
    chance = random.Random(1)
    frames = [
        Frame(Kind.PYTHON, f"function_{n}", f"/srv/module_{n % 97}.py", 10 * n + line)
        if n % 3
        else Frame(Kind.NATIVE, f"kernel_{n}", f"unit_{n % 31}.c", 10 * n + line, library="ext.so")
        for n in range(FUNCTIONS)
        for line in range(1, 6)
    ]

    def calls(number: int) -> tuple[Frame, ...]:
        return tuple(f for frame in chance.choices(frames, k=number) for f in (LOOP, frame))

    stacks = [calls(30)]
    while len(stacks) < count:
        trunk = chance.choice(stacks)
        stacks.append(trunk[: -2 * chance.randint(1, 5)] + calls(chance.randint(1, 5)))
    return stacks


def make_recording(path: Path, samples: int, stacks: int, rank: int | None) -> None:
    ticks, chance = samples // THREADS, random.Random(rank or 0)
    facts = RunFacts(RATE, duration=ticks / RATE, ticks=ticks, rank=rank, complete=True)
    writer = RecordingWriter(path, facts)
    process = Process(1000, "python benchmark.py")
    threads = [writer.thread_id(Thread(process, 1000 + n, f"worker-{n}")) for n in range(THREADS)]
    status = writer.status_id(Status(gil=Gil.NEITHER))
    merges = [
        writer.merge_id(Merge(stack, Quality.EXACT), NativeStack(), PythonStack())
        for stack in make_stacks(stacks)
    ]
    weights = list(itertools.accumulate(1 / n for n in range(1, stacks + 1)))
    drawn = itertools.chain(merges, chance.choices(merges, cum_weights=weights, k=samples))
    for tick in range(ticks):
        for thread in threads:
            pause = chance.uniform(0.0002, 0.001)
            writer.add_sample(tick / RATE, tick, thread, status, next(drawn), pause)
    writer.commit(facts)
    writer.close()


def measure(folder: Path, format: str) -> str:
    output = folder / f"output{suffix_of(format)}"
    command = [sys.executable, "-m", "gdbprof", "report", str(folder), "-o", str(output)]
    began = time.perf_counter()
    child = subprocess.Popen(command)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"{' '.join(command)} failed")
    wall, size = time.perf_counter() - began, output.stat().st_size
    output.unlink()
    cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    return (
        f"{format:12} {wall:7.2f} s {cpu:7.2f} s CPU {peak:6.0f} MB peak {size / 1e6:8.1f} MB out"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--samples", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--stacks", type=int, default=10_000, help="distinct, in each recording")
    parser.add_argument("--ranks", type=int, default=1, help="recordings to merge")
    parser.add_argument("--formats", nargs="+", choices=list(FORMATS), default=list(FORMATS))
    options = parser.parse_args()
    for samples in options.samples:
        stacks = min(options.stacks, samples // 4)
        print(f"{options.ranks} x {samples:,} samples, {stacks:,} distinct stacks", flush=True)
        with tempfile.TemporaryDirectory() as name:
            # In another process: a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1) as pool:
                for rank in range(options.ranks):
                    path = Path(name, f"run-{rank}.gdbprof")
                    pool.submit(make_recording, path, samples, stacks, rank).result()
            for format in options.formats:
                print(" ", measure(Path(name), format), flush=True)


if __name__ == "__main__":
    main()
