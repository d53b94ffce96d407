"""What `Transitions` gives, but for consecutive states of a region, with the targets by number.

An event has one effect along a whole *run* of a line, and takes it to a run of another line. So
the rules of `event_rules.py` are asked, and the target is looked up, once for each run. `Boundary`
says what happens where the target lies outside the region. The lines of a *plane* differ only in
the last coordinate that they fix, so they share most of that look-up.

Indices are cast to unsigned in the inner loops, which spares Numba's test for negative ones.
"""

from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import kernel, kernel_part, lean_kernel
from mdpkit.lattice.event_rules import effect_of, event_at, next_change
from mdpkit.lattice.events import OUTSIDE, Events
from mdpkit.lattice.mode_rules import census_rows, move_of
from mdpkit.lattice.modes import NONE, take_census
from mdpkit.lattice.simd import fill_row
from mdpkit.lattice.stencils.boundary import Boundary, boundary_cost_at
from mdpkit.lattice.truncation.region import Index, children_of, line_at


class Runs(NamedTuple):
    """The runs of the batch on which one event happens."""

    begins: Array  # places in the batch
    ends: Array
    rates: Floats
    costs: Floats  # cost rates
    entering: Array  # whether the unit joins its destination
    planes: Array  # the first line of each one's plane
    # Where the first state of each goes.
    firsts: Array  # the first state of that line
    lengths: Array  # the length of that line, which is 0 outside the region
    places: Array  # the last coordinate


class Expansion(NamedTuple):
    states: Array  # [coordinates, batch]
    census: Array  # [rows, batch]; with no modes, the very array of the states
    targets: Array  # [events, batch]: the state itself where the event changes nothing
    rates: Floats  # [events, batch]: they count only where the target is another state
    costs: Floats  # [options + 1, batch]: cost rates; the last row holds under every action
    line_ends: Array  # where each of the batch's lines ends in it
    planes: Array  # and the first line of its plane
    runs: Runs
    point: Array  # [coordinates]: room for one state


@kernel()
def new_expansion(events: Events, size: int) -> Expansion:
    """Room for so many states. Constant rates are filled in here, once."""
    rates = np.empty((len(events.rate), size))
    for e in range(len(rates)):
        for b in range(size):
            rates[e, b] = events.rate[e]
    states = np.empty((len(events.holding), size), np.int64)
    rows = census_rows(events.modes)
    runs = Runs(
        begins=np.empty(size, np.int64),
        ends=np.empty(size, np.int64),
        rates=np.empty(size),
        costs=np.empty(size),
        entering=np.empty(size, np.bool_),
        planes=np.empty(size, np.int64),
        firsts=np.empty(size, np.int64),
        lengths=np.empty(size, np.int64),
        places=np.empty(size, np.int64),
    )
    return Expansion(
        states=states,
        census=np.empty((rows, size), np.int64) if rows else states,
        targets=np.empty(rates.shape, np.uint32),
        rates=rates,
        costs=np.empty((len(events.needs) + 1, size)),
        line_ends=np.empty(size, np.int64),
        planes=np.empty(size, np.int64),
        runs=runs,
        point=np.empty(len(states), np.int64),
    )


@lean_kernel
def expand(
    lo: int, hi: int, events: Events, index: Index, boundary: Boundary, batch: Expansion
) -> None:
    """Fill the batch with the states lo to hi."""
    size = hi - lo
    list_states(lo, hi, index, batch)
    take_census(events.modes, batch.states, size, batch.census)
    _start_costs(size, events, batch)
    for e in range(len(events.rate)):
        count = list_runs(events, e, size, batch)
        find_targets(events, e, count, index.children, batch)
        _write_amounts(events, e, count, batch)
        count = _write_targets(e, lo, size, count, batch)
        if not count:
            continue
        if boundary.restart:
            _restart(events, e, count, boundary, batch)
        else:
            _drop(events, e, count, index.children, boundary, batch)


@lean_kernel
def list_states(lo: int, hi: int, index: Index, batch: Expansion) -> None:
    starts = index.line_starts
    states = batch.states
    last = len(states) - 1
    first_line = np.searchsorted(starts, lo, side="right") - 1
    line = first_line
    begin = 0
    while begin < hi - lo:
        end = min(starts[np.uint64(line + 1)], hi) - lo
        value = 0
        for j in range(last):
            value = index.line_counts[np.uint64(line), j]
            fill_row(states, j, begin, end, value, 0)
        fill_row(states, last, begin, end, lo + begin - starts[np.uint64(line)], 1)
        batch.line_ends[np.uint64(line - first_line)] = end
        batch.planes[np.uint64(line - first_line)] = line - value
        begin = end
        line += 1


@lean_kernel
def _start_costs(size: int, events: Events, batch: Expansion) -> None:
    """The costs that no event causes."""
    costs = batch.costs
    for o in range(len(costs) - 1):
        running = events.running[o]
        for b in range(size):
            costs[o, b] = running
    for b in range(size):
        costs[-1, b] = 0.0
    for j in range(len(events.holding)):
        holding = events.holding[j]
        square = events.square[j]
        for b in range(size):
            costs[-1, b] += holding * batch.states[j, b]
        for b in range(size if square else 0):
            costs[-1, b] += square * batch.states[j, b] ** 2


