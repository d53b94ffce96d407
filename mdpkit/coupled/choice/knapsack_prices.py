"""Prices on a knapsack's constraints, at which the components' favourite actions nearly fit.

They come from coordinate descent on the knapsack's Lagrangian bound, which is convex and piecewise
linear in each price.
"""

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import loose_kernel
from mdpkit.coupled.choice.one_knapsack import Knapsack

SWEEPS = 3  # Each price is revised so many times, if there are several.
MOST_WIDENINGS = 4
MOST_TANGENTS = 60


@loose_kernel()
def find_prices(knapsack: Knapsack, prices: Floats, priced: Floats) -> None:
    """Fill in the prices, and in `priced` the offers less the price of their loads.

    The knapsack's answer becomes each component's favourite at those prices.
    """
    offers, loads, least, most, actions, used = knapsack
    count, width, constraints = loads.shape
    for k in range(constraints):
        prices[k] = 0.0
    for i in range(count):
        for a in range(width):
            priced[i, a] = offers[i, a]
    for _ in range(SWEEPS if constraints > 1 else 1):
        for k in range(constraints):
            change = _best_change(priced, loads, k, prices[k], least[k], most[k], actions)
            prices[k] += change
            for i in range(count):
                for a in range(width):
                    priced[i, a] -= change * loads[i, a, k]
    _take_favourites(priced, loads, 0, 0.0, actions)
    for k in range(constraints):
        total = 0.0
        for i in range(count):
            total += loads[i, actions[i], k]
        used[k] = total


@loose_kernel()
def charge(knapsack: Knapsack, prices: Floats, payments: Floats) -> None:
    """Add what each component's usage costs the others, as in a second-price auction.

    Many prices may fit one answer. Each is lowered to the best bid for more of its resource that
    the answer turns down. No component pays its own bid, or it would seem to gain by needing less.
    """
    offers, loads, least, _, actions, _ = knapsack
    count, width, constraints = loads.shape
    for k in range(constraints):
        best = second = -np.inf if least[k] > -np.inf else 0.0
        bidder = -1
        for i in range(count):
            bid = -np.inf
            for a in range(width):
                more = loads[i, a, k] - loads[i, actions[i], k]
                gain = offers[i, a] - offers[i, actions[i]]
                for other in range(constraints):
                    gain -= prices[other] * (loads[i, a, other] - loads[i, actions[i], other])
                if more > 0 and offers[i, a] > -np.inf:
                    bid = max(bid, prices[k] + gain / more)
            second = max(second, min(bid, best))
            bidder = i if bid > best else bidder
            best = max(best, bid)
        prices[k] = min(prices[k], best) if best > -np.inf else prices[k]
        second = min(prices[k], second) if second > -np.inf else prices[k]
        for i in range(count):
            payments[i] += (second if i == bidder else prices[k]) * loads[i, actions[i], k]


@loose_kernel()
def _take_favourites(
    scores: Floats, loads: Floats, k: int, price: float, actions: Array
) -> tuple[float, float]:
    """Write each component's best action at one more price on constraint k.

    Return their total worth at that price, and what they use of k.
    """
    total = 0.0
    used = 0.0
    for i in range(len(scores)):
        best = -np.inf
        favourite = 0
        for a in range(scores.shape[1]):
            worth = scores[i, a] - price * loads[i, a, k]
            if worth > best:
                best = worth
                favourite = a
        actions[i] = favourite
        total += best
        used += loads[i, np.uint64(favourite), k]
    return total, used


@loose_kernel()
def _best_change(
    scores: Floats, loads: Floats, k: int, price: float, least: float, most: float, actions: Array
) -> float:
    """The change in one price that makes the bound least.

    The minimum is bracketed between a near change and a far one. The tangents at those two are then
    intersected, until the bound at the intersection lies on them.
    """
    exact = least > -np.inf
    near = 0.0
    near_value, used = _take_favourites(scores, loads, k, near, actions)
    near_slope = most - used
    if near_slope >= 0 and (used >= least if exact else price <= 0):
        return 0.0
    far = 1.001 * _steepest_trade(scores, loads, k, actions) + 1e-200
    far += 1e-12 * abs(near_value) / (abs(most) + abs(used))
    if near_slope >= 0:
        far = -far if exact else -price
    for _ in range(MOST_WIDENINGS):
        worth, used = _take_favourites(scores, loads, k, far, actions)
        far_value = worth + far * most
        far_slope = most - used
        if far_slope * near_slope <= 0 or far == -price:
            break
        far *= 8
    for _ in range(MOST_TANGENTS):
        if far_slope * near_slope >= 0:
            break
        offset = far_value - near_value + near_slope * near - far_slope * far
        middle = offset / (near_slope - far_slope)
        worth, used = _take_favourites(scores, loads, k, middle, actions)
        value = worth + middle * most
        slope = most - used
        if value <= near_value + near_slope * (middle - near) + 1e-13 * abs(value):
            return middle
        if slope * near_slope > 0:
            near = middle
            near_value = value
            near_slope = slope
        else:
            far = middle
            far_value = value
            far_slope = slope
    return far


@loose_kernel()
def _steepest_trade(scores: Floats, loads: Floats, k: int, actions: Array) -> float:
    """The most score that a component gives up for each unit by which it changes its usage of k."""
    steepest = 0.0
    for i in range(len(scores)):
        taken = actions[i]
        for a in range(scores.shape[1]):
            moved = abs(loads[i, a, k] - loads[i, taken, k])
            loss = scores[i, taken] - scores[i, a]
            trade = loss / moved if moved > 0 and loss < np.inf else 0.0
            steepest = max(steepest, trade)
    return steepest
