"""Call a function of moments.cpp on each of many threads, which stop one instruction apart."""

import ctypes
import os
import sys
import threading

dlopen = ctypes.CDLL(None).dlopen  # ctypes itself would bind every symbol at once
dlopen.restype = ctypes.c_void_p
library = ctypes.CDLL(None, handle=dlopen(os.fsencode(sys.argv[1]), os.RTLD_LAZY))
function = getattr(library, sys.argv[2])


def main(steps):
    function(steps)


for steps in range(int(sys.argv[3])):
    threading.Thread(target=main, args=[steps], daemon=True).start()
    library.await_thread()
print("ready", flush=True)
sys.stdin.read()
