"""asyncio tasks whose stacks are known. The arguments are a scene and a kind of loop or task."""

import os
import sys
import time
import types

SCENE, KIND = sys.argv[1:]
if KIND == "pure":
    sys.modules["_asyncio"] = None
asyncio = __import__("asyncio")


def ready():
    os.write(1, b"ready\n")


def named(function, *arguments):
    return asyncio.get_running_loop().create_task(function(*arguments), name=function.__name__)


def compute(seconds=0.01):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


async def forever():
    await asyncio.get_running_loop().create_future()


async def crunch():
    for _ in range(10):  # until every other task has come to rest
        await asyncio.sleep(0)
    ready()
    while True:
        compute()
        await asyncio.sleep(0)


async def gatherer():
    await asyncio.gather(named(crunch), named(consumer), named(bridged))


async def producer():
    await forever()
    yield


async def consumer():
    async for _ in producer():
        pass


class Awaitable:
    def __await__(self):
        return (yield from forever().__await__())


@types.coroutine
def legacy():
    yield from Awaitable().__await__()


async def bridged():
    await legacy()


def futures():
    yield asyncio.get_running_loop().create_future()


@types.coroutine
def iterating():
    for future in futures():
        future._asyncio_future_blocking = True
        yield future


async def not_delegating():
    await iterating()


async def shielded():
    await forever()


async def timed():
    await asyncio.shield(named(shielded))


async def waited():
    await asyncio.wait_for(named(timed), 3600)


async def waiter():
    await asyncio.wait([named(waited), named(not_delegating)])


async def member():
    await forever()


async def group():
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(member(), name="member")


async def early_member():
    await forever()


async def busy_group():
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(early_member(), name="early_member")
        await forever()


async def finished():
    pass


async def family():
    others = [waiter, finished] + [group, busy_group] * hasattr(asyncio, "TaskGroup")
    kept = [named(function) for function in others]
    await named(gatherer)
    return kept


async def hasty():
    compute()


async def eager():
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    ready()
    while True:
        await named(hasty)


async def crowd():
    kept = [asyncio.create_task(forever(), name=f"idler {number}") for number in range(3000)]
    await crunch()
    return kept


async def aftermath():
    kept = [named(finished) for _ in range(3000)] + [named(member)]
    await crunch()
    return kept


async def churn():
    """Short tasks, as fast as they come. Each function awaits only those of its own letter."""
    scope = {"asyncio": asyncio, "named": named}
    for letter in "abc":
        exec(
            f"async def {letter}_leaf(): await asyncio.sleep(0); sum(range(200))\n"
            f"async def {letter}_child(): await {letter}_leaf()\n"
            f"async def {letter}_parent():\n"
            f"    while True: await asyncio.gather(named({letter}_child), named({letter}_child))\n",
            scope,
        )
    ready()
    await asyncio.gather(*(named(scope[f"{letter}_parent"]) for letter in "abc"))


loop = (__import__("uvloop") if KIND == "uvloop" else asyncio).new_event_loop()
if KIND == "python":
    asyncio.Task, asyncio.tasks.Task = (asyncio.tasks._PyTask,) * 2
    asyncio.Future, asyncio.futures.Future = (asyncio.futures._PyFuture,) * 2
loop.run_until_complete(loop.create_task(globals()[SCENE](), name="root"))
