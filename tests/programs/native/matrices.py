"""Multiply matrices on two of OpenBLAS's threads, and sort, for ever."""

import ctypes

import numpy

with open("/proc/self/maps") as maps:
    blas = ctypes.CDLL(next(line.split()[-1] for line in maps if "openblas" in line))
blas.scipy_openblas_set_num_threads64_(2)  # also where there is one CPU
matrix = numpy.random.default_rng(1).random((400, 400))


def multiply():
    return matrix @ matrix


def order():
    return numpy.sort(matrix, axis=None, kind="stable")


def main():
    print("ready", flush=True)
    while True:
        multiply()
        order()


main()
