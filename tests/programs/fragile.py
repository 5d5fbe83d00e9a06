"""Programs that a stop would harm: `python fragile.py SCENE`.

Each prints `ready`, works until its stdin closes, and prints how many of its calls were cut short.
"""

import ctypes
import os
import random
import select
import struct
import sys
import time

libc = ctypes.CDLL(None)


def work(seconds):
    end = time.perf_counter() + random.uniform(0, 2 * seconds)
    while time.perf_counter() < end:
        pass


def writing():
    """A write to a full pipe returns a short count."""
    source, sink = os.pipe()
    if not os.fork():
        os.close(sink)
        while os.read(source, 4096):
            pass
        os._exit(0)
    line = bytes(1 << 20)
    return lambda: os.write(sink, line) != len(line)


def polling():
    """epoll_wait fails with EINTR, and C code may not try again."""
    poller, events = select.epoll(), ctypes.create_string_buffer(64)
    return lambda: libc.epoll_wait(poller.fileno(), events, 1, 1) < 0


def napping():
    """A relative sleep goes on through restart_syscall, which few seccomp filters allow."""
    return lambda: libc.nanosleep(struct.pack("ll", 0, 500_000), None) < 0


def main():
    call, cut = globals()[sys.argv[1]](), 0
    print("ready", flush=True)
    while not select.select([0], [], [], 0)[0]:
        cut += call()
        work(0.001)
    print(cut)


main()
