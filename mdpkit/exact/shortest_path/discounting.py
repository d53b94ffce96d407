"""Discounted values with a bracket for each state, where one width for all is lost to rounding.

The discount is taken as a probability of stopping, which makes it a shortest-path problem.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array

from mdpkit.core.arrays import Array
from mdpkit.core.budget import STOPS
from mdpkit.core.mdp import SparseMDP
from mdpkit.core.settings import FINITE_TOLERANCE, Settings
from mdpkit.exact.bellman.outcome import Stop
from mdpkit.exact.graph.end_components import Graph
from mdpkit.exact.graph.proved_zeros import by_sign
from mdpkit.exact.graph.quotient import with_goal
from mdpkit.exact.shortest_path.strategies import FIRST_STRATEGIES, PathBounds, solve_shortest_path
from mdpkit.exact.tolerance import Bounds, all_narrow


def discounted_costs(
    mdp: SparseMDP, discount: float, known: Bounds, settings: Settings, terms: int = 0
) -> PathBounds:
    """Narrow the `known` bounds. Often they miss only in states that are worth exactly 0."""
    graph = Graph(mdp, settings.budget.check)
    known = by_sign(graph, known, discount)
    if all_narrow(known.lower, known.upper, settings.tol or FINITE_TOLERANCE):
        return PathBounds(*known, 0, Stop.CONVERGED, ("proved-zeros",))
    try:
        free_rows = _free_for_ever(graph, known.lower >= 0)
    except STOPS as error:
        return PathBounds(*known, 0, Stop.after(error))
    # A state that is worth exactly 0 keeps only its free row, which now ends at once.
    worthless = free_rows >= 0
    rows = np.where(worthless, free_rows, known.rows)
    kept = ~worthless[mdp.states] | graph.taken(rows)
    rest = mdp.restricted(kept, mdp.costs)
    going = np.where(worthless[rest.states], 0.0, discount)
    problem = with_goal(rest, csr_array(diags_array(going) @ rest.transitions), 1 - going)
    known = Bounds(
        lower=np.append(0.0, np.where(worthless, 0.0, known.lower)),
        upper=np.append(0.0, np.where(worthless, 0.0, known.upper)),
        rows=np.append(0, kept.cumsum()[rows]),
    )
    paths = solve_shortest_path(problem, settings, terms + 2, known=known, tried=FIRST_STRATEGIES)
    rows = np.flatnonzero(kept)[paths.rows[1:] - 1]
    return paths._replace(lower=paths.lower[1:], upper=paths.upper[1:], rows=rows)


def _free_for_ever(graph: Graph, never_gaining: Array) -> Array:
    """Rows that never cost anything, among states that are worth 0 at least; -1 in the others."""
    usable = (graph.mdp.costs == 0) & never_gaining[graph.owner]
    labels, inside = graph.end_components(usable)
    rows = graph.surely(usable, labels >= 0)[0].rows
    rows[graph.owner[inside]] = np.flatnonzero(inside)
    return rows
