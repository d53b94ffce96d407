"""The gain of a fixed policy that may have several recurrent classes, as learned ones often do."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import connected_components

from mdpkit.core.arrays import Floats
from mdpkit.core.settings import Settings
from mdpkit.exact.certificate import Start
from mdpkit.exact.chain import Chain
from mdpkit.exact.iteration import iterate
from mdpkit.exact.operator import FixedOperator


def gain_from(fixed: FixedOperator, start: Start, settings: Settings) -> tuple[float, float]:
    """Proved bounds on the long-run average from the start.

    Each class's gain is bracketed alone, and the chain that restarts on *entering* a class
    then weighs them: the ratio of what it collects to how often it restarts.
    """
    rates = fixed.fixed.matrix()
    rates.eliminate_zeros()
    count, labels = connected_components(rates, connection="strong")
    sources, targets = (labels[end] for end in rates.nonzero())
    closed = np.ones(count, bool)
    closed[sources[sources != targets]] = False
    if closed.sum() == 1:
        return _gain(fixed, rates, fixed.costs, fixed.cost_sizes, settings)
    recurrent, ends = closed[labels], np.zeros((2, fixed.size))
    ends[:] = fixed.costs + np.array([[-1e-15], [1e-15]]) * fixed.terms * fixed.cost_sizes
    order = np.argsort(labels, kind="stable")
    for members in np.split(order, np.cumsum(np.bincount(labels))[:-1]):
        if len(members) > 1 and recurrent[members[0]]:
            own = (rates[members][:, members], fixed.costs[members], fixed.cost_sizes[members])
            ends[:, members] = np.array(_gain(fixed, *own, settings))[:, None]
    # One more state, the last, stands for the restart.
    hub, first = fixed.size, np.flatnonzero(recurrent)
    kept = (diags_array(~recurrent * 1.0) @ rates).tocoo()
    rows = np.concatenate([kept.row, first, np.full(len(start.states), hub)])
    columns = np.concatenate([kept.col, np.full(len(first), hub), start.states])
    data = np.concatenate([kept.data, np.ones(len(first)), start.weights])
    restarting = csr_array((data, (rows, columns)), shape=(hub + 1, hub + 1))
    finer = replace(settings, tol=(settings.tol or 1e-6) / 100)
    low, high, restarts = (
        np.array(_gain(fixed, restarting, costs, np.abs(costs), finer))
        for costs in (np.append(amounts * recurrent, 0.0) for amounts in (*ends, 1.0))
    )
    least, most = ends[0, first].min(), ends[1, first].max()
    if restarts[0] <= 0:
        return float(least), float(most)
    slack = 1e-15 * max(abs(least), abs(most))
    return float(max((low[0] / restarts).min() - slack, least)), float(
        min((high[1] / restarts).max() + slack, most)
    )


def _gain(
    like: FixedOperator, rates: csr_array, costs: Floats, sizes: Floats, settings: Settings
) -> tuple[float, float]:
    chain = Chain.from_rows(rates, np.arange(len(costs)))
    run = iterate(FixedOperator(chain, costs, sizes, like.parent, like.terms), settings, Start())
    found = run.uninterrupted().certificate
    return found.lower, found.upper
