"""One thread in uninterruptible sleep, beside one that works."""

import ctypes
import sys
import threading


def py_stuck():
    ctypes.CDLL(sys.argv[1]).c_stuck()


def py_busy():
    while True:
        pass


threading.Thread(target=py_stuck).start()
py_busy()
