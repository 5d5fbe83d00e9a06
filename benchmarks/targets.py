"""Start the programs and profilers that the benchmarks measure, and read their clocks."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from gdbprof.linux import proc

PROFILERS = {name: str(Path(sys.executable).with_name(name)) for name in ("gdbprof", "py-spy")}


@contextlib.contextmanager
def running(argv, **options):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
    with subprocess.Popen(list(map(str, argv)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def program(*argv, python=sys.executable, **options):
    """A target that has printed its first line."""
    with running([python, *argv], **options) as process:
        process.stdout.readline()
        yield process


def profiler(name, pid, output, *flags, **options):
    argv = [PROFILERS[name], "record", "--native", "-f", "raw", "-o", output, "-p", pid, *flags]
    return running(argv, **{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options})


def held_back(pid):
    """Seconds on a clock that runs only while the first thread is off its CPU, for any reason."""
    running_ns = Path(f"/proc/{pid}/task/{pid}/schedstat").read_text().split()[0]
    return time.monotonic() - int(running_ns) / 1e9


def family(pid):
    return [pid, *proc.descendants(pid)]


def cpu_seconds(pid):
    """Of a process and its living descendants."""
    stats = (Path(f"/proc/{each}/stat").read_text().rpartition(") ")[2] for each in family(pid))
    return sum(sum(map(int, stat.split()[11:13])) for stat in stats) / os.sysconf("SC_CLK_TCK")


def megabytes(pid):
    """The resident memory of a process and its descendants; shared pages count for each."""
    return sum(int(proc.status(each)["VmRSS"].split()[0]) for each in family(pid)) / 1024


def spread(values, form=".2f"):
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"
