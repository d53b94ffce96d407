"""One step of tabular learning, for WCQL and its baselines alike.

Each subproblem's row moves towards r_i - lambda . d_i + discount max Q_i(next). The bound on a joint
action is the least, over the multipliers, of its components' values and the budget's. The main table
starts a new state at that bound, takes a Q-learning step, and is then cut back to the bound. With no
multipliers the bound is infinite, and what is left is plain Q-learning.
"""

from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import loose_kernel
from mdpkit.coupled.tables import JOINT, Tables, best_of_row, best_slot, find, probe
from mdpkit.coupled.view import View, list_feasible

NO_MAIN, PLAIN, DOUBLE, SPEEDY = range(4)
MOST_ACTIONS = 4096  # feasible in one state
TOO_MANY = -1


class Rule(NamedTuple):
    main: int
    discount: float
    memory: float  # the n-th step has the size (memory + 1) / (memory + n)
    gain_step: float  # under the average criterion, how fast the gain follows the errors


@loose_kernel()
def update(
    first: int, tables: Tables, rule: Rule, gain: Floats, before: View, actions: Array,
    rewards: Floats, after: View, ended: Array, coins: Array,
) -> int:  # fmt: skip
    """Learn from the transitions from `first` on. Returns where the room ran out, or TOO_MANY."""
    count, q, sub, filled = actions.shape[1], tables.q, tables.sub, tables.filled
    rows, spare = np.zeros((2, count + 1), np.int64), np.empty(sub.shape[2])
    for b in range(first, len(actions)):
        keys, slots = (
            filled[0] + 2 * count + 4,
            filled[1] + 2 * MOST_ACTIONS * (rule.main != NO_MAIN),
        )
        if 2 * keys > len(tables.keys) or slots > len(q) or filled[2] + 2 * count + 2 > len(sub):
            return b
        later, total = 0.0 if ended[b] else rule.discount, 0.0
        for i in range(count + 1 if len(spare) else 0):
            rows[0, i], rows[1, i] = (
                _row(tables, before, b, i),
                0 if ended[b] else _row(tables, after, b, i),
            )
            row, a = rows[0, i], actions[b, i] if i < count else 0
            best_of_row(sub, rows[1, i], after.usage, b, i, spare)
            reward = rewards[b, i] if i < count else 0.0
            for m in range(len(spare)):
                spare[m] = reward + later * spare[m]
            for k in range(len(tables.multipliers)):
                used = before.usage[b, i, a, k] if i < count else -before.budget[b, k]
                for m in range(len(spare)):
                    spare[m] -= used * tables.multipliers[k, m]
            tables.sub_visits[row, a] += 1
            size = (rule.memory + 1) / (rule.memory + tables.sub_visits[row, a])
            for m in range(len(spare)):
                sub[row, a, m] += size * (spare[m] - sub[row, a, m])
        if rule.main == NO_MAIN:
            continue
        here, many = _slots(tables, before, b, rows[0], spare)
        there, more = (here, many) if ended[b] else _slots(tables, after, b, rows[1], spare)
        if many < 0 or more < 0:
            return TOO_MANY
        slot = -1
        for s in range(here, here + many):
            same = True
            for i in range(count):
                same &= tables.moves[s, i] == actions[b, i]
            slot = s if same else slot
        if slot < 0:  # the usages of this state have changed since it was first met
            continue
        for i in range(count):
            total += rewards[b, i]
        own = coins[b] if rule.main == DOUBLE else 0
        best = best_slot(q, there, more, 1.0 - own, 1.0 * own)
        target = total - gain[0] + later * q[best, 1 - own if rule.main == DOUBLE else 0]
        tables.visits[slot, own] += 1
        size, old = (rule.memory + 1) / (rule.memory + tables.visits[slot, own]), q[slot, own]
        q[slot, own] += size * (target - old)
        gain[0] += rule.gain_step * size * (target - old)
        if rule.main == SPEEDY:
            earlier = total - gain[0] + later * q[best_slot(q, there, more, 0.0, 1.0), 1]
            q[slot, 0], q[slot, 1] = (
                old + size * (earlier - old) + (1 - size) * (target - earlier),
                old,
            )
        for s in range(here, here + many if len(spare) else 0):
            q[s, 0] = min(q[s, 0], _bound(sub, rows[0], tables.moves, s, spare))
    return len(actions)


@loose_kernel()
def _row(tables: Tables, view: View, b: int, component: int) -> int:
    place, key = find(tables.keys, view, b, component)
    if not tables.keys[place]:
        tables.keys[place], tables.places[place, 0] = key, tables.filled[2]
        tables.filled[0], tables.filled[2] = tables.filled[0] + 1, tables.filled[2] + 1
    return tables.places[place, 0]


@loose_kernel()
def _slots(tables: Tables, view: View, b: int, rows: Array, spare: Floats) -> tuple[int, int]:
    place, key = find(tables.keys, view, b, JOINT)
    if not tables.keys[place]:
        first = tables.filled[1]
        room = tables.moves[first : first + MOST_ACTIONS]
        count = list_feasible(view.usage[b], view.least[b], view.most[b], room)
        if count <= 0:
            return 0, count
        for s in range(first, first + count if len(spare) else 0):
            bound = _bound(tables.sub, rows, tables.moves, s, spare)
            tables.q[s, 0] = bound if bound < np.inf else 0.0
        tables.keys[place], tables.places[place, 0], tables.places[place, 1] = key, first, count
        tables.filled[0], tables.filled[1] = tables.filled[0] + 1, first + count
    return tables.places[place, 0], tables.places[place, 1]


@loose_kernel()
def _bound(sub: Floats, rows: Array, moves: Array, slot: int, sums: Floats) -> float:
    last = rows[-1]
    for m in range(len(sums)):
        sums[m] = sub[last, 0, m]
    for i in range(len(rows) - 1):
        row, a = rows[i], moves[slot, i]
        for m in range(len(sums)):
            sums[m] += sub[row, a, m]
    # Four minima at once, since each comparison waits for the one before it.
    one = two = three = four = np.inf
    for m in range(0, len(sums) - 3, 4):
        one, two = min(one, sums[m]), min(two, sums[m + 1])
        three, four = min(three, sums[m + 2]), min(four, sums[m + 3])
    for m in range(len(sums) // 4 * 4, len(sums)):
        one = min(one, sums[m])
    return min(min(one, two), min(three, four))


@loose_kernel()
def rehash(old: Array, old_places: Array, keys: Array, places: Array) -> None:
    for i in range(len(old)):
        if old[i]:
            place = probe(keys, old[i])
            keys[place], places[place, 0], places[place, 1] = (
                old[i],
                old_places[i, 0],
                old_places[i, 1],
            )
