"""What looking up waits adds to the CPU time of `record --idle`. docs/evidence.md has the results.

    python -m benchmarks.waits [ROUNDS]

The target has 100 sleeping threads: a fifth each wait for a lock, a queue, an event, a socket and a
timer. Either they sleep through the run, or each wakes that often and begins a new wait. A
machine's speed drifts, so one recorder with the look-up and one without run at the same time, each
on a target of its own. The CPU time is that of the controller, the probe and gdb, with a warm cache
of symbols, and is divided by the ticks that were delivered.
"""

import os
import queue
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.targets import family, program, running, spread
from gdbprof.pipeline.options import Options
from gdbprof.session.session import Session

THREADS, SECONDS, RATE = 100, 5, 20
SLEEPS = {"never": 9999, "every 2 s": 2, "twice a second": 0.5}
held, jobs, done = threading.Lock(), queue.Queue(), threading.Event()


def sleepers(seconds):
    server = socket.create_server(("127.0.0.1", 0), backlog=THREADS)
    held.acquire()

    def sleep(number):
        connection = socket.create_connection(server.getsockname(), timeout=seconds)
        wait = (
            lambda: held.acquire(timeout=seconds),
            lambda: jobs.get(timeout=seconds),
            lambda: done.wait(seconds),
            lambda: connection.recv(1),
            lambda: time.sleep(seconds),
        )[number % 5]
        time.sleep(min(seconds, 1) * number / THREADS)
        while True:
            try:
                wait()
            except (queue.Empty, TimeoutError):
                continue

    for number in range(THREADS):
        threading.Thread(target=sleep, args=(number,), daemon=True).start()
    time.sleep(1.2)
    print("ready", flush=True)
    sys.stdin.read()


def cpu_seconds(target):
    """Of this process and its children other than the target, to the nanosecond."""
    pids = set(family(os.getpid())) - {target}
    files = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in files) / 1e9


def record(seconds, causes):
    """Print the milliseconds of CPU time that a tick takes."""
    readings = []

    def look():
        if session.facts.duration > SECONDS and not readings:
            readings.append((cpu_seconds(target.pid), session.facts.ticks))
            session.stop()

    with (
        tempfile.TemporaryDirectory() as folder,
        program(*itself("sleepers", seconds)) as target,
        Session(
            target.pid, Path(folder, "run.gdbprof"), Options(RATE, idle=True, causes=causes)
        ) as session,
    ):
        before = cpu_seconds(target.pid)
        session.run(look)
    ((after, ticks),) = readings
    print(1000 * (after - before) / ticks)


def itself(*arguments):
    return "-m", "benchmarks.waits", *arguments


def pair(seconds):
    with (
        running([sys.executable, *itself("without", seconds)]) as without,
        running([sys.executable, *itself("with", seconds)]) as with_it,
    ):
        return float(without.stdout.read()), float(with_it.stdout.read())


def main(rounds):
    print("| threads wake | without, ms a tick | with, ms a tick | added |\n|---|---|---|---|")
    pair(1)  # fills the cache of symbols
    for words, seconds in SLEEPS.items():
        pairs = [pair(seconds) for _ in range(rounds)]
        added = [with_it / without - 1 for without, with_it in pairs]
        cells = [spread(column) for column in zip(*pairs, strict=True)]
        print("|", " | ".join([words, *cells, spread(added, "+.0%")]), "|", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["sleepers"]:
        sleepers(float(sys.argv[2]))
    elif sys.argv[1:2] in (["with"], ["without"]):
        record(float(sys.argv[2]), causes=sys.argv[1] == "with")
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 5)
