import re


def sort():
    sorted(range(200000, 0, -1), key=str)


def match():
    re.match(r"(a|b)*c", "ab" * 100000)


print("ready", flush=True)
while True:
    sort()
    match()
