"""main > the compiled functions of frozen.py > plain, for ever."""

import sys

sys.path.insert(0, sys.argv[1])
frozen = __import__("frozen")


def plain():
    for _ in range(100000):
        pass


def main():
    print("ready", flush=True)
    while True:
        frozen.outer(sorted, plain)


main()
