"""See whether memory and descriptors level off while workers, libraries and code come and go.

    python -m benchmarks.long_run [MINUTES]

Each worker lives for about a second, loads a library that no other has had, and compiles new
functions, as its parent does too. docs/evidence.md has the results.
"""

import ctypes
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gdbprof
from benchmarks import targets

LIBRARY = "void spin_{0}(void) {{ for (volatile long n = 0; n < 20000000; n++); }}"
FUNCTION = "def made_{0}():\n    return sum(range(20_000))\nmade_{0}()"


def churn(folder):
    print("ready", flush=True)
    for number in itertools.count():
        library = Path(folder, f"lib{number}.so")
        compiler = ["cc", "-g", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(compiler, input=LIBRARY.format(number), text=True, check=True)
        if not (worker := os.fork()):
            ctypes.CDLL(str(library))[f"spin_{number}"]()
        for each in range(100):
            exec(compile(FUNCTION.format(f"{number}_{each}"), f"<made {number}>", "exec"), {})
            time.sleep(0.01)
        if not worker:
            os._exit(0)
        os.waitpid(worker, 0)
        library.unlink()


def descriptors(pid):
    return sum(len(os.listdir(f"/proc/{each}/fd")) for each in targets.family(pid))


def measure(minutes, folder):
    with targets.program("-m", "benchmarks.long_run", "churn", folder) as target:
        flags = "-s", "--idle", "--rotate", 60, "-o", folder / "run-{time}.gdbprof"
        command = [targets.PROFILERS["gdbprof"], "record", "-p", target.pid, *flags]
        with targets.running(command) as run:
            for minute in range(1, minutes + 1):
                time.sleep(60)
                memory, count = targets.megabytes(run.pid), descriptors(run.pid)
                print(f"minute {minute}: {memory:.0f} MB, {count} descriptors", flush=True)
            run.terminate()
            run.wait()
    ticks = missed = seen = 0
    for path in (paths := sorted(folder.glob("*.gdbprof"))):
        with gdbprof.open_recording(path) as recording:
            ticks, missed = ticks + recording.facts.ticks, missed + recording.facts.missed
            seen += sum(sample.thread.tid == target.pid for sample in recording.samples())
    print(f"{len(paths)} files, {ticks} ticks, {missed} skipped, {seen} samples of the parent")


if __name__ == "__main__":
    if sys.argv[1:2] == ["churn"]:
        churn(sys.argv[2])
    with tempfile.TemporaryDirectory() as name:
        measure(int(sys.argv[1]) if sys.argv[1:] else 20, Path(name))
