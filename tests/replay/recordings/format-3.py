"""The program that format-3.gdbprof is a recording of. It uses each table that format 3 added.

The recording was made with `record --idle --memory -d 3 --pid`. Its host and the program's folder
were then renamed, and it was vacuumed with pages of 512 bytes.
"""

import mmap
import socket
import threading
import time

import gdbprof

guard, kept = threading.RLock(), []
server = socket.create_server(("127.0.0.1", 5544))


def query():
    with guard:
        threading.Thread(target=order, name="order").start()
        socket.create_connection(server.getsockname()).recv(1)


def order():
    with gdbprof.label(route="/order"), guard:
        pass


def grow():
    for turn in range(100):
        kept.append(mmap.mmap(-1, 4 << 20, mmap.MAP_PRIVATE))
        kept[-1][::4096] = bytes(1024)
        time.sleep(0.2)
        if turn % 2 == 0:
            kept.pop()


threading.Thread(target=query, name="query").start()
print("ready", flush=True)
grow()
