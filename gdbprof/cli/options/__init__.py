"""Flags that several commands share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


def with_all(
    options: Sequence[Callable[[Any], Any]], command: Callable[..., Any]
) -> Callable[..., Any]:
    """Add click's options to a command, in the order in which its help is to list them."""
    for option in reversed(options):
        command = option(command)
    return command
