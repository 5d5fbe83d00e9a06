"""Count the visitors of each day in a made-up web log. docs/tutorial.md makes it faster."""

import random
from datetime import datetime


def make_log(count):
    chance = random.Random(1)
    return [
        f"2031-01-{chance.randint(1, 5):02} 12:00:00 user{chance.randrange(9000)}"
        for _ in range(count)
    ]


def parse(line):
    stamp, user = line.rsplit(" ", 1)
    return datetime.strptime(stamp, "%Y-%m-%d %H:%M:%S").date(), user


def visitors(log):
    days = {}
    for line in log:
        day, user = parse(line)
        seen = days.setdefault(day, [])
        if user not in seen:
            seen.append(user)
    return {day: len(seen) for day, seen in days.items()}


for day, count in sorted(visitors(make_log(100_000)).items()):
    print(day, count)
