"""Relay a gdbserver's output, but hold back the news of an exit until all else has been said."""

import os
import re
import select

held = b""
while True:
    if held and not select.select([0], [], [], 1)[0]:
        data, held = held, b""
    elif not (data := os.read(0, 1 << 20)):
        break
    elif news := re.search(rb"%Stop:[WX][^#]*#..", data):
        data, held = data.replace(news[0], b""), news[0]
    while data:
        data = data[os.write(1, data) :]
