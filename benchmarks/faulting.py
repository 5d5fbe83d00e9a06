"""For each line of input, make memory grow and shrink in that way, and print the time it took."""

import sys
from time import perf_counter


def pages():
    """It does nothing but take page faults, since malloc maps each block of this size anew."""
    for _ in range(3):
        len(b"x" * (40 << 20))


def objects():
    len([{"number": number, "name": str(number)} for number in range(250_000)])


print("ready", flush=True)
for line in sys.stdin:
    began = perf_counter()
    globals()[line.strip()]()
    print(perf_counter() - began, flush=True)
