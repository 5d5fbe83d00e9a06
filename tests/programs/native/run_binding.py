"""main > the `run` of an extension module > hook, for ever."""

import importlib
import sys

sys.path.insert(0, sys.argv[1])
module = importlib.import_module(sys.argv[2])


def hook():
    for _ in range(20000):
        pass


def main():
    print("ready", flush=True)
    while True:
        module.run(hook)


main()
