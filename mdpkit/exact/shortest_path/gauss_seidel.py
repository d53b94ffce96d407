"""Gauss-Seidel sweeps outward from a goal, state 0, which guess a shortest path's values."""

import math
from collections.abc import Callable

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import loose_kernel
from mdpkit.exact.graph.end_components import Graph
from mdpkit.exact.links import Links
from mdpkit.exact.shortest_path.front import ROUNDING, advance_front, backed_up
from mdpkit.exact.tolerance import UNDERFLOW

# If the front took so many visits to each state, whole sweeps would be slower still.
SLOW_VISITS = 20
# Whole sweeps go on while so many of them shrink the change to this share.
WINDOW = 3
QUICK = 0.95
ALIGNED = 0.999  # the squared cosine between two steps that follow one mode


def sweep_both_ways(order: Array, links: Links, h: Floats) -> bool:
    """Sweep in this order and back, in place. True if the way back changed only the rounding."""
    _sweep(order, links, h)
    return _sweep(order[::-1].copy(), links, h)


def swept_guess(
    graph: Graph,
    links: Links,
    order: Array,
    relative: float,
    absolute: float,
    tick: Callable[[Floats], None],
) -> tuple[Floats, bool]:
    """Values that hardly change in a sweep, unless sweeps prove slow; and whether a front did it.

    absolute: the change that is allowed where a step costs least. A front allows more in
        proportion to a state's own costs, which is all that the bounds need.
    links: the rows of `graph`, or some of them.
    order: all states from the goal on, each of which can lead to an earlier one.
    """
    h = np.append(0.0, np.full(len(order) - 1, np.nan))
    cheapest = float(np.abs(links.costs[1:]).min(initial=np.inf))
    per_cost = absolute / cheapest if cheapest else 0.0
    back, end, visits = advance_front(graph, links, order, h, (relative / 4, per_cost / 2), tick)
    if back < len(order):
        _sweep(order[back:], links, h)
        if visits <= SLOW_VISITS * end:
            h = _extrapolated_sweeps(links, order[1:], h, relative, absolute, tick)
    return np.nan_to_num(h), back == len(order)


def _extrapolated_sweeps(
    links: Links,
    order: Array,
    h: Floats,
    relative: float,
    absolute: float,
    tick: Callable[[Floats], None],
) -> Floats:
    """Whole sweeps, for as long as they are quick.

    Where one slow mode is left, as when every state leaks to the goal, its series is summed.
    """
    unit = float(np.abs(h).max()) or 1.0  # of the steps, whose squares must stay within range
    last_step = np.zeros(len(h))
    squares = [math.inf] * WINDOW  # of the steps' lengths
    before_leap: Floats | None = None
    while True:
        tick(h)
        before = h.copy()
        _sweep(order, links, h)
        step = (h - before) / unit
        # Unlike `dot`, these wake none of BLAS's threads.
        overlap = np.einsum("i,i", step, last_step)
        square = np.einsum("i,i", step, step)
        if before_leap is not None and not square < squares[-1]:
            return before_leap
        if not unit * np.abs(step).max() > absolute + relative * np.abs(h).max():
            return h
        if 0 < overlap < squares[-1] and overlap**2 > ALIGNED * squares[-1] * square:
            before_leap = h
            h = h + step * (unit * overlap / (squares[-1] - overlap))
            last_step = np.zeros(len(h))
        elif square < QUICK**2 * squares[-WINDOW]:
            before_leap = None
            last_step = step
        else:
            return h
        squares.append(square)


@loose_kernel()
def _sweep(order: Array, links: Links, h: Floats) -> bool:
    """True if it changed only the rounding."""
    unchanged = True
    for state in order:
        best = backed_up(links, h, state)
        if best < np.inf:
            unchanged &= abs(best - h[state]) <= UNDERFLOW + ROUNDING * abs(best)
            h[state] = best
    return unchanged
