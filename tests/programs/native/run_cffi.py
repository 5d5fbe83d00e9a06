"""main > c_middle > py_callback > c_leaf through cffi, for ever."""

import sys

import cffi

ffi = cffi.FFI()
ffi.cdef("void c_middle(void (*)(void)); void c_leaf(void);")
library = ffi.dlopen(sys.argv[1])


@ffi.callback("void(void)")
def py_callback():
    library.c_leaf()


def main():
    print("ready", flush=True)
    while True:
        library.c_middle(py_callback)


main()
