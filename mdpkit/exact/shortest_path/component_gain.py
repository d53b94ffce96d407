"""The optimal gain of an end component, to a relative tolerance whatever its costs' range.

Relative value iteration is enough for ordinary ones. Its rounding is that of the largest relative
value, so a gain far below that is left to the `STRATEGIES`.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.budget import STOPS
from mdpkit.core.criteria import Average
from mdpkit.core.mdp import SparseMDP
from mdpkit.core.settings import FINITE_TOLERANCE, Settings
from mdpkit.exact.bellman.certificate import Start
from mdpkit.exact.bellman.dense_iteration import small_guess
from mdpkit.exact.bellman.loop import iterate_uniformly
from mdpkit.exact.bellman.matrix_operator import MatrixOperator
from mdpkit.exact.bellman.outcome import Stop
from mdpkit.exact.graph.end_components import EndComponents, Graph
from mdpkit.exact.graph.quotient import grouped, submodel
from mdpkit.exact.shortest_path.many_digits import SHARPEST, sharper_bounds
from mdpkit.exact.shortest_path.renewal_cycles import GainOffer, by_renewal_cycles
from mdpkit.exact.shortest_path.reshaping import RESHAPED, reshaped_gain
from mdpkit.exact.tolerance import too_wide


class Gain(NamedTuple):
    lower: float
    upper: float
    rows: Array  # a policy whose gain is in the bracket too, from every state
    h: Floats  # rough relative values
    stop: Stop
    route: tuple[str, ...] = ()  # the names of the strategies that ran


def component_models(
    graph: Graph, components: EndComponents, wanted: Array
) -> Iterator[tuple[int, SparseMDP]]:
    """Each wanted component's label, and itself as an MDP with the model's rows as its actions."""
    costs = graph.mdp.costs
    row_labels = components.labels[graph.owner]
    rows = np.flatnonzero(components.inside & np.append(wanted, False)[row_labels])
    for group in grouped(rows, row_labels[rows]):
        yield int(row_labels[group[0]]), submodel(graph.mdp, group, costs[group])


def component_gain(
    mdp: SparseMDP, settings: Settings, terms: int = 0, stalled: Floats | None = None
) -> Gain:
    """The optimal gain of a model in which every state can reach every other.

    stalled: relative values from which neither iteration nor reshaping proved the gain.
    """
    operator = MatrixOperator(mdp, Average(), terms)
    guess = small_guess(mdp, operator.costs, 1.0) if stalled is None else stalled
    run = iterate_uniformly(operator, settings, Start(), guess)
    first = run.certificate
    best = Gain(*first.offsets, first.actions, first.h, run.stop)
    if run.stop is Stop.CONVERGED or run.stop.imposed:
        return best
    tol = settings.tol or FINITE_TOLERANCE
    try:
        for name, strategy in STRATEGIES.items():
            if name == RESHAPED and stalled is not None:
                continue
            best = best._replace(route=(*best.route, name))
            for offer in strategy(mdp, best, settings, terms):
                best = best._replace(lower=max(offer.lower, best.lower))
                if not too_wide(best.lower, offer.upper, tol, offer.gross):
                    return best._replace(upper=offer.upper, rows=offer.rows, stop=Stop.CONVERGED)
                if offer.upper < best.upper:
                    best = best._replace(upper=offer.upper, rows=offer.rows)
    except STOPS as error:
        return best._replace(stop=Stop.after(error))
    return best._replace(stop=Stop.ROUNDING)


def _reshaped(mdp: SparseMDP, best: Gain, settings: Settings, terms: int) -> Iterator[GainOffer]:
    offer = reshaped_gain(mdp, best.h, settings, terms)
    if offer:
        yield offer


def _zero_cost_cycle(
    mdp: SparseMDP, best: Gain, settings: Settings, terms: int
) -> Iterator[GainOffer]:
    """With no negative cost, an end component of free rows makes the gain exactly 0."""
    if mdp.costs.min() != 0:
        return
    graph = Graph(mdp, settings.budget.check)
    labels, free = graph.end_components(mdp.costs == 0)
    if free.any():
        rows = graph.attractor(graph.all_rows(), labels >= 0).rows
        rows[mdp.states[free]] = np.flatnonzero(free)
        yield GainOffer(0.0, 0.0, rows)


def _renewal_cycles(
    mdp: SparseMDP, best: Gain, settings: Settings, terms: int
) -> Iterator[GainOffer]:
    return by_renewal_cycles(mdp, best.rows, settings, terms)


def _many_digits(mdp: SparseMDP, best: Gain, settings: Settings, terms: int) -> Iterator[GainOffer]:
    """The values under a tiny discount rate, times that rate."""
    if not too_wide(best.lower, best.upper, SHARPEST):
        return
    budget = settings.budget
    for bounds in sharper_bounds(mdp, best.rows, terms, budget, average=True):
        offer = GainOffer(float(bounds.lower.min()), float(bounds.upper.max()), bounds.rows)
        yield offer
        chain = mdp.restricted(Graph(mdp).taken(bounds.rows), np.abs(mdp.costs))
        gross = next(sharper_bounds(chain, chain.states, terms, budget, average=True), None)
        if gross is not None:
            yield offer._replace(gross=float(gross.lower.max()))


# Each takes the model, the best so far, the settings and the roundings in the model's numbers.
STRATEGIES: dict[str, Callable[[SparseMDP, Gain, Settings, int], Iterator[GainOffer]]] = {
    "zero-cost-cycle": _zero_cost_cycle,
    RESHAPED: _reshaped,
    "renewal-cycles": _renewal_cycles,
    "many-digits": _many_digits,
}
