"""Learning the components' rows: the subproblems, and the terms of the additive Q.

A subproblem's value moves towards r_i - lambda . d_i + discount max Q_i(next), for all the
multipliers at once. Under the average, each has a gain that follows its errors, as in Wan, Naik and
Sutton's differential Q-learning.

The additive Q has the target of Q-learning, r + discount max Q(next), and each of its terms moves
by that one error. A baseline's error holds the luck of all the components. Under WCQL the
subproblems have taken their own errors out of it, and the terms learn only what the relaxation
misses. The layout is in coupled/policies/q_table_policy.py.
"""

from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import loose_kernel
from mdpkit.coupled.policies.q_table_policy import KEYS, ROWS, Tables, best_of_row, probe
from mdpkit.learn.q.experience import Step
from mdpkit.learn.q.update_rule import UpdateRule, step_size

# A component has few entries, so its gain can follow their errors more closely than a slot's can.
GAIN_HASTE = 10.0
# A correction means little until its subproblem has settled, so it moves as if after these visits.
# Its error has noise from every component, so there are more where the components are many.
LEAST_LEAD = 3000
LEAD_PER_COMPONENT = 300
FIRST_VISITS = 10  # to a state's action, during which its untried ones keep their first values


class Rows(NamedTuple):
    """[batch, components + 1]: those of a batch of transitions. The budget's is last."""

    before: Array
    after: Array


@loose_kernel()
def find_rows(
    first: int, tables: Tables, wanted: Array, remaining: Floats, usual: Floats, rows: Array
) -> int:
    """Write the rows of the states from `first` on, and add those that are new.

    A new row starts at its state's `remaining` times its component's `usual` reward. Returns the
    state at which the tables were full, or else the number of states.
    """
    keys = tables.keys
    places = tables.places
    filled = tables.filled
    count = rows.shape[1]
    for b in range(first, len(rows)):
        # Half the keys must stay free.
        if 2 * (filled[KEYS] + count) > len(keys) or filled[ROWS] + count > len(tables.sub):
            return b
        for i in range(count):
            place = probe(keys, wanted[b, i])
            if not keys[place]:
                keys[place] = wanted[b, i]
                places[place, 0] = filled[ROWS]
                level = remaining[b] * usual[i]
                tables.sub[filled[ROWS]] = level
                tables.terms[filled[ROWS]] = 0.0 if tables.sub.shape[2] else level
                filled[KEYS] += 1
                filled[ROWS] += 1
            rows[b, i] = places[place, 0]
    return len(rows)


@loose_kernel()
def learn_subproblems(
    lo: int, hi: int, tables: Tables, rule: UpdateRule, step: Step, rows: Rows
) -> None:
    """Those of the components lo to hi, where the last is the budget."""
    sub = tables.sub
    visits = tables.sub_visits
    multipliers = tables.multipliers
    gains = tables.gains
    before, actions, rewards, after, ended = step
    usage = before.usage
    next_usage = after.usage
    errors = np.empty(sub.shape[2])  # There is one for each multiplier.
    for i in range(lo, hi):
        # The budget's one action earns nothing, and uses minus the budget.
        is_budget = i == actions.shape[1]
        for b in range(len(actions)):
            row = rows.before[b, i]
            action = 0 if is_budget else actions[b, i]
            reward = 0.0 if is_budget else rewards[b, i]
            discount = 0.0 if ended[b] else rule.discount
            best_of_row(sub, rows.after[b, i], next_usage, b, i, errors)
            for m in range(len(errors)):
                errors[m] = reward + discount * errors[m] - sub[row, action, m]
            for k in range(len(multipliers)):
                used = -before.budget[b, k] if is_budget else usage[b, i, action, k]
                for m in range(len(errors)):
                    errors[m] -= used * multipliers[k, m]
            visits[row, action] += 1
            size = step_size(rule, visits[row, action])
            for m in range(len(errors) if len(gains) else 0):
                errors[m] -= gains[i, m]
                gains[i, m] += GAIN_HASTE * rule.gain_step * size * errors[m]
            for m in range(len(errors)):
                sub[row, action, m] += size * errors[m]
            # An action that the budget rules out is never tried, and must not win the maximum.
            for untried in range(sub.shape[1] if visits[row, action] > FIRST_VISITS else 0):
                for m in range(0 if visits[row, untried] else len(errors)):
                    sub[row, untried, m] = sub[row, action, m]


@loose_kernel()
def bounds_at(sub: Floats, usage: Floats, rows: Array, multipliers: Array) -> Floats:
    """[batch]: the Lagrangian bound on each state's value, at the multiplier of this number."""
    bounds = np.zeros(len(rows))
    for b, m in enumerate(multipliers):
        bounds[b] = sub[rows[b, -1], 0, m]
        for i in range(usage.shape[1]):
            best = -np.inf
            for a in range(usage.shape[2]):
                if usage[b, i, a, 0] < np.inf:
                    best = max(best, sub[rows[b, i], a, m])
            bounds[b] += best
    return bounds


@loose_kernel()
def learn_terms(
    tables: Tables,
    rule: UpdateRule,
    gain: Floats,
    rows: Array,
    actions: Array,
    targets: Floats,
    ceilings: Floats,
    column: int,
) -> None:
    """Move the sum of each transition's terms towards its target, and back below its ceiling.

    actions: [batch, components + 1], with the budget's. The steps add up to no more than 1.
    """
    terms = tables.terms
    visits = tables.sub_visits
    corrects = tables.sub.shape[2] > 0
    count = rows.shape[1]
    lead = max(LEAST_LEAD, LEAD_PER_COMPONENT * (count - 1)) if corrects else 0
    for b in range(len(rows)):
        total = 0.0
        for i in range(count):
            total += terms[rows[b, i], actions[b, i], column]
        error = targets[b] - gain[0] - total - max(total - ceilings[b], 0.0)
        for i in range(count):
            row = rows[b, i]
            action = actions[b, i]
            visits[row, action] += not corrects  # Otherwise the subproblem counts them.
            size = step_size(rule, visits[row, action] + lead)
            size = min(size, 1 / count)
            terms[row, action, column] += size * error
            gain[0] += rule.gain_step * size * error
