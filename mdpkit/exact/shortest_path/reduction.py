"""The total cost, and the average cost with a gain for each state, by end-component reduction.

Every path ends up in some end component. So each component in which it may stay is merged into one
state, with one more action: to stop there, at the cost of staying for ever. What is left is a
shortest-path problem.

    criterion    the merged components        stopping costs    moving costs
    total        those that cost nothing      0                 the model's costs
    average      all of them                  their gain        0

The second reduction is the weighted quotient of Ashok, Chatterjee, Daca, Kretinsky and Meggendorfer
("Value iteration for long-run average reward in Markov decision processes", 2017).
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import EPS, Array, Floats
from mdpkit.core.budget import STOPS, OutOfTime
from mdpkit.core.criteria import Average, Criterion
from mdpkit.core.errors import ModelError
from mdpkit.core.mdp import SparseMDP
from mdpkit.core.results import Details, Progress, Solution, Stats
from mdpkit.core.settings import FINITE_TOLERANCE, Settings
from mdpkit.exact.bellman.certificate import Start
from mdpkit.exact.bellman.outcome import Stop, finished, relayed
from mdpkit.exact.graph.end_components import EndComponents, Graph
from mdpkit.exact.matrix_memory import REWRITING, plan_memory
from mdpkit.exact.shortest_path.end_component_gains import ComponentGains, cost_range
from mdpkit.exact.shortest_path.infinite_totals import (
    Sinking,
    UndecidedSign,
    sinking_components,
    undefined,
)
from mdpkit.exact.shortest_path.merged_problem import MergedProblem, check_overdue
from mdpkit.exact.shortest_path.topological import TOPOLOGICAL, topological_bounds
from mdpkit.exact.tolerance import all_narrow, has_both_signs

METHOD = "end-components"
# The components' gains are found to this share of the tolerance.
FINER = 1e-2
# If they have both signs, and cancel in a state that leads to several, they are found to this one.
FINEST = 1e-11


class StateBrackets(NamedTuple):
    """Costs by state, and a policy whose own costs are in the bracket."""

    lower: Floats
    upper: Floats
    rows: Array
    resting: Array  # [rows]: an optimal policy can stay for ever in their end components
    backups: int
    stop: Stop
    settings: Settings
    route: tuple[str, ...] = ()  # the names of the strategies that ran

    @classmethod
    def unsolved(
        cls, mdp: SparseMDP, low: float, high: float, stop: Stop, settings: Settings
    ) -> "StateBrackets":
        """With bounds that hold for every policy."""
        lower = np.full(mdp.n_states, low)
        upper = np.full(mdp.n_states, high)
        resting = np.zeros(len(mdp.actions), bool)
        return cls(lower, upper, mdp.offsets[:-1], resting, 0, stop, settings)

    def differ(self) -> bool:
        """Whether one bracket may not serve all the states."""
        return self.stop.failed or bool(self.lower.max() > self.upper.min())

    def solution(
        self,
        mdp: SparseMDP,
        criterion: Criterion,
        scope: str,
        policy: object,
        details: Details,
        seconds: float,
    ) -> Solution:
        """The result in the model's own sign, which an error carries if the solve failed."""
        lower = 0.0 - self.upper if mdp.maximize else self.lower
        upper = 0.0 - self.lower if mdp.maximize else self.upper
        start = Start(*mdp.support)
        if lower[start.states].max() == math.inf and upper[start.states].min() == -math.inf:
            raise ModelError(
                "start: its total is not defined, since some of its states gain without end and "
                "others lose without end. Start in one state."
            )
        low, high = start.bracket(lower, upper)
        with np.errstate(invalid="ignore"):
            values = np.zeros(len(lower)) if isinstance(criterion, Average) else (lower + upper) / 2
        history = (Progress(self.backups, seconds, low, high, mdp.n_states),)
        stats = Stats(
            history=history, method=METHOD, krylov_steps=0, seconds=seconds, route=self.route
        )
        solution = Solution(
            value=(low + high) / 2,
            lower=low,
            upper=high,
            policy=policy,
            criterion=criterion,
            scope=scope,
            relative_values=values,
            offsets=(0.0, 0.0),
            stats=stats,
            details=details,
            floor=lower,
            ceiling=upper,
        )
        return finished(solution, self.stop, self.stop.explained(self.settings))


