"""For each interpreter: the time to find it and its layout, and the share of exact samples.

python benchmarks/builds.py [--seconds 3] PYTHON...
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gdbprof.builds import layout_sources
from gdbprof.builds.interpreter import BuildOptions, Interpreter, InterpreterFinder
from gdbprof.model.frames import Quality
from gdbprof.pipeline.options import Options
from gdbprof.session.session import Session
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import CopyOptions, TargetReader

PROGRAM = Path(__file__).parent.parent / "tests/programs/workloads.py"


def find(pid: int) -> tuple[Interpreter, float]:
    """In processor time, which other load on the machine hardly changes."""
    began, target = time.process_time(), LiveProcess(pid)
    target.refresh()
    reader = TargetReader(target, InterpreterFinder(BuildOptions()), CopyOptions())
    found = reader.find_interpreter()
    if not (found and found.proven):
        sys.exit("No interpreter with a fitting layout was found.")
    return found, time.process_time() - began


def measure(pid: int, folder: Path, seconds: float) -> str:
    os.environ["XDG_CACHE_HOME"] = str(folder)
    found, first = find(pid)
    began = time.process_time()
    layout_sources.from_dwarf(found.build)  # `record` does this in the background
    dwarf = time.process_time() - began
    later = find(pid)[1]
    with Session(pid, folder / "run.gdbprof", Options(rate=100, duration=seconds)) as session:
        session.run()
    exact, total = session.qualities[Quality.EXACT], session.qualities.total()
    return f"| {found.build} | {first:.2f} | {dwarf:.1f} | {later:.2f} | {exact} of {total} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("pythons", nargs="+")
    arguments = parser.parse_args()
    print("| build | first (s) | DWARF (s) | later (s) | exact |\n|---|---|---|---|---|")
    for python in arguments.pythons:
        with (
            tempfile.TemporaryDirectory() as folder,
            subprocess.Popen([python, PROGRAM], stdout=subprocess.PIPE) as target,
        ):
            try:
                assert target.stdout and target.stdout.readline()
                print(measure(target.pid, Path(folder), arguments.seconds), flush=True)
            finally:
                target.kill()


if __name__ == "__main__":
    main()
