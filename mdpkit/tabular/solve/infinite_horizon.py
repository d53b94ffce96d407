"""A finite MDP's optimum and its policies' values, with no horizon.

Iteration proves one width for all states, which is cheap and usually enough. Totals, gains that
differ by state, and values so far apart that one width is lost to rounding need the matrix's graph,
from which each state gets a bracket of its own.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.budget import STOPS
from mdpkit.core.criteria import Average, Criterion, Total
from mdpkit.core.mdp import SparseMDP
from mdpkit.core.results import Solution
from mdpkit.core.settings import FINITE_TOLERANCE, Settings
from mdpkit.exact.bellman.certificate import Start
from mdpkit.exact.bellman.dense_iteration import small_guess
from mdpkit.exact.bellman.loop import iterate_uniformly
from mdpkit.exact.bellman.matrix_operator import MatrixOperator, Mixture
from mdpkit.exact.bellman.operator import Operator
from mdpkit.exact.bellman.outcome import Iteration, Stop, rewarding
from mdpkit.exact.bellman.residuals import LEAST_DOUBLE, LEAST_NORMAL
from mdpkit.exact.graph.end_components import Graph
from mdpkit.exact.matrix_memory import ITERATING, REWRITING, plan_memory
from mdpkit.exact.shortest_path.discounting import discounted_costs
from mdpkit.exact.shortest_path.missed_goal import costs_until_goal
from mdpkit.exact.shortest_path.reduction import StateBrackets, several_components, state_gains
from mdpkit.exact.shortest_path.reshaping import RESHAPED, reshaped_gain
from mdpkit.exact.tolerance import Bounds, has_both_signs, too_wide
from mdpkit.tabular.solve.table_details import StationaryDetails

# A random policy's cost that is this many times smaller than its terms is summed exactly.
CANCELLING = 32


def solve(
    mdp: SparseMDP,
    criterion: Criterion,
    settings: Settings,
    guess: Floats | None = None,
    terms: int = 0,
) -> Solution:
    """The optimum. Its policy is an array with an action for each state.

    guess: relative costs to start from.
    terms: the roundings that went into each of the model's numbers.
    """
    return _MatrixSolver(mdp, criterion, settings, terms).solution(guess)


def evaluate(
    mdp: SparseMDP,
    weights: Floats,
    given: object,
    criterion: Criterion,
    settings: Settings,
    terms: int = 0,
    guess: Floats | None = None,
) -> Solution:
    """The values of the policy with these probabilities by row. The result shows it as `given`."""
    return _MatrixSolver(mdp, criterion, settings, terms, weights, given).solution(guess)


def scope_of(mdp: SparseMDP) -> str:
    return f"the MDP of {mdp.n_states:,} states"


def underflowing_states(mdp: SparseMDP, weights: Floats) -> Array:
    """The mask of the states whose mixed payoff underflows, under these probabilities by row."""
    mixed = (weights > 0) & (weights < 1) & (mdp.payoffs != 0)
    sizes = np.add.reduceat(weights * np.abs(mdp.payoffs), mdp.offsets[:-1])
    return np.asarray(np.logical_or.reduceat(mixed, mdp.offsets[:-1]) & (sizes < LEAST_NORMAL))


class _RoundedMDP(NamedTuple):
    mdp: SparseMDP
    terms: int  # the roundings that went into each of its numbers


@dataclass
class _MatrixSolver:
    """Finds the optimum, or with `weights`, the values of one policy."""

    mdp: SparseMDP
    criterion: Criterion
    settings: Settings
    terms: int
    weights: Floats | None = None
    given: object = None

    def __post_init__(self) -> None:
        if self.mdp.maximize:
            self.settings = rewarding(self.settings)

    def solution(self, guess: Floats | None) -> Solution:
        settings = self.settings
        if isinstance(self.criterion, Total):
            plan_memory(self.mdp, settings.budget, REWRITING)
            return self._by_state(costs_until_goal(self._graph, settings, self._solved.terms))
        plan_memory(self.mdp, settings.budget, ITERATING)
        average = isinstance(self.criterion, Average)
        gains = None
        if average and several_components(self._graph):
            gains = state_gains(self._graph, settings, self._solved.terms)
            if gains.differ():
                return self._by_state(gains)
        return self._iterated(guess, gains)

    def _iterated(self, guess: Floats | None, gains: StateBrackets | None) -> Solution:
        mdp = self.mdp
        searched = isinstance(self.criterion, Average) and self.weights is None
        graph = self._graph if searched else None
        whole = MatrixOperator(mdp, self.criterion, self.terms, graph=graph)
        operator = whole if self.weights is None else whole.fixed(self.weights, self._mixture)
        if guess is None and self.weights is None and self.settings.method == "auto":
            guess = small_guess(mdp, whole.costs, self.criterion.discount)
        run = iterate_uniformly(operator, self.settings, Start(*mdp.support), guess)
        if run.stop is Stop.CONVERGED or run.stop.imposed:
            return self._uniform(run, operator)
        plan_memory(mdp, self.settings.budget, REWRITING)
        if operator.discount_rate:
            return self._narrowed_values(run, operator)
        return self._reshaped(run, operator) or self._narrowed_gain(run, operator, gains)

    def _narrowed_values(self, run: Iteration, operator: Operator) -> Solution:
        """Go on from a discounted run whose one width for all states was lost to rounding."""
        solved = self._solved
        certificate = run.certificate
        rows = certificate.actions if self.weights is None else np.arange(self.mdp.n_states)
        known = Bounds(*certificate.by_state(), rows)
        values = discounted_costs(
            solved.mdp, self.criterion.discount, known, self.settings, solved.terms
        )
        start = Start(*self.mdp.support)
        narrowed = certificate.narrowed(values.lower, values.upper, values.rows, start)
        run = run.continued(narrowed, values.backups, values.stop, self.settings, values.route)
        return self._uniform(run, operator)

    def _reshaped(self, run: Iteration, operator: Operator) -> Solution | None:
        """Go on from a run whose relative values were right to all the digits that they hold."""
        certificate = run.certificate
        settings = self.settings
        try:
            offer = reshaped_gain(self._solved.mdp, certificate.h, settings, self._solved.terms)
        except STOPS as error:
            return self._uniform(
                run.continued(certificate, 0, Stop.after(error), settings), operator
            )
        if offer is None or too_wide(offer.lower, offer.upper, settings.tol or FINITE_TOLERANCE):
            return None
        rows = offer.rows if self.weights is None else certificate.actions
        narrowed = replace(certificate, actions=rows).with_gain(offer.lower, offer.upper)
        return self._uniform(
            run.continued(narrowed, 1, Stop.CONVERGED, settings, (RESHAPED,)), operator
        )

    def _narrowed_gain(
        self, run: Iteration, operator: Operator, gains: StateBrackets | None
    ) -> Solution:
        """Go on from a run whose relative values were too large for the gain.

        They are kept if their greedy policy turns out to be optimal.
        """
        certificate = run.certificate
        gains = gains or state_gains(self._graph, self.settings, self._solved.terms, certificate.h)
        lower = max(float(gains.lower.min()), certificate.offsets[0])
        upper = float(gains.upper.max())
        if gains.stop.failed and upper - lower >= certificate.width:
            return self._uniform(run.continued(certificate, 0, gains.stop, self.settings), operator)
        if gains.stop.failed:
            return self._by_state(gains)
        if self.weights is None:
            greedy = self._gains_of(certificate.actions)
            if greedy.stop is Stop.INTERRUPTED:
                return self._by_state(gains._replace(stop=greedy.stop))
            upper = max(upper, float(greedy.upper.max()))
        widest = float((gains.upper - gains.lower).max())
        tol = self.settings.tol or FINITE_TOLERANCE
        if too_wide(lower, upper, tol) and upper - lower > 2 * widest:
            return self._by_state(gains)
        narrowed = certificate.with_gain(lower, upper)
        return self._uniform(
            run.continued(narrowed, 1, Stop.CONVERGED, self.settings, gains.route), operator
        )

    def _gains_of(self, rows: Array) -> StateBrackets:
        chain = self.mdp.restricted(self._graph.taken(rows), self.mdp.costs)
        return state_gains(Graph(chain), self.settings.quiet(), self.terms)

    def _uniform(self, run: Iteration, operator: Operator) -> Solution:
        mdp = self.mdp
        rows = run.certificate.actions
        details = StationaryDetails(mdp, operator, rows, taken=self.weights)
        policy = self._policy(rows)
        return run.solution(self.criterion, scope_of(mdp), policy, details, maximize=mdp.maximize)

    def _by_state(self, brackets: StateBrackets) -> Solution:
        mdp = self.mdp
        solved = self._solved.mdp
        details = StationaryDetails(
            mdp,
            MatrixOperator(solved, Average()),
            brackets.rows,
            costs=solved.costs[brackets.rows],
            resting=brackets.resting if self.weights is None else None,
            taken=self.weights,
        )
        policy = self._policy(brackets.rows)
        seconds = self.settings.budget.elapsed()
        return brackets.solution(mdp, self.criterion, scope_of(mdp), policy, details, seconds)

    def _policy(self, rows: Array) -> object:
        return self.mdp.actions[rows] if self.weights is None else self.given

    @cached_property
    def _solved(self) -> _RoundedMDP:
        """The model, or the policy's chain."""
        if self.weights is None:
            return _RoundedMDP(self.mdp, self.terms)
        chain = _chain(self.mdp, self.weights, self._mixture)
        return _RoundedMDP(chain.mdp, self.terms + chain.terms)

    @cached_property
    def _mixture(self) -> Mixture:
        assert self.weights is not None
        return self.mdp.mixed(self.weights)

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self._solved.mdp, self.settings.budget.check)


def _chain(mdp: SparseMDP, weights: Floats, mixture: Mixture) -> _RoundedMDP:
    """A policy's chain, whose count of roundings also covers payoffs that cancel in a state.

    A payoff that underflows keeps its sign, which decides whether a total is infinite.
    """
    chain, terms = mixture
    if np.count_nonzero(weights) == mdp.n_states:
        return _RoundedMDP(chain, terms)
    payoffs = chain.payoffs.copy()
    inexact = underflowing_states(mdp, weights)
    if has_both_signs(mdp.payoffs):
        sizes = np.add.reduceat(weights * np.abs(mdp.payoffs), mdp.offsets[:-1])
        inexact |= (payoffs != 0) & (np.abs(payoffs) < sizes / CANCELLING)
        terms += CANCELLING * int(np.diff(mdp.offsets).max())
    for state in np.flatnonzero(inexact):
        rows = range(mdp.offsets[state], mdp.offsets[state + 1])
        mean = sum(Fraction(weights[row]) * Fraction(mdp.payoffs[row]) for row in rows)
        payoffs[state] = float(mean) or LEAST_DOUBLE * ((mean > 0) - (mean < 0))
    return _RoundedMDP(replace(chain, payoffs=payoffs), terms)
