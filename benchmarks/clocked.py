"""Programs that know their true shares by their own clocks: `python clocked.py NAME LIBRARY`.

Each prints `ready`, works until its stdin closes, and prints each function's seconds as JSON.
"""

import ctypes
import json
import os
import random
import select
import sys
import threading
from collections import Counter
from time import perf_counter, sleep

TICK = 0.01
seconds = Counter()
library = ctypes.CDLL(sys.argv[2])


def spin(name, until):
    start = perf_counter()
    while perf_counter() < until:
        pass
    seconds[name] += perf_counter() - start


def py_large(until):
    spin("py_large", until)


def py_medium(until):
    spin("py_medium", until)


def py_small(until):
    spin("py_small", until)


@ctypes.CFUNCTYPE(None)
def py_callback():
    spin("py_callback", after(0.008))


def call_c_leaf():
    library.c_leaf(ctypes.c_double(about(0.012)))


def call_c_released():
    library.c_released(ctypes.c_double(about(0.02)))


def about(span):
    return span * random.uniform(0.5, 1.5)


def after(span):
    return perf_counter() + about(span)


def python():
    py_large(after(0.012))
    py_medium(after(0.006))
    py_small(after(0.002))


def c():
    library.c_driver(ctypes.c_double(about(0.03)))


def mixed():
    py_large(after(0.02))
    call_c_leaf()
    library.c_caller(py_callback)


def threaded():
    py_large(after(0.02))


def worker():
    while True:
        call_c_released()
        sleep(about(0.03))


def periodic():
    start = perf_counter() // TICK * TICK
    py_medium(start + 0.3 * TICK)
    py_large(start + TICK)


def main(name):
    if name == "threaded":
        threading.Thread(target=worker, daemon=True).start()
        library.start_native_thread()
    print("ready", flush=True)
    while not select.select([0], [], [], 0)[0]:
        for _ in range(10):
            globals()[name]()
    for function in "c_short", "c_long", "c_leaf", "c_released", "c_thread":
        seconds[function] = ctypes.c_double.in_dll(library, f"{function}_seconds").value
    print(json.dumps(+seconds), flush=True)
    os._exit(0)


main(sys.argv[1])
