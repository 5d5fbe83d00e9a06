"""For Nuitka: outer > sorted > inner > a plain Python function."""


def outer(order, plain):
    return order([plain], key=inner)  # @outer


def inner(plain):
    return plain() or 1  # @inner
