"""The programs that benchmarks/performance.py profiles. Each prints a line when it is steady."""

import sys
import threading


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


globals()[sys.argv[1]](*sys.argv[2:])
