"""A policy whose components plan against random prices, and not against fixed multipliers.

A *level* says how scarce the resource is. It is a quantile of the slope of the Lagrangian bound in
the scale of the multipliers, which measures what the components will want beyond the budget. Each
component solves its own MDP, in which the level follows a Markov chain and sets the distribution of
the price. A knapsack then picks the joint action. price_fitting.py fits that chain.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.budget import current_budget
from mdpkit.core.criteria import Criterion, periods_of
from mdpkit.core.threads import loose_kernel, run_blocks, split
from mdpkit.coupled.choice.scores import choose_actions, scores_of
from mdpkit.coupled.lagrangian.relaxation import Separable
from mdpkit.coupled.lagrangian.relaxer import relax
from mdpkit.coupled.lagrangian.stationary_values import DAMPING
from mdpkit.coupled.model.stack import Stack, row_of
from mdpkit.coupled.policies.coupled_policy import SymmetricPolicy
from mdpkit.storage.packed import Packed

SCALES = (0.7, 1.4)  # of the multipliers, between which the slope is taken
MOST_SWEEPS = 2000
SETTLED = 1e-6  # The share of the values' spread by which a last sweep may differ between states.


class Forecast(NamedTuple):
    """With no horizon there is one period. The fields' names are those of the saved arrays."""

    edges: Floats  # [periods, w, levels - 1]: the slopes at which the levels part
    moves: Floats  # [periods, w, levels, levels]: the probabilities of the next level
    prices: Floats  # [periods, w, draws, k, levels]: equally likely ones

    def levels(self, slopes: Floats, states: Array) -> Array:
        periods = np.minimum(states[:, -1], len(self.edges) - 1)
        return np.asarray((self.edges[periods, states[:, -2]] < slopes[:, None]).sum(axis=1))


def slope_of(stack: Stack, criterion: Criterion, multipliers: Floats) -> Separable:
    """With no horizon, only the multipliers that hold for ever count."""
    used = multipliers if periods_of(criterion) else multipliers[-1]
    low, high = (relax(stack, criterion, scale * used, current_budget()) for scale in SCALES)
    return Separable(stack, criterion, high.values - low.values)


class PriceForecast(SymmetricPolicy):
    def __init__(
        self,
        stack: Stack,
        criterion: Criterion,
        multipliers: Floats,
        forecast: Forecast,
        slope: Separable | None = None,
    ) -> None:
        """`slope` is that of these multipliers, if it is at hand."""
        self.stack = stack
        self.criterion = criterion
        self.multipliers = multipliers
        self.forecast = forecast
        self._given_slope = slope

    @cached_property
    def slope(self) -> Separable:
        return self._given_slope or slope_of(self.stack, self.criterion, self.multipliers)

    def decide_sorted(self, states: Array) -> Array:
        return choose_actions(self.stack, states, self.scores(states))

    def scores(self, states: Array) -> Floats:
        periods, count, *_ = self._future.shape
        levels = self.forecast.levels(self.slope.at(states), states)
        # Each level of each period stands as a period of its own.
        placed = states.copy()
        placed[:, -1] = np.minimum(states[:, -1], periods - 1) * count + levels
        future = self._future.reshape(periods * count, *self._future.shape[2:])
        return scores_of(self.stack, placed, self.stack.rewards, future)

    def pack(self) -> Packed:
        criterion = np.array([self.criterion.discount, periods_of(self.criterion)])
        arrays = {"multipliers": self.multipliers, "criterion": criterion}
        return Packed("price-forecast", arrays | self.forecast._asdict())

    @cached_property
    def _future(self) -> Floats:
        """[periods, levels, w, states of all kinds]: the discounted mean of the next values."""
        periods, exogenous_states, levels, _ = self.forecast.moves.shape
        values = np.zeros((exogenous_states, self.stack.first_state[-1], levels))
        future = np.empty((periods, levels, *values.shape[:2]))
        if not periods_of(self.criterion):
            values = self._stationary(values)
        for period in reversed(range(periods)):
            ahead, values = self._backed_up(values, period)
            future[period] = ahead.transpose(2, 0, 1)
        return future

    def _stationary(self, values: Floats) -> Floats:
        """By relative value iteration, since only the differences within a kind matter."""
        firsts = self.stack.first_state[self.stack.state_kinds]
        for _ in range(MOST_SWEEPS):
            change = self._backed_up(values, 0)[1] - values
            change -= change[:1, firsts, :1]
            values += DAMPING * change
            if np.abs(change).max() <= SETTLED * np.abs(values).max():
                break
        return values

    def _backed_up(self, values: Floats, period: int) -> tuple[Floats, Floats]:
        """The discounted mean of these next values [w, states, levels], and the values before."""
        current_budget().check()
        stack = self.stack
        ahead = np.tensordot(self.criterion.discount * stack.exogenous, values, 1)
        ahead = ahead @ self.forecast.moves[period].swapaxes(1, 2)
        before = np.zeros_like(values)
        blocks = split(int(stack.first_state[-2]), len(stack.targets))
        prices = self.forecast.prices[period]
        run_blocks(_back_up, blocks, stack, prices, ahead, before)
        return ahead, before

    def __repr__(self) -> str:
        return "Policy('price-forecast')"


@loose_kernel()
def _back_up(lo: int, hi: int, stack: Stack, prices: Floats, ahead: Floats, out: Floats) -> None:
    """Add the mean, over the prices, of the best action's worth in the states lo to hi."""
    _, draws, constraints, levels = prices.shape
    worth = np.empty(levels)
    best = np.empty((draws, levels))
    for w in range(len(prices)):
        kind = np.searchsorted(stack.first_state, lo, side="right") - 1
        for state in range(lo, hi):
            kind += state == stack.first_state[kind + 1]
            first = stack.first_state[kind]
            first_row = row_of(stack, kind, w, state - first)
            best[:] = -np.inf
            for row in range(first_row, first_row + stack.widths[kind]):
                for level in range(levels):
                    worth[level] = stack.rewards[row]
                for e in range(np.uint64(stack.indptr[row]), np.uint64(stack.indptr[row + 1])):
                    target = np.uint64(first + stack.targets[e])
                    for level in range(levels):
                        worth[level] += stack.probabilities[e] * ahead[w, target, level]
                for draw in range(draws):
                    for level in range(levels):
                        priced = worth[level]
                        for k in range(constraints):
                            priced -= prices[w, draw, k, level] * stack.usage[row, k]
                        best[draw, level] = max(best[draw, level], priced)
            for draw in range(draws):
                for level in range(levels):
                    out[w, state, level] += best[draw, level] / draws
