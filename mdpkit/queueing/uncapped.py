"""The optimum of the network itself, between two finite models on a growing region.

Dropping jobs at the edge gives a lower bound. Paying a toll there gives an upper bound, and
a policy that meets it. docs/proofs.md proves both.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mdpkit.core.arrays import EPS, Floats
from mdpkit.core.criteria import Criterion
from mdpkit.core.errors import NotConverged
from mdpkit.core.memory import gigabytes
from mdpkit.core.results import Progress, Solution
from mdpkit.core.settings import Settings
from mdpkit.exact.certificate import Start
from mdpkit.exact.details import ChainDetails
from mdpkit.exact.iteration import INTERRUPTED, Run, finished, iterate
from mdpkit.queueing import lyapunov
from mdpkit.queueing.events import Events
from mdpkit.queueing.operator import NetworkOperator, decay_of
from mdpkit.queueing.policy import MaxWeight, NetworkPolicy, RegionPolicy
from mdpkit.queueing.region import Region
from mdpkit.queueing.scaling import stretch
from mdpkit.queueing.shape import Shape, edge_shares
from mdpkit.queueing.sizing import check_fits, solving_bytes
from mdpkit.queueing.stencil import Edge

TOLERANCE, SECONDS = 1e-4, 600.0
MEMORY_SHARE = 0.6  # of what is usable, unless the caller names an amount
# The factors by which the number of states grows from one round to the next.
LEAST_GROWTH, SHAPING_GROWTH, MOST_GROWTH = 1.2, 3.0, 6.0
# Finding the mass costs as much as a solve, so the shape is settled on small regions.
SHAPING_STATES = 30_000  # times the square of (unlimited classes - 1)
FAINTEST_EDGE = 1e-10  # a rarer visit to the edge is lost in the noise
NO_UPPER_PROOF = (
    "only the lower bound is proved: an unlimited queue drains through a finite buffer, or "
    "arrivals must be routed to one, and the upper bound's proof does not cover that"
)


@dataclass(frozen=True)
class Side:
    """One finite model, solved."""

    operator: NetworkOperator
    run: Run
    bound: float


def solve_uncapped(events: Events, criterion: Criterion, settings: Settings) -> Solution:
    search = Search(events, criterion, settings)
    try:
        failure = search.narrow()
    except KeyboardInterrupt:
        if not search.history:
            raise
        failure = INTERRUPTED
    return finished(search.solution(), failure)


class Search:
    def __init__(self, events: Events, criterion: Criterion, settings: Settings) -> None:
        self.real, self.events = events, events.with_sinks(events.free)
        self.criterion, self.decay = criterion, decay_of(criterion)
        self.settings = replace(settings, seconds=settings.seconds or SECONDS)
        self.tol = settings.tol or TOLERANCE
        self.memory = settings.memory() * (1 if settings.gigabytes else MEMORY_SHARE)
        self.shape = Shape.first(self.events)
        self.lower, self.upper = 0.0, math.inf
        self.below: Side | None = None  # the models behind the best bounds
        self.above: Side | None = None
        self.policy: NetworkPolicy | None = None
        self.history: list[Progress] = []
        self.backups = self.krylov_steps = 0
        self.shaping, self.edge_mass = self.shape.unlimited.sum() > 1, 1.0
        self.drift = lyapunov.best_drift(self.events, self.events.holding)
        if self.drift is not None and not self.decay:
            _, self.upper, rule = lyapunov.rule_alone(self.events, self.drift)
            self.policy = replace(rule, events=events)

    def narrow(self) -> str | None:
        """Grow the region until the bracket is narrow enough, or say why it cannot be."""
        check_fits(self.shape.region(), self._bytes, self.memory)
        last = None
        while True:
            began, region = self.settings.elapsed(), self.shape.region()
            sides = [self._solve_below(region, last)]
            if not sides[0].run.failure and (above := self._solve_above(sides[0])):
                sides.append(above)
            self.history.append(self._progress(region.size))
            if self._gap(self.history[-1]) <= self.tol:
                return None
            if (failure := sides[-1].run.failure) == INTERRUPTED:
                return failure
            if failure or (failure := self._plan(sides, self.settings.elapsed() - began)):
                return self._explained(failure)
            last = None if self.shaping else sides[0]

    def solution(self) -> Solution:
        assert self.below is not None
        side = self.above or self.below
        region, found = side.operator.region, side.run.certificate
        floor = None
        if self.decay:
            low = self.below.run.certificate
            numbers = self.below.operator.region.locate(region.states())
            floor = np.where(numbers < 0, 0.0, low.h[numbers] + low.offsets[0])
        policy = self.policy or self._table_policy(side, MaxWeight.by_cost(self.real))
        value = (self.lower + self.upper) / 2 if self.upper < math.inf else self.lower
        return Solution(
            value, self.lower, self.upper, policy, self.criterion, "the uncapped network",
            found.h, (self.lower, self.upper), tuple(self.history), side.run.method,
            self.krylov_steps, self.settings.elapsed(),
            ChainDetails(side.operator, found.actions, Start(), region.states),
            region.as_cap(), floor,
        )  # fmt: skip

    def _solve_below(self, region: Region, last: Side | None) -> Side:
        guess = None
        if last is not None:
            small = last.operator.region
            factor = max(region.limits) / max(*small.limits, 1)
            guess = stretch(last.run.certificate.h, small, region, factor)
        operator, run = self._iterate(region, None, guess)
        side = Side(operator, run, run.certificate.lower)
        if self.below is None or side.bound > self.below.bound:
            self.below, self.lower = side, max(self.lower, side.bound)
        if not (self.shape.unlimited.any() or self.shape.unfilled.any()):  # nothing was cut off
            self._offer(replace(side, bound=run.certificate.upper), MaxWeight.by_cost(self.real))
        return side

    def _solve_above(self, below: Side) -> Side | None:
        region, scale = below.operator.region, self.decay or 1.0
        toll = lyapunov.toll_for(self.events, region, self.decay, self.lower * scale)
        if toll is None:
            return None
        operator, run = self._iterate(region, toll.edge, below.run.certificate.h)
        overshoot = lyapunov.overshoot(self.events, region, toll.edge, run.certificate.h)
        outside = (toll.ceiling + operator.clock * overshoot) / scale * (1 + 8 * EPS)
        side = Side(operator, run, max(run.certificate.upper, outside))
        self._offer(side, toll.rule)
        return side

    def _offer(self, side: Side, rule: MaxWeight) -> None:
        if side.bound < self.upper:
            self.above, self.upper = side, side.bound
            self.policy = self._table_policy(side, rule)

    def _table_policy(self, side: Side, rule: MaxWeight) -> RegionPolicy:
        table, outside = side.run.certificate.actions, replace(rule, events=self.real)
        return RegionPolicy(self.real, side.operator.region, table, outside, self.real.free)

    def _iterate(
        self, region: Region, edge: Edge | None, guess: Floats | None
    ) -> tuple[NetworkOperator, Run]:
        def report(inner: Progress) -> None:
            self.backups += 1
            self.lower = max(self.lower, inner.lower if edge is None else 0.0)
            if self.settings.progress:
                self.settings.progress(self._progress(inner.states))

        # No model need be solved much more finely than the bounds are still moving.
        moving = min(self._gap(self.history[-1]), self._gain()) if self.history else 1.0
        tol = min(max(self.tol / 8, moving / 300), 2e-3) if region.size > 5000 else self.tol / 8
        # The first round is instant, and leaves something to report.
        seconds = self.settings.seconds if self.history else None
        settings = replace(self.settings, tol=tol, seconds=seconds, progress=report)
        operator = NetworkOperator(self.events, region, self.decay, edge)
        run = iterate(operator, settings, Start(), guess)
        self.krylov_steps += run.krylov_steps
        return operator, run

    def _plan(self, sides: list[Side], seconds: float) -> str | None:
        """Choose the next shape, or name the budget that forbids one."""
        region = sides[0].operator.region
        needed = self._states_for_upper_bound()
        by_memory = self.memory / self._bytes(region) * (1.15 if region.size < 1e6 else 1)
        if len(sides) == 1 and needed > by_memory * region.size and self._gain() < self.tol / 2:
            return "the lower bound has settled, and the upper bound's proof does not fit"
        shares = self._shares(sides, needed < by_memory * region.size)
        growth = SHAPING_GROWTH if self.shaping else self._growth_wanted()
        if len(sides) == 1 and needed < growth * region.size:
            seconds *= 2
        left = (self.settings.seconds or 0) - self.settings.elapsed()
        by_time = max(0.8 * left / seconds, 0) ** 0.9 if region.size > 20_000 else math.inf
        affordable = min(by_memory, by_time)
        # A round that leaves no room for a much larger one should be the last.
        last = growth == MOST_GROWTH and affordable < 2 * growth
        size = region.size * (affordable if last else min(growth, affordable))
        while affordable >= LEAST_GROWTH and size <= affordable * region.size:
            shape = self.shape.grown(shares, size)
            if self._bytes(shape.region()) > self.memory:
                affordable = size / region.size / 1.05
                size = affordable * region.size
            elif shape.region().size > region.size:
                self.shape = shape
                return None
            else:
                size *= 1.5  # in many dimensions, the very next region is much larger
        if by_time < by_memory:
            return f"a larger truncation would not finish in {self.settings.seconds:g} seconds"
        return f"a larger truncation would not fit in {gigabytes(self.memory)}"

    def _shares(self, sides: list[Side], upper_in_reach: bool) -> Floats:
        region = sides[0].operator.region
        largest = SHAPING_STATES * min(self.shape.unlimited.sum() - 1, 5) ** 2
        self.shaping &= region.size <= largest and self.edge_mass > FAINTEST_EDGE
        if not self.shaping:
            return np.ones(self.events.classes)
        side = sides[len(self.history) % len(sides)]  # each model's edge matters, so they take turns
        try:
            tol = max(self.edge_mass * 1e-4, 1e-13)
            shares, self.edge_mass = edge_shares(side.operator, side.run.certificate.actions, tol)
        except NotConverged:
            shares = np.zeros(self.events.classes)  # any shape is sound, so an even one will do
        if len(sides) == 1 and upper_in_reach and self.drift is not None:
            filled = self.drift.backlog / region.reach()
            shares = shares + filled / (filled.sum() or 1)
        return shares

    def _growth_wanted(self) -> float:
        """The gap shrinks geometrically with the extents, so two rounds predict the next."""
        if len(self.history) < 2:
            return MOST_GROWTH
        before, now = self.history[-2:]
        dimension = max(self.shape.unlimited.sum(), 1)
        if self.above is None or not self._gap(now) < 0.9 * self._gap(before) < math.inf:
            return MOST_GROWTH
        step = 1 - (before.states / now.states) ** (1 / dimension)
        rate = math.log(self._gap(before) / self._gap(now)) / step
        growth = (1 + math.log(self._gap(now) / (0.4 * self.tol)) / rate) ** dimension
        return float(np.clip(growth, 1.5, MOST_GROWTH))

    def _states_for_upper_bound(self) -> float:
        """About the fewest states on which a toll exists."""
        if self.drift is None or self.decay:
            return 0.0 if self.decay else math.inf
        extents = np.maximum(self.shape.unlimited.sum() * self.drift.backlog, 1)
        extents = np.where(self.events.finite, self.events.capacity, extents * ~self.events.free)
        return math.inf if extents.max() > 1e5 else replace(self.shape, extents=extents).region().size

    def _explained(self, failure: str) -> str:
        if self.drift is None and not self.decay and self.shape.unlimited.any():
            return NO_UPPER_PROOF
        return failure

    def _gain(self) -> float:
        """The lower bound's relative rise over the last two rounds."""
        if len(self.history) < 3 or not self.lower:
            return math.inf
        return 1 - self.history[-3].lower / self.history[-1].lower

    def _gap(self, bracket: Progress) -> float:
        # No bracket is narrow relative to 0, so a cost this far below one job's counts as that.
        zero = 1e-8 * (self.events.holding.max() or 1.0) / (self.decay or 1.0)
        return (bracket.upper - bracket.lower) / max(bracket.lower, zero)

    def _progress(self, states: int) -> Progress:
        return Progress(self.backups, self.settings.elapsed(), self.lower, self.upper, states)

    def _bytes(self, region: Region) -> float:
        return solving_bytes(self.events, region)
