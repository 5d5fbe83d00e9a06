"""A worker of multiprocessing's spins, while its parent waits. Runs on every version."""

import multiprocessing
import os


def work():
    os.write(1, b"ready\n")
    while True:
        pass


def start_worker():
    context = getattr(multiprocessing, "get_context", lambda _: multiprocessing)("fork")
    worker = context.Process(target=work)
    worker.start()
    return worker


start_worker().join()
