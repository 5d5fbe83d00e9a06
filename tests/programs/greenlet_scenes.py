"""Greenlets whose parents are known. The argument picks a scene. Runs on every version."""

import os
import sys
import threading

from greenlet import getcurrent, greenlet


def ready():
    os.write(1, b"ready\n")


def spin():
    while True:
        pass


def parked():
    getcurrent().parent.switch()


def inner():
    ready()
    spin()


def middle():
    kept = [greenlet(parked) for _ in range(3)]
    for each in kept:
        each.switch()
    greenlet(lambda: None).switch()  # one that has finished
    kept.append(greenlet(parked))  # and one that never starts
    list(map(lambda _: greenlet(inner).switch(), [0]))  # noqa: C417


def nested():
    greenlet(middle).switch()


def threaded():
    other = greenlet(parked)
    other.switch()
    threading.Thread(target=nested).start()
    threading.Event().wait()


def switching():
    """As fast as it can. Each function's parent is the one of its own letter."""
    scope = {"greenlet": greenlet, "turns": []}
    for index, letter in enumerate("abc"):
        source = (
            "def X_child():\n"
            "    turns.append(greenlet.getcurrent())\n"
            "    root.switch()\n"
            "    while True: greenlet(X_brief).switch(); turns[#].switch()\n"
            "def X_brief(): pass\n"
            "def X_parent(): greenlet(X_child).switch()\n"
        )
        scope["root"] = getcurrent()
        source = source.replace("X", letter).replace("#", str(index - 1))
        eval(compile(source, "abc", "exec"), scope)
        scope[letter] = greenlet(scope[letter + "_parent"])
        scope[letter].switch()
    ready()
    scope["turns"][0].switch()


def patched():
    from gevent import monkey

    monkey.patch_all()
    import gevent

    def napper():
        gevent.sleep(3600)

    def worker():
        ready()
        while True:
            sum(range(100000))
            gevent.sleep(0)

    threading.Thread(target=napper, name="only a greenlet").start()
    gevent.spawn(worker).join()


def bridged():
    """A task runs blocking code in a greenlet, as SQLAlchemy does."""
    source = "async def query(): greenlet(inner).switch()"
    scope = dict(globals())
    eval(compile(source, "bridge", "exec"), scope)
    __import__("asyncio").run(scope["query"]())


globals()[sys.argv[1]]()
