"""Switch between Python and C as fast as possible, with names that spell the true order.

`rung_3_cg` is at level 3, is called by a C function, and is a generator. The kinds are c,
p (a function), g (a generator) and i (a class's __init__). Runs on every version.
"""

import os
import random
import sys

sys.path.insert(0, sys.argv[1])
rungs = __import__("rungs")
BODY = """
    if plan is not None:
        result = plan[0](plan[1])
        if plan[2]:
            for _ in result:
                pass
"""
made = {}


def rung(level, caller, kind):
    name = "rung_%d_%s%s" % (level, caller, kind)
    if kind == "c":
        return getattr(rungs, name)
    if name not in made:
        head = "def %s(%splan):" % (name, "self, " * (kind == "i"))
        exec(compile(head + BODY + "    yield\n" * (kind == "g"), "rungs.py", "exec"), made)
        if kind == "i":
            made[name] = type("Rung", (object,), {"__init__": made[name]})
    return made[name]


def make_plan(chance):
    kinds = ["p"] + [chance.choice("ccpgi") for _ in range(chance.randint(1, 8))]
    plan = None
    for level in reversed(range(len(kinds) - 1)):
        plan = rung(level, kinds[level], kinds[level + 1]), plan, kinds[level + 1] == "g"
    return plan


def climb_for_ever():
    chance = random.Random(1)
    plans = [make_plan(chance) for _ in range(300)]
    os.write(1, b"ready\n")
    while True:
        for first, rest, is_generator in plans:
            result = first(rest)
            if is_generator:
                for _ in result:
                    pass


climb_for_ever()