@lean_kernel
def list_runs(events: Events, e: int, size: int, batch: Expansion) -> int:
    """List the runs on which event e happens, and return their number."""
    event = event_at(events, e)
    gate, _, _ = move_of(events.modes, e)
    states = batch.states
    runs = batch.runs
    last = len(states) - 1
    along_mode = census_rows(events.modes) > 0
    count = 0
    line = 0
    end = 0
    while end < size:
        line_end = batch.line_ends[np.uint64(line)]
        while end < line_end:
            begin = np.uint64(end)
            place = states[np.uint64(last), begin]
            length = 1 if along_mode else next_change(event, last, place) - place
            effect = effect_of(event, batch.census[event.source, begin], states[event.dest, begin])
            rate = effect.rate if gate == NONE else event.rate * batch.census[gate, begin]
            end = min(line_end, end + length)
            # The entry is written in any case and kept only if it happens, which needs no branch.
            r = np.uint64(count)
            runs.begins[r] = begin
            runs.ends[r] = end
            runs.rates[r] = rate
            runs.costs[r] = rate * effect.cost
            runs.entering[r] = effect.enters
            runs.planes[r] = batch.planes[np.uint64(line)]
            count += effect.happens & (rate > 0)
        end = line_end  # as it is already; said so, the next line need not wait for this one
        line += 1
    return count


@lean_kernel
def find_targets(events: Events, e: int, count: int, children: Array, batch: Expansion) -> None:
    """Find where the first state of each run goes."""
    runs = batch.runs
    last = len(batch.states) - 1
    known = (-1, False)
    first_line, lines = 0, 1  # of the plane that is known; with one coordinate, the root alone
    for r in range(count):
        value = 0
        if last:
            if known != (runs.planes[r], runs.entering[r]):
                known = (runs.planes[r], runs.entering[r])
                first_line, lines = children_of(children, 0)
                for j in range(last - 1):
                    value = _moved(events, e, batch, r, j)
                    node = first_line + value if value < lines else -1
                    first_line, lines = children_of(children, node)
            value = _moved(events, e, batch, r, last - 1)
        node = first_line + value if value < lines else -1
        runs.firsts[r], runs.lengths[r] = line_at(children, node)
        runs.places[r] = _moved(events, e, batch, r, last)


@kernel_part
def _moved(events: Events, e: int, batch: Expansion, r: int, j: int) -> int:
    """Coordinate j of the point to which event e takes the first state of run r."""
    _, leaves, enters = move_of(events.modes, e)
    runs = batch.runs
    value = batch.states[np.uint64(j), np.uint64(runs.begins[r])]
    leaving = int(j == events.source[e]) + int(j == leaves) - int(j == enters)
    return int(value - leaving + ((j == events.dest[e]) & runs.entering[r]))


@lean_kernel
def _write_amounts(events: Events, e: int, count: int, batch: Expansion) -> None:
    """Write the runs' cost rates, and their rates unless those are constant."""
    event = event_at(events, e)
    runs = batch.runs
    for r in range(count):
        if runs.costs[r]:
            for b in range(runs.begins[r], runs.ends[r]):
                batch.costs[event.option, np.uint64(b)] += runs.costs[r]
    if event.parallel > 1 or move_of(events.modes, e)[0] != NONE:
        for r in range(count):
            for b in range(runs.begins[r], runs.ends[r]):
                batch.rates[e, np.uint64(b)] = runs.rates[r]


@lean_kernel
def _write_targets(e: int, lo: int, size: int, count: int, batch: Expansion) -> int:
    """Write the targets within the region. Keep the runs that leave it, and return their number."""
    runs = batch.runs
    targets = batch.targets
    fill_row(targets, e, 0, size, lo, 1)
    kept = 0
    for r in range(count):
        end = runs.ends[r]
        leaving = first_leaving(runs, r)
        fill_row(targets, e, runs.begins[r], leaving, runs.firsts[r] + runs.places[r], 1)
        if leaving == end:
            continue
        runs.begins[kept] = leaving
        runs.ends[kept] = end
        runs.rates[kept] = runs.rates[r]
        runs.planes[kept] = runs.planes[r]
        kept += 1
    return kept


@kernel_part
def first_leaving(runs: Runs, r: int) -> int:
    """The place from which a run's targets lie outside the region, or else the run's end."""
    inside = max(runs.lengths[r] - runs.places[r], 0)
    return int(min(runs.begins[r] + inside, runs.ends[r]))


@lean_kernel
def _restart(events: Events, e: int, count: int, boundary: Boundary, batch: Expansion) -> None:
    """On runs that leave the region, pay the boundary cost and go to the first state."""
    runs = batch.runs
    point = batch.point
    for r in range(count):
        runs.entering[r] = True
        for j in range(len(point)):
            point[j] = _moved(events, e, batch, r, j)
        for b in range(runs.begins[r], runs.ends[r]):
            price = boundary_cost_at(
                boundary.square, boundary.linear, boundary.constant, boundary.tables, point
            )
            batch.costs[events.option[e], b] += runs.rates[r] * price
            batch.targets[e, b] = 0
            point[-1] += 1


@lean_kernel
def _drop(
    events: Events, e: int, count: int, children: Array, boundary: Boundary, batch: Expansion
) -> None:
    """On runs that leave the region, let the unit vanish instead of joining its destination."""
    event = event_at(events, e)
    runs = batch.runs
    price = boundary.linear[event.dest]
    for r in range(count if price else 0):
        for b in range(runs.begins[r], runs.ends[r]):
            batch.costs[event.option, b] += runs.rates[r] * price
    if event.source == OUTSIDE and move_of(events.modes, e)[0] == NONE:
        return  # the state stays
    for r in range(count):
        runs.entering[r] = False
    find_targets(events, e, count, children, batch)
    for r in range(count):
        fill_row(batch.targets, e, runs.begins[r], runs.ends[r], runs.firsts[r] + runs.places[r], 1)
