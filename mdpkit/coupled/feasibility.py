"""Refusing a problem in which some joint state has no feasible action.

Only the set of usages that a state offers matters. Few combinations of those sets are all tried.
Of many, the likeliest to fail are, and a solver or a policy that meets another raises then.
"""

import math
from collections.abc import Callable
from itertools import product

import numpy as np

from mdpkit.core.arrays import Array
from mdpkit.core.errors import ModelError
from mdpkit.coupled.scores import choose_actions, scores_of
from mdpkit.coupled.stack import Stack

MOST_TRIED, MOST_NAMED = 2000, 8


def check_feasible(stack: Stack, label: Callable[[int], str]) -> None:
    for world in range(stack.worlds):
        own = _extremes(stack, world)[:, stack.kinds]
        if stack.components <= 64 and (stack.equal.any() or len(stack.equal) > 1):
            menus = [_menus(stack, kind, world) for kind in stack.kinds]
            if math.prod(map(len, menus)) <= MOST_TRIED:
                own = np.array(list(product(*menus)))
        states = np.column_stack([own, np.full(len(own), world), np.zeros(len(own), int)])
        # Mostly the lightest actions will do, and then no search is needed.
        if stack.feasible(states, _lightest(stack, states)).all():
            continue
        scores = scores_of(stack, states, np.where(stack.rewards > -np.inf, 0.0, -np.inf))
        choose_actions(stack, states, scores, lambda state: _infeasible(stack, state, label))


def _lightest(stack: Stack, states: Array) -> Array:
    slots = np.minimum(np.arange(stack.widths.max()), stack.widths[stack.kinds, None] - 1)
    rows = stack.rows(states, np.zeros(1, int))[..., None] + slots
    loads = np.where(stack.rewards[rows] > -np.inf, stack.usage[rows].sum(axis=3), np.inf)
    return np.asarray(loads.argmin(axis=2))


def _extremes(stack: Stack, world: int) -> Array:
    """[cases, kinds]: for each constraint, the states that must use most, and can use least."""
    kinds = np.repeat(np.arange(len(stack.sizes)), stack.sizes)
    own = np.arange(len(kinds)) - stack.first_state[kinds]
    first = stack.first_row[kinds] + world * stack.world_rows[kinds] + own * stack.widths[kinds]
    rows = first[:, None] + np.minimum(np.arange(stack.widths.max()), stack.widths[kinds, None] - 1)
    signed = np.concatenate([stack.usage[rows], -stack.usage[rows][..., stack.equal]], axis=2)
    need = np.where(stack.rewards[rows, None] > -np.inf, signed, np.inf).min(axis=1)
    return np.array(
        [own[np.lexsort((-column, kinds))[stack.first_state[:-1]]] for column in need.T]
    )


def _menus(stack: Stack, kind: int, world: int) -> Array:
    """One state for each set of usages."""
    part = stack.part(kind)
    world %= len(part.usage)
    offered = np.where(part.rewards[world, ..., None] > -np.inf, part.usage[world], 1e300)
    return np.unique(offered.reshape(len(offered), -1), axis=0, return_index=True)[1]


def _infeasible(stack: Stack, state: Array, label: Callable[[int], str]) -> ModelError:
    count = stack.components
    rows, world = stack.rows(state[None], np.zeros(count, int))[0], state[count]
    needs = np.array([
        stack.usage[row : row + width][stack.rewards[row : row + width] > -np.inf].min(axis=0).sum()
        for row, width in zip(rows, stack.widths[stack.kinds], strict=True)
    ])  # fmt: skip
    named = np.sort(np.argsort(-needs, kind="stable")[:MOST_NAMED])
    where = ", ".join(f"{label(i)} in state {state[i]}" for i in named) + ", ..." * (
        count > len(named)
    )
    return ModelError(
        f"no joint action meets the budget {stack.budget[world].tolist()} with {where}"
        + f", and the exogenous state {world}" * (stack.worlds > 1)
        + ". Change the budget, or give those states an action that fits it."
    )