def total_costs(graph: Graph, settings: Settings, terms: int = 0) -> StateBrackets:
    """Each state's least total cost. `terms` counts the roundings in the model's numbers."""
    try:
        return _in_order(graph, settings, terms) or _total_costs(graph, settings, terms)
    except UndecidedSign:
        stop = Stop.ROUNDING
    except STOPS as error:
        stop = Stop.after(error)
    low = -math.inf if graph.mdp.costs.min() < 0 else 0.0
    high = math.inf if graph.mdp.costs.max() > 0 else 0.0
    return StateBrackets.unsolved(graph.mdp, low, high, stop, settings)


def state_gains(
    graph: Graph, settings: Settings, terms: int = 0, stalled: Floats | None = None
) -> StateBrackets:
    """Each state's least gain.

    terms: the roundings in the model's numbers.
    stalled: relative values from which neither iteration nor reshaping proved the gain.
    """
    tol = settings.tol or FINITE_TOLERANCE
    try:
        inside = graph.components.inside
        plan_memory(graph.mdp, settings.budget, REWRITING)
        gains = _state_gains(graph, FINER * tol, settings, terms, stalled)
        if gains.stop is Stop.ROUNDING and has_both_signs(graph.mdp.costs[inside]):
            finest = min(FINER * tol, FINEST)
            gains = _state_gains(graph, finest, settings, terms, stalled, cancelling=True)
        return gains
    except STOPS as error:
        low, high = cost_range(graph.mdp.costs, terms)
        return StateBrackets.unsolved(graph.mdp, low, high, Stop.after(error), settings)


def several_components(graph: Graph) -> bool:
    """Whether the gain may differ by state, as far as the time allows the graph to tell."""
    try:
        return bool(graph.components.labels.max() > 0)
    except OutOfTime:
        return True


def _in_order(graph: Graph, settings: Settings, terms: int) -> StateBrackets | None:
    ordered = topological_bounds(graph, settings, terms)
    if ordered is None:
        return None
    lower, upper, rows = ordered.bounds
    budget = settings.budget
    if budget.progress:
        low, high = Start(*graph.mdp.support).bracket(lower, upper)
        budget.report(Progress(ordered.backups, budget.elapsed(), low, high, len(rows)))
    resting = ((lower <= 0) & (upper >= 0))[graph.owner] & (graph.mdp.costs == 0)
    stop = Stop.CONVERGED
    return StateBrackets(
        lower, upper, rows, resting, ordered.backups, stop, settings, (TOPOLOGICAL,)
    )


def _total_costs(graph: Graph, settings: Settings, terms: int) -> StateBrackets:
    mdp = graph.mdp
    costs = mdp.costs
    labels, free = graph.end_components((costs == 0) & graph.circling)
    check_overdue(settings.budget)
    sinking = sinking_components(graph, free, settings, terms)
    check_overdue(settings.budget)
    # From the other states, every policy risks paying without end.
    bounded, safe = graph.surely(graph.all_rows(), (labels >= 0) | sinking.states)
    falling = _falling(graph, sinking, safe)
    finite = bounded.members & ~falling.states
    staying_rows = np.zeros(mdp.n_states, np.int64)
    staying_rows[graph.owner[free]] = np.flatnonzero(free)
    problem = MergedProblem(
        graph=graph,
        components=EndComponents(np.where(finite, labels, -1), free),
        usable=safe & finite[graph.owner],
        costs=costs,
        staying_rows=staying_rows,
        rank=bounded.rank,
        terms=terms,
    )
    # The merged problem leaves out the states of infinite value, so it knows only a finite start.
    margin = 0.0 if finite[mdp.support[0]].all() else math.inf
    reporting = relayed(settings, mdp.n_states, lambda low, high: (low - margin, high + margin))
    unchanged = finite.all() and np.bincount(labels + 1)[1:].max(initial=0) <= 1
    tried = (TOPOLOGICAL,) if unchanged else ()  # which has failed on the model itself
    paths = problem.solve(np.zeros(labels.max() + 1), reporting, tried)
    infinite = np.where(falling.states, -np.inf, np.inf)
    lower = np.where(finite, paths.lower, infinite)
    upper = np.where(finite, paths.upper, infinite)
    rows = np.where(finite, paths.rows, np.where(falling.states, falling.rows, mdp.offsets[:-1]))
    resting = free & ((lower <= 0) & (upper >= 0))[graph.owner]
    route = (METHOD, *paths.route)
    return StateBrackets(lower, upper, rows, resting, paths.backups, paths.stop, settings, route)


