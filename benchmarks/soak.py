"""Kill gdbprof's parts at random moments, and see whether the target is ever harmed.

    python -m benchmarks.soak [TRIALS [ENGINE]]

The target starts threads and children and takes signals without end. It is sampled at 1,000 Hz
with its children, so that a kill often falls into a pause. docs/evidence.md has the results.
"""

import contextlib
import os
import random
import select
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.targets import profiler, program
from gdbprof.linux import proc
from tests.live import machine, watching

VICTIMS = "controller", "gdbprof-probe", "gdb", "all"
SIGNALS = signal.SIGKILL, signal.SIGTERM, signal.SIGHUP


def harm_to(target):
    if target.poll() is not None:
        return f"dead with status {target.returncode}"
    target.stdin.write(b"?\n")
    target.stdin.flush()
    if not select.select([target.stdout], [], [], 10)[0]:
        return "frozen"
    if target.stdout.readline() != b"alive\n":
        return "dead"
    return None if watching.is_untouched(target.pid) else "stopped or traced"


def trial(chance, folder, engine):
    output, recording = folder / "a.txt", folder / "a.gdbprof"
    recording.unlink(missing_ok=True)
    flags = ["--no-native"] * (engine == "gdb")  # so that the gdb to be killed is the attached one
    victim, number = chance.choice(VICTIMS), chance.choice(SIGNALS)
    kills_gdb = engine == "gdb" and victim in ("gdb", "all") and number == signal.SIGKILL
    with (
        program(machine.PROGRAMS / "restless.py", *["forgiving"] * kills_gdb) as target,
        profiler(
            "gdbprof", target.pid, output, "-s", "-r", 1000, "--engine", engine, *flags
        ) as run,
    ):
        deadline = time.monotonic() + 20
        while engine == "gdb" and time.monotonic() < deadline and watching.is_untouched(target.pid):
            time.sleep(0.001)
        # From before the first sample, or from the middle of gdb's attach, to well after.
        time.sleep(chance.uniform(0, 0.6) ** 2 if engine == "gdb" else chance.uniform(0.1, 1.0))
        ours = proc.descendants(run.pid)
        chosen = {"controller": [run.pid], "all": [*ours, run.pid]}.get(victim)
        had_recording = watching.profile_so_far(recording) is not None
        for pid in (chosen := chosen or watching.descendants_named(run.pid, victim)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        if not chosen:
            return None  # that part had not started yet
        if run.pid not in chosen:
            time.sleep(chance.uniform(0, 0.3))
            ours += proc.descendants(run.pid)
            run.terminate()
        run.wait(60)
        try:
            watching.wait_until(lambda: all(map(watching.has_ended, ours)), patience=5)
        except AssertionError:
            return "left a process behind"
        if had_recording and watching.profile_so_far(recording) is None:
            return "recording does not open"
        return harm_to(target) or "unharmed"


def main(trials=200, engine="ptrace"):
    trials = int(trials)
    chance, outcomes = random.Random(1), Counter()
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(3 * trials):
            if outcomes.total() < trials and (outcome := trial(chance, Path(folder), engine)):
                outcomes[outcome] += 1
                print(outcomes.total(), outcome, file=sys.stderr, flush=True)
    print(dict(outcomes))
    return outcomes["unharmed"] != trials


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
