"""A thread that names itself, and says which id it has in its own pid namespace."""

import ctypes
import sys
import threading

PR_SET_NAME = 15


def py_worker():
    ctypes.CDLL(None).prctl(PR_SET_NAME, b"contained")
    library = ctypes.CDLL(sys.argv[1])
    print("ready", flush=True)
    print(threading.get_native_id(), flush=True)
    while True:
        getattr(library, sys.argv[2])(ctypes.c_long(10**6))


threading.Thread(target=py_worker, name="contained").start()
threading.Event().wait()
