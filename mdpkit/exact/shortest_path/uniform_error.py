"""Shortest paths with one scale of error for all states. State 0 is the goal.

Let r = c + P h - h, and take any w whose fall f = w - P w is positive along the good actions. If

    r + a f >= 0 under every action,    r - b f <= 0 under the greedy policy,

then h - a w is below the optimum, and h + b w is above that policy's cost.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from mdpkit.core.arrays import EPS, Array, Floats
from mdpkit.core.criteria import Average
from mdpkit.core.mdp import SparseMDP
from mdpkit.core.settings import Settings
from mdpkit.exact.bellman.dense_iteration import small_guess
from mdpkit.exact.bellman.loop import LastBackup, choose_method, iterate_until
from mdpkit.exact.bellman.matrix_operator import MatrixOperator
from mdpkit.exact.bellman.outcome import Stop
from mdpkit.exact.bellman.residuals import RowResiduals, row_residuals
from mdpkit.exact.bellman.stopping_rules import SmallResiduals
from mdpkit.exact.graph.end_components import Graph
from mdpkit.exact.links import Links
from mdpkit.exact.shortest_path.gauss_seidel import swept_guess
from mdpkit.exact.tolerance import ABOVE, BELOW, UNDERFLOW, Bounds

# Where some row costs nothing, the residuals are first brought to this share of tol * max |h|.
FIRST_RELATIVE = 1e-5
# A count of steps needs only to fall by about 1 in each.
STEPS_RESIDUAL = 0.2
MOST_CORRECTIONS = 3  # of which all but the last were themselves too large
MOST_WIDENINGS = 8  # of the set of nearly best actions


class UniformError:
    def __init__(
        self,
        graph: Graph,
        rank: Array | None,
        settings: Settings,
        terms: int,
        tick: Callable[[Floats | None], None],
    ) -> None:
        """`tick` is called before each backup, with the values so far if there are any."""
        self.graph = graph
        self.mdp = graph.mdp
        self.rank = rank
        self.settings = settings
        self.terms = terms
        self.tick = tick

    def brackets(self, tol: float) -> Iterator[tuple[Floats, Bounds]]:
        """Ever better values, each with the bounds that it proves."""
        mdp = self.mdp
        cheapest = float(mdp.costs[1:].min(initial=np.inf))
        if cheapest > 0:
            enough = SmallResiduals(0.0, tol * cheapest / 4, self.tick)
        else:
            enough = SmallResiduals(tol * FIRST_RELATIVE, 0.0, self.tick)
        h, converged = self._guess(mdp, enough)
        if converged and EPS * h.max() < enough.absolute:
            yield h, self.rough_bounds(h)
        for rule in (enough, SmallResiduals(0.0, 0.0, self.tick)):
            last = self._solve(mdp, h, rule)
            if last is None:
                return
            h = last.h
            rows = last.backup.actions
            residuals = row_residuals(mdp, mdp.costs, h, self.terms)
            if cheapest > 0:  # h itself then falls along the good actions
                if rule is enough and EPS * h.max() > enough.absolute:
                    yield from self._refined(h, residuals, enough.absolute)
                yield h, self._bounds(h, h, residuals, rows)
            steps = self._most_steps(residuals, rows)
            if steps is not None:
                yield h, self._bounds(h, steps, residuals, rows)

    def rough_bounds(self, h: Floats) -> Bounds:
        """What any h proves as its own w. The policy surely stops if the upper bound is finite."""
        residuals = row_residuals(self.mdp, self.mdp.costs, h, self.terms)
        rows = MatrixOperator(self.mdp, Average()).backup(h).actions
        return self._bounds(h, h, residuals, rows)

    @cached_property
    def _order(self) -> Array:
        """In this order a model with no cycles is solved by one sweep."""
        graph = self.graph
        rank = self.rank
        if rank is None:
            rank = graph.attractor(graph.all_rows(), graph.only(0)).rank
        return np.argsort(graph.ordering[0] * (int(rank.max()) + 1) + rank)

    def _guess(self, mdp: SparseMDP, rule: SmallResiduals) -> tuple[Floats, bool]:
        """With whether a front has made each residual small beside its own state's costs."""
        h = small_guess(mdp, mdp.costs, 1.0)
        if h is not None:
            return h, False
        links = Links.of(mdp, mdp.costs)
        return swept_guess(self.graph, links, self._order, rule.relative, rule.absolute, rule.tick)

    def _solve(self, mdp: SparseMDP, h: Floats, rule: SmallResiduals) -> LastBackup | None:
        """None unless the residuals have become as small as the rule asks, or all rounding."""
        operator = MatrixOperator(mdp, Average())
        method = choose_method(operator, self.settings, guessed=True)
        last = iterate_until(rule, operator, method, h)
        return last if last.stop in (Stop.CONVERGED, Stop.ROUNDING) else None

    def _refined(
        self, h: Floats, residuals: RowResiduals, wanted: float
    ) -> Iterator[tuple[Floats, Bounds]]:
        """Where h is too large to hold residuals as small as `wanted`, a correction is kept apart.

        It is the value of the problem whose costs are the residuals.
        """
        mdp = self.mdp
        if not residuals.errors[1:].min() < wanted:
            return
        for _ in range(MOST_CORRECTIONS):
            rule = SmallResiduals(0.0, wanted, lambda _: self.tick(None))
            last = self._solve(mdp.paying(residuals.values), np.zeros(len(h)), rule)
            if last is None:
                return
            h = h + last.h
            if EPS * np.abs(last.h).max() < wanted:
                fine = residuals.refined(mdp, last.h, self.terms)
                falls = mdp.costs * (1 - (self.terms + 2) * EPS) - fine.most
                yield h, self._bounds(h, h, fine, last.backup.actions, falls)
                return
            residuals = row_residuals(mdp, mdp.costs, h, self.terms)

    def _most_steps(self, residuals: RowResiduals, rows: Array) -> Floats | None:
        """The most steps that the nearly best actions can take on average."""
        mdp = self.mdp
        margin = 4 * float((np.abs(residuals.values) + residuals.errors)[rows].max())
        near = residuals.least <= margin
        steps = None
        for _ in range(MOST_WIDENINGS):
            longest = mdp.restricted(near, np.where(mdp.states == 0, 0.0, -1.0))
            loops = Graph(longest, self.settings.budget.check).end_components(longest.states > 0)
            if loops.inside.any():
                break
            rule = SmallResiduals(0.0, STEPS_RESIDUAL, lambda _: self.tick(None))
            last = self._solve(longest, self._guess(longest, rule)[0], rule)
            if last is None:
                break
            steps = -last.h
            # An action along which the count rises must be dearer by that much more.
            missed = ~near & (residuals.least <= margin * self._rises(steps).values)
            if not missed.any():
                break
            near |= missed
        return steps

    def _rises(self, w: Floats) -> RowResiduals:
        """P w - w, for every row."""
        return row_residuals(self.mdp, np.zeros(len(self.mdp.actions)), w, self.terms)

    def _bounds(
        self,
        h: Floats,
        w: Floats,
        residuals: RowResiduals,
        rows: Array,
        falls: Floats | None = None,
    ) -> Bounds:
        """A side that w does not prove is infinite. The goal's own row, row 0, is left out.

        falls: lower bounds on w - P w, where w is known to more digits than it holds.
        """
        falls = (-self._rises(w).most if falls is None else falls)[1:]
        least = residuals.least[1:]
        most = residuals.most[1:]
        lower = np.full(len(h), -np.inf)
        upper = np.full(len(h), np.inf)
        with np.errstate(all="ignore"):
            short = (least < 0) & (falls > 0)
            a = (-least[short] / falls[short]).max(initial=0.0) * (1 + 8 * EPS)
            if math.isfinite(a) and (least >= -a * falls)[falls <= 0].all():
                lower = _shifted(h, a * w, BELOW)
            policy = rows[1:] - 1
            b = (most[policy] / falls[policy]).max(initial=0.0) * (1 + 8 * EPS)
            if math.isfinite(b) and (falls[policy] > 0).all():
                upper = _shifted(h, b * w, ABOVE)
        lower[0] = upper[0] = 0.0
        return Bounds(lower, upper, rows)


def _shifted(h: Floats, shift: Floats, side: int) -> Floats:
    return h + side * (shift + 2 * EPS * (np.abs(h) + np.abs(shift)) + UNDERFLOW)
