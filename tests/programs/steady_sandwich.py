"""Like sandwich.py, but the callback never returns, so even a single look finds c_middle."""

import ctypes
import os
import sys

library = ctypes.PyDLL(sys.argv[1])


@ctypes.PYFUNCTYPE(None)
def py_callback():
    os.write(1, b"ready\n")
    while True:
        library.c_leaf()


def py_outer():
    library.c_middle(py_callback)


py_outer()
