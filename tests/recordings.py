"""Build small recordings with known contents, through the real writer."""

import dataclasses

from gdbprof.frames import Frame, Kind, Merge, NativeStack, PythonStack, Quality
from gdbprof.recording.writer import RecordingWriter
from gdbprof.samples import Gil, Process, RunFacts, State, Status, Thread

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
    ):
        """Add a sample at each of `count` ticks: from `tick` on, or else after the last one."""
        writer = self.writer
        native, python = evidence or (NativeStack(), PythonStack())
        merge = writer.merge_id(Merge(tuple(stack), quality, reason), native, python)
        ids = writer.thread_id(thread), writer.status_id(status), merge
        first = self.ticks if tick is None else tick
        for each in range(first, first + count):
            writer.add_sample(each / self.facts.rate, each, *ids, pause)
        self.ticks = max(self.ticks, first + count)
        return merge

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
