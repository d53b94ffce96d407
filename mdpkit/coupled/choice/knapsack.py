"""The best joint action for separable scores.

Each component takes one action, the scores add up, and so do the usages of each constraint. That is
a multidimensional multiple-choice knapsack (Kellerer, Pferschy and Pisinger, "Knapsack Problems",
2004). A batch of them goes through `ROUTES`, each of which takes those that are still undecided.
"""

from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.budget import current_budget
from mdpkit.core.readonly import read_only_view
from mdpkit.core.threads import loose_kernel, run_blocks, split
from mdpkit.coupled.choice.integer_program import best_by_milp
from mdpkit.coupled.choice.knapsack_prices import charge
from mdpkit.coupled.choice.knapsack_search import empty_pricing, empty_tree, search
from mdpkit.coupled.choice.one_knapsack import (
    KnapsackOutcome,
    drop_penalties,
    empty_knapsack,
    set_up,
)

ROUND = 1_000_000  # The nodes and actions that are dealt with between two looks at the budget.


class Knapsacks(NamedTuple):
    """A batch of knapsacks, with their answers."""

    scores: Floats
    rows: Array
    usage: Floats
    least: Floats
    most: Floats
    actions: Array  # [batch, components]
    outcomes: Array  # [batch]: each is a `KnapsackOutcome`
    # These have no rows unless they were asked for.
    prices: Floats  # [batch, constraints]
    payments: Floats  # [batch, components]: what each one's usage costs the others

    @property
    def feasible(self) -> Array:
        return np.asarray(self.outcomes == KnapsackOutcome.FOUND.value)


def best_actions(
    scores: Floats, rows: Array, usage: Floats, least: Floats, most: Floats
) -> tuple[Array, Array]:
    """The best feasible actions [batch, components], and whether there were any [batch]."""
    batch = solve_knapsacks(scores, rows, usage, least, most)
    return batch.actions, batch.feasible


def solve_knapsacks(
    scores: Floats, rows: Array, usage: Floats, least: Floats, most: Floats, priced: bool = False
) -> Knapsacks:
    """The prices are found only if they are to be `priced`.

    scores: [batch, components, actions], with -inf where there is no such action.
    rows: [batch, components]. A component's action a uses usage[row + a].
    usage: [rows, constraints].
    least, most: [batch, constraints], the range in which the total usage must lie.
    """
    batch = Knapsacks(
        scores=np.ascontiguousarray(scores, np.float64),
        rows=np.ascontiguousarray(rows),
        usage=read_only_view(usage),
        least=np.ascontiguousarray(least),
        most=np.ascontiguousarray(most),
        actions=np.zeros(rows.shape, np.int64),
        outcomes=np.full(len(rows), KnapsackOutcome.PENDING.value),
        prices=np.zeros((len(rows) if priced else 0, usage.shape[1])),
        payments=np.zeros((len(rows) if priced else 0, rows.shape[1])),
    )
    for route in ROUTES:
        route(batch)
    return batch


def by_dynamic_program(batch: Knapsacks) -> None:
    """It is exact unless it reaches its limit of nodes, and then it gives its best answer."""
    blocks = split(len(batch.rows), 30 * batch.scores.size)
    while not all(run_blocks(_one_round, blocks, batch)):
        current_budget().check()


def by_integer_program(batch: Knapsacks) -> None:
    """For a search that neither found a feasible action nor ruled one out."""
    scores, rows, usage, least, most, actions, outcomes, _, _ = batch
    for b in np.nonzero(outcomes == KnapsackOutcome.UNDECIDED.value)[0]:
        feasible = best_by_milp(scores[b], rows[b], usage, least[b], most[b], actions[b])
        outcomes[b] = KnapsackOutcome.FOUND if feasible else KnapsackOutcome.INFEASIBLE


ROUTES = (by_dynamic_program, by_integer_program)


@loose_kernel()
def _one_round(lo: int, hi: int, batch: Knapsacks) -> bool:
    """Solve pending knapsacks until a round's effort is spent, and say whether that was all."""
    scores, rows, usage, least, most, actions, outcomes, prices, payments = batch
    _, count, width = scores.shape
    knapsack = empty_knapsack(count, width, usage.shape[1])
    pricing = empty_pricing(count, width, usage.shape[1])
    tree = empty_tree(count, usage.shape[1])
    effort = 0
    for b in range(lo, hi):
        if outcomes[b] != KnapsackOutcome.PENDING:
            continue
        if effort > ROUND:
            return False
        effort += knapsack.loads.size
        if _take_best(scores, b, actions) and _fits(rows, usage, least, most, b, actions):
            outcomes[b] = KnapsackOutcome.FOUND
            continue
        if not set_up(knapsack, scores[b], rows[b], usage, least[b], most[b]):
            outcomes[b] = KnapsackOutcome.INFEASIBLE
            continue
        while True:
            outcome, sorted_nodes = search(knapsack, pricing, tree)
            effort += sorted_nodes
            if outcome != KnapsackOutcome.FOUND or not drop_penalties(knapsack):
                break
        for i in range(count):
            actions[b, i] = knapsack.actions[i]
        if len(prices) and outcome == KnapsackOutcome.FOUND:
            charge(knapsack, pricing.prices, payments[b])
            for k in range(usage.shape[1]):
                prices[b, k] = pricing.prices[k]
        # The search adds and subtracts usages, which may lose a small one beside a huge one.
        if outcome == KnapsackOutcome.FOUND and not _fits(rows, usage, least, most, b, actions):
            outcome = KnapsackOutcome.UNDECIDED
        outcomes[b] = outcome
    return True


@loose_kernel()
def _take_best(scores: Floats, b: int, actions: Array) -> bool:
    """Give each component its best action whatever that uses, and say whether each has one."""
    complete = True
    for i in range(scores.shape[1]):
        best = -np.inf
        for a in range(scores.shape[2]):
            if scores[b, i, a] > best:
                best = scores[b, i, a]
                actions[b, i] = a
        complete &= best > -np.inf
    return complete


@loose_kernel()
def _fits(rows: Array, usage: Floats, least: Floats, most: Floats, b: int, actions: Array) -> bool:
    within = True
    for k in range(usage.shape[1]):
        used = 0.0
        for i in range(rows.shape[1]):
            used += usage[rows[b, i] + actions[b, i], k]
        within &= (least[b, k] <= used) & (used <= most[b, k])
    return within
