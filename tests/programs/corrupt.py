"""corrupt.py cycle|wild: damage the link from one frame to its caller, and work on below it.

For Python 3.9, whose frame objects have f_back just after the header.
"""

import ctypes
import os
import sys


def leaf(link, value):
    link.value = value
    os.write(1, b"ready\n")
    while True:
        pass


def middle():
    frame = sys._getframe()
    link = ctypes.c_size_t.from_address(id(frame) + 24)
    assert link.value == id(frame.f_back)
    leaf(link, id(frame) if sys.argv[1] == "cycle" else 0xDEAD0000)


middle()
