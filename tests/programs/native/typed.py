"""For mypyc: run > Caller (its constructor) > Caller.__init__ > Caller.call_back > hook."""

from typing import Callable


class Caller:
    def __init__(self, hook: Callable[[], None]) -> None:
        self.call_back(hook)

    def call_back(self, hook: Callable[[], None]) -> None:
        hook()


def run(hook: Callable[[], None]) -> None:
    Caller(hook)
