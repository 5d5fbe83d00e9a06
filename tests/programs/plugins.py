"""Load, call and unload two libraries in turn, at one address: FIRST SECOND ROUNDS [SHARED].

With SHARED, each is first written over that one file, and loaded from there.
"""

import _ctypes
import ctypes
import mmap
import os
import shutil
import sys


def use(path, name):
    if sys.argv[4:]:
        path = shutil.copyfile(path, sys.argv[4])
    library = ctypes.CDLL(path)
    function = getattr(library, name)
    function(ctypes.c_long(int(sys.argv[3])))
    _ctypes.dlclose(library._handle)
    return ctypes.cast(function, ctypes.c_void_p).value


def py_one():
    return use(sys.argv[1], "c_one")


def py_two():
    return use(sys.argv[2], "c_two")


count = int(os.environ.get("MAPPINGS", 0))
kept = [mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, 1 + 2 * (n % 2)) for n in range(count)]
assert any(py_one() == py_two() for _ in range(10))
print("ready", flush=True)
while True:
    py_one()
    py_two()
