"""Hand C a number where it wants an address. docs/crashed.md finds the line."""

import ctypes


def describe(handle):
    return ctypes.string_at(handle)


def main():
    name = ctypes.create_string_buffer(b"sensor")
    for handle in ctypes.addressof(name), len(name):
        print(describe(handle))


main()
