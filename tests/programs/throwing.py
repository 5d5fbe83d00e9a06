"""Generators that are resumed or thrown into from C, coroutines, and a class's __init__."""

import ctypes
import functools
import os
import sys

library = ctypes.PyDLL(sys.argv[1])
Callback = ctypes.PYFUNCTYPE(None)


def on_next():
    library.c_leaf()


def on_throw():
    library.c_leaf()


def inner():
    while True:
        try:
            yield
        except KeyError:
            on_throw()
        else:
            on_next()


def middle():
    yield from inner()


def outer():
    yield from middle()


class Thing:
    def __init__(self):
        library.c_leaf()


async def awaited():
    library.c_leaf()


async def awaiting():
    await awaited()


def build():
    Thing()


def drive():
    for _ in awaiting().__await__():
        pass


def main():
    if sys.argv[2:] == ["monitored"]:
        sys.setprofile(lambda *_: None)
    chain = outer()
    next(chain)
    resume = Callback(functools.partial(next, chain))
    throw = Callback(functools.partial(chain.throw, KeyError))
    for turn in range(1 << 30):
        library.c_middle(resume)
        library.c_middle(throw)
        build()
        drive()
        if turn == 20:  # by now the calls are specialised
            os.write(1, b"ready\n")


main()
