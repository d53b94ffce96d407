"""Which proof of a lower bound the uncapped search spends its time on.

The choice is among truncation, the approximate LPs, and a truncation whose dropped jobs pay what
a linear function proves of them. Each is sound, so nothing here needs a proof.
"""

import math
from collections.abc import Sequence
from functools import cached_property

from mdpkit.core.budget import Budget
from mdpkit.lattice.stencils.boundary import Boundary
from mdpkit.lattice.truncation.counting import empty_states
from mdpkit.lattice.truncation.region import Region
from mdpkit.queueing.bounds.no_wait import job_prices
from mdpkit.queueing.model.preconditions import is_plain
from mdpkit.queueing.solve.region_planner import INSTANT_STATES, RegionPlanner, SolvedRound
from mdpkit.queueing.solve.uncapped_bracket import UncappedBracket

# From this many classes on, an approximate LP may beat any region that fits. With fewer, it is
# tried once a region of so many states has no upper model.
MANY_CLASSES = 7
LARGE_STATES = 100_000
MANY_EMPTY_STATES = 5000  # With more, the approximate LPs come before the first region.
EARLY_SHARE = 1 / 3  # of the time, for the approximate LPs
# Splines get the time that is left if a quadratic has reached this share of the lower bound.
PROMISING = 0.9
SPLINE_SECONDS = 25.0
# With fewer classes, a region is long, and so drops too few jobs for their prices to matter.
FEWEST_PRICED_CLASSES = 4
# Near a narrow bracket plain dropping loses less, so drops pay only while the upper bound's proof
# needs this many times more states.
FAR_FROM_UPPER_PROOF = 10


class LowerProofs:
    def __init__(self, bracket: UncappedBracket, planner: RegionPlanner, budget: Budget) -> None:
        self.bracket = bracket
        self.planner = planner
        self.events = planner.events
        self.budget = budget
        self._program_seconds: float | None = None  # that the approximate LPs were allowed

    def try_programs(self, rounds: Sequence[SolvedRound]) -> None:
        """Solve the approximate LPs once, as soon as they may beat every region that fits."""
        if self._program_seconds is not None:
            return
        if empty_states(self.events.groups) > MANY_EMPTY_STATES:
            self._solve_programs(self.budget.share(0.9))
        elif rounds:
            is_long = rounds[-1].states >= LARGE_STATES and not rounds[-1].upper_states
            if is_long or self._has_many_classes or self._needs_ridges or not self.bracket.lower:
                self._solve_programs(self.budget.share(EARLY_SHARE))

    def use_time_left(self) -> None:
        """Give the approximate LPs the time that no larger region could use."""
        before = self._program_seconds
        if before is None or (self.bracket.programs_cut_short and self.budget.left() > 2 * before):
            self._solve_programs(self.budget)
        if self.bracket.by_programs >= PROMISING * self.bracket.lower:
            self.bracket.try_splines(self.budget.within(SPLINE_SECONDS))

    def is_outrun(self, rounds: Sequence[SolvedRound], growth: float) -> bool:
        """Whether a region with `growth` times the states would still lose to the programs.

        A bound's rise slows, so the power law through the last rounds flatters the regions.
        """
        if len(rounds) < 3 or rounds[-1].states < INSTANT_STATES or self.planner.upper_proof_fits():
            return False
        before, _, now = rounds[-3:]
        if not 0 < before.dropping_bound < now.dropping_bound:
            return False
        rise = math.log(now.dropping_bound / before.dropping_bound)
        more = rise * math.log(max(growth, 1)) / math.log(now.states / before.states)
        return self.bracket.by_programs / now.dropping_bound > math.exp(min(more, 100))

    def boundary(self, region: Region) -> Boundary | None:
        """What the jobs that this region drops should pay. None is nothing."""
        is_far = self.planner.upper_proof_states >= FAR_FROM_UPPER_PROOF * region.size
        return self._priced if is_far else None

    @cached_property
    def _priced(self) -> Boundary | None:
        """A dropped job pays what it would still cost if it never waited."""
        events = self.events
        if events.modes or self.planner.shape.unlimited.sum() < FEWEST_PRICED_CLASSES:
            return None
        prices = job_prices(events, self.budget, self.bracket.discount_rate)
        return Boundary.dropping(events.coordinates)._replace(linear=prices)

    def _solve_programs(self, budget: Budget) -> None:
        self._program_seconds = budget.left()
        self.bracket.try_programs(budget, self._needs_ridges)

    @property
    def _has_many_classes(self) -> bool:
        return bool(self.planner.shape.unlimited.sum() >= MANY_CLASSES)

    @property
    def _needs_ridges(self) -> bool:
        """Modes, classes, or the jobs that pools have in service, may leave any region short."""
        planner = self.planner
        has_pools = planner.has_pools and planner.backlog is not None
        has_quadratic = is_plain(self.events) and not self.bracket.discount_rate
        crowded = self.events.modes or has_pools or (self._has_many_classes and not has_quadratic)
        return bool(crowded) and not planner.upper_proof_fits()
