"""A thread for each function that is named: py_outer > c_middle > py_callback > that function.

scenes.py LIBRARY SECONDS FUNCTION...
"""

import ctypes
import sys
import threading
import time

library = ctypes.CDLL(sys.argv[1])
BUSY = "c_busy", "c_clocks"


def py_outer(name):
    function = getattr(library, name)

    @ctypes.CFUNCTYPE(None)
    def py_callback():
        function()

    while True:
        library.c_middle(py_callback)


def is_settled(thread):
    with open("/proc/self/task/%d/syscall" % thread.native_id) as stream:
        number, *arguments = stream.read().split()
    return number != "running" and (number != "98" or int(arguments[1], 16) != 0x89)  # the GIL


for name in sys.argv[3:]:
    thread = threading.Thread(target=py_outer, args=[name], name=name, daemon=True)
    thread.start()
    while name not in BUSY and not is_settled(thread):
        time.sleep(0.01)
print("ready", flush=True)
time.sleep(float(sys.argv[2]))
