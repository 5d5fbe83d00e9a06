"""Threads with and without names, each in a function of its own. Runs on every version.

A line on standard input renames two of them.
"""

import ctypes
import os
import sys
import threading

libc = ctypes.CDLL(None)
PR_SET_NAME = 15
started = threading.Semaphore(0)
never = threading.Lock()
never.acquire()


class Slotted(threading.Thread):
    __slots__ = ("_name",)


def rest():
    started.release()
    never.acquire()


def plain():
    rest()


def slotted():
    rest()


def with_dict():
    vars(threading.current_thread())["extra"] = 1
    rest()


def unknown():
    libc.prctl(PR_SET_NAME, b"from-kernel")
    threading.current_thread()  # makes up a name
    rest()


def main():
    threads = [
        threading.Thread(target=plain, name="a name longer than the kernel's"),
        Slotted(target=slotted, name="slotted"),
        threading.Thread(target=with_dict, name="with dict"),
    ]
    for thread in threads:
        thread.start()
    __import__("_thread" if sys.version_info[0] > 2 else "thread").start_new_thread(unknown, ())
    for _ in range(4):
        started.acquire()
    os.write(1, b"ready\n")
    os.read(0, 1)
    threads[0].name, threading.current_thread().name = "renamed", "chief"
    never.acquire()


main()
