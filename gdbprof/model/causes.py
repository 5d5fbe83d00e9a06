"""What a recorded sample was waiting for."""

from __future__ import annotations

import re
from typing import NamedTuple

REDACTED = "[redacted]"
# The kinds whose name is a peer, a path or a command. The others have a name from the source code.
_PRIVATE_KINDS = ("socket", "pipe", "file", "file lock", "disk", "child", "poll", "buffered file")
_KEY = re.compile(r"\[(?!\d+\]).*\]", re.S)  # a dictionary's key, as in `locks['alice']`


class Cause(NamedTuple):
    """What one wait was for. The thread was still in that wait after this was looked up."""

    kind: str  # a class such as "Lock" or "Queue", or "socket", "file", "child", "timer", "disk"...
    name: str = ""  # the program's name for the object, a peer, a path or a command; may be empty
    action: str = ""  # such as "read", "accept" or "get"
    address: int = 0  # of an object that a thread can hold, by which its holder is found
    holder: int = 0  # the id of the thread that the object itself named as its owner

    def redacted(self) -> Cause:
        """Without peers, paths, commands and the keys of dictionaries."""
        if self.kind in _PRIVATE_KINDS and self.name:
            return self._replace(name=REDACTED)
        return self._replace(name=_KEY.sub(REDACTED, self.name))
