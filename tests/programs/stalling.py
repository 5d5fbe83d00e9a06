"""stalling.py asyncio|uvloop|trio|gil: busy and healthy, but for the stalls that it plants.

It makes the file `slow` if a busy machine has drawn out a healthy turn.
"""

import sys
import threading
import time


def burn(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def healthy():
    burn(0.002)


def asleep():
    time.sleep(0.4)


def running():
    burn(0.4)


async def serve(pause):
    print("ready", flush=True)
    while True:
        for stall in asleep, running:
            for _ in range(200):
                began = time.monotonic()
                healthy()
                await pause(0)
                if time.monotonic() - began > 0.1:
                    open("slow", "w").close()
            stall()
            await pause(0)


def greedy():
    import ctypes

    ctypes.PyDLL(None).usleep(400000)


if sys.argv[1] == "gil":
    threading.Thread(target=burn, args=(1e9,), daemon=True).start()
    print("ready", flush=True)
    while True:
        burn(0.5)
        greedy()
elif sys.argv[1] == "trio":
    import trio

    trio.run(serve, trio.sleep)
else:
    import asyncio

    __import__(sys.argv[1]).run(serve(asyncio.sleep))
