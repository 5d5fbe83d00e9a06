"""What `gdbprof heap` costs, on heaps of several shapes.

python -m benchmarks.heap [OBJECTS...]
"""

import json
import os
import subprocess
import sys

SHAPES = {
    "floats in a list": "[n + 0.5 for n in range(count)]",
    "instances in a dict": "{n: Order(n) for n in range(count // 3)}",
    "small dicts and tuples": "[{'a': n + 0.5, 'b': (n, str(n))} for n in range(count // 5)]",
    "instances, shuffled": "random.sample([Order(n) for n in range(count // 3)], count // 3)",
}
PROGRAM = """
import os, random
class Order:
    def __init__(self, n): self.number, self.note = n, "order %d" % n
count = {count}
HELD = {shape}
os.write(1, b"ready\\n")
os.read(0, 1)
"""


def cost(pid, *flags):
    """The census, and the CPU seconds and peak bytes that it took."""
    argv = [sys.executable, "-m", "gdbprof", "heap", "--json", "--pid", str(pid), *flags]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as run:
        census = json.load(run.stdout)
        usage = os.wait4(run.pid, 0)[2]
    return census, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main(counts):
    print("| Heap | Objects | Its RSS | CPU time | With `--holders` | gdbprof's peak RSS |")
    print("|---|--:|--:|--:|--:|--:|")
    for count in counts:
        for name, shape in SHAPES.items():
            argv = [sys.executable, "-c", PROGRAM.format(count=count, shape=shape)]
            with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
                target.stdout.readline()
                census, plain, size = cost(target.pid)
                _, traced, traced_size = cost(target.pid, "--holders")
            print(
                f"| {name} | {census['count']:,} | {census['resident_bytes'] / 1e6:.0f} MB"
                f" | {plain:.1f} s | {traced:.1f} s | {max(size, traced_size) / 1e6:.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [1_000_000, 10_000_000])
