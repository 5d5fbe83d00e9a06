"""A service that never forgets an order, and builds a large temporary for each report."""

import json
import time
import zlib

CACHE = {}
ARCHIVE = []


class Order:
    def __init__(self, number):
        self.number = number
        self.note = f"order {number} of the day"


def take_orders(first):
    for number in range(first, first + 5000):
        CACHE[number] = Order(number)


def write_report():
    text = json.dumps(list(range(2000))).encode() * 4000
    ARCHIVE.append(zlib.compress(memoryview(text)[:2_000_000], 0))


for day in range(200):  # about two minutes, and 650 MB
    take_orders(5000 * day)
    write_report()
    time.sleep(0.5)
