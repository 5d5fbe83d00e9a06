"""The programs that benchmarks/performance.py profiles. Each prints a line when it is steady."""

import os
import signal
import sys
import threading
import time


def through_c(levels, innermost):
    return next(map(through_c, [levels - 1], [innermost])) if levels else innermost()


def spin():
    print("ready", flush=True)
    while True:
        pass


def nested(threads, levels):
    for _ in range(int(threads) - 1):
        arguments = int(levels), threading.Event().wait
        threading.Thread(target=through_c, args=arguments, daemon=True).start()
    through_c(int(levels), spin)


def scientific():
    import numpy
    import pandas
    import scipy.stats

    series = pandas.Series(numpy.random.default_rng(0).normal(size=300))
    print("ready", flush=True)
    while True:
        series.rolling(30).apply(lambda y: scipy.stats.linregress(numpy.arange(30), y)[0], raw=True)


def fork():
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)


def start_thread():
    thread = threading.Thread(target=int)
    thread.start()
    thread.join()


def take_signals():
    for _ in range(10):
        signal.raise_signal(signal.SIGUSR1)


def timed(event):
    """For each line of input, do 20 times 10 ms of work and an event, and print the time."""
    action = {"none": int, "fork": fork, "thread": start_thread, "signals": take_signals}[event]
    signal.signal(signal.SIGUSR1, lambda *_: None)
    print("ready", flush=True)
    for _ in sys.stdin:
        began = time.perf_counter()
        for _ in range(20):
            sum(range(500_000))
            action()
        print(time.perf_counter() - began, flush=True)


globals()[sys.argv[1]](*sys.argv[2:])
