"""main > py_outer > c_middle > py_callback > c_leaf, for ever. Runs on every version."""

import ctypes
import os
import sys

library = ctypes.PyDLL(sys.argv[1])


@ctypes.PYFUNCTYPE(None)
def py_callback():
    library.c_leaf()


def py_outer():
    library.c_middle(py_callback)


def main():
    os.write(1, b"ready\n")
    while True:
        py_outer()


main()
