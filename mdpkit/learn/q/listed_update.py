"""One step of Q-learning on a table that lists each state's joint actions.

With multipliers, the bound on a joint action is the least, over them, of the sum of its components'
values and the budget's. The table starts a new state at that bound, takes a Q-learning step, and is
then projected back onto the bound. With no multipliers it is plain Q-learning.

WCQL is from El Shar and Jiang, "Weakly Coupled Deep Q-Networks" (2023). The baselines are from
Watkins and Dayan (1992), van Hasselt, "Double Q-learning" (2010), and Azar et al., "Speedy
Q-Learning" (2011). The layout of the tables is in coupled/policies/q_table_policy.py.
"""

from enum import IntEnum

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import loose_kernel
from mdpkit.coupled.policies.learner_view import list_feasible
from mdpkit.coupled.policies.q_table_policy import (
    JOINT,
    KEYS,
    SLOTS,
    Tables,
    best_slot,
    keys_of,
    probe,
)
from mdpkit.learn.q.experience import Step
from mdpkit.learn.q.listing import MOST_ACTIONS
from mdpkit.learn.q.row_updates import Rows
from mdpkit.learn.q.update_rule import MainUpdate, UpdateRule, step_size
from mdpkit.tabular.policies.state_view import View

SURE = 3.0  # A slot overrules the additive Q if it leads by so many standard errors.
DOUBT_STEP = 1e-3

Slots = tuple[int, int]  # The first slot of a state, and how many it has.


class UpdateStop(IntEnum):
    FINISHED = 0
    TABLES_FULL = 1
    TOO_MANY_ACTIONS = 2


@loose_kernel()
def learn_slots(
    first: int,
    tables: Tables,
    rule: UpdateRule,
    untried: Floats,
    gain: Floats,
    step: Step,
    rows: Rows,
    coins: Array,
) -> tuple[int, int]:
    """Learn from the transitions from `first` on. Returns an `UpdateStop`, and where it stopped.

    untried: for each period, the first value of an action that has no bound.
    gain: an array of one entry, which is updated.
    coins: for each transition, which of double Q-learning's two tables it updates.

    The helpers are given single arrays, since Numba counts a reference to each array of a tuple.
    """
    keys, places, q, visits, moves, sub, _, _, filled, _, _, gains, doubt = tables
    before, actions, rewards, after, ended = step
    keys_before = keys_of(before)
    keys_after = keys_of(after)
    # The subproblems' relative values, under the average, bound nothing.
    bounds = np.empty(0 if len(gains) else sub.shape[2])
    for b in range(first, len(actions)):
        # Half the keys must stay free.
        if 2 * (filled[KEYS] + 2) > len(keys) or filled[SLOTS] + 2 * MOST_ACTIONS > len(q):
            return UpdateStop.TABLES_FULL.value, b
        key = keys_before[b, JOINT]
        here = probe(keys, key)
        if not (keys[here] or _add_state(tables, untried, before, b, key, rows.before[b], bounds)):
            return UpdateStop.TOO_MANY_ACTIONS.value, b
        if not ended[b]:
            key = keys_after[b, JOINT]
        there = probe(keys, key)
        if not (keys[there] or _add_state(tables, untried, after, b, key, rows.after[b], bounds)):
            return UpdateStop.TOO_MANY_ACTIONS.value, b

        slots = (places[here, 0], places[here, 1])
        next_slots = (places[there, 0], places[there, 1])
        slot = _slot_of(moves, slots, actions, b)
        if slot < 0:  # The usages of this state have changed since it was first met.
            continue
        reward = 0.0
        for i in range(actions.shape[1]):
            reward += rewards[b, i]
        discount = 0.0 if ended[b] else rule.discount
        error = _learn_main(q, visits, rule, gain, slot, next_slots, reward, discount, coins[b])
        if rows.before.size:  # There is an additive Q to fall back on.
            # After n steps, a slot's variance is about that of the errors times (H + 1) / 2n.
            doubt[0] += DOUBT_STEP * ((SURE * error) ** 2 * (rule.memory + 1) / 2 - doubt[0])
        if len(bounds):
            _project(q, sub, moves, rows.before[b], slots, bounds)
    return UpdateStop.FINISHED.value, len(actions)


