"""Threads whose shares of the time are known by construction. The first argument picks a scene."""

import ctypes
import gc
import os
import select
import sys
import threading
import time


def ready():
    os.write(1, b"ready\n")


def spin():
    while True:
        pass


def thread(function, *arguments):
    threading.Thread(target=function, args=arguments, name=function.__name__).start()


def fight():
    """Two threads take turns with the GIL, and a third computes without it."""

    cpu = [min(os.sched_getaffinity(0))]  # one for both, so that other load slows them alike

    def first():
        os.sched_setaffinity(0, cpu)
        spin()

    def second():
        os.sched_setaffinity(0, cpu)
        spin()

    def releaser():
        ctypes.CDLL(sys.argv[2]).c_forever()

    for function in releaser, first, second:
        thread(function)
    ready()
    threading.Event().wait()


def collect():
    """Half of one thread's time is in the collector. Another thread waits all along."""
    heap = [[number] for number in range(200_000)]

    def bystander():
        threading.Event().wait()

    def collecting():
        began = time.monotonic()
        gc.collect()
        return time.monotonic() - began

    def computing(seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            pass

    thread(bystander)
    ready()
    while heap:
        computing(collecting())


def block():
    def in_read():
        os.read(0, 1)

    def in_poll():
        select.poll().poll()

    def in_futex():
        threading.Event().wait()

    for function in in_read, in_poll, in_futex:
        thread(function)
    ctypes.CDLL(sys.argv[2]).c_start_thread()
    ready()
    threading.Event().wait()


def fork():
    def forker():
        if os.fork() == 0:
            os.write(1, b"ready\n%d\n" % os.getpid())
            spin()
        os.wait()

    thread(forker)
    threading.Event().wait()


def subinterpreter():
    interpreters = __import__(
        "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    )
    source = (
        "import os, threading\n"
        "def inside():\n"
        "    os.write(1, b'ready\\n')\n"
        "    while True: pass\n"
        "inside()\n"
    )

    def visitor():
        interpreters.run_string(interpreters.create(), source)

    thread(visitor)
    threading.Event().wait()


def crowd():
    def sleeper(event):
        event.wait()

    for number in range(500):
        threading.Thread(target=sleeper, args=[threading.Event()], name=f"sleeper {number}").start()
    ready()
    spin()


globals()[sys.argv[1]]()
