"""Build small recordings with known contents, through the real writer."""

import contextlib
import dataclasses
import io

from gdbprof.cli.main import gdbprof
from gdbprof.model.frames import (
    Frame,
    Kind,
    Merge,
    NativeStack,
    PythonStack,
    Quality,
    Reason,
    marker,
)
from gdbprof.model.samples import NO_TRAITS, Gil, Process, RunFacts, State, Status, Thread
from gdbprof.model.sources import SourceFile, digest_of
from gdbprof.recording.writer import RecordingWriter

PROCESS = Process(100, "python app.py", python="3.11.7")
MAIN = Thread(PROCESS, 100, "MainThread")
WORKER = Thread(PROCESS, 101, "worker-1")

HOLDING = Status(gil=Gil.HELD)
RELEASED = Status(gil=Gil.NEITHER)
WAITING = Status(State.SLEEPING, "futex", Gil.WAITING)
ASLEEP = Status(State.SLEEPING, "poll", Gil.NEITHER)
SUSPENDED = Status(State.SUSPENDED)


def py(name, line=1, file="/srv/app.py", **more):
    return Frame(Kind.PYTHON, name, file, line, **more)


def c(name, line=1, file="/build/ext.c", library="/srv/ext.so", **more):
    return Frame(Kind.NATIVE, name, file, line, library=library, **more)


def plumbing(name="_PyEval_EvalFrameDefault"):
    return Frame(Kind.NATIVE, name, library="/usr/lib/libpython3.11.so.1.0", plumbing=True)


class Builder:
    """`with Builder(path, rate=20) as run: run.add([py("main"), c("spin")], count=30)`"""

    def __init__(self, path, rate=20, **facts):
        self.path = path
        self.facts = RunFacts(rate=rate, **facts)
        self.writer = RecordingWriter(path, self.facts)
        self.ticks = 0

    def add(
        self,
        stack,
        count=1,
        thread=MAIN,
        status=HOLDING,
        quality=Quality.EXACT,
        reason=None,
        tick=None,
        pause=0.0005,
        evidence=None,
        traits=NO_TRAITS,
        spans=(),
        cause=None,
        locks=(),
    ):
        """Add a sample at each of `count` ticks: from `tick` on, or else after the last one."""
        writer = self.writer
        native, python = evidence or (NativeStack(), PythonStack())
        merge = writer.merge_id(Merge(tuple(stack), quality, reason), native, python)
        ids = writer.thread_id(thread), writer.status_id(status, traits, spans, cause, locks), merge
        first = self.ticks if tick is None else tick
        for each in range(first, first + count):
            writer.add_sample(each / self.facts.rate, each, *ids, pause)
        self.ticks = max(self.ticks, first + count)
        return merge

    def keep(self, file, text):
        """As `record --source` does."""
        self.writer.add_source(SourceFile(file, file, digest_of(text.encode()), text))

    def commit(self, complete=False):
        duration = self.ticks / self.facts.rate
        self.writer.commit(
            dataclasses.replace(self.facts, ticks=self.ticks, duration=duration, complete=complete)
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.commit(complete=True)
        self.writer.close()


def recording_of(path, counts, **facts):
    """A recording of one thread, from a mapping of stacks (tuples of frames) to sample counts."""
    with Builder(path, **facts) as run:
        for stack, count in counts.items():
            run.add(stack, count)
    return path


HOSTILE_NAMES = (
    "</script><img src=x onerror=\"document.title='pwned'\">",
    "<!--<script>]]>{title}&amp;",
    "\x1b]0;pwned\x07\x1b[2J\x9b31m",
    "[bold red]markup[/nope]",
    "semi;colon 99\nnew\rline\u2028\x00",
    "astral_\U0001f40d_\u202e_\ufffe",
)


_APP_LINES = {
    9: "def load():",
    10: "    rows = read('</script><img src=x>')",
    11: "    return list(rows)",
    14: "def callback(x):",
    15: "    return x * x  # the hottest",
    18: "def solve():",
    20: "    c_solve(callback)",
    28: "def main():",
    30: "    load(), solve()",
    39: "def archive():",
    40: "    zlib.compress(data)",
    49: "def nap():",
    50: "    poll()",
}
APP = "".join(_APP_LINES.get(number, "") + "\n" for number in range(1, 51))


def mixed_run(path, **facts):
    """200 running samples in 8 s: `load` for 2 s, then `solve` through C and back into Python.

    A worker compresses without the GIL for 2 s, waits for it for 1 s, and then sleeps.
    """
    main = [plumbing("Py_RunMain"), py("main", 30, first_line=28)]
    solve = [*main, py("solve", 20, first_line=18), plumbing(), c("c_solve", 44)]
    worker = [py("run", 975, "/usr/lib/python3.11/threading.py"), py("archive", 40)]
    with Builder(path, **facts) as run:
        run.keep("/srv/app.py", APP)
        run.add([*main, py("load", 10, first_line=9)], 30)
        run.add([*main, py("load", 11, first_line=9)], 10)
        run.add([*solve, plumbing(), py("callback", 15, first_line=14)], 80)
        run.add([*solve, c("kernel", 7)], 36)
        gap = [*main, marker("gap"), c("dgemm", 0, "", "/lib/libblas.so")]
        run.add(gap, 4, quality=Quality.PARTIAL, reason=Reason.NO_UNWIND_DATA)
        run.add([*worker, c("deflate", 0, "", "/lib/libz.so.1")], 40, WORKER, RELEASED, tick=0)
        run.add(worker, 20, WORKER, WAITING, tick=40, pause=0)
        run.add([*worker, py("nap", 50)], 100, WORKER, ASLEEP, tick=60, pause=0)
    return path


def report(*arguments):
    """Run `gdbprof report` in this process, and give what it printed on stdout and stderr."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.TextIOWrapper(io.BytesIO(), "utf-8")
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        gdbprof(["report", *map(str, arguments)], standalone_mode=False)
    return tuple(stream.detach().getvalue().decode() for stream in (out, err))


def raw_counts(path, *arguments):
    """What `report -f raw` gives for a recording, as a mapping from stack to count."""
    output = path.with_suffix(".txt")
    report(path, "-o", output, *arguments)
    counts = {}
    for line in output.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        counts[stack] = counts.get(stack, 0) + int(count)
    return counts
