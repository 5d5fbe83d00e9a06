"""Two threads and a child that wait for good, and with `busy` a third thread that computes."""

import os
import queue
import sys
import threading


def consume(jobs, limit):
    names = [1, 2]
    return jobs.get(), names


def compute():
    threading.Event().set()
    os.write(1, b"ready\n")
    while True:
        sum(range(1000))


def main():
    if not os.fork():
        os.read(0, 1)
        os._exit(0)
    threading.Thread(target=consume, args=(queue.Queue(), 7), name="consumer", daemon=True).start()
    if "busy" in sys.argv:
        threading.Thread(target=compute, name="busy", daemon=True).start()
    else:
        os.write(1, b"ready\n")
    os.read(0, 1)


main()
