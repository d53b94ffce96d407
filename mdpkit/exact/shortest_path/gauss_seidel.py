"""Gauss-Seidel sweeps outward from a goal, state 0, for a first guess at a shortest path's values.

A sweep carries news all the way out, but only one step back. So an error in the first values fades
only after as many sweeps as a path has steps. A *front* keeps that error from building up: it takes
in one more layer of states for each sweep, and lets go of those behind it once they have converged.
"""

import math
from collections.abc import Callable

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import loose_kernel
from mdpkit.exact.links import Links
from mdpkit.exact.tolerance import UNDERFLOW

# The front is given up after so many visits to each state on average, or at this share of them all.
MOST_VISITS = 100
WIDEST = 0.25
# If the front took so many visits to each state, whole sweeps would be slower still.
SLOW_VISITS = 20
# Whole sweeps go on while so many of them shrink the change to this share.
WINDOW = 3
QUICK = 0.95
ALIGNED = 0.999  # the squared cosine between two steps that follow one mode


def sweep_both_ways(order: Array, links: Links, h: Floats) -> bool:
    """Sweep in this order and back, in place. True if the way back changed only the rounding."""
    _sweep(order, links, h, 0.0, 0.0)
    return _sweep(order[::-1].copy(), links, h, 0.0, UNDERFLOW) == len(order)


def swept_guess(
    links: Links, order: Array, relative: float, absolute: float, tick: Callable[[Floats], None]
) -> Floats:
    """Values that change by that little in a sweep, unless sweeps prove slow.

    `order` has all states but the goal, each of which can lead to an earlier one.
    """
    h = np.append(0.0, np.full(len(order), np.nan))
    back = front = visits = 0
    while back < len(order) and visits <= MOST_VISITS * front and front - back < WIDEST * len(h):
        tick(h)
        back, front, visits = _advance_front(
            order, links, h, relative / 4, absolute / 4, back, front, visits
        )
    if back < len(order):
        _sweep(order[back:], links, h, 0.0, 0.0)
        if visits <= SLOW_VISITS * front:
            h = _extrapolated_sweeps(links, order, h, relative, absolute, tick)
    return np.nan_to_num(h)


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
        _sweep(order, links, h, 0.0, 0.0)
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
def _advance_front(
    order: Array,
    links: Links,
    h: Floats,
    relative: float,
    absolute: float,
    back: int,
    front: int,
    visits: int,
) -> tuple[int, int, int]:
    """Go on with order[back:front], for about the work of one whole sweep."""
    most_visits = visits + len(order)
    while back < len(order) and visits < min(most_visits, MOST_VISITS * front + 1):
        front = min(front + 1, len(order))
        while front < len(order) and _borders_known(links, h, order[front]):
            front += 1
        if front - back >= WIDEST * len(h):
            break
        visits += front - back
        back += _sweep(order[back:front], links, h, relative, absolute)
    return back, front, visits


@loose_kernel()
def _borders_known(links: Links, h: Floats, state: int) -> bool:
    """Whether the state can lead to one that has a value."""
    end = links.indptr[links.offsets[state + 1]]
    e = links.indptr[links.offsets[state]]
    while e < end and math.isnan(h[links.indices[e]]):
        e += 1
    return e < end


@loose_kernel()
def _sweep(order: Array, links: Links, h: Floats, relative: float, absolute: float) -> int:
    """Returns how many states, from the first, changed by no more than that.

    A successor that is still NaN counts as the state itself.
    """
    offsets, indptr, indices, data, costs = links
    converged = 0
    all_converged = True
    for state in order:
        best = np.inf
        best_informed = np.inf  # of the rows that meet no NaN
        for row in range(np.uint64(offsets[state]), np.uint64(offsets[state + 1])):
            total = costs[row]
            leaving = 0.0
            penalty = 0.0
            for e in range(np.uint64(indptr[row]), np.uint64(indptr[row + np.uint64(1)])):
                value = h[np.uint32(indices[e])]
                if math.isnan(value):
                    penalty = np.inf
                elif indices[e] != state:
                    total += data[e] * value
                    leaving += data[e]
            if leaving > 0:
                best = min(best, total / leaving)
                best_informed = min(best_informed, total / leaving + penalty)
        if best < np.inf:
            change = abs(best - h[state]) + (best_informed - best)
            all_converged &= change <= absolute + (relative + 1e-15) * abs(best)
            h[state] = best
        converged += all_converged
    return converged
