"""What a model-free learner sees of components, and the policies that go by that alone."""

from dataclasses import dataclass

import numpy as np

from mdpkit.core.arrays import Array, Floats, Rng
from mdpkit.core.threads import kernel, run_blocks, split
from mdpkit.coupled.choice.knapsack import Knapsacks, solve_knapsacks
from mdpkit.coupled.choice.scores import no_action
from mdpkit.coupled.model.stack import Stack, row_of
from mdpkit.coupled.policies.coupled_policy import CoupledPolicy
from mdpkit.storage.packed import Packed
from mdpkit.tabular.policies.state_view import Scorer, View, pack_scorer

MOST_USAGES = 2_000_000  # A policy looks at so many in one view.


def view_of_stack(stack: Stack, states: Array, timed: bool) -> View:
    """The view of joint states. It shows their periods only if it is `timed`."""
    usage = np.empty((len(states), *stack.usage_shape))
    run_blocks(_gather_usage, split(len(usage), usage.size), stack, states, usage)
    exogenous = states[:, -2].copy()
    return View(
        observed=states[:, :-2, None].astype(np.float64),
        exogenous=exogenous,
        period=states[:, -1].copy() if timed else np.zeros_like(exogenous),
        usage=usage,
        budget=stack.budget[exogenous],
        least=stack.least[exogenous],
        most=stack.most[exogenous],
    )


def best_feasible(view: View, scores: Floats) -> tuple[Array, Array]:
    """The feasible actions with the greatest total scores, and whether each state has any."""
    knapsacks = knapsacks_of(view, scores)
    return knapsacks.actions, knapsacks.feasible


def knapsacks_of(view: View, scores: Floats, priced: bool = False) -> Knapsacks:
    batch, count, width, constraints = view.usage.shape
    scores = np.where(view.usage[..., 0] < np.inf, scores, -np.inf)
    rows = width * np.arange(batch * count).reshape(batch, count)
    usage = view.usage.reshape(-1, constraints)
    return solve_knapsacks(scores, rows, usage, view.least, view.most, priced)


@dataclass(eq=False, repr=False)
class LearnedPolicy(CoupledPolicy):
    stack: Stack
    scorer: Scorer
    horizon: int

    def decide(self, states: Array, rng: Rng | None) -> Array:
        usages = states.size * self.stack.widths.max() * self.stack.constraints
        pieces = np.array_split(states, 1 + usages // MOST_USAGES)
        return np.concatenate([self._decide(piece) for piece in pieces])

    def _decide(self, states: Array) -> Array:
        view = view_of_stack(self.stack, states, self.horizon > 0)
        np.minimum(view.period, max(self.horizon - 1, 0), out=view.period)
        scores, _ = self.scorer.scores(view)
        actions, feasible = best_feasible(view, scores)
        if not feasible.all():
            raise no_action(states[feasible.argmin()])
        return actions

    def pack(self) -> Packed:
        return pack_scorer(self.scorer, self.horizon)

    def __repr__(self) -> str:
        return f"LearnedPolicy({self.scorer.kind})"


@kernel()
def _gather_usage(lo: int, hi: int, stack: Stack, states: Array, usage: Floats) -> None:
    _, count, width, constraints = usage.shape
    rewards = stack.rewards
    by_row = stack.usage
    for b in range(lo, hi):
        for i in range(count):
            kind = stack.kinds[i]
            first = row_of(stack, kind, states[b, count], states[b, i])
            for a in range(width):
                row = np.uint64(first + a)
                available = a < stack.widths[kind] and rewards[row] > -np.inf
                for k in range(constraints):
                    usage[b, i, a, k] = by_row[row, k] if available else np.inf


@kernel()
def list_feasible(usage: Floats, least: Floats, most: Floats, out: Array) -> int:
    """Write the feasible joint actions of one state as rows of `out`, and count them.

    The search is depth first. It returns -1 if there are too many, or if it takes too long.
    """
    count, width, constraints = usage.shape
    low, high = _remaining_usage(usage)
    used = np.zeros((count + 1, constraints))  # What the components before each one use.
    action = np.full(count, -1)
    i = 0
    listed = 0
    for _ in range(20 * len(out) * count * width):
        action[i] += 1
        if action[i] == width:
            action[i] = -1
            i -= 1
            if i < 0:
                return listed
            continue
        possible = usage[i, action[i], 0] < np.inf
        for k in range(constraints):
            used[i + 1, k] = used[i, k] + usage[i, action[i], k]
            possible &= used[i + 1, k] + low[i + 1, k] <= most[k]
            possible &= used[i + 1, k] + high[i + 1, k] >= least[k]
        if possible and i < count - 1:
            i += 1
        elif possible:
            if listed == len(out):
                break
            for j in range(count):
                out[listed, j] = action[j]
            listed += 1
    return -1


@kernel()
def _remaining_usage(usage: Floats) -> tuple[Floats, Floats]:
    """[components + 1, k]: the least and the most that the components from each one on can use."""
    count, width, constraints = usage.shape
    low = np.zeros((count + 1, constraints))
    high = np.zeros((count + 1, constraints))
    for i in range(count - 1, -1, -1):
        for k in range(constraints):
            lightest = np.inf
            heaviest = -np.inf
            for a in range(width):
                if usage[i, a, 0] < np.inf:
                    lightest = min(lightest, usage[i, a, k])
                    heaviest = max(heaviest, usage[i, a, k])
            low[i, k] = low[i + 1, k] + lightest
            high[i, k] = high[i + 1, k] + heaviest
    return low, high
