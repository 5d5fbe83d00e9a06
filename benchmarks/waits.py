"""What looking up waits adds to the CPU time of `record --idle`. docs/evidence.md has the results.

    python -m benchmarks.waits [ROUNDS]

The target has 100 sleeping threads: a fifth each wait for a lock, a queue, an event, a socket and a
timer. Either they sleep through the run, or each wakes that often and begins a new wait. Runs with
and without the look-up take turns. The CPU time is that of the controller, the probe and gdb, from
the first tick of a warm cache, and is divided by the ticks that were delivered.
"""

import os
import queue
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.targets import family, program, spread
from gdbprof.session.options import Options
from gdbprof.session.session import Session

THREADS, SECONDS, RATE = 100, 4, 20
SLEEPS = {"never": 9999, "once a second": 1, "five times a second": 0.2}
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


def milliseconds_a_tick(pid, causes, path):
    options, readings = Options(rate=RATE, idle=True, causes=causes), []

    def look():
        facts = session.facts
        if facts.ticks and (not readings or facts.duration > SECONDS):
            readings.append((cpu_seconds(pid), facts.ticks))
        if len(readings) > 1:
            session.stop()

    with Session(pid, path, options) as session:
        before = cpu_seconds(pid)
        session.run(look)
    after, ticks = readings[1]
    return 1000 * (after - before) / ticks


def main(rounds):
    print("| threads wake | without, ms a tick | with, ms a tick | added |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.gdbprof")
        for words, seconds in SLEEPS.items():
            with program("-m", "benchmarks.waits", "sleepers", seconds) as target:
                milliseconds_a_tick(target.pid, True, path)  # fills the cache of symbols
                pairs = [
                    [milliseconds_a_tick(target.pid, causes, path) for causes in (False, True)]
                    for _ in range(rounds)
                ]
            added = [with_it / without - 1 for without, with_it in pairs]
            cells = [spread(column) for column in zip(*pairs, strict=True)]
            print("|", " | ".join([words, *cells, spread(added, "+.0%")]), "|", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["sleepers"]:
        sleepers(float(sys.argv[2]))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 5)
