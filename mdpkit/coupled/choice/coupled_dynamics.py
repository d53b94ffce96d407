"""One period of a batch of joint states, compiled."""

from typing import TYPE_CHECKING

import numpy as np

from mdpkit.core.arrays import Array, Floats, Rng
from mdpkit.core.threads import kernel, run_blocks, split
from mdpkit.coupled.choice.scores import choose_actions, scores_of
from mdpkit.coupled.model.stack import Stack, row_of

if TYPE_CHECKING:
    from gymnasium.spaces import Box, MultiDiscrete


class CoupledDynamics:
    """States are rows (x_1, ..., x_N, w, t). With no horizon, t stays 0 in an environment."""

    def __init__(self, stack: Stack, horizon: int = 0) -> None:
        self.stack = stack
        self.horizon = horizon
        self.widths = stack.widths[stack.kinds]
        self._zero_if_available = np.where(stack.available, 0.0, -np.inf)

    def spaces(self) -> tuple["Box", "MultiDiscrete"]:
        from gymnasium import spaces

        stack = self.stack
        ends = np.append(stack.sizes[stack.kinds] - 1, [stack.exogenous_states - 1, self.horizon])
        box = spaces.Box(0, np.maximum(ends, 1).astype(np.float32), dtype=np.float32)
        return box, spaces.MultiDiscrete(self.widths)

    def start(self, count: int, rng: Rng) -> Array:
        return self.first(count, rng).astype(np.float32)

    def masks(self, states: Array) -> Array:
        """Each component's available actions. They take no account of the budget."""
        available = scores_of(self.stack, states.astype(np.int64), self._zero_if_available) == 0
        exists = np.arange(available.shape[2]) < self.widths[:, None]
        return np.asarray(available[:, exists])

    def step(self, states: Array, actions: Array, rng: Rng) -> tuple[Array, Floats]:
        states = states.astype(np.int64)
        rewards = self.advance(states, self.mended(states, actions), rng)
        states[:, -1] = np.minimum(states[:, -1], self.horizon)
        return states.astype(np.float32), rewards

    def mended(self, states: Array, actions: Array) -> Array:
        """An infeasible joint action becomes the feasible one that keeps the most of it."""
        actions = np.array(actions, np.int64)
        infeasible = ~self.stack.feasible(states, actions)
        if infeasible.any():
            scores = scores_of(self.stack, states[infeasible], self._zero_if_available)
            scores += keeping_scores(actions[infeasible], scores.shape[2])
            actions[infeasible] = choose_actions(self.stack, states[infeasible], scores)
        return actions

    def first(self, count: int, rng: Rng) -> Array:
        """So many start states, as integers."""
        states = np.zeros((count, self.stack.components + 2), np.int64)
        _first(self.stack, rng.random((count, self.stack.components + 1)), states)
        return states

    def advance(self, states: Array, actions: Array, rng: Rng) -> Floats:
        """Move the states in place under feasible actions, and return the rewards."""
        return self.move(states, actions, rng.random((len(states), self.stack.components + 1)))

    def move(self, states: Array, actions: Array, draws: Floats) -> Floats:
        """Like `advance`, given a uniform draw for each component and a last one for w."""
        rewards = np.empty(len(states))
        blocks = split(len(states), 4 * draws.size)
        run_blocks(_advance, blocks, self.stack, states, actions, draws, rewards)
        return rewards


def keeping_scores(actions: Array, width: int) -> Floats:
    """Earlier components keep their actions first, and a changed action stays as near as it can."""
    count = actions.shape[1]
    distance = np.abs(np.arange(width) - actions[..., None])
    cost_of_change = 2 - np.arange(count)[:, None] / count
    return -np.where(distance > 0, cost_of_change, 0.0) - distance / 1e3


@kernel(inline=True)
def pick(probabilities: Floats, begin: int, end: int, draw: float) -> int:
    """The entry at which the running sum passes `draw`. It is never one of probability 0."""
    picked = begin
    for e in range(begin, end):
        if probabilities[e] > 0:
            picked = e
        draw -= probabilities[e]
        if draw < 0:
            break
    return picked


@kernel()
def _first(stack: Stack, draws: Floats, states: Array) -> None:
    count = len(stack.kinds)
    firsts = stack.first_start
    for b in range(len(states)):
        for i in range(count):
            states[b, i] = pick(stack.starts, firsts[i], firsts[i + 1], draws[b, i]) - firsts[i]
        states[b, count] = pick(stack.exogenous_start, 0, len(stack.exogenous), draws[b, count])


@kernel()
def _advance(
    lo: int, hi: int, stack: Stack, states: Array, actions: Array, draws: Floats, rewards: Floats
) -> None:
    count = len(stack.kinds)
    indptr = stack.indptr
    for b in range(lo, hi):
        w = states[b, count]
        total = 0.0
        for i in range(count):
            row = row_of(stack, stack.kinds[i], w, states[b, i]) + actions[b, i]
            entry = pick(stack.probabilities, indptr[row], indptr[row + 1], draws[b, i])
            states[b, i] = stack.targets[entry]
            total += stack.rewards[row]
        states[b, count] = pick(stack.exogenous[w], 0, len(stack.exogenous), draws[b, count])
        states[b, count + 1] += 1
        rewards[b] = total
