"""Payoffs that underflow when a policy mixes them, or when a step's time scales them.

A count of roundings covers errors in proportion to a number. Below `LEAST_NORMAL` a product errs by
a fixed amount instead, so the bracket is widened by that amount for each step.
"""

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.criteria import Average, Criterion, Horizon, Total
from mdpkit.core.mdp import SparseMDP
from mdpkit.core.results import Solution
from mdpkit.core.settings import Settings
from mdpkit.exact.bellman.certificate import Start
from mdpkit.exact.bellman.residuals import LEAST_DOUBLE, LEAST_NORMAL
from mdpkit.exact.graph.end_components import Graph
from mdpkit.exact.shortest_path.reduction import total_costs
from mdpkit.exact.tolerance import ABOVE, BELOW
from mdpkit.tabular.solve.infinite_horizon import underflowing_states


def underflow_allowance(
    mdp: SparseMDP,
    weights: Floats | None,
    settings: Settings,
    solution: Solution,
    unscaled: SparseMDP | None = None,
) -> dict[str, object]:
    """The fields of the solution that must change, which are none for an ordinary model.

    weights: the policy's probabilities by row, or None for the optimum.
    unscaled: the model from which `mdp` was made by equalizing its steps.
    """
    criterion = solution.criterion
    mixed = np.zeros(mdp.n_states, bool) if weights is None else underflowing_states(mdp, weights)
    if isinstance(criterion, Total):  # which scales no payoff
        if weights is None or not mixed.any():
            return {}
        return _widened(solution, mdp, _most_visits(mdp, weights, mixed, settings))
    scaled = unscaled and ((unscaled.payoffs != 0) & (np.abs(mdp.payoffs) < LEAST_NORMAL)).any()
    return _widened(solution, mdp, _counted_steps(criterion)) if scaled or mixed.any() else {}


def _most_visits(mdp: SparseMDP, weights: Floats, states: Array, settings: Settings) -> Floats:
    """From each state, a bound on the expected visits to those of this mask."""
    chain, terms = mdp.mixed(weights)
    counting = Graph(chain.paying(states.astype(float)))
    return total_costs(counting, settings.quiet(tol=0.5), terms).upper


def _counted_steps(criterion: Criterion) -> float:
    """The value of paying 1 in every step, at most."""
    if isinstance(criterion, Horizon):
        return criterion.periods
    return 1.0 if isinstance(criterion, Average) else 1 / (1 - criterion.discount)


def _widened(solution: Solution, mdp: SparseMDP, steps: Floats | float) -> dict[str, object]:
    """The fields that allow for underflow in so many steps, which may differ by state."""
    # Each row has one product for its time, and one for its probability.
    margins = 2 * LEAST_DOUBLE * int(np.diff(mdp.offsets).max()) * np.ceil(steps)
    lower = _moved(solution.lower_values, margins, BELOW)
    upper = _moved(solution.upper_values, margins, ABOVE)
    low, high = Start(*mdp.support).bracket(lower, upper)
    fields: dict[str, object] = {"lower": low, "upper": high}
    if solution.floor is not None:
        return fields | {"floor": lower, "ceiling": upper}
    below, above = solution.offsets
    offsets = (float(_moved(below, margins, BELOW)), float(_moved(above, margins, ABOVE)))
    return fields | {"offsets": offsets}


def _moved(bounds: Floats | float, margins: Floats | float, side: int) -> Floats:
    """An infinite value stays, since the mixed payoffs of a total keep their signs."""
    moved = np.nextafter(np.nan_to_num(bounds) + side * margins, side * np.inf)
    return np.where(np.isfinite(bounds) & (margins > 0), moved, bounds)
