"""The model-based control variate: c + A V has the mean of c, and far less variance if V is good.

V is fitted on a pilot run, by least-squares temporal differences with the model's own
expectation. It is defined everywhere, grows at most quadratically, and is then held fixed.
"""

import math
from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np
from threadpoolctl import threadpool_limits

from mdpkit.core.arrays import Array, Floats
from mdpkit.queueing.events import Events
from mdpkit.queueing.policy import NetworkPolicy

MOST_MONOMIALS = 90
MOST_LAYERED = 8  # classes, beyond which the terms for nearly empty queues are too many
LAYERS = (1.0, 4.0)  # their widths, in jobs
CHUNK = 4096


class ControlVariate:
    # On products this small, BLAS's threads cost far more than they give.
    @threadpool_limits.wrap(1, user_api="blas")  # type: ignore[untyped-decorator]
    def __init__(self, events: Events, policy: NetworkPolicy, pilot: Array) -> None:
        self.events, self.policy = events, policy
        self.scale = 1 + float(pilot.sum(axis=1).mean()) / 2
        count = events.classes
        degree = max([2] + [d for d in (3, 4, 5) if math.comb(count + d, d) <= MOST_MONOMIALS])
        self.monomials = [
            term
            for d in range(1, degree + 1)
            for term in combinations_with_replacement(range(count), d)
        ]
        system: Floats = np.zeros(())
        for states in np.array_split(pilot, 1 + len(pilot) // CHUNK):
            features = self._features(states)
            costs, drifts = self._rates(states, self._features, features)
            ones = np.ones((1, len(states)))
            system = system + np.vstack([features, ones]) @ np.vstack([drifts, -ones, -costs]).T
        # The residual c + A V - g is made orthogonal to every feature.
        matrix, rhs = system[:, :-1], system[:, -1]
        rows, columns = (np.abs(matrix).max(axis=axis) + 1e-300 for axis in (1, 0))
        fit = np.linalg.lstsq(
            matrix / rows[:, None] / (columns / rows.max()), rhs / rows, rcond=1e-11
        )[0]
        self.weights = (fit * rows.max() / columns)[:-1]

    def __call__(self, states: Array) -> Floats:
        """c + A V in each state."""

        def value(states: Array) -> Floats:
            return np.einsum("f,fs->s", self.weights, self._features(states))[None]

        costs, drifts = self._rates(states, value, value(states))
        return np.asarray(costs + drifts[0])

    def _rates(
        self, states: Array, function: Callable[[Array], Floats], here: Floats
    ) -> tuple[Floats, Floats]:
        """The policy's cost rates, and A applied to each row of `function`."""
        events = self.events
        effort = np.vstack([self.policy.effort(states).T, np.ones(len(states))])
        costs, drifts = (effort * events.costs(states)).sum(axis=0), np.zeros_like(here)
        rates = events.rate[:, None] * effort[events.option] * events.possible(states)
        for rate, jump in zip(rates, events.jumps(), strict=True):
            on = np.flatnonzero(rate)
            drifts[:, on] += rate[on] * (function(states[on] + jump) - here[:, on])
        return costs, drifts

    def _features(self, states: Array) -> Floats:
        """[features, states]. A fluid cost is quadratic in each direction, though not overall."""
        jobs = states.T / self.scale
        size = 1 + jobs.sum(axis=0)
        made: dict[tuple[int, ...], Floats] = {(): np.ones(len(states))}
        for term in self.monomials:
            made[term] = made[term[:-1]] * jobs[term[-1]] / (size if len(term) > 2 else 1)
        rows = list(made.values())[1:]
        if len(jobs) <= MOST_LAYERED:
            for layer in (np.exp(-queue / width) for queue in states.T for width in LAYERS):
                rows += [layer, *(layer * jobs)]
        return np.array(rows)
