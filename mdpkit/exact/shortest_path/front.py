"""A front of Gauss-Seidel sweeps that moves outward from a goal, state 0.

A sweep carries news all the way out, but only one step back. So an error in the first values fades
only after as many sweeps as a path has steps. A *front* keeps that error from building up: it takes
in one more layer of states for each sweep, and visits only those whose successors have changed.

A layer's states lie scattered in the model. So the front copies their rows as it takes them in, and
its sweeps read memory in order.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import kernel, kernel_part, loose_part
from mdpkit.exact.graph.end_components import Graph
from mdpkit.exact.links import Links

# The front is given up after so many visits to each of its states on average.
MOST_VISITS = 150
WIDEST_LAYER = 0.25  # as a share of the states; a wider one is better served by whole sweeps
ROUNDING = 1e-15  # of a backup, as a share of its value
SKIPS = 16  # states that are passed over in the time of one visit


class Reach(NamedTuple):
    """How far the front has come, in places of the order."""

    back: int  # all states before this one have converged
    end: int  # of the states that have been taken in
    visits: int


class _Front(NamedTuple):
    """The states that have been taken in, numbered by their places in the order."""

    links: Links
    first_reader: Array
    readers: Array  # for each state, those that can lead to it
    least_costs: Floats  # in absolute value
    values: Floats
    stale: Array  # whether a successor has changed since the last visit


class _Model(NamedTuple):
    links: Links
    first_into: Array
    into: Array  # for each state, the rows that can lead to it
    owner: Array  # [rows]
    order: Array
    places: Array  # of the states in `order`


def advance_front(
    graph: Graph,
    links: Links,
    order: Array,
    h: Floats,
    tolerances: tuple[float, float],
    tick: Callable[[Floats], None],
) -> Reach:
    """Fill in h, which is NaN but at the goal, until it has converged or the front proves slow.

    links: the rows of `graph`, or some of them.
    order: all states from the goal on, each of which can lead to an earlier one.
    tolerances: the change that is not passed on, as shares of a state's value and least cost.
    """
    size = len(order)
    places = np.empty(size, np.uint32)
    places[order] = np.arange(size)
    model = _Model(links, *graph.into, graph.owner, order, places)
    copy = Links(
        offsets=np.zeros(size + 1, np.uint32),
        indptr=np.zeros(len(links.indptr), np.uint32),
        indices=np.empty(len(links.data), np.uint32),
        data=np.empty(len(links.data)),
        costs=np.empty(len(links.costs)),
    )
    first_reader = np.zeros(size + 1, np.uint32)
    readers = np.empty(len(model.into), np.uint32)
    front = _Front(copy, first_reader, readers, np.empty(size), h.copy(), np.ones(size, np.bool_))
    reach = Reach(back=1, end=1, visits=0)
    going = True
    while going and reach.back < size:
        tick(h)
        going, reach = _advance(model, front, h, *tolerances, reach)
    return reach


@loose_part
def backed_up(links: Links, h: Floats, state: int) -> float:
    """The state's best value with its self-loops divided out, or infinity if it cannot move.

    A successor that is still NaN counts as the state itself.
    """
    offsets, indptr, indices, data, costs = links
    one = np.uint64(1)
    best = np.inf
    for row in range(np.uint64(offsets[state]), np.uint64(offsets[np.uint64(state) + one])):
        total = costs[row]
        leaving = 0.0
        for e in range(np.uint64(indptr[row]), np.uint64(indptr[row + one])):
            value = h[np.uint32(indices[e])]
            if not math.isnan(value) and indices[e] != state:
                total += data[e] * value
                leaving += data[e]
        if leaving > 0:
            best = min(best, total / leaving)
    return best


@kernel()
def _advance(
    model: _Model, front: _Front, h: Floats, relative: float, per_cost: float, reach: Reach
) -> tuple[bool, Reach]:
    """Go on for about the work of one whole sweep. False if the front is given up."""
    back, end, visits = reach
    size = len(h)
    most_visits = visits + size
    first_changed = back
    going = True
    while going and back < size and visits < most_visits:
        layer_end = min(end + 1, size)
        while layer_end < size and _borders(model, model.order[layer_end], end):
            layer_end += 1
        going = layer_end - end < WIDEST_LAYER * size
        if going:
            for place in range(end, layer_end):
                _take_in(model, front, place)
            end = layer_end
            first_changed = min(first_changed, back)
            back, work = _sweep_stale(front, back, end, relative, per_cost)
            visits += work
            going = visits <= MOST_VISITS * end
    for place in range(first_changed, end):
        h[model.order[place]] = front.values[place]
    return going, Reach(back, end, visits)


@kernel_part
def _borders(model: _Model, state: int, end: int) -> bool:
    """Whether the state can lead to one whose place is before `end`."""
    links = model.links
    last = links.indptr[links.offsets[state + 1]]
    e = links.indptr[links.offsets[state]]
    while e < last and model.places[links.indices[e]] >= end:
        e += 1
    return bool(e < last)


@kernel_part
def _take_in(model: _Model, front: _Front, place: int) -> None:
    links = model.links
    copy = front.links
    state = model.order[place]
    own_row = np.int64(copy.offsets[place])
    entry = np.int64(copy.indptr[own_row])
    least_cost = np.inf
    for row in range(links.offsets[state], links.offsets[state + 1]):
        least_cost = min(least_cost, abs(links.costs[row]))
        for e in range(links.indptr[row], links.indptr[row + 1]):
            copy.indices[entry] = model.places[links.indices[e]]
            copy.data[entry] = links.data[e]
            entry += 1
        copy.costs[own_row] = links.costs[row]
        own_row += 1
        copy.indptr[own_row] = entry
    copy.offsets[place + 1] = own_row
    front.least_costs[place] = least_cost
    count = np.int64(front.first_reader[place])
    last_reader = state
    for k in range(model.first_into[state], model.first_into[state + 1]):
        reader = model.owner[model.into[k]]
        if reader not in (last_reader, state, 0):  # a state's rows come together
            front.readers[count] = model.places[reader]
            count += 1
        last_reader = reader
    front.first_reader[place + 1] = count


@loose_part
def _sweep_stale(
    front: _Front, back: int, end: int, relative: float, per_cost: float
) -> tuple[int, int]:
    """Returns the first place that is then stale, and the work in visits."""
    links, first_reader, readers, least_costs, values, stale = front
    first_stale = np.uint32(end)
    visits = (end - back) // SKIPS
    for place in range(np.uint32(back), np.uint32(end)):
        if not stale[place]:
            continue
        stale[place] = False
        visits += 1
        best = backed_up(links, values, place)
        allowed = per_cost * least_costs[place] + (relative + ROUNDING) * abs(best)
        if best == np.inf or abs(best - values[place]) <= allowed:
            continue
        values[place] = best
        for k in range(first_reader[place], first_reader[place + np.uint32(1)]):
            reader = readers[k]
            stale[reader] = True
            first_stale = min(first_stale, reader if reader < place else first_stale)
    return int(np.int64(first_stale)), visits
