"""Random recordings and filters, and their true figures, counted without gdbprof's analysis."""

import dataclasses
import random
from collections import Counter, defaultdict
from typing import NamedTuple

from gdbprof.model.frames import WAITING_FOR_CPU, Kind, Merge, NativeStack, PythonStack, Quality
from gdbprof.model.samples import Gil, Process, RunFacts, Span, State, Status, Thread
from gdbprof.recording.writer import RecordingWriter
from tests.recordings import ASLEEP, HOLDING, RELEASED, WAITING, c, plumbing, py

SECONDS = 6  # of each recording
LIBRARY = "/venv/lib/python3.11/site-packages/orm"
# Each frame, with the file that reports must show for it.
FILES = {
    py("index", 3, "/srv/blog/views.py", first_line=2): "blog/views.py",
    py("index", 4, "/srv/blog/views.py", first_line=2): "blog/views.py",
    py("index", 3, "/srv/store/views.py", first_line=2): "store/views.py",
    py("price", 9, first_line=8): "app.py",
    py("query", 70, f"{LIBRARY}/query.py"): "orm/query.py",
    c("scan", 12, "/build/scan.c", f"{LIBRARY}/fast.so"): "scan.c",
}
IDLE = py("serve", 2), py("_worker", 81, "/usr/lib/python3.11/concurrent/futures/thread.py")
STATUSES = (
    *(HOLDING, HOLDING, RELEASED, WAITING, ASLEEP),
    *(Status(gil=gil, waits_for_cpu=True) for gil in (Gil.HELD, Gil.NEITHER)),
)


class Drawn(NamedTuple):
    time: float  # on the axis of --from and --to
    seconds: float
    thread: Thread
    status: Status
    route: str
    frames: list
    recording: object


STATES = {
    "--idle": lambda status: True,
    "--no-idle": lambda status: status.state is State.RUNNING,
    "--cpu": lambda status: status.state is State.RUNNING and not status.waits_for_cpu,
    "--gil": lambda status: status.gil is Gil.HELD,
}
FILTERS = {
    "--thread worker": lambda sample: sample.thread.name == "worker",
    "--process 200": lambda sample: sample.thread.process.pid == 200,
    "--label route=/a": lambda sample: sample.route == "/a",
    "--frame ^price": lambda sample: any(frame.name == "price" for frame in sample.frames),
    "--without-frame scan": lambda sample: all(frame.name != "scan" for frame in sample.frames),
    "--from 1.52": lambda sample: sample.time >= 1.52,
    "--to 4.52": lambda sample: sample.time < 4.52,
}


class Case:
    """One recording, the ranks of a job at several rates, or the files of a rotated run."""

    def __init__(self, folder, seed, with_idle=False):
        """`with_idle` adds a pool's idle thread, which the true figures know nothing of."""
        self._with_idle = with_idle
        self._chance = chance = random.Random(seed)
        kind, drawn, self.paths = ("one", "job", "rotated")[seed % 3], [], []
        for number in range(1 if kind == "one" else chance.randint(2, 3)):
            facts = RunFacts(20, 1e9, SECONDS, idle=True, complete=True)
            if kind == "job":
                facts = dataclasses.replace(facts, rate=chance.choice([20, 30, 50]), rank=number)
            elif kind == "rotated":
                facts = dataclasses.replace(facts, started=1e9 + SECONDS * number, piece=number + 1)
            self.paths.append(folder / f"run-{number}.gdbprof")
            drawn += self._write(self.paths[-1], facts)
        self.state, filters = chance.choice(list(STATES)), chance.sample(list(FILTERS), seed % 4)
        self.flags = " ".join([self.state, *filters]).split()
        self.in_scope = [each for each in drawn if all(FILTERS[flag](each) for flag in filters)]
        self.selected = [each for each in self.in_scope if STATES[self.state](each.status)]
        self.seconds = sum(each.seconds for each in self.selected)
        end = 4.52 if "--to" in self.flags else SECONDS * (len(self.paths) if facts.piece else 1)
        self.duration = end - 1.52 * ("--from" in self.flags)

    def _write(self, path, facts):
        chance, writer, drawn = self._chance, RecordingWriter(path, facts), []
        first, second = Process(100, "python app.py"), Process(200, "python app.py")
        threads = Thread(first, 100, "main"), Thread(first, 101, "worker"), Thread(second, 200, "x")
        # Each begins in Python, or it would be taken for a native worker. One passes every filter.
        python = [frame for frame in FILES if frame.kind is Kind.PYTHON]
        stacks = [python] + [
            [chance.choice(python), *chance.choices(list(FILES), k=chance.randrange(5))]
            for _ in range(11)
        ]
        tick, ticks, due = 0, 0, round(SECONDS * facts.rate)
        while tick < due:
            weight, time = min(chance.choice([1, 1, 1, 2, 5]), due - tick), tick / facts.rate + 1e-3
            for thread in threads:
                frames, status = chance.choice(stacks), chance.choice(STATUSES)
                route = chance.choice(["", "/a", "/b"])
                spans = (Span((("route", route),), int(time) * 10**6),) if route else ()
                stack = plumbing(), *frames, *[WAITING_FOR_CPU] * status.waits_for_cpu
                merge = writer.merge_id(Merge(stack, Quality.EXACT), NativeStack(), PythonStack())
                ids = writer.thread_id(thread), writer.status_id(status, spans=spans), merge
                writer.add_sample(time, tick, *ids, weight=weight)
                when = facts.started - 1e9 + time
                drawn.append(Drawn(when, weight / facts.rate, thread, status, route, frames, path))
            if self._with_idle:
                merge = writer.merge_id(Merge(IDLE, Quality.EXACT), NativeStack(), PythonStack())
                ids = writer.thread_id(Thread(first, 102, "pool")), writer.status_id(ASLEEP), merge
                writer.add_sample(time, tick, *ids, weight=weight)
            tick, ticks = tick + weight, ticks + 1
        writer.commit(dataclasses.replace(facts, ticks=ticks, missed=due - ticks))
        writer.close()
        return drawn

    def functions(self):
        """By `name (file)`: the seconds of "own" and "total", and the CPU wait in each."""
        found = defaultdict(Counter)
        for sample in self.selected:
            names = [f"{frame.name} ({FILES[frame]})" for frame in sample.frames]
            for measure, some in ("own", names[-1:]), ("total", set(names)):
                for name in some:
                    found[name][measure] += sample.seconds
                    found[name][f"{measure} wait"] += sample.seconds * sample.status.waits_for_cpu
        return found

    def my_lines(self):
        """By `file:line`: its "seconds", and those in which it waited for a CPU or the GIL."""
        found = defaultdict(Counter)
        for sample in self.in_scope:
            waits_for_gil = sample.status.gil is Gil.WAITING
            mine = [f for f in sample.frames if f.kind is Kind.PYTHON and f.file.startswith("/srv")]
            is_counted = waits_for_gil and self.state == "--no-idle"
            if mine and (is_counted or STATES[self.state](sample.status)):
                line = found[f"{FILES[mine[-1]]}:{mine[-1].line}"]
                line["seconds"] += sample.seconds
                line["cpu_wait"] += sample.seconds * sample.status.waits_for_cpu
                line["gil_wait"] += sample.seconds * waits_for_gil
        return found

    def cpu_wait(self):
        running = [each for each in self.in_scope if each.status.state is State.RUNNING]
        waiting = sum(each.seconds for each in running if each.status.waits_for_cpu)
        return waiting / sum(each.seconds for each in running) if waiting else 0.0
