"""Grows in several ways by turns, and prints how many resident bytes each way added.

`leaks.py SCENE ROUNDS LIBRARY` begins after a line on stdin, and stays until stdin is closed.
"""

import ctypes
import json
import mmap
import os
import sys
import threading
import time
from collections import Counter

MB = 1 << 20
CACHE, KEPT = {}, []
library = ctypes.CDLL(sys.argv[3])


class Order:
    def __init__(self, number):
        self.number, self.note = number, f"order {number}"


def leak_objects():
    for number in range(len(CACHE), len(CACHE) + 10_000):
        CACHE[number] = Order(number)


def leak_cpp():
    library.open_sessions(ctypes.c_long(10_000))


def leak_huge_pages():
    """As numpy does for a large array, where the kernel has transparent huge pages."""
    pages = mmap.mmap(-1, 8 * MB + 40_960, flags=mmap.MAP_PRIVATE)
    if os.path.exists("/sys/kernel/mm/transparent_hugepage"):
        pages.madvise(mmap.MADV_HUGEPAGE)
    ctypes.memset(ctypes.addressof(ctypes.c_char.from_buffer(pages)), 1, len(pages))
    KEPT.append(pages)


def leak_numpy():
    KEPT.append(numpy.ones(1_000_000))


def leak_fragments():
    """Nearly all is freed, but the few survivors keep the allocator's arenas resident."""
    KEPT.extend([Order(number) for number in range(20_000)][::40])


def leak_by_reading():
    """The kernel touches these pages, within a system call."""
    with open("/dev/zero", "rb", buffering=0) as zeros:
        KEPT.append(zeros.read(3 * MB))


def leak_bytes():
    KEPT.append(b"t" * (3 * MB))


def make_temporary():
    return len(b"x" * (40 * MB))


def compute():
    return sum(range(300_000))


def nap():
    time.sleep(0.01)


def copy_inherited():
    """Counting references writes to each object, so a forked worker copies the pages."""
    for _ in INHERITED.pop():
        pass


def resident():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * mmap.PAGESIZE


def private():
    with open("/proc/self/smaps_rollup") as sizes:
        return next(int(line.split()[1]) * 1024 for line in sizes if "Private_Dirty" in line)


def grow(parts, measure=resident):
    added = Counter()
    for _ in range(ROUNDS):
        for part in parts:
            before = measure()
            part()
            added[part.__name__] += measure() - before
    print(json.dumps(added), flush=True)


def begin():
    print("ready", os.getpid(), flush=True)
    sys.stdin.readline()


def beside_a_busy_thread():
    def spin():
        while not done:
            hashlib.sha256(block).digest()

    import hashlib

    done, block = False, bytes(MB)
    spinner = threading.Thread(target=spin)
    worker = threading.Thread(target=lambda: (begin(), grow([leak_bytes, nap])))
    spinner.start(), worker.start(), worker.join()
    done = True


SCENE, ROUNDS = sys.argv[1], int(sys.argv[2])
if SCENE == "threads":
    beside_a_busy_thread()
elif SCENE == "forked":
    BATCHES = [[str(number) * 20 for number in range(20_000)] for _ in range(ROUNDS)]
    INHERITED = list(BATCHES)
    if os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    begin()
    grow([copy_inherited, leak_cpp, compute], private)
else:
    if SCENE == "numpy":
        import numpy
    begin()
    grow(
        {
            "mixed": [leak_objects, leak_huge_pages, leak_cpp, make_temporary, compute],
            "numpy": [leak_objects, leak_numpy, leak_cpp, make_temporary, compute],
            "fragments": [leak_fragments, leak_by_reading, compute],
            "bursts": [leak_bytes, nap],
        }[SCENE]
    )
sys.stdin.read()
