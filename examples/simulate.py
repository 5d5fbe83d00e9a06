"""Python calls C, which calls Python, which calls C. `scripts/demo` builds and profiles it."""

import random
import sys
import time

import orbits


def pull_of_planets(position):
    return sum(orbits.kepler(position + planet, 0.3) for planet in range(3))


def drag(position):
    total = 0.0
    for layer in range(1, 4000):
        total += position / (layer * layer)
    return total


def force(position):
    return -0.1 * pull_of_planets(position) - drag(position)


def simulate():
    return orbits.integrate(force, 200)


def rank_results():
    return sorted(random.random() for _ in range(100_000))


def main(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        simulate()
        rank_results()


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 5)
