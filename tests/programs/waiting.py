"""waiting.py SCENE [LIBRARY]: each thread or task waits for one object, and is named after it."""

import asyncio
import concurrent.futures
import ctypes
import fcntl
import os
import queue
import select
import socket
import subprocess
import sys
import threading
import time

FOR_EVER = 9999
ledger, reentrant, jobs = threading.Lock(), threading.RLock(), queue.Queue()


class Cache:
    def __init__(self):
        self.filled = threading.Event()

    def wait(self):
        self.filled.wait()


def start(name, function, *arguments):
    def run():
        function(*arguments)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


def ready(*words):
    print("ready", *words, flush=True)
    time.sleep(FOR_EVER)


def listen():
    server = socket.socket()
    server.bind(("127.0.0.1", 0))
    server.listen(8)
    return server


def objects():
    taken = threading.Event()

    def hold():
        with ledger, reentrant:
            taken.set()
            time.sleep(FOR_EVER)

    def local():
        done = threading.Event()
        done.wait()

    holder = start("holder", hold)
    taken.wait()
    pool = concurrent.futures.ThreadPoolExecutor(1, "runner")
    answer = pool.submit(time.sleep, FOR_EVER)
    start("lock", ledger.acquire)
    start("rlock", reentrant.acquire)
    start("queue", jobs.get)
    start("attribute", Cache().wait)
    start("local", local)
    start("future", lambda: answer.result())
    start("join", lambda: holder.join())
    ready()


def late_join():
    """The thread starts and is joined between two ticks, once a line has come."""
    print("ready", flush=True)
    os.read(0, 1)
    start("newcomer", time.sleep, FOR_EVER).join()


def descriptors():
    server, idle = listen(), listen()
    plain, timed = (socket.create_connection(server.getsockname()) for _ in range(2))
    accepted = [server.accept()[0] for _ in range(2)]
    timed.settimeout(FOR_EVER)
    unix, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    unix.bind("secret.sock")
    unix.listen(1)
    client.connect("secret.sock")
    served = unix.accept()
    with open("secret.lock", "w") as held, open("secret.lock", "w") as wanted:
        fcntl.flock(held, fcntl.LOCK_EX)
        start("recv", plain.recv, 1)
        start("poll", timed.recv, 1)
        start("inbound", accepted[0].recv, 1)
        start("accept", idle.accept)
        start("unix", client.recv, 1)
        start("pipe", os.read, os.pipe()[0], 1)
        start("flock", fcntl.flock, wanted, fcntl.LOCK_EX)
        start("wait", subprocess.call, ["sleep", str(FOR_EVER)])
        start("run", subprocess.Popen(["cat"], stdout=-1, stderr=-1).communicate)
        ready(server.getsockname()[1], idle.getsockname()[1], len(served))


def mutex():
    library = ctypes.CDLL(sys.argv[2])
    start("holder", library.lock_until_wanted)
    while not ctypes.c_int.in_dll(library, "is_locked").value:
        time.sleep(0.01)
    start("mutex", library.lock_then_read)
    ready()


def reused():
    """Each wait is on a new pipe, and ends at once. Between them a file has the pipe's number."""
    asked, answered = os.pipe(), os.pipe()

    def answer():
        while True:
            fd = os.read(asked[0], 1)[0]
            time.sleep(0.001)
            os.write(fd, b"x")
            os.write(answered[1], b"x")

    def serve():
        while True:
            read, write = os.pipe()
            os.write(asked[1], bytes([write]))
            os.read(read, 1)
            os.read(answered[0], 1)
            os.close(read), os.close(write)
            with open(__file__):
                select.select([], [], [], 0.002)

    start("answer", answer)
    start("serve", serve)
    ready()


def tasks():
    server = listen()

    async def read():
        reader, _writer = await asyncio.open_connection(*server.getsockname())
        await reader.read(1)

    async def take(turn):
        async with turn:
            await asyncio.sleep(FOR_EVER)

    async def get(inbox):
        await inbox.get()

    async def main():
        turn, inbox = asyncio.Lock(), asyncio.Queue()
        print("ready", server.getsockname()[1], flush=True)
        await asyncio.gather(read(), take(turn), take(turn), get(inbox))

    asyncio.run(main())


if __name__ == "__main__":
    globals()[sys.argv[1]]()
