"""Hold the C library against the Python executor, on made-up and damaged chains of frames.

Run it with the path of a library, which may be built with sanitizers. The target is a sleeping
thread of this very process, and the frames lie in an arena that has a hole.
"""

import ctypes
import mmap
import os
import random
import struct
import sys
import threading
from pathlib import Path

from gdbprof.engines.capture import in_python, library
from gdbprof.engines.capture.plan import AFAR, Plan
from gdbprof.engines.capture.slots import Slot
from gdbprof.linux.memory import live_memory
from gdbprof.linux.threads import LiveThread
from gdbprof.model.chains import Comparison, FrameChain, StackExtent
from gdbprof.model.memory import PAGE, SPAN

PAGES, HOLE = 64, 40
CHAIN = FrameChain((), -1, 0, 0, 40, 8, 16, 24, 8, 32, 1 << 3, 2**64 - 2, 5000, 48, (24, 32), 16)
arena = mmap.mmap(-1, PAGES * PAGE)
START = ctypes.addressof(ctypes.c_char.from_buffer(arena))


def write(address, *words):
    arena[address - START : address - START + 8 * len(words)] = struct.pack(
        f"{len(words)}Q", *words
    )


def make_plan(chance):
    """Returns the plan, and the number of frames if their chain is sound."""

    def anywhere():
        return START + chance.randrange(HOLE * PAGE - 64)

    def wild():
        edges = 0, 1, START + HOLE * PAGE - 4, START + HOLE * PAGE, 2**63, 2**64 - 8, 2**64 - 1
        return chance.choice([*edges, anywhere(), anywhere(), chance.getrandbits(64) | 2**62])

    arena[: HOLE * PAGE] = bytes(HOLE * PAGE)
    places = [START + 64 * n for n in chance.sample(range(HOLE * PAGE // 64), 420)]
    head, anchor, strings, codes = places[0], places[1], places[2:10], places[10:20]
    frames = places[20 : 20 + chance.choice([0, 1, 5, 400])]
    for string in strings:
        write(string + 16, chance.choice([0, 9, 5000]))
    for code in codes:
        write(code + 24, chance.choice(strings), chance.choice(strings))
    for frame, caller in zip(frames, [*frames[1:], 0], strict=False):
        tagged = chance.choice(codes) | chance.randrange(2)
        write(frame + 8, caller, tagged, chance.getrandbits(64), chance.randrange(5))
    has_anchor = chance.random() < 0.5
    write(anchor, *frames[:1] or [0], 0)
    write(head, anchor if has_anchor else (frames or [0])[0])
    damages = chance.choice([0, 0, 1, 3, 20])
    for _ in range(damages):
        value = chance.choice([wild(), chance.choice(frames or [anchor]), anchor])
        write(
            chance.choice([head, anchor, *strings, *codes, *frames]) + 8 * chance.randrange(5),
            value,
        )
    settled = struct.pack("3Q", *sorted(codes[:3]))
    chain = CHAIN._replace(heads=(head,), hop=has_anchor - 1, hop_link=8, settled=settled)
    spans = b"".join(SPAN.pack(anywhere(), chance.randrange(PAGE)) for _ in range(3))
    stack = StackExtent(0, 0, 0, 128, 1 << 20, 0)
    gil = (Comparison(head, 8, anchor),)
    return Plan(spans, stack if chance.random() < 0.5 else None, chain, gil), (
        None if damages else len(frames)
    )


def readable(capture):
    found = capture.pages.items()
    return {at: bytes(page) for at, page in found if page and 0 <= at - START < PAGES * PAGE}


def main():
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(START + HOLE * PAGE), PAGE, 0)
    sleeper = threading.Thread(target=os.read, args=(os.pipe()[0], 1), daemon=True)
    sleeper.start()
    thread = LiveThread(os.getpid(), sleeper.native_id)
    slot, memory = Slot(library.load(Path(sys.argv[1]))), live_memory(os.getpid())
    while "pipe" not in Path(f"/proc/self/task/{thread.tid}/wchan").read_text():
        os.sched_yield()
    for seed in range(400):
        plan, depth = make_plan(random.Random(seed))
        assert slot.load(plan, thread)
        ours, theirs = slot.capture_now(AFAR), in_python.capture(plan, thread, memory, AFAR)
        assert ours.place == theirs.place, seed
        assert readable(ours) == readable(theirs), seed
        assert depth in (None, ours.depth) and depth in (None, theirs.depth), seed
    print("agreed")


main()
