"""The exact search for one knapsack: a dynamic program over an expanding core.

Prices on the constraints give each action a regret against its component's favourite. A joint
action falls short of the Lagrangian bound by its regrets, plus the price of what it leaves unused.
So only the components with a regret below the shortfall of the best answer so far need searching.
The search is exact at any prices, and short at good ones. For one constraint, the idea is that of
Pisinger, "A minimal algorithm for the multiple-choice knapsack problem" (1995).
"""

from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import EPS, Array, Floats
from mdpkit.core.threads import loose_kernel
from mdpkit.coupled.choice.knapsack_prices import find_prices
from mdpkit.coupled.choice.one_knapsack import Knapsack, KnapsackOutcome
from mdpkit.coupled.model.usage_limits import TYPED

# After making or sorting so many nodes, a search gives the best answer so far.
MOST_NODES = 50_000
MOST_SORTED = 2_000_000
TIE = 1e-13  # Two numbers that differ by this share of their size are taken as equal.
ANY_REGRET = 1e300  # This exceeds the regret of every available action.


class Pricing(NamedTuple):
    prices: Floats  # [k]
    regrets: Floats  # [components, actions]
    least_regrets: Floats  # [components]: the regret of each one's second favourite
    order: Array  # [components], by rising `least_regrets`
    tight: Floats  # [k]: the least usage that leaves nothing of a priced constraint unused


class SearchTree(NamedTuple):
    """Node 0 is the root. Each other node changes one component's action in its parent."""

    root: Array  # [components]: the root's actions
    used: Floats  # [nodes, k]
    regrets: Floats  # [nodes]
    keys: Floats  # [nodes]: equal for the nodes that use the same
    parents: Array  # [nodes]
    changes: Array  # [nodes]: the changed component times the number of actions, plus its action
    live: Array  # It starts with the nodes that are still worth extending.


@loose_kernel()
def empty_pricing(count: int, width: int, constraints: int) -> Pricing:
    return Pricing(
        prices=np.empty(constraints),
        regrets=np.empty((count, width)),
        least_regrets=np.empty(count),
        order=np.empty(count, np.int64),
        tight=np.empty(constraints),
    )


@loose_kernel()
def empty_tree(count: int, constraints: int) -> SearchTree:
    return SearchTree(
        root=np.empty(count, np.int64),
        used=np.empty((MOST_NODES, constraints)),
        regrets=np.empty(MOST_NODES),
        keys=np.empty(MOST_NODES),
        parents=np.empty(MOST_NODES, np.int64),
        changes=np.empty(MOST_NODES, np.int64),
        live=np.empty(MOST_NODES, np.int64),
    )


@loose_kernel()
def search(knapsack: Knapsack, pricing: Pricing, tree: SearchTree) -> tuple[KnapsackOutcome, int]:
    """Put the best answer in the knapsack. Return the outcome, and how many nodes were sorted."""
    count = len(knapsack.actions)
    find_prices(knapsack, pricing.prices, pricing.regrets)
    if _unused_value(knapsack.used, pricing.prices, knapsack.least, knapsack.most) == 0:
        return KnapsackOutcome.FOUND, 0  # The favourites meet the bound.
    tie = _rank_by_regret(knapsack, pricing)
    tolerance = tie
    for k in range(len(knapsack.most)):
        rounding = 4 * (TYPED + count * EPS) * abs(knapsack.most[k])
        priced = pricing.prices[k] > 0
        pricing.tight[k] = knapsack.most[k] - rounding if priced else knapsack.least[k]
        tolerance += abs(pricing.prices[k]) * rounding
    # Ties are spent on meeting every priced constraint exactly, which often ends the matter.
    _mend(knapsack, pricing.regrets, pricing.order, tie / count, pricing.tight)
    _plant(tree, knapsack)
    # Mending at any regret gives a first answer, which the search must beat.
    regret = _mend(knapsack, pricing.regrets, pricing.order, ANY_REGRET, knapsack.least)
    shortfall = regret + _unused_value(knapsack.used, pricing.prices, knapsack.least, knapsack.most)
    if shortfall <= tolerance:
        return KnapsackOutcome.FOUND, 0
    return _expand(knapsack, pricing, tree, shortfall, tolerance)


@loose_kernel()
def _rank_by_regret(knapsack: Knapsack, pricing: Pricing) -> float:
    """Turn the priced offers into regrets, order the components, and return the size of a tie."""
    regrets = pricing.regrets
    count, width = regrets.shape
    tie = 0.0
    for i in range(count):
        favourite = knapsack.actions[i]
        best = regrets[i, favourite]
        tie += TIE * (abs(best) + abs(knapsack.offers[i, favourite]))
        least = np.inf
        for a in range(width):
            regrets[i, a] = best - regrets[i, a]
            if a != favourite:
                least = min(least, regrets[i, a])
        pricing.least_regrets[i] = least
        pricing.order[i] = i
    shell_sort(pricing.order, count, pricing.least_regrets)
    return tie


