"""Sleeps in a function whose locals are of every plain type. Runs on every version."""
# ruff: noqa: F841

import os
import threading


class Widget(dict):
    def __repr__(self):
        os._exit(1)


def outer(shared):
    def inner(first, second=2.5, *rest, **named):
        nothing, truth, small, large = None, True, -7, -(2**100)
        huge = 10**5000 + 1
        text, wide, long_text = "it's\n", b"\xe6\xbc\xa2\xf0\x9f\x90\x8d".decode("utf-8"), "x" * 999
        data = b"\x00\xff"
        nested = [1, (2,), {"key": [None]}, frozenset([3]), set()]
        many = list(range(1000))
        thinned, sparse = {1: "gone", 2: "kept"}, set([4, 5])  # noqa: C405
        del thinned[1]
        sparse.remove(4)
        endless = []
        endless.append(endless)
        widget = Widget()
        widget.size = 3
        attributes, where = widget.__dict__, id(widget)
        deleted = shared
        del deleted
        os.write(1, b"ready\n")
        threading.Event().wait()
        return lambda: (first, small)

    inner("one", 0.1, 3, flag=False)


outer([42])
