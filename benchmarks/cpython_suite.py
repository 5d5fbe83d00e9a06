"""Record parts of CPython's own test suite, and count the samples that are less than exact.

    python -m benchmarks.cpython_suite PYTHON...

Each recording stays in the current folder, for `gdbprof explain`. docs/evidence.md has the results.
"""

import subprocess
import sys
from collections import Counter

from benchmarks.targets import PROFILERS
from gdbprof.recording.reader import open_recording

TESTS = """
    gc exceptions generators coroutines threading json re ast descr class weakref sys_settrace
    sys_setprofile contextlib functools itertools dict set decimal ctypes queue thread fork1
    isinstance richcmp copy collections struct zlib pyexpat syntax
"""


def main(pythons):
    print("| Python | passed | samples | exact | the rest |\n|---|---|--:|--:|---|")
    for python in pythons:
        asked = [python, "-c", "import platform; print(platform.python_version())"]
        version = subprocess.check_output(asked, text=True).strip()
        path, tests = f"suite-{version}.gdbprof", [f"test_{name}" for name in TESTS.split()]
        record = [PROFILERS["gdbprof"], "record", "-s", "-r", "100", "-o", path, "--"]
        with open(f"suite-{version}.log", "w") as log:
            done = subprocess.run([*record, python, "-m", "test", *tests], stdout=log, stderr=log)
        reasons = Counter()
        with open_recording(path) as recording:
            for _, _, reason, count in recording.merge_counts():
                reasons[reason and reason.value] += count
        total, exact = reasons.total(), reasons.pop(None, 0)
        rest = ", ".join(f"{count} `{reason}`" for reason, count in reasons.most_common())
        passed = "no" if done.returncode else "yes"
        print(f"| {version} | {passed} | {total:,} | {exact / total:.2%} | {rest} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