@loose_kernel()
def _mend(
    knapsack: Knapsack, regrets: Floats, order: Array, allowed: float, least: Floats
) -> float:
    """Switch, in this order, to each action that brings the usage nearer its range.

    Only actions with a regret up to `allowed` are taken. Their total regret is returned.
    """
    _, loads, _, most, actions, used = knapsack
    spent = 0.0
    excess = 0.0
    for k in range(len(used)):
        excess += _outside(used[k], least[k], most[k])
    for place in range(len(order)):
        if excess == 0:
            break
        i = order[place]
        for a in range(regrets.shape[1]):
            if regrets[i, a] > allowed:
                continue
            taken = actions[i]
            left = 0.0
            for k in range(len(used)):
                left += _outside(used[k] + loads[i, a, k] - loads[i, taken, k], least[k], most[k])
            if left < excess:
                for k in range(len(used)):
                    used[k] = used[k] + loads[i, a, k] - loads[i, taken, k]
                spent += regrets[i, a] - regrets[i, taken]
                excess = left
                actions[i] = a
    return spent


@loose_kernel(inline=True)
def _outside(used: float, least: float, most: float) -> float:
    return max(used - most, least - used, 0.0)


@loose_kernel()
def _unused_value(used: Floats, prices: Floats, least: Floats, most: Floats) -> float:
    """The price of what is left of the at-most constraints, or inf if the usage is infeasible."""
    total = 0.0
    for k in range(len(most)):
        if _outside(used[k], least[k], most[k]) > 0:
            total = np.inf
        elif least[k] == -np.inf:
            total += prices[k] * (most[k] - used[k])
    return total


@loose_kernel()
def _plant(tree: SearchTree, knapsack: Knapsack) -> None:
    """Make the knapsack's present answer the root."""
    for i in range(len(tree.root)):
        tree.root[i] = knapsack.actions[i]
    key = 0.0
    for k in range(len(knapsack.used)):
        tree.used[0, k] = knapsack.used[k]
        key = key * np.pi + knapsack.used[k]
    tree.keys[0] = key
    tree.regrets[0] = 0.0
    tree.live[0] = 0


@loose_kernel()
def _expand(
    knapsack: Knapsack, pricing: Pricing, tree: SearchTree, shortfall: float, tolerance: float
) -> tuple[KnapsackOutcome, int]:
    """Let one more component vary at a time, for an answer with less than this shortfall."""
    _, loads, least, most, actions, _ = knapsack
    root, used, regrets, keys, parents, changes, live = tree
    width = loads.shape[1]
    nodes = 1
    alive = 1
    winner = -1
    sorted_nodes = 0
    exhausted = False
    for place in range(len(root)):
        i = pricing.order[place]
        first_new = nodes
        for a in range(width):
            if a == root[i] or pricing.regrets[i, a] >= shortfall - tolerance:
                continue
            for n in range(alive):
                parent = live[n]
                regret = regrets[parent] + pricing.regrets[i, a]
                if regret >= shortfall - tolerance:
                    continue
                if nodes == MOST_NODES:
                    exhausted = True
                    break
                keys[nodes] = 0.0
                for k in range(len(most)):
                    used[nodes, k] = used[parent, k] + loads[i, a, k] - loads[i, root[i], k]
                    keys[nodes] = keys[nodes] * np.pi + used[nodes, k]
                regrets[nodes] = regret
                parents[nodes] = parent
                changes[nodes] = i * width + a
                live[alive + nodes - first_new] = nodes
                short_by = regret + _unused_value(used[nodes], pricing.prices, least, most)
                if short_by < shortfall:
                    shortfall = short_by
                    winner = nodes
                nodes += 1
        alive += nodes - first_new
        sorted_nodes += alive
        exhausted |= sorted_nodes > MOST_SORTED
        if nodes == first_new or exhausted:
            break  # The later components have greater regrets still.
        alive = _prune(used, regrets, keys, live, alive, shortfall - tolerance)
    if winner >= 0:
        _trace(tree, winner, width, actions)
    if shortfall < np.inf:
        return KnapsackOutcome.FOUND, sorted_nodes
    return KnapsackOutcome.UNDECIDED if exhausted else KnapsackOutcome.INFEASIBLE, sorted_nodes


@loose_kernel()
def _prune(
    used: Floats, regrets: Floats, keys: Floats, live: Array, alive: int, limit: float
) -> int:
    """Of the live nodes that use the same, keep the one with the least regret, if that is below
    the limit. Return how many are kept."""
    shell_sort(live, alive, keys)
    kept = 0
    for n in range(alive):
        node = live[n]
        if regrets[node] >= limit:
            continue
        previous = live[max(kept - 1, 0)]
        same = kept > 0
        for k in range(used.shape[1]):
            same &= abs(used[node, k] - used[previous, k]) <= TIE * abs(used[node, k])
        if not same:
            live[kept] = node
            kept += 1
        elif regrets[node] < regrets[previous]:
            live[kept - 1] = node
    return kept


@loose_kernel()
def _trace(tree: SearchTree, node: int, width: int, actions: Array) -> None:
    """Write the node's joint action."""
    for i in range(len(actions)):
        actions[i] = tree.root[i]
    while node > 0:
        actions[tree.changes[node] // width] = tree.changes[node] % width
        node = tree.parents[node]


@loose_kernel()
def shell_sort(items: Array, count: int, keys: Floats) -> None:
    """Sort the first `count` items in place by keys[item], with Knuth's gaps 1, 4, 13, ...

    On the few keys of a usual knapsack it is faster than NumPy's argsort, which allocates.
    """
    gap = 1
    while 9 * gap < count - 1:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            item = items[i]
            j = i
            while j >= gap and keys[items[j - gap]] > keys[item]:
                items[j] = items[j - gap]
                j -= gap
            items[j] = item
        gap //= 3
