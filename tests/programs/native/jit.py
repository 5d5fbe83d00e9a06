"""Run generated code, for ever. Each line of input is added to the perf map, after its address."""

import ctypes
import mmap
import os
import sys
import threading

COUNTDOWN = bytes.fromhex("b940420f00 ffc9 75fc c3")  # mov $1000000,%ecx; 1: dec %ecx; jnz 1b; ret
memory = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, prot=7)
memory.write(COUNTDOWN)
address = ctypes.addressof(ctypes.c_char.from_buffer(memory))


def publish():
    for line in sys.stdin.buffer:
        with open(f"/tmp/perf-{os.getpid()}.map", "ab") as names:
            names.write(b"%x %s" % (address, line))


def main():
    threading.Thread(target=publish, daemon=True).start()
    print("ready", flush=True)
    while True:
        ctypes.CFUNCTYPE(None)(address)()


main()
