"""pooled_labels.py: pools that start under a label. Functions are named after their true labels."""

import asyncio
import concurrent.futures
import multiprocessing
import os
import sys
import threading
import time

sys.path.insert(0, os.path.join(os.path.dirname(__file__), "../.."))
import gdbprof


def is_none():
    time.sleep(9999)


def is_own():
    time.sleep(9999)


def is_handed_over():
    time.sleep(9999)


def is_forked():
    time.sleep(9999)


async def is_later_task():
    await asyncio.sleep(9999)


async def is_left_behind():
    await asyncio.sleep(9999)


async def is_request():
    await asyncio.sleep(9999)


def under_its_own():
    with gdbprof.label(own="yes"):
        is_own()


def run_a_loop(has_ended):
    has_ended.wait()
    asyncio.run(is_later_task())


async def app(scope, receive, send):
    if scope["path"] == "/first":
        tasks.append(asyncio.ensure_future(is_left_behind()))
    else:
        await is_request()


async def main():
    served = gdbprof.ASGIMiddleware(app)
    for path in "/first", "/users/17":
        scope = {"type": "http", "method": "GET", "path": path}
        tasks.append(asyncio.ensure_future(served(scope, None, None)))
    await asyncio.sleep(0)  # the first request ends
    with gdbprof.label(request="handed"):
        print("ready", flush=True)
        await asyncio.to_thread(is_handed_over)


tasks, has_ended = [], threading.Event()
pool = concurrent.futures.ThreadPoolExecutor(2)
with gdbprof.label(request="ended"):
    multiprocessing.get_context("fork").Process(target=is_forked).start()
    threading.Thread(target=run_a_loop, args=[has_ended]).start()
has_ended.set()
with gdbprof.label(stage="open"):
    pool.submit(is_none)
    pool.submit(under_its_own)
    asyncio.run(main())
