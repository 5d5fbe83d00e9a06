"""Record tests/programs/leaks.py while it grows. benchmarks/ uses this too."""

import json
import re
import subprocess
from collections import Counter

from tests.live import machine
from tests.live.watching import GDBPROF, profile_facts, wait_until
from tests.recordings import raw_counts


def build_leaks(folder):
    return machine.compile_library("leaks.cpp", folder / "libleaks.so", compiler="g++")


def recorded_growth(target, pid, path, prefix=(), flags=()):
    """The bytes that each part added by its own measure, and by gdbprof's."""
    path.unlink(missing_ok=True)
    argv = [*prefix, *GDBPROF, "record", "--memory", "-p", str(pid), "-o", path, *flags]
    with subprocess.Popen(argv, stderr=subprocess.PIPE) as recorder:
        try:
            wait_until(lambda: recorder.poll() is not None or profile_facts(path).ticks > 2)
            assert recorder.poll() is None, "gdbprof did not begin to record"
            target.stdin.write(b"\n")
            target.stdin.flush()
            truth = json.loads(target.stdout.readline())
        finally:
            recorder.terminate()
            said = recorder.communicate()[1].decode()
    assert "Traceback" not in said, said
    seen = Counter()
    for stack, size in raw_counts(path, "--memory").items():
        seen[next((name for name in truth if re.search(rf"\b{name} ", stack)), "other")] += size
    return truth, seen


def worst_error(truth, seen):
    """As a share of the whole growth, with the part that has it."""
    part = max({*truth, *seen}, key=lambda name: abs(seen[name] - truth.get(name, 0)))
    return abs(seen[part] - truth.get(part, 0)) / sum(truth.values()), part
