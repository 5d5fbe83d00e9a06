"""many_libraries.py LIBRARY COUNT keep|drop: load that many copies, and run `c_one` in each."""

import _ctypes
import ctypes
import itertools
import os
import shutil
import sys


def load(number):
    return ctypes.CDLL(shutil.copy(sys.argv[1], f"./copy{number}.so"))


def come_and_go():
    for number in itertools.count():
        library = load(number)
        library.c_one(ctypes.c_long(5_000_000))
        _ctypes.dlclose(library._handle)
        os.unlink(f"copy{number}.so")


kept = [load(-number) for number in range(1, int(sys.argv[2]) + 1)]
print("ready", flush=True)
if sys.argv[3] == "drop":
    come_and_go()
while True:
    kept[0].c_one(ctypes.c_long(1_000_000))
    kept[-1].c_one(ctypes.c_long(1_000_000))
