# Each way of defining a function in Cython. A comment `@name` marks a line for the tests.
cimport cython
from cython.parallel cimport prange

cdef extern from *:
    """
    #include <unistd.h>
    static volatile int forever = 1;
    static __attribute__((noinline)) int c_wait(void) {
        if (PyGILState_Check()) PyEval_SaveThread();
        while (forever) pause();
        return forever;
    }
    """
    int c_wait() nogil

ctypedef fused number:
    int
    double


cdef inline int small() except -1 nogil:
    return c_wait() + 1  # @small


cdef int c_only() except -1:
    return small() + 1  # @c_only


def plain_def(hook, unused=None):
    return [hook()]  # @plain_def


def leaf():
    return c_only()  # @leaf


cpdef both_ways(hook):
    return [hook()]  # @both_ways


def recursive(hook, depth=2):
    if depth:
        return [recursive(hook, depth - 1)]  # @recursive_again
    return [hook()]  # @recursive


cpdef c_recursive(hook, int depth=2):
    if depth:
        return [c_recursive(hook, depth - 1)]  # @c_recursive_again
    return [hook()]  # @c_recursive


cdef class Shape_2d:
    cdef object hook

    def __init__(self, hook):
        self.hook = hook

    def method(self):
        return [self.hook()]  # @method

    cpdef virtual(self):
        return [self.hidden_one()]  # @virtual

    cdef hidden_one(self):
        return [self.hook()]  # @hidden_one

    def __getitem__(self, key):
        return [self.hook()]  # @getitem

    def __add__(self, other):
        return [other()]  # @add

    @property
    def area(self):
        return [self.hook()]  # @area


class Ordinary:
    def method(self, hook):
        return [hook()]  # @ordinary


def outer(hook):
    def inner():
        return [hook()]  # @inner
    return [inner()]  # @outer


def with_lambda(hook):
    call = lambda: [hook()]  # @lambda
    return [call()]  # @with_lambda


def counting(hook):
    yield hook()  # @counting


def with_genexpr(hook):
    made = (hook() for _ in range(1))  # @genexpr
    return tuple(made)  # @with_genexpr


async def waiting(hook):
    return [hook()]  # @waiting


def fused(number value, hook):
    return [c_fused(value, hook)]  # @fused


cdef c_fused(number value, hook):
    return [hook()]  # @c_fused


@cython.boundscheck(False)
def parallel(int[:] cells):
    cdef Py_ssize_t i
    for i in prange(cells.shape[0], nogil=True, num_threads=2):  # @parallel
        cells[i] = c_wait()  # @parallel_body


import sys
getattr(sys, "while_importing", int)()  # @module
