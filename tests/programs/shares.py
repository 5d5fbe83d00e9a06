"""Programs that clock their own `part_*` functions: `python shares.py SCENE [DEPTH]`.

Each prints `ready`, works until its stdin closes, and prints the seconds of each part as JSON, by
the wall clock and, where that is not too costly to read, by its thread's CPU clock. Any input
resets both clocks.
"""

import hashlib
import json
import mmap
import os
import random
import select
import sys
import threading
from collections import Counter
from time import perf_counter, sleep, thread_time

wall, cpu = Counter(), Counter()
DEPTH = int(sys.argv[2]) if sys.argv[2:] else 20000
DATA = bytes(200000)


def cycle(*parts):
    """For parts that take microseconds."""
    spent = [0.0] * len(parts)
    numbered = list(enumerate(parts))
    for _ in range(200):
        for number, part in numbered:
            start = perf_counter()
            part()
            spent[number] += perf_counter() - start
    for number, part in numbered:
        wall[part.__name__] += spent[number]


def timed(*parts):
    for part in parts:
        used, start = thread_time(), perf_counter()
        part()
        seconds, used = perf_counter() - start, thread_time() - used
        wall[part.__name__] += seconds
        cpu[part.__name__] += used


def count(limit):
    for _ in range(limit):
        pass


def spin(seconds):
    end = perf_counter() + seconds
    while perf_counter() < end:
        pass


def in_threads(*parts):
    def repeat(part):
        while True:
            timed(part)

    for part in parts:
        threading.Thread(target=repeat, args=(part,), daemon=True).start()
    return lambda: sleep(0.1)


def part_compute():
    count(400)


def syscalls():
    def part_count():
        count(100)

    def part_ask():
        os.getppid()

    return lambda: cycle(part_count, part_ask)


def faults():
    page = mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE)

    def part_touch():
        page[0] = 1

    def part_discard():
        page.madvise(mmap.MADV_DONTNEED)

    return lambda: cycle(part_compute, part_touch, part_compute, part_discard)


def sleeps():
    def part_burst():
        count(3000)

    def part_blink():
        sleep(0.00005)

    def part_stretch():
        count(20000)

    def part_nap():
        sleep(0.001)

    return lambda: timed(*[part_burst, part_blink] * 4, part_stretch, part_nap)


def pipes():
    (questions, asking), (answers, answering) = os.pipe(), os.pipe()
    if not os.fork():
        os.close(asking)
        while os.read(questions, 1):
            os.write(answering, b"!")
        os._exit(0)

    def part_send():
        os.write(asking, b"?")

    def part_receive():
        os.read(answers, 1)

    return lambda: cycle(part_compute, part_send, part_receive)


def deep(seconds=0.25):
    def part_at_depth():
        spin(seconds * random.uniform(0.5, 1.5))

    def part_at_top():
        spin(seconds * random.uniform(0.5, 1.5))

    def descend(levels):
        return descend(levels - 1) if levels else timed(part_at_depth)

    sys.setrecursionlimit(DEPTH + 100)
    return lambda: (descend(DEPTH), timed(part_at_top))


def diving():
    return deep(0.004)


def periodic(period=0.01):
    """A sampler whose ticks are evenly spaced meets the same few phases in every cycle."""

    def part_early():
        while perf_counter() % period < 0.3 * period:
            pass

    def part_late():
        while perf_counter() % period >= 0.3 * period:
            pass

    return lambda: timed(part_early, part_late)


def gil():
    def part_first():
        count(100000)

    def part_second():
        count(100000)

    def part_yielding():
        count(30000)
        sleep(0.0001)

    return in_threads(part_first, part_second, part_yielding)


def crowd():
    def part_steady():
        hashlib.sha256(DATA)

    def part_fitful():
        hashlib.sha256(DATA)
        sleep(0.002)

    def part_polling():
        sleep(0.003)

    return in_threads(*[part_steady] * 3, *[part_fitful] * 3, *[part_polling] * 2)


def main():
    step = globals()[sys.argv[1]]()
    print("ready", flush=True)
    while True:
        step()
        if select.select([0], [], [], 0)[0]:
            if not os.read(0, 100):
                break
            wall.clear()
            cpu.clear()
    print(json.dumps({"wall": wall, "cpu": cpu}), flush=True)
    os._exit(0)


main()
