"""Fills its heap in the ways that its arguments name, one for each line on stdin.

After each it prints what `gc` and `sys.getsizeof` say, as JSON, and holds still.
"""

import array
import collections
import ctypes
import functools
import gc
import json
import os
import sys
import threading
import weakref

COUNT = 1000
CACHE, KEPT, ERRORS = {}, [], []


class Order:
    def __init__(self, number):
        self.number, self.note = number, "secret-%d" % number


def plain(name, base=object, **members):
    return type(name, (base,), members)


Slotted = plain("Slotted", __slots__=("part",))
Text, Pair, Number = plain("Text", str, __slots__=()), plain("Pair", tuple), plain("Number", int)
MARKERS = (
    *("InSlot", "InDict", "InClass", "InClosure", "InDefault", "InLocal", "InThread", "InSet"),
    *("InGenerator", "InTraceback", "InDeque", "InKey", "InCache", "InNative", "InCycle"),
    *("InPair", "InArray", "Link"),
)
globals().update({name: plain(name) for name in MARKERS})
new = globals().__getitem__


class Registry:
    entries = []  # noqa: RUF012


def values(n):
    """One of each kind of built-in object, in sizes on both sides of pymalloc's limit."""
    wide = "\u20ac" * n + str(n)
    if n % 2:
        ctypes.pythonapi.PyUnicode_AsUTF8(ctypes.py_object(wide))
    sparse = dict.fromkeys(range(n % 200))
    sparse.pop(3, None)
    return [
        *("x" * n + str(n), "\xe9" * n + str(n), wide, "\U0001f600" * n + str(n)),
        *(b"xy" * (n + 1), bytearray(n), n + 0.5, complex(n, 1), -(7 ** (n + 9)), 5000 + n),
        *((None,) * (n + 1), [None] * n, [None, int], sparse, {"a": None, "b": int}),
        *(set(range(n % 200)), frozenset(range(n % 200 + 1)), collections.deque([None] * n)),
        *(array.array("d", [0] * n), array.array("h", [0] * n), Text("t" * n)),
    ]


def sized():
    truth = {}
    for n in range(COUNT):
        for value in values(n):
            STORE[sum(count for count, _ in truth.values())] = value
            row = truth.setdefault(type(value).__name__, [0, 0])
            row[0] += 1
            row[1] += sys.getsizeof(value)
    return truth


def discarded():
    made = [(Order(n), (Order,), tuple(iter([Order] * 9)), values(n)) for n in range(COUNT)]
    KEPT.extend([None, Order] for _ in range(20))
    return len(made)


STORE = [None] * (21 * COUNT)


def several(name):
    return [new(name)() for _ in range(COUNT)]


def held():
    CACHE.update({"secret-key-%d" % n: Order(n) for n in range(COUNT)})
    global slotted, spelled, closure, defaulted, generator, queue, members, keyed, chain, pair
    slotted, spelled, pair = Slotted(), Order(0), Pair((1, 2))
    slotted.part, pair.extra = several("InSlot"), several("InPair")
    vars(spelled)["extra"] = several("InDict")
    Registry.entries += several("InClass")
    closure = (lambda inner: lambda: inner)(several("InClosure"))
    defaulted = lambda seen=several("InDefault"): seen  # noqa: B008, E731
    next(generator := suspended())
    queue, members = collections.deque(several("InDeque")), set(several("InSet"))
    keyed = dict.fromkeys(several("InKey"))
    chain = None
    for link in several("Link"):
        link.next, chain = chain, link
    for n in range(COUNT):
        lookup(n)
    try:
        fail()
    except ValueError as error:
        ERRORS.append(error)
    started = threading.Lock()
    started.acquire()
    threading.Thread(target=worker, args=(started,), daemon=True).start()
    started.acquire()
    for _ in range(COUNT // 10):
        native = [new("InNative")() for _ in range(10)]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(native))
        KEPT.extend(map(weakref.ref, native))
    del native  # the traceback keeps this frame
    for n in range(COUNT):  # these are not tracked, and nothing that can be read refers to them
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(range(n)))
    for each in several("InCycle"):
        each.itself = each
    del each


def suspended():
    rows = several("InGenerator")
    yield len(rows)


@functools.lru_cache(maxsize=None)
def lookup(n):
    return new("InCache")()


def fail():
    rows = several("InTraceback")
    raise ValueError(len(rows))


def worker(started):
    batch, forever = several("InThread"), threading.Lock()
    forever.acquire()
    started.release()
    forever.acquire()
    return batch


def tracked():
    """With all that the tracked objects refer to."""
    counts = collections.Counter(each for each in ())  # which fills a cache of `abc`
    found, level = {}, gc.get_objects()
    while level:
        level = {id(each): each for each in level if id(each) not in found}
        level.pop(id(found), None)
        found.update(level)
        level = gc.get_referents(*level.values())
    counts.update(type(each).__name__ for each in found.values())
    found.clear()
    return counts


def arrays():
    import numpy as np

    global owned, boxed
    owned = [np.ones((n, 30), order="CF"[n % 2], dtype="fdb"[n % 3]) for n in range(COUNT)]
    owned += [each[::2] for each in owned]
    boxed = np.array(several("InArray"), dtype=object)
    return sum(map(sys.getsizeof, owned))


def fragmented():
    KEPT.extend([str(n) * 40 for n in range(10_000, 300_000)][::60])


def tensors():
    import torch

    KEPT.extend(torch.ones(n + 1, 100) for n in range(COUNT))
    KEPT.extend([each[1:] for each in KEPT])
    return sum(each.nbytes for each in KEPT[:COUNT])


def retained():
    KEPT.extend([b"x" * (2000 + n % 7) for n in range(25_000)][::60])


def leak_blobs():
    for size in [600, 5000, 300_000] * 10:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(b"x" * size))


def leaked():
    """Large objects in malloc's first heap, in another thread's, and in pages of their own."""
    leak_blobs()
    thread = threading.Thread(target=leak_blobs)
    thread.start()
    thread.join()
    return 2 * sum(sys.getsizeof(b"x" * size) for size in [600, 5000, 300_000] * 10)


def stale():
    """Native blocks that begin like objects, as a block does that once held one."""
    libc = ctypes.CDLL(None)
    libc.calloc.restype = ctypes.c_void_p
    for model, prefix in ("x" * COUNT, 0), (b"x" * COUNT, 0), ((1,) * COUNT, 16), (bytearray(9), 0):
        block = libc.calloc(1, 2000)
        ctypes.memmove(block + prefix, id(model), 64)
        for offset in 0, 8:  # the length, and the capacity of a bytearray
            ctypes.c_long.from_address(block + prefix + object.__basicsize__ + offset).value = 2**33


def native():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    ctypes.memset(libc.malloc(60 << 20), 1, 60 << 20)


def forked():
    KEPT.extend(str(n) * 40 for n in range(10_000, 110_000))
    if child := os.fork():
        os.waitpid(child, 0)
        os._exit(0)
    return os.getpid()


def churning():
    def churn():
        while True:
            KEPT[:] = [{"n": [Order(n), (n, str(n))]} for n in range(3000)]

    held()
    threading.Thread(target=churn, daemon=True).start()


def main():
    rows = several("InLocal")
    gc.collect()
    gc.disable()
    print("ready", flush=True)
    for scene in sys.argv[1:]:
        os.read(0, 1)
        print(json.dumps(new(scene)()), flush=True)
    os.read(0, 1)
    return rows


main()
