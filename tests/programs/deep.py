"""deep.py LIBRARY DEPTH BOUNCES: recurse in Python, then through C, then work for ever."""

import ctypes
import os
import sys
import threading

library = ctypes.PyDLL(sys.argv[1])
bounces = int(sys.argv[3])


def bottom():
    os.write(1, b"ready\n")
    while True:
        library.c_leaf()


@ctypes.PYFUNCTYPE(None)
def py_bounce():
    global bounces
    bounces -= 1
    library.c_middle(py_bounce) if bounces else bottom()


def descend(left):
    descend(left - 1) if left > 1 else library.c_middle(py_bounce)


def root():
    descend(int(sys.argv[2]))


sys.setrecursionlimit(1000000)
threading.stack_size(200 << 20)
threading.Thread(target=root).start()