@loose_kernel(inline=True)
def _learn_main(
    q: Floats,
    visits: Array,
    rule: UpdateRule,
    gain: Floats,
    slot: int,
    next_slots: Slots,
    reward: float,
    discount: float,
    coin: int,
) -> float:
    """Update one slot, and return its error. The double form has a table in each column of `q`.

    The speedy form keeps the value before the last update in the second column.
    """
    first, count = next_slots
    updated = coin if rule.main == MainUpdate.DOUBLE else 0
    evaluating = 1 - updated if rule.main == MainUpdate.DOUBLE else 0
    best = best_slot(q, first, count, float(1 - updated), float(updated))
    target = reward - gain[0] + discount * q[best, evaluating]
    visits[slot, updated] += 1
    size = min(step_size(rule, visits[slot, updated]), rule.largest_step_size)
    old = q[slot, updated]
    q[slot, updated] += size * (target - old)
    gain[0] += rule.gain_step * size * (target - old)
    if rule.main == MainUpdate.SPEEDY:
        earlier_target = reward - gain[0] + discount * q[best_slot(q, first, count, 0.0, 1.0), 1]
        # A next state that is updated less often must not pass on the same change many times.
        change = (target - earlier_target) * min(visits[best, 0] / visits[slot, 0], 1.0)
        momentum = (rule.largest_step_size - size) * change
        q[slot, 0] = old + size * (target - change - old) + momentum
        q[slot, 1] = old
    return float(target - old)


@loose_kernel(inline=True)
def _slot_of(moves: Array, slots: Slots, actions: Array, b: int) -> int:
    """The slot of transition b's joint action among those of its state, or -1."""
    first, count = slots
    match = -1
    for slot in range(first, first + count):
        same = True
        for i in range(actions.shape[1]):
            same &= moves[slot, i] == actions[b, i]
        if same:
            match = slot
    return match


@loose_kernel()
def _add_state(
    tables: Tables, untried: Floats, view: View, b: int, key: int, rows: Array, scratch: Floats
) -> bool:
    """Give a new state a slot for each feasible action. Returns False if it has too many.

    A state with no feasible action is left out, for the next choice of an action to report.
    """
    first = tables.filled[SLOTS]
    free_slots = tables.moves[first : first + MOST_ACTIONS]
    count = list_feasible(view.usage[b], view.least[b], view.most[b], free_slots)
    if count <= 0:
        return count == 0
    place = probe(tables.keys, key)
    tables.keys[place] = key
    tables.places[place, 0] = first
    tables.places[place, 1] = count
    tables.filled[KEYS] += 1
    tables.filled[SLOTS] += count
    q = tables.q
    q[first : first + count, 0] = np.inf
    if len(scratch):
        _project(q, tables.sub, tables.moves, rows, (first, count), scratch)
    for slot in range(first, first + count):
        if not q[slot, 0] < np.inf:
            q[slot] = untried[view.period[b]]
    return True


@loose_kernel()
def _project(
    q: Floats, subproblems: Floats, moves: Array, rows: Array, slots: Slots, bounds: Floats
) -> None:
    """Cut a state's values back to their bounds."""
    first, count = slots
    budget_row = rows[-1]
    for slot in range(first, first + count):
        for m in range(len(bounds)):
            bounds[m] = subproblems[budget_row, 0, m]
        for i in range(len(rows) - 1):
            row = rows[i]
            action = moves[slot, i]
            for m in range(len(bounds)):
                bounds[m] += subproblems[row, action, m]
        # Unlike a minimum, this test runs in vector registers, and it seldom succeeds.
        value = q[slot, 0]
        exceeded = False
        for m in range(len(bounds)):
            exceeded |= bounds[m] < value
        if exceeded:
            for m in range(len(bounds)):
                value = bounds[m] if bounds[m] < value else value
            q[slot, 0] = value
