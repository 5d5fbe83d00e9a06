"""labelled.py: threads and tasks, whose functions are named after the labels they must have."""

import asyncio
import contextvars
import importlib.util
import os
import sys
import threading
import time

# As `import gdbprof.embedded.labels` would, also in a Python that is too old for the rest.
path = os.path.join(os.path.dirname(__file__), "../../gdbprof/embedded/labels.py")
spec = importlib.util.spec_from_file_location("gdbprof.embedded.labels", os.path.abspath(path))
sys.modules[spec.name] = labels = importlib.util.module_from_spec(spec)
spec.loader.exec_module(labels)
for number in range(300):  # a trie with nodes of every kind
    contextvars.ContextVar(str(number)).set(number)


def is_a():
    sum(range(3000))


def is_b():
    sum(range(3000))


def is_none():
    sum(range(3000))


def is_thread():
    time.sleep(9999)


async def is_waiting():
    await asyncio.sleep(9999)


async def serve(name, work):
    with labels.label(who=name, count=7, thing=object()):
        while True:
            with labels.label(step="inner"):
                work()
            await asyncio.sleep(0)


async def main():
    tasks = [asyncio.ensure_future(serve(*each)) for each in (("a", is_a), ("b", is_b))]
    with labels.label(who="waiting"):
        tasks.append(asyncio.ensure_future(is_waiting()))
    print("ready", flush=True)
    while True:
        is_none()
        await asyncio.sleep(0)


def run():
    with labels.label(who="thread"):
        is_thread()


threading.Thread(target=run, daemon=True).start()
asyncio.run(main())
