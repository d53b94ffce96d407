"""The kernels of the Bellman operator on a region, which need no stored matrix."""

import numpy as np

from mdpkit.core.arrays import EPS, Array, Floats
from mdpkit.core.threads import kernel, kernel_part, lean_kernel
from mdpkit.exact.linear.chain import append_row
from mdpkit.lattice.actions import fill_effort
from mdpkit.lattice.best_action import choose
from mdpkit.lattice.events import Events
from mdpkit.lattice.mode_rules import bar_options
from mdpkit.lattice.stencils.boundary import Boundary
from mdpkit.lattice.stencils.expansion import Expansion, expand, new_expansion
from mdpkit.lattice.truncation.region import Index

BATCH = 1024  # states whose work arrays stay in the fastest caches


@kernel()
def backup(
    lo: int,
    hi: int,
    events: Events,
    index: Index,
    boundary: Boundary,
    discount_rate: float,
    terms: int,
    h: Floats,
    residual: Floats,
    actions: Array,
    errors: Floats,
) -> tuple[float, float, float]:
    """Fill in the best actions of the states lo to hi, and their c + A h - discount_rate h.

    Returns the least and the greatest residual, each widened by its rounding allowance, and the
    greatest allowance. A residual is a sum with at most `terms` roundings. Each state's allowance
    goes into `errors`, unless that is empty. No switch is made.
    """
    batch = new_expansion(events, min(BATCH, hi - lo))
    drifts = batch.costs
    magnitudes = np.empty(BATCH)
    ahead = np.empty(BATCH)
    totals = np.empty(BATCH)
    low = np.inf
    high = -np.inf
    rounding = 0.0
    for begin in range(lo, hi, BATCH):
        size = min(BATCH, hi - begin)
        expand(begin, begin + size, events, index, boundary, batch)
        values = h[begin : begin + size]
        for b in range(size):
            magnitudes[b] = abs(discount_rate * values[b])
        _add_drifts(events, batch, h, values, ahead, magnitudes)
        bar_options(events.modes, events.first, True, batch.census, size, drifts)
        choose(events, batch.census, drifts, actions[begin : begin + size], totals)
        for b in range(size):
            excess = totals[b] - discount_rate * values[b]
            error = terms * EPS * magnitudes[b]
            residual[np.uint64(begin + b)] = excess
            low = min(low, excess - error)
            high = max(high, excess + error)
            rounding = max(rounding, error)
        for b in range(size if len(errors) else 0):
            errors[begin + b] = terms * EPS * magnitudes[b]
    return low, high, rounding


@lean_kernel
def _add_drifts(
    events: Events, batch: Expansion, h: Floats, values: Floats, ahead: Floats, magnitudes: Floats
) -> None:
    """Turn the batch's costs into the parts of c + A h, and add up the sizes of their terms."""
    drifts = batch.costs
    always = len(drifts) - 1
    for o in range(len(drifts)):
        crew = 1 if o == always else events.crew[o]
        for b in range(len(values)):
            magnitudes[b] += crew * abs(drifts[o, b])
    for j in range(len(events.holding)):
        refund = max(-events.holding[j], 0.0)  # a mode's, which has cancelled other costs
        for b in range(len(values) if refund else 0):
            magnitudes[b] += 2 * refund * batch.states[j, b]
    for e in range(len(events.option)):
        o = events.option[e]
        crew = 1 if o == always else events.crew[o]
        drift = drifts[o]
        rates = batch.rates[e]
        targets = batch.targets[e]
        # The look-ups have a loop of their own, so that the arithmetic is vectorized.
        for b in range(len(values)):
            ahead[b] = h[targets[b]]
        for b in range(len(values)):
            term = rates[b] * (ahead[b] - values[b])
            drift[b] += term
            magnitudes[b] += crew * abs(term)
        for o in range(always if events.impatient[e] else 0):
            if events.needs[o] == events.source[e]:  # a unit in service does not leave
                for b in range(len(values)):
                    term = events.rate[e] * (ahead[b] - values[b])
                    drifts[o, b] -= term
                    magnitudes[b] += events.crew[o] * abs(term)


@kernel()
def fill_chain(
    lo: int,
    hi: int,
    events: Events,
    index: Index,
    boundary: Boundary,
    actions: Array,
    effort: Floats,
    width: int,
    costs: Floats,
    rows: Array,
    columns: Array,
    rates: Floats,
) -> None:
    """Fill in the chain's rows lo to hi under `actions`, or if those are empty, under `effort`.

    Each row has room for `width` entries. The cost rates go into `costs`, unless that is empty.
    """
    option = events.option
    batch = new_expansion(events, min(BATCH, hi - lo))
    shares = np.ones(len(events.needs) + 1)
    targets = np.empty(len(option), np.uint32)
    weights = np.empty(len(option))
    place = lo * width
    for begin in range(lo, hi, BATCH):
        size = min(BATCH, hi - begin)
        expand(begin, begin + size, events, index, boundary, batch)
        for b in range(size):
            i = begin + b
            if len(actions):
                fill_effort(events.first, events.crew, actions[i], shares)
            else:
                for o in range(len(shares) - 1):
                    shares[o] = effort[i, o]
            used = 0
            for e in range(len(option)):
                share = shares[option[e]]
                rate = batch.rates[e, b]
                if events.impatient[e]:
                    j = events.source[e]
                    share = batch.census[j, b] - _occupied(events.needs, j, shares)
                    rate = events.rate[e]
                targets[used] = batch.targets[e, b]
                weights[used] = share * rate
                used += share > 0
            place = append_row(i, place, targets, weights, 0, used, 1.0, rows, columns, rates)
            if len(costs):
                costs[i] = 0.0
                for o in range(len(shares)):
                    costs[i] += shares[o] * batch.costs[o, b]


@kernel_part
def _occupied(needs: Array, count: int, effort: Floats) -> float:
    """The units of this count that are in service."""
    units = 0.0
    for o in range(len(needs)):
        units += effort[o] if needs[o] == count else 0.0
    return units
