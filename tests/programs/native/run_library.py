"""main > each of the named functions of a library, through ctypes, for ever."""

import ctypes
import sys

library = ctypes.CDLL(sys.argv[1])


def main():
    functions = [getattr(library, name) for name in sys.argv[2:]]
    print("ready", flush=True)
    while True:
        for function in functions:
            function()


main()
