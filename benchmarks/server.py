"""`report --waits` against a server's own timers. docs/evidence.md has the results.

    python -m benchmarks.server [RECORDING]

It runs benchmarks/store.py in gunicorn, with PostgreSQL and a payment service on loopback, and
records it during 20 s of requests. Reports exhaust the pool of connections from 5 s to 10 s, and
the payment service is slow from 12 s to 16 s. It needs PostgreSQL's programs, as Debian lays them
out. As root, it runs PostgreSQL as the user `postgres`.
"""

import collections
import contextlib
import http.server
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.targets import PROFILERS
from tests.live import machine

SECONDS = 20
# Each client's route, the seconds between which it asks, and its mean pause.
CLIENTS = [("item", 0, SECONDS, 0.1)] * 2 + [("sales", 5, 10, 0)] * 5
CLIENTS += [("reserve", 0, SECONDS, 0.08)] * 3 + [("checkout", 0, SECONDS, 0.1)] * 2
fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


@contextlib.contextmanager
def started(argv, ending=signal.SIGTERM, **options):
    with subprocess.Popen(list(map(str, argv)), **options) as process:
        try:
            yield process
        finally:
            process.send_signal(ending)


@contextlib.contextmanager
def postgresql():
    """Gives its port."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:
            shutil.chown(folder, options.setdefault("user", "postgres"))
        subprocess.run(
            [programs / "initdb", "-NUpostgres", "-Atrust", folder], check=True, **options
        )
        server = [programs / "postgres", "-D", folder, "-k", folder, "-h", "127.0.0.1", "-p", port]
        with started(server, signal.SIGINT, **options):
            yield port


class Payments(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    began = 0.0

    def do_GET(self):
        time.sleep(0.9 if 12 < time.monotonic() - self.began < 16 else 0.06)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


def client(site, route, begin, end, pause):
    timers = collections.Counter()
    time.sleep(begin)
    while time.monotonic() - Payments.began < end:
        timers.update(json.load(fetch(f"{site}/{route}")))
        time.sleep(random.uniform(0, 2 * pause))
    return timers


def record(recording):
    """Gives the site's own timers, and how the title of each one's wait begins."""
    packages = machine.packages(
        sys.executable, "django", "psycopg[binary,pool]", "requests", "gunicorn"
    )
    with contextlib.ExitStack() as held:
        port = held.enter_context(postgresql())
        payments = held.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Payments))
        threading.Thread(target=payments.serve_forever, daemon=True).start()
        listening = held.enter_context(socket.create_server(("127.0.0.1", 0)))
        site, outside = (f"127.0.0.1:{s.getsockname()[1]}" for s in (listening, payments.socket))
        # A package counts as installed, and not as the user's own, by the name of its folder.
        installed = Path(held.enter_context(tempfile.TemporaryDirectory()), "site-packages")
        installed.symlink_to(packages)
        environment = os.environ | {"PGPORT": str(port), "PGUSER": "postgres"}
        environment |= {"PAYMENTS": f"http://{outside}", "PYTHONPATH": str(installed)}
        gunicorn = [sys.executable, "-m", "gunicorn", "--threads", 16, "--log-level", "error"]
        gunicorn += ["-b", f"fd://{listening.fileno()}", "store:application"]
        where = {"cwd": Path(__file__).parent, "env": environment, "pass_fds": [listening.fileno()]}
        server = held.enter_context(started(gunicorn, **where))
        for route in "item", "checkout":  # these import modules, and open connections
            fetch(f"http://{site}/{route}").read()
        command = [
            PROFILERS["gdbprof"],
            "record",
            "-s",
            "--idle",
            "-o",
            recording,
            "-p",
            server.pid,
        ]
        recording.unlink(missing_ok=True)
        recorder = held.enter_context(started(command))
        while not recording.exists() and recorder.poll() is None:
            time.sleep(0.05)
        Payments.began = time.monotonic()
        with ThreadPoolExecutor(len(CLIENTS)) as clients:
            timers = clients.map(lambda each: client(f"http://{site}", *each), CLIENTS)
            return sum(timers, collections.Counter()), {
                "lock": "Lock `store.stock_lock`",
                "pool": "Condition `WaitingClient._cond`",
                "database": f"socket 127.0.0.1:{port} ",
                "outside": f"socket {outside} ",
            }


def main(recording):
    timers, titles = record(recording)
    report = [PROFILERS["gdbprof"], "report", "--waits", "--json", recording]
    objects = json.loads(subprocess.check_output(report))["answer"]["objects"]
    print("| wait | timers, s | `--waits`, s | difference |\n|---|--:|--:|--:|")
    for wait, title in titles.items():
        seconds = sum(each["seconds"] for each in objects if each["title"].startswith(title))
        print(
            f"| {wait} | {timers[wait]:.2f} | {seconds:.2f} | {seconds / timers[wait] - 1:+.1%} |"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else f"{scratch}/store.gdbprof").absolute())
