cdef double spin(long count) noexcept nogil:
    cdef double value = 0
    for _ in range(count):
        value = value * 0.999 + 0.5
    return value


def work(long count):
    return spin(count)
