"""Work for two profilers to look at: `crosschecked.py plain|mixed|native LIBRARY [SECONDS]`."""

import ctypes
import sys
import time

library = ctypes.CDLL(sys.argv[2])


class Job(object):
    def heavy(self):
        for _ in range(30000):
            pass


def light():
    for _ in range(10000):
        pass


def in_c():
    library.crunch(300000)


def main(kind):
    end = time.time() + float(sys.argv[3] if sys.argv[3:] else 600)
    if kind == "native":
        library.start_thread_that_crunches()
    sys.stdout.write("ready\n")
    sys.stdout.flush()
    while time.time() < end:
        if kind == "native":
            time.sleep(end - time.time())
            break
        Job().heavy()
        light()
        if kind == "mixed":
            in_c()


main(sys.argv[1])
