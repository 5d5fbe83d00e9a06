"""Test every share and call of two aligned profiles, as one family of tests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from gdbprof.comparison import significance
from gdbprof.comparison.alignment import Alignment
from gdbprof.comparison.findings import Difference, FunctionShares, LoneCall
from gdbprof.comparison.significance import ALPHA, change, estimate
from gdbprof.comparison.tally import ROOT, Measure, Tally, measures, native_p_value

# The parts of ALPHA that go to functions, to calls, and to native threads.
_FUNCTIONS, _CALLS, _THREADS = 0.90, 0.07, 0.03


class HypothesisTests:
    def __init__(self, alignment: Alignment) -> None:
        self.alignment = alignment
        self.a = Tally(alignment.a.paths, alignment.a.turns)
        self.b = Tally(alignment.b.paths, alignment.b.turns)
        self.p_values: dict[Measure, float] = {}
        self.threads_p_value = 1.0
        self._test()

    def _test(self) -> None:
        groups = self._groups()
        shares = [group for group in groups if group[0].kind != "call"]
        calls = [group for group in groups if group[0].kind == "call"]
        needs = significance.weights_by_need([self._pooled(group[0]) for group in shares])
        tests = [(group, _FUNCTIONS * need) for group, need in zip(shares, needs, strict=True)]
        tests += [(group, _CALLS / len(calls)) for group in calls if self._is_lone(group[0])]
        p_values = [self._fisher(group[0]) for group, _ in tests]
        p_values.append(native_p_value(self.alignment.a, self.alignment.b))
        *corrected, self.threads_p_value = significance.holm(
            p_values, [*(weight for _, weight in tests), _THREADS]
        )
        for (group, _), p_value in zip(tests, corrected, strict=True):
            self.p_values.update(dict.fromkeys(group, p_value))

    def _groups(self) -> list[list[Measure]]:
        """Measures that count the very same stacks, as a chain of wrappers does, are one test."""
        marks: defaultdict[Measure, int] = defaultdict(int)
        for path in sorted({*self.alignment.a.paths, *self.alignment.b.paths}):
            mark = hash(path) ** 3  # unlike the hashes of similar tuples, these have no equal sums
            for measure in measures(path):
                marks[measure] += mark
        groups: defaultdict[tuple[bool, int], list[Measure]] = defaultdict(list)
        for measure, mark in marks.items():
            groups[measure.kind == "call", mark].append(measure)
        return list(groups.values())

    def _pooled(self, measure: Measure) -> float:
        a, b = self.a, self.b
        hits = a.share(measure) * a.samples + b.share(measure) * b.samples
        return hits / (a.samples + b.samples)

    def _is_lone(self, call: Measure) -> bool:
        return not self.a.weight(call) or not self.b.weight(call)

    def _fisher(self, measure: Measure) -> float:
        # If the two agree, what makes a share noisy on one side does so on the other too.
        a, b = self.a, self.b
        scale = min(a.efficiency(measure), b.efficiency(measure))
        return significance.fisher(
            a.share(measure), a.samples * scale, b.share(measure), b.samples * scale
        )

    def difference(self, measure: Measure) -> Difference:
        a, b = (
            estimate(side.share(measure), side.samples * side.efficiency(measure))
            for side in (self.a, self.b)
        )
        p_value = self.p_values.get(measure, 1.0)
        return Difference(a, b, change(a, b), p_value, p_value <= ALPHA)

    def functions(self) -> Iterator[FunctionShares]:
        for index, function in enumerate(self.alignment.functions):
            own, total = Measure("own", index), Measure("total", index)
            if total in self.p_values:
                yield FunctionShares(function, self.difference(own), self.difference(total))

    def calls(self) -> Iterator[LoneCall]:
        functions = self.alignment.functions
        for call, p_value in self.p_values.items():
            if call.kind != "call" or p_value > ALPHA:
                continue
            # A call from or to a function that the other side lacks is no news of its own.
            ends = [Measure("total", end) for end in (call.caller, call.function) if end != ROOT]
            if all(self.a.weight(end) and self.b.weight(end) for end in ends):
                caller = None if call.caller == ROOT else functions[call.caller]
                found = self.difference(call)
                if found.a.value:
                    yield LoneCall(caller, functions[call.function], "a", found.a, p_value)
                else:
                    yield LoneCall(caller, functions[call.function], "b", found.b, p_value)
