"""crashing.py LIBRARY FUNCTION: a thread that lives for a moment calls it."""

import ctypes
import signal
import sys
import threading


def handle(name):
    getattr(ctypes.CDLL(sys.argv[1]), name)(("sec" + "ret").upper().encode())


seen = []
signal.signal(signal.SIGUSR1, lambda *_: seen.append(1))
for _ in range(200):
    signal.raise_signal(signal.SIGUSR1)
print("ready", len(seen), flush=True)
sys.stdin.readline()
threading.stack_size(256 << 10)
worker = threading.Thread(target=handle, args=[sys.argv[2]], name="worker")
worker.start()
worker.join()
