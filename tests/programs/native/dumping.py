"""Run generated code for ever. Each line of input becomes its name in a jitdump file."""

import ctypes
import mmap
import os
import struct
import sys
import threading

COUNTDOWN = bytes.fromhex("53 b940420f00 ffc9 75fc 5b c3")  # a loop, between a push and a pop
memory = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, prot=7)
memory.write(COUNTDOWN)
address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
dump = os.open(f"jit-{os.getpid()}.dump", os.O_RDWR | os.O_CREAT)
os.write(dump, struct.pack("<4sIII4xI16x", b"DTiJ", 1, 40, 62, os.getpid()))
marker = mmap.mmap(dump, 40, mmap.MAP_PRIVATE, prot=5)


def publish():
    for name in map(bytes.strip, sys.stdin.buffer):
        lines = struct.pack("<QQQI4x", address, 1, address, len(name)) + b"made.js\0"
        code = struct.pack("<8xQQQ8x", address, address, len(COUNTDOWN)) + name + b"\0" + COUNTDOWN
        for kind, body in (2, lines), (0, code):
            os.write(dump, struct.pack("<II8x", kind, 16 + len(body)) + body)


def main():
    threading.Thread(target=publish, daemon=True).start()
    print("ready", flush=True)
    while True:
        ctypes.CFUNCTYPE(None)(address)()


main()
