"""Builtins, exceptions, the collector and callbacks, for ever. Runs on every version."""

import os
import re


def key(number):
    try:
        return {}[number]  # raising runs the parts of the loop that a compiler moves away
    except KeyError:
        return -number


def sort(numbers):
    sorted(numbers, key=key)


def match(pattern, text):
    pattern.match(text)


def main():
    numbers, pattern = list(range(20000)), re.compile("(a|b)*c")
    os.write(1, b"ready\n")
    while True:
        sort(numbers)
        match(pattern, "ab" * 50000)


main()