def _falling(graph: Graph, sinking: Sinking, safe: Array) -> Sinking:
    """With the states from which `safe` rows can reach a sinking component."""
    if not sinking.states.any():
        return sinking
    falling = graph.attractor(safe, sinking.states)
    torn = graph.attractor(graph.all_rows(), sinking.states).members & ~falling.members
    if torn.any():
        cause = "a path can gain without end, and also lose without end"
        raise undefined(graph.mdp, int(torn.argmax()), cause)
    return Sinking(falling.members, np.where(sinking.states, sinking.rows, falling.rows))


def _state_gains(
    graph: Graph,
    component_tol: float,
    settings: Settings,
    terms: int,
    stalled: Floats | None,
    cancelling: bool = False,
) -> StateBrackets:
    """A state's gain is its best mean of the components' gains, which is monotone in them.

    With `cancelling`, a bracket stands if each step met its own tolerance, even if it is wide.
    """
    tol = settings.tol or FINITE_TOLERANCE
    labels = graph.components.labels
    gains = ComponentGains(graph, component_tol, settings, terms, stalled)
    problem = MergedProblem(
        graph=graph,
        components=graph.components,
        usable=graph.all_rows(),
        costs=np.zeros(len(graph.owner)),
        staying_rows=gains.rows,
        rank=graph.attractor(graph.all_rows(), labels >= 0).rank,
        terms=terms,
    )
    inner = replace(settings, tol=tol / 4)
    if gains.stop.imposed:  # what is left takes no iteration
        inner = replace(inner, budget=inner.budget.within(0.0))
    widths = gains.upper - gains.lower
    margin = 2 * float(widths.max())
    reporting = relayed(inner, len(labels), lambda low, high: (low - margin, high))
    above = problem.solve(gains.upper, reporting)
    stops = [gains.stop, above.stop]
    if _one_sign(gains) and all_narrow(gains.lower, gains.upper, component_tol):
        # Every gain is within the same share of its upper bound, and so is every mean.
        shares = np.zeros(len(widths))
        np.divide(widths, np.abs(gains.upper), out=shares, where=gains.upper != 0)
        lower = above.lower - (shares.max() + 4 * EPS) * np.abs(above.lower)
    elif above.stop.imposed:
        lower = above.lower - margin
    else:
        below = problem.solve(gains.lower, inner.quiet())
        lower = below.lower
        stops.append(below.stop)
    stop = max(stops, key=lambda reason: reason.value)
    if not stop.imposed and all_narrow(lower, above.upper, tol):
        stop = Stop.CONVERGED
    elif not (stop.imposed or cancelling):
        stop = Stop.ROUNDING
    lower = np.maximum(lower, gains.lower.min())
    upper = np.minimum(above.upper, gains.upper.max())
    resting = gains.as_good & (gains.lower[labels] <= upper)[graph.owner]
    route = (METHOD, *gains.route, *above.route)
    return StateBrackets(lower, upper, above.rows, resting, above.backups, stop, settings, route)


def _one_sign(gains: ComponentGains) -> bool:
    zero = (gains.lower == 0) & (gains.upper == 0)
    return bool((gains.lower >= 0).all() or ((gains.upper < 0) | zero).all())
