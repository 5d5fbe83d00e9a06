"""Run code that a JIT has compiled, for ever: `numba`, or CPython's own."""

import sys


def with_numba():
    import numba

    @numba.njit(debug=True)
    def descend(depth):
        total = 0.0
        for step in range(1, 200000 if depth == 0 else 1):
            total += 1 / step
        return total if depth == 0 else descend(depth - 1) + total  # @recursion

    return lambda: descend(2)


def key(value):
    total = 0
    for step in range(100000):
        total += step & 3  # @last
    return total


def main():
    if sys.argv[1:] != ["numba"]:
        assert sys._jit.is_enabled()
    work = with_numba() if sys.argv[1:] == ["numba"] else lambda: sorted(range(9), key=key)
    work()
    print("ready", flush=True)
    while True:
        work()


main()
