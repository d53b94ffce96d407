"""Whittle indices: the price of activity at which each state of an arm turns passive.

From all active, the price rises. Each state's advantage of activity is a - price b, and the first
to reach 0 turns passive. That changes one row of the policy's linear system, so X = D A^-1, which
maps rewards to advantages, changes by rank one. Those changes are collected and applied as one
matrix product, to the columns that are still needed. The arm is indexable unless the advantage of
a passive state ever turns positive again.
"""

from dataclasses import replace

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.criteria import Criterion, refuse_ending
from mdpkit.core.errors import ModelError, NotIndexable, TooLarge
from mdpkit.core.numbers import floats
from mdpkit.core.threads import loose_kernel
from mdpkit.coupled.component import Component, Part, checked_part

MOST_STATES = 15_000
PANEL = 48  # states that turn passive between two products
MULTICHAIN = (
    "some policy gives the arm several recurrent classes, so its indices under the average "
    "criterion are not defined. Use a discount."
)


def checked_indices(arm: Component, criterion: Criterion) -> Floats:
    """A dense arm that is plainly in order is spared the round trip through sparse rows."""
    if not isinstance(arm, Component):
        raise ModelError(f"arm: a {type(arm).__name__} is not a Component.")
    moves, rewards = arm.transitions, floats(arm.rewards, "rewards")
    if isinstance(moves, np.ndarray) and moves.shape == (len(rewards), 2, *rewards.shape[:-1]):
        sound = rewards.shape[1] == 2 and np.isfinite(rewards).all() and moves.min() >= 0
        if sound and np.abs(moves.sum(axis=2) - 1).max() < 1e-12:
            return _indices(floats(moves, "transitions"), rewards, criterion)
    unpriced = replace(arm, usage=np.zeros(rewards.shape[-2:]))
    return arm_indices(checked_part(unpriced, 1, 1), criterion)


def arm_indices(part: Part, criterion: Criterion) -> Floats:
    depth, size, actions = part.rewards.shape
    if depth > 1 or actions != 2 or not np.isfinite(part.rewards).all():
        raise ModelError(
            "a Whittle index needs an arm with two actions, passive and active, in every state, "
            "and no exogenous state."
        )
    if size > MOST_STATES:
        raise TooLarge(f"a Whittle index takes at most {MOST_STATES:,} states, not {size:,}.")
    dense = np.zeros((2 * size, size))
    dense[np.repeat(np.arange(2 * size), part.counts.ravel()), part.targets] = part.chances
    return _indices(dense.reshape(size, 2, size), part.rewards[0], criterion)


def _indices(transitions: Floats, rewards: Floats, criterion: Criterion) -> Floats:
    """For transitions [x, 2, x'] and rewards [x, 2], where action 1 is the active one."""
    from scipy.linalg.blas import dgemm
    from scipy.linalg.lapack import dgesv

    refuse_ending(criterion, "a Whittle index")
    size, discount = len(rewards), criterion.discount
    system = transitions[:, 1] * -discount
    change = transitions[:, 0] * -discount - system
    system.flat[:: size + 1] += 1
    # The first state's value gives way to a constant: the gain, or under a discount the level.
    system[:, 0], change[:, 0] = 1.0, 0.0
    factors, _, columns, failed = dgesv(system.T, change.T, overwrite_a=True, overwrite_b=True)
    if failed or np.abs(factors.diagonal()).min() < 1e-13:
        raise ModelError(MULTICHAIN)
    columns = np.ascontiguousarray(columns)  # X's columns, as rows
    line = np.array(
        [rewards[:, 1] - rewards[:, 0] + rewards[:, 1] @ columns, 1 + columns.sum(axis=0)]
    )
    found, active = np.full(size, np.nan), np.arange(size)
    slack = 1e-9 * float(np.abs(rewards).max())
    while len(active):
        count = min(PANEL, len(active))
        lefts, rights = np.zeros((count, size)), np.zeros((count, len(active)))
        if (fault := _panel(columns, active, line, found, slack, lefts, rights)) == -2:
            raise ModelError(MULTICHAIN)
        if fault >= 0:
            raise NotIndexable(
                f"the arm is not indexable: in state {fault}, being passive is best at the price "
                f"{found[fault]:.6g}, and being active at a higher one. Use the policy 'greedy' or "
                "'lp-update'."
            )
        kept = np.isnan(found[active])
        active, columns = active[kept], columns[kept]
        if len(active):
            columns = dgemm(-1.0, lefts.T, rights[:, kept], 1.0, columns.T, overwrite_c=True).T
    return found


@loose_kernel()
def _panel(
    columns: Floats, active: Array, line: Floats, found: Floats, slack: float, lefts: Floats,
    rights: Floats,
) -> int:  # fmt: skip
    """Returns a state that shows the arm not indexable; or -2 for a multichain one; or -1."""
    gain, slope = line[0], line[1]
    for k in range(len(lefts)):
        place, price = -1, np.inf
        for j in range(len(active)):
            x = active[j]
            if np.isnan(found[x]) and slope[x] > 1e-12 and gain[x] / slope[x] < price:
                place, price = j, gain[x] / slope[x]
        for x in range(len(found)):
            back = gain[x] - price * slope[x] if place >= 0 else -slope[x] * np.inf
            if not np.isnan(found[x]) and back > slack:
                return x
        if place < 0:  # the rest stay active at every price
            for x in active:
                found[x] = np.inf if np.isnan(found[x]) else found[x]
            return -1
        state, left, right = active[place], lefts[k], rights[k]
        found[state] = price
        for x in range(len(left)):
            left[x] = columns[place, x]
        for j in range(len(active)):
            right[j] = columns[j, state]
        for earlier in range(k):
            down, across, one, other = (
                rights[earlier, place],
                lefts[earlier, state],
                lefts[earlier],
                rights[earlier],
            )
            for x in range(len(left)):
                left[x] -= down * one[x]
            for j in range(len(right)):
                right[j] -= across * other[j]
        pivot = 1 + left[state]
        if abs(pivot) < 1e-11:
            return -1 if k == len(active) - 1 else -2
        own_gain, own_slope = gain[state], slope[state]
        for x in range(len(left)):
            left[x] /= pivot
            gain[x], slope[x] = gain[x] - left[x] * own_gain, slope[x] - left[x] * own_slope
    return -1
