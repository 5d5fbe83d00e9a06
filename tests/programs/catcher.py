"""catcher.py LIBRARY SIGNAL...: work, print `!` for each signal, and totals at the end."""

import ctypes
import json
import select
import sys

library = ctypes.PyDLL(sys.argv[1])
library.payload.restype = ctypes.c_long
numbers = list(map(int, sys.argv[2:]))
for number in numbers:
    library.catch(number)
print("ready", flush=True)
while not select.select([0], [], [], 0)[0]:
    sum(range(20000))
print(json.dumps([[library.count(number), library.payload(number)] for number in numbers]))
