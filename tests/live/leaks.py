"""Record tests/programs/leaks.py while it grows. benchmarks/ uses this too."""

import contextlib
import json
import re
import subprocess
import time
from collections import Counter

from gdbprof.model.errors import GdbprofError
from gdbprof.recording.reader import open_recording
from tests.live import machine
from tests.live.watching import GDBPROF
from tests.recordings import raw_counts

_PATIENCE = 90  # seconds


def build_leaks(folder):
    return machine.compile_library("leaks.cpp", folder / "libleaks.so", compiler="g++")


def recorded_growth(target, pid, path, prefix=(), flags=()):
    """The bytes that each part added by its own measure, and by gdbprof's."""
    path.unlink(missing_ok=True)
    argv = [*prefix, *GDBPROF, "record", "--memory", "-p", str(pid), "-o", path, *flags]
    with subprocess.Popen(argv, stderr=subprocess.PIPE) as recorder:
        try:
            _await_ticks(path, recorder)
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


def _await_ticks(path, recorder):
    deadline = time.monotonic() + _PATIENCE
    while recorder.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(GdbprofError), open_recording(path) as recording:
            if recording.facts.ticks > 2:
                return
        time.sleep(0.05)
    raise AssertionError("gdbprof did not begin to record")
