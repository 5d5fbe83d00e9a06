"""deadlocks.py SCENE [LIBRARY]: programs that are stuck for good, and ones that only seem to be.

Only a thread that is on its way uses `time.sleep`.
"""

import asyncio
import contextlib
import ctypes
import gc
import os
import select
import signal
import socket
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

first, second = threading.Lock(), threading.Lock()


def start(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, name=function.__name__, daemon=True)
    thread.start()
    return thread


def until(condition):
    while not condition():
        time.sleep(0.005)


def told():
    os.read(0, 1)


# These are stuck for good.


@contextlib.contextmanager
def holding(lock):
    with lock:
        yield


@contextlib.contextmanager
def nested(lock):
    with holding(lock):
        yield


def managers():
    """The main thread could run, but nothing here handles a lock except by `with`."""

    def forwards():
        with nested(first):
            until(second.locked)
            with holding(second):
                pass

    def backwards():
        with contextlib.ExitStack() as stack:
            stack.enter_context(second)
            until(first.locked)
            with first:
                pass

    start(forwards)
    start(backwards)
    signal.pause()


def buffered():
    def writer():
        log.write(bytes(1 << 20))

    os.mkfifo("log")
    reader = os.open("log", os.O_RDONLY | os.O_NONBLOCK)
    with open("log", "wb") as log:
        start(writer)
        until(lambda: select.select([reader], [], [], 0)[0])
        log.write(b"more")


def pool():
    def outer():
        meeting.wait()
        inner = executor.submit(int)
        inner.result()

    executor, meeting = ThreadPoolExecutor(2, "pool"), threading.Barrier(2)
    for future in [executor.submit(outer), executor.submit(outer)]:
        future.result()


def loop_not_begun():
    async def main():
        reply = asyncio.run_coroutine_threadsafe(asyncio.Event().wait(), loop)
        reply.result()

    loop = asyncio.new_event_loop()
    loop.run_until_complete(main())


def loop_begun():
    async def work(begun):
        begun.set_result(None)
        await loop.create_future()

    async def main():
        begun = loop.create_future()
        reply = asyncio.run_coroutine_threadsafe(work(begun), loop)
        await begun
        reply.result()

    loop = asyncio.new_event_loop()
    loop.run_until_complete(main())


def has_begun():
    return ctypes.c_int.in_dll(ctypes.CDLL(sys.argv[2]), "has_begun").value


def initialising(name):
    def initialiser():
        ctypes.CDLL(sys.argv[2])[name]()

    start(initialiser)
    until(has_begun)
    ctypes.PyDLL(sys.argv[2])[name]()


def guarded():
    initialising("guarded")


def once():
    initialising("once")


def joins():
    ctypes.PyDLL(sys.argv[2]).joins()


def world():
    def collector():
        ctypes.CDLL(sys.argv[2]).lock()
        gc.collect()

    def bystander():
        while True:
            time.sleep(0.005)

    gc.disable()
    wants = ctypes.PyDLL(sys.argv[2]).lock
    start(bystander)
    start(collector)
    until(has_begun)
    wants()


def polls():
    ours, theirs = socket.socketpair()
    if not os.fork():
        ours.close()
        theirs.recv(1)
        os._exit(0)
    theirs.close()
    poller = select.poll()
    poller.register(ours, select.POLLIN)
    poller.poll()


def reused_id():
    def leaver():
        left.acquire()

    def newcomer():
        signal.pause()

    left = threading.RLock()
    gone = start(leaver)
    gone.join()
    until(lambda: len(os.listdir("/proc/self/task")) == 1)
    assert start(newcomer).ident == gone.ident
    with left:
        pass


# These go on by themselves.


def gate():
    def opener():
        told()
        first.release()

    with first:
        start(opener)
        first.acquire()


def lent():
    def borrower():
        first.acquire()
        told()
        first.release()

    with first:
        first.release()
        start(borrower)
        until(first.locked)
        first.acquire()


def handler():
    signal.signal(signal.SIGUSR1, lambda *_: first.release())
    with first:
        first.acquire()


def timed_socket():
    ours, theirs = socket.socketpair()
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 9999, 0))
    if not os.fork():
        ours.close()
        theirs.recv(1)
        os._exit(0)
    theirs.close()
    ours.recv(1)


def named_pipe():
    """The child waits for its parent, but anybody may write to the pipe that the parent reads."""
    os.mkfifo("jobs")
    jobs = os.open("jobs", os.O_RDONLY | os.O_NONBLOCK)
    kept_open = os.open("jobs", os.O_WRONLY)
    reader, writer = os.pipe()
    if not os.fork():
        os.close(writer)
        os.read(reader, 1)
        os._exit(0)
    os.close(kept_open)
    os.set_blocking(jobs, True)
    os.read(jobs, 1)


def idle_workers():
    """Two processes, each with a pool that has nothing to do."""
    os.fork()
    executor, meeting = ThreadPoolExecutor(9, "pool"), threading.Barrier(9)
    list(executor.map(lambda _: meeting.wait(), range(9)))
    signal.pause()


def reused_descriptor():
    """Descriptor 3 is now a pipe, which the thread waits for, and now a file, which it does not."""
    while True:
        reader, writer = os.pipe()
        threading.Timer(0.02, os.write, (writer, b"x")).start()
        os.read(reader, 1)
        os.close(reader)
        os.close(writer)
        with open(__file__):
            time.sleep(0.02)


if __name__ == "__main__":
    os.write(1, b"ready\n")
    globals()[sys.argv[1]]()
