"""Policy improvement by Gauss-Seidel sweeps, which carry a switch of action across many states.

A backup moves a switching point by one state. Here each state takes on what its best action gains
over the policy's, and the next state sees that at once. No gain need be known, so the same sweep
serves a discount and the average.
"""

import math

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import loose_kernel, loose_part, run_blocks
from mdpkit.exact.links import Links

MOST_SWEEPS = 8
# The sweeps end with one whose switches of action are no more than this share of those so far, or
# than this share of the states.
FEW_SWITCHES = 0.1
FEW_STATES = 0.002
# A step towards a state costs at least this share of the gain. Were it free, the way would be any.
LEAST_COST = 1e-6


def improve(
    links: Links,
    order: Array,
    blocks: list[int],
    discount: float,
    shift: float,
    h: Floats,
    policy: Array,
) -> Floats:
    """The values after sweeps back and forth in this order. `shift` acts as the discount rate.

    Each block of places in the order must hold the states with those numbers. It sees the other
    blocks as the last sweep left them, so results do not depend on timing.
    """
    size = len(h)
    held = np.empty(size)
    run_blocks(_hold, blocks, links, discount, shift, h, policy, held)
    values = np.tile(h, 2)  # now, and after the last sweep
    rows = policy.copy()
    switched = 0
    for turn in range(MOST_SWEEPS):
        data = (links, order, turn % 2 == 1, discount, shift, held, values, rows)
        switches = sum(run_blocks(_sweep, blocks, *data))
        values[size:] = values[:size]
        switched += switches
        # The first sweep may have gone against the news.
        few = max(FEW_SWITCHES * switched, FEW_STATES * size) if turn else 0
        if switches <= few:
            break
    return values[:size].copy()


@loose_kernel()
def _hold(
    lo: int,
    hi: int,
    links: Links,
    discount: float,
    shift: float,
    h: Floats,
    policy: Array,
    held: Floats,
) -> None:
    """The policy's residuals under the shift, which the sweeps take for the gain."""
    for state in range(np.uint64(lo), np.uint64(hi)):
        held[state] = _residual(links, discount, h, state, policy[state]) - shift * h[state]


@loose_kernel()
def _sweep(
    lo: int,
    hi: int,
    links: Links,
    order: Array,
    backward: bool,
    discount: float,
    shift: float,
    held: Floats,
    values: Floats,
    rows: Array,
) -> int:
    """Lower each value until no row's residual is below the one held. Returns the switches."""
    offsets, indptr, indices, data, costs = links
    one = np.uint64(1)
    size = np.uint64(len(held))
    first = np.uint64(lo)
    length = np.uint64(hi - lo)
    switches = 0
    for turn in range(lo, hi):
        state = np.uint64(order[np.uint64(lo + hi - 1 - turn if backward else turn)])
        here = values[state]
        target = held[state] + shift * here
        step = 0.0
        best_row = np.uint64(rows[state])
        e = np.uint64(indptr[np.uint64(offsets[state])])
        for row in range(np.uint64(offsets[state]), np.uint64(offsets[state + one])):
            drift = leaving = 0.0
            end = np.uint64(indptr[row + one])
            while e < end:
                to = np.uint64(indices[e])
                drift += data[e] * (values[to if to - first < length else to + size] - here)
                leaving += data[e] if to != state else 0.0
                e += one
            change = (costs[row] + discount * drift - target) / (shift + discount * leaving)
            best_row = np.uint64(row) if change < step else best_row
            step = change if change < step else step
        values[state] = here + step
        switches += best_row != np.uint64(rows[state])
        rows[state] = best_row
    return switches


@loose_kernel()
def head_for(
    links: Links, order: Array, discount: float, h: Floats, policy: Array
) -> tuple[Array, Floats]:
    """The policy changed so as to head cheaply for the first state of `order`, and its residuals.

    Each later state can lead to an earlier one. A move to any other counts as no move, so that the
    values in a trap do not hold the news back.
    """
    anchor = order[0]
    gain = _residual(links, discount, h, anchor, policy[anchor])
    heading = policy.copy()
    values = np.full(len(h), np.nan)
    values[anchor] = 0.0
    for state in order[1:]:
        best = np.inf
        for row in range(links.offsets[state], links.offsets[state + 1]):
            total = nearer = 0.0
            for e in range(links.indptr[np.uint64(row)], links.indptr[np.uint64(row + 1)]):
                if not math.isnan(values[links.indices[e]]):
                    total += links.data[e] * values[links.indices[e]]
                    nearer += links.data[e]
            cost = max(links.costs[row] - gain, LEAST_COST * abs(gain))
            value = (cost + total) / nearer if nearer else np.inf
            if value < best:
                best = value
                heading[state] = row
        values[state] = best
    for state in range(len(h)):
        values[state] = (
            _residual(links, discount, h, state, heading[state]) - (1 - discount) * h[state]
        )
    return heading, values


@loose_part
def _residual(links: Links, discount: float, h: Floats, state: int, row: int) -> float:
    """The row's cost plus the drift of h."""
    drift = 0.0
    for e in range(links.indptr[np.uint64(row)], links.indptr[np.uint64(row + 1)]):
        drift += links.data[e] * (h[links.indices[e]] - h[state])
    return links.costs[np.uint64(row)] + discount * drift
