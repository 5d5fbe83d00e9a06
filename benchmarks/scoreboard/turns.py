"""For each line of input, run that program of pyperformance for a short turn, and print its time.

The argument is the folder in which pyperformance is installed.
"""

import runpy
import sys
import types
from pathlib import Path
from time import perf_counter

# The programs import their runner, of which these entry points use only the clock.
sys.modules["pyperf"] = types.SimpleNamespace(perf_counter=perf_counter)
FOLDER = Path(sys.argv[1], "pyperformance/data-files/benchmarks")
STEPS = {
    "richards": lambda names: names["Richards"]().run(1),
    "deltablue": lambda names: [names["delta_blue"](100) for _ in range(12)],
    "raytrace": lambda names: names["bench_raytrace"](1, 40, 40, None),
    "nbody": lambda names: names["advance"](0.01, 9000),
    "regex_v8": lambda names: names["bench_regex_v8"](2),
}
LOADED = {name: runpy.run_path(str(FOLDER / f"bm_{name}/run_benchmark.py")) for name in STEPS}

print("ready", flush=True)
for line in map(str.strip, sys.stdin):
    began = perf_counter()
    STEPS[line](LOADED[line])
    print(perf_counter() - began, flush=True)
