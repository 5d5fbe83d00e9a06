"""Count wrong and lost stacks on a program whose frame names spell their true order.

    python -m benchmarks.truth [VERSION...]

The program is tests/programs/ladder.py. docs/evidence.md has the results.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.targets import collapsed, profiler, program
from tests.live import machine
from tests.live.ladder import build_rungs, is_true
from tests.live.profiles import Profile

SECONDS, RATE = 10, 500


def ours(target, output):
    with profiler("gdbprof", target.pid, output, "-r", RATE, "-d", SECONDS) as run:
        run.wait()
    profile = Profile(output.with_suffix(".gdbprof"))
    exact = [stack for stack in profile.stacks if stack.is_exact]
    wrong = sum(not is_true(stack.labels) for stack in exact)
    samples = len(profile.stacks)
    return samples, wrong, profile.facts.ticks - samples, samples - len(exact)


def theirs(target, output):
    flags = "-r", RATE, "-d", SECONDS
    output.unlink()
    with profiler("py-spy", target.pid, output, *flags, stdout=subprocess.PIPE) as run:
        errors = re.search(rb"Errors: (\d+)", run.communicate()[0])
    if not errors or not output.exists():
        return ("refused",) * 3
    stacks = collapsed(output)
    wrong = sum(count for frames, count in stacks if not is_true(frames))
    return sum(count for _, count in stacks), wrong, int(errors[1])


def main(versions):
    print("| Python | gdbprof | wrong | dropped | not exact | py-spy | wrong | dropped |")
    print("|---" * 8 + "|")
    for version in versions:
        python = machine.python(version)
        with tempfile.TemporaryDirectory() as name:
            folder = build_rungs(python, Path(name))
            with program(machine.PROGRAMS / "ladder.py", folder, python=python) as target:
                cells = version, *ours(target, folder / "a.txt"), *theirs(target, folder / "a.txt")
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["2.7", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14t", "3.15"])
