"""main > tour > py_callback > leaf, for ever."""

import ctypes
import os
import sys

dlopen = ctypes.CDLL(None).dlopen  # ctypes itself would bind every symbol at once
dlopen.restype = ctypes.c_void_p
library = ctypes.PyDLL(None, handle=dlopen(os.fsencode(sys.argv[1]), os.RTLD_LAZY))


@ctypes.PYFUNCTYPE(None)
def py_callback():
    library.leaf(1)


def main(tour, throws):
    tour(py_callback, throws)
    os.write(1, b"ready\n")
    os.read(0, 1)
    while True:
        tour(py_callback, throws)


main(library.tour, int(sys.argv[2]))
