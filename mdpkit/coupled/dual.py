"""The multipliers with the least bound.

The dual function is convex and piecewise linear. Quasi-Newton steps get near its minimum quickly,
since a sum over many states is nearly smooth. Every evaluation also gives a cutting plane for each
group of components, and a linear program over those, in a box, then ends exactly at the minimum.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from mdpkit.core.arrays import Floats
from mdpkit.core.criteria import Average, Criterion, periods_of
from mdpkit.coupled.relaxation import Relaxation, Relaxer, total_weight
from mdpkit.coupled.stack import Stack

LEAD_PERIODS = 16  # with no horizon, the first periods that get multipliers of their own
MOST_PLANED = 600  # multipliers, beyond which the quasi-Newton steps must do
MOST_EVALUATIONS = 1500
# With many multipliers the last digits are slow to come. The search ends once so many evaluations
# have gained less than such a share of the bound: soon if each takes much effort, and else late.
HEAVY, SOON, LATE = 3e6, (8, 2e-6), (100, 3e-7)


class Stop(Exception):
    pass


def best_relaxation(
    stack: Stack, criterion: Criterion, by_period: bool, by_world: bool, left: Callable[[], float]
) -> Relaxation:
    """Each finer family of multipliers starts from the best of the last. `left` gives seconds."""
    horizon, worlds = periods_of(criterion), stack.worlds if by_world else 1
    stages = [(1, 1), (1, worlds)]
    if by_period and not isinstance(criterion, Average):
        stages = [(1, 1), (horizon, worlds)] if horizon else [*stages, (1 + LEAD_PERIODS, worlds)]
    best, found = np.zeros((1, 1, len(stack.equal))), None
    for periods, worlds in dict.fromkeys(stages):
        relaxer = Relaxer(stack, criterion, periods)
        if found is not None and not horizon:
            relaxer.work.values[:] = found.values[-1]
        search = Search(relaxer, best + np.zeros((periods, worlds, 1)), left)
        best = search.run(rough=bool(horizon) and (periods, worlds) != stages[-1])
        found = relaxer.relaxation(best)
        if left() <= 0:
            break
    assert found is not None
    return found


class Search:
    """Its variables z are the multipliers, scaled by how much each can matter."""

    def __init__(self, relaxer: Relaxer, start: Floats, left: Callable[[], float]) -> None:
        stack, self.relaxer, self.left = relaxer.stack, relaxer, left
        self.axes = tuple(1 + axis for axis in (0, 1) if start.shape[axis] == 1)
        rewards, usage = stack.rewards[stack.rewards > -np.inf], stack.usage[: -stack.worlds]
        spread = float(np.median(np.abs(rewards[rewards != 0]))) if rewards.any() else 1.0
        units = spread / np.where(usage.any(axis=0), np.abs(usage).max(axis=0), 1.0)
        weights = _weights(relaxer)[None].sum(axis=self.axes, keepdims=True)[0]
        self.steps = units / np.sqrt(np.maximum(weights, 1e-6))
        self.unit = spread * stack.components * total_weight(relaxer.criterion)
        self.lower = np.broadcast_to(np.where(stack.equal, -np.inf, 0.0), start.shape).ravel()
        self.planes: list[tuple[Floats, Floats]] = []
        self.history, self.began = list[float](), 0
        self.best, self.least = (start / self.steps).ravel(), math.inf
        heavy = relaxer.effort > HEAVY and start.size > 8
        self.patience, self.stalled = SOON if heavy else LATE if start.size > 60 else (1, -1.0)

    def run(self, rough: bool) -> Floats:
        from scipy.optimize import Bounds, minimize

        size = len(self.best)
        options = {"maxfun": 6 if rough else 4 + 4 * size, "maxcor": 30, "ftol": 0, "gtol": 0}
        with suppress(Stop):
            limits = Bounds(self.lower)
            minimize(
                self._evaluate, self.best, (), "L-BFGS-B", True, bounds=limits, options=options
            )
        self.began = len(self.history)
        with suppress(Stop):
            if size <= MOST_PLANED and not rough and self.patience != SOON[0]:
                self._cut()
        return np.maximum(self.best, self.lower).reshape(self.steps.shape) * self.steps

    def _evaluate(self, z: Floats) -> tuple[float, Floats]:
        history = self.history
        if history and (self.left() <= 0 or len(history) >= MOST_EVALUATIONS):
            raise Stop
        recent = history[self.began :][-1 - self.patience :]
        if len(recent) > self.patience and recent[0] - recent[-1] < self.stalled * abs(recent[-1]):
            raise Stop
        values, earned, used = self.relaxer.totals(z.reshape(self.steps.shape) * self.steps)
        slopes = -(used.sum(axis=self.axes, keepdims=True) * self.steps).reshape(len(used), -1)
        self.planes.append((earned / self.unit, slopes / self.unit))
        if (value := float(values.sum()) / self.unit) < self.least:
            self.best, self.least = z.copy(), value
        history.append(self.least)
        return value, slopes.sum(axis=0) / self.unit

    def _cut(self) -> None:
        from highspy import Highs

        (groups, size), radius, added = self.planes[0][1].shape, 0.1, 0
        program: Any = Highs()  # type: ignore[no-untyped-call]
        program.setOptionValue("output_flag", False)
        for side in ("primal", "dual"):
            program.setOptionValue(f"{side}_feasibility_tolerance", 1e-10)
        free, columns = np.full(size + groups, np.inf), np.arange(size + groups)
        program.addVars(size + groups, -free, free)
        program.changeColsCost(groups, columns[size:], np.ones(groups))
        while True:
            for constants, slopes in self.planes[max(added, len(self.planes) - 60) :]:
                rows = np.hstack([-slopes, np.eye(groups)])
                where = np.nonzero(rows)
                starts = np.searchsorted(where[0], np.arange(groups))
                program.addRows(
                    groups, constants, free[:groups], len(where[0]), starts, where[1], rows[where]
                )
            added, centre, before = len(self.planes), self.best, self.least
            program.changeColsBounds(
                size, columns[:size], np.maximum(centre - radius, self.lower), centre + radius
            )
            program.run()
            answer = np.array(program.getSolution().col_value)
            hope, z = before - answer[size:].sum(), np.maximum(answer[:size], self.lower)
            if not hope > 1e-10 * abs(before) + 1e-12:
                # By convexity, a small box with nothing to gain leaves little beyond it.
                if radius >= 0.1:
                    return
                radius = 0.1
                continue
            gain = before - self._evaluate(z)[0]
            if gain >= 0.5 * hope and np.abs(z - centre).max() >= 0.99 * radius:
                radius *= 3
            elif gain < -hope:
                radius /= 1.5
            elif abs(hope - gain) < 1e-13 and not gain:
                return


def _weights(relaxer: Relaxer) -> Floats:
    """[periods, w, 1]: about the share of the criterion that falls on each."""
    stack, discount, chances = relaxer.stack, relaxer.criterion.discount, []
    now = stack.exogenous_start
    for _ in range(relaxer.shape[0]):
        chances.append(now)
        now = discount * now @ stack.exogenous
    if relaxer.work.endless:
        moves = np.eye(stack.worlds) - min(discount, 0.999) * stack.exogenous
        chances[-1] = np.asarray(np.linalg.solve(moves.T, chances[-1]), float)
    return np.array(chances)[..., None] / np.sum(chances)
