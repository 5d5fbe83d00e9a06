"""Keep the cost of sampling memory to a small share of the target's time."""

from __future__ import annotations

import bisect

# Primes, so that sampling does not fall into step with a loop of the program.
PERIODS = (7, 13, 23, 37, 61, 97, 157, 251, 397, 641, 1021, 1637, 2621, 4201, 6709, 10739, 17183)
_SHARE = 0.025  # the share of the time for which samples at faults may pause threads
_WHOLE_SHARE = 0.035  # likewise, together with the samples that a rise in RSS prompts
_BURST = 0.004  # seconds of cost that a quiet time can save up
_LEAST_COST = 0.00005  # seconds; this also bounds the work of decoding and unwinding
_WINDOW_SAMPLES, _WINDOW_SECONDS = 32, 0.5  # after either, the period is reviewed


class Budget:
    def __init__(self, now: float) -> None:
        self.period = PERIODS[4]  # page faults for each sampled one
        self._saved, self._saved_at = _BURST, now
        self._cost = 2 * _LEAST_COST  # of a sample, as a moving mean
        self._window_began, self._window_samples = now, 0

    def allows(self, now: float) -> bool:
        """True if one more sample can be afforded."""
        self._saved = min(self._saved + (now - self._saved_at) * _WHOLE_SHARE, _BURST)
        self._saved_at = now
        return self._saved > 0

    def spend(self, seconds: float) -> None:
        """Account for a sample that has paused its thread for this long."""
        seconds = max(min(seconds, 4 * self._cost), _LEAST_COST)  # outliers were preemptions
        self._cost += (seconds - self._cost) / 16
        self._saved = max(self._saved - seconds, -_BURST)

    def review(self, samples: int, now: float) -> bool:
        """Count that many more sampled faults. Returns True if the period has changed."""
        self._window_samples += samples
        elapsed = now - self._window_began
        if self._window_samples < _WINDOW_SAMPLES and elapsed < _WINDOW_SECONDS:
            return False
        fitting = self.period * self._window_samples * self._cost / (_SHARE * max(elapsed, 1e-4))
        self._window_began, self._window_samples = now, 0
        wanted = min(bisect.bisect_left(PERIODS, fitting), len(PERIODS) - 1)
        present = PERIODS.index(self.period)
        if present - 1 <= wanted <= present:
            return False
        # Shorten it slowly, since a program that has paused may resume.
        self.period = PERIODS[max(wanted, present - 2)]
        return True
