"""Threads in the calls that fail with EINTR after any stop. Prints how often they did."""

import ctypes
import os
import select
import signal
import socket
import struct
import sys
import threading

libc = ctypes.CDLL(None)
HOUR = struct.pack("ll", 3600, 0)
returns = []


def in_epoll_wait(poller):
    libc.epoll_wait(poller.fileno(), ctypes.create_string_buffer(64), 1, 3600000)


def in_sigtimedwait(mask):
    libc.sigtimedwait(mask, None, HOUR)


def in_recv(end):
    libc.recv(end.fileno(), ctypes.create_string_buffer(1), ctypes.c_size_t(1), 0)


def repeat(call, argument):
    while True:
        call(argument)
        returns.append(call.__name__)


def is_in(thread, syscall):
    with open(f"/proc/self/task/{thread.native_id}/syscall") as line:
        return line.read().startswith(f"{syscall} ")


ends = socket.socketpair()
ends[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, HOUR)
mask = struct.pack("Q120x", 1 << signal.SIGUSR1 - 1)
calls = {232: (in_epoll_wait, select.epoll()), 128: (in_sigtimedwait, mask), 45: (in_recv, ends[0])}
for syscall, arguments in calls.items():
    thread = threading.Thread(target=repeat, args=arguments, daemon=True)
    thread.start()
    while not is_in(thread, syscall):
        os.sched_yield()
print("ready", flush=True)
sys.stdin.read()
print(len(returns))
