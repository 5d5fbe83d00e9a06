"""How often `compare` errs, on simulated programs whose true shares are known.

    python benchmarks/calibration.py [RUNS]

Every scenario is seeded, so the table is the same on any machine.
"""

import random
import sys
from collections import Counter

from gdbprof.comparison.alignment import align
from gdbprof.comparison.findings import Verdict
from gdbprof.comparison.judgement import MARGIN, TOLERANCE, judge
from gdbprof.comparison.profiles import Clock, ImportedProfile, Stacks
from gdbprof.model.frames import Frame, Kind

SAMPLES = 1200


def stack(*names):
    return tuple(Frame(Kind.PYTHON, name, "app.py") for name in ("main", *names))


def two_functions(shift):
    """The hardest place for a shift: around one half."""
    return {stack("f"): 0.5 - shift / 2, stack("g"): 0.5 + shift / 2}


def many_functions(shift):
    """One function near a half, and 300 small ones in a tree that take up the shift."""
    rest = {stack(f"m{n % 7}", f"k{n % 31}", f"f{n}"): 1 / (n + 3) for n in range(300)}
    scale = (0.5 - shift / 2) / sum(rest.values())
    return {stack("hot"): 0.5 + shift / 2} | {key: w * scale for key, w in rest.items()}


def draw(rng, program, count):
    return rng.choices(list(program), list(program.values()), k=count)


def profile(stacks, turns=()):
    return ImportedProfile("", "", "", {Clock.RUNNING: stacks}, has_ticks=True, turns=list(turns))


def sampled(rng, program, ticks=SAMPLES, threads=1, weight=lambda rng: 1.0):
    """All threads of a tick are in the same place, as in a pool that works in step."""
    stacks = Stacks("")
    for each in draw(rng, program, ticks):
        stacks.add_tick([(stacks.totals_of(each), weight(rng))] * threads)
    return profile(stacks)


def stalls(rng):
    """A sampler that weighs by elapsed time, and is now and then very late."""
    return 20.0 if rng.random() < 0.02 else 1.0


def in_turns(rng, program, turns=20):
    """Phases as long as a slice: most of each slice is in one place."""
    stacks, slices = Stacks(""), []
    for phase in draw(rng, program, turns):
        slices.append(Stacks(""))
        for each in draw(rng, program, SAMPLES // turns):
            seen = phase if rng.random() < 0.7 else each
            stacks.add(seen, 1)
            slices[-1].add(seen, 1)
    return profile(stacks, slices)


def plainly(program, a=sampled, b=sampled):
    return lambda rng, shift: (a(rng, program(-shift)), b(rng, program(shift)))


def in_step(rng, program):
    return sampled(rng, program, threads=8)


SCENARIOS = {
    "two functions": plainly(two_functions),
    "340 functions": plainly(many_functions),
    "8 threads in step": plainly(two_functions, in_step, in_step),
    "340 functions, 100 samples against 12,000": plainly(
        many_functions,
        lambda rng, program: sampled(rng, program, 100),
        lambda rng, program: sampled(rng, program, 12_000),
    ),
    "weighted by time, with stalls": plainly(
        two_functions, b=lambda rng, program: sampled(rng, program, weight=stalls)
    ),
    "20 turns each, phases as long as a turn": plainly(two_functions, in_turns, in_turns),
}


def verdicts(scenario, shift, runs):
    """The share of `runs` that end in each verdict, where the truth differs by `shift`."""
    rng = random.Random(f"{scenario} {shift}")
    counts = Counter()
    for _ in range(runs):
        a, b = SCENARIOS[scenario](rng, shift)
        counts[judge(align(a, b, ("A", "B")), MARGIN, TOLERANCE).verdict] += 1
    return {verdict: counts[verdict] / runs for verdict in Verdict}


def main(runs):
    print("| program | same: agree | same: disagree | shifted: agree | shifted: disagree |")
    print("|---|--:|--:|--:|--:|")
    for scenario in SCENARIOS:
        found = [verdicts(scenario, shift, runs) for shift in (0.0, 0.10)]
        cells = [f"{each[key]:.1%}" for each in found for key in (Verdict.AGREE, Verdict.DISAGREE)]
        print(f"| {scenario} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
