"""A lattice's Bellman operator on a region, straight from the table of events: no matrix."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.budget import Budget
from mdpkit.core.threads import run_blocks, split, thread_count
from mdpkit.exact.bellman.operator import Backup, FixedOperator, Operator, Written
from mdpkit.exact.bellman.policy_solver import PolicySolver
from mdpkit.exact.linear.aggregation import Aggregates
from mdpkit.exact.linear.chain import Chain
from mdpkit.exact.linear.krylov import Preconditioning
from mdpkit.lattice.actions import effort_of
from mdpkit.lattice.clock import ticking_clocks
from mdpkit.lattice.events import Events
from mdpkit.lattice.multigrid.grid import Grid
from mdpkit.lattice.multigrid.stencil_solver import StencilSolver
from mdpkit.lattice.settling import conduct_under
from mdpkit.lattice.stencils import stencil
from mdpkit.lattice.stencils.boundary import Boundary
from mdpkit.lattice.stencils.cost_margin import gain_with_margin
from mdpkit.lattice.stencils.explicit_matrix import joint_actions, listed_mdp
from mdpkit.lattice.stencils.policy_words import EventMoves, fill_words
from mdpkit.lattice.stencils.switching import ROUNDING, OpenSwitches, Resolution, proved_range
from mdpkit.lattice.truncation.coarsening import halved, lattice_aggregates, prolong
from mdpkit.lattice.truncation.region import Region
from mdpkit.lattice.truncation.region_memory import (
    slowest_if_stiff,
    steps_per_state,
    stored_bytes,
    takes_stencils,
)

SMALLEST_COARSENED = 4000  # states; a smaller region is solved sooner from nothing
SMALLEST_COARSE = 8  # states
STINT_STEPS = 1e7  # what a thread does between two looks at the clock, and two shares of the work
NO_ACTIONS = np.empty((0, 0), np.int16)
NO_EFFORT = np.empty((0, 0))
NO_COSTS = np.empty(0)
NO_ERRORS = np.empty(0)
# With switches, the clock is this much faster than the events, so no digits cancel in the rest.
SWITCHING_MARGIN = 2.0

T = TypeVar("T")


class LatticeOperator(Operator):
    """Its actions are [states, entries], and its time is the model's own."""

    def __init__(
        self,
        events: Events,
        region: Region,
        discount_rate: float = 0.0,
        boundary: Boundary | None = None,
    ) -> None:
        assert len(region.groups) == len(events.groups), "the kernels would run off the region"
        self.events = events
        self.region = region
        self.size = region.size
        self.discount_rate = discount_rate
        self.boundary = boundary or Boundary.dropping(events.coordinates)
        self.budget = Budget()
        peak_rates = events.peak_rates(region.limits)
        margin = SWITCHING_MARGIN if events.switch_count else 1.0
        self.clock = margin * events.most(peak_rates) + discount_rate or 1.0
        self.terms = _roundings(events)
        lumps = events.loss.max() * self.clock + np.abs(events.cost) @ peak_rates
        limits = np.array(region.limits, np.float64)
        if events.modes is not None:
            lumps += self.clock * events.modes.switches.cost.sum()
        by_counts = np.abs(events.holding) @ limits + events.square @ limits**2
        running = events.counts @ np.maximum.reduceat(np.abs(events.running), events.first[:-1])
        self.cost_scale = float(by_counts + running + lumps)
        self.slowest_rate = slowest_if_stiff(events)
        self.takes_stencils = takes_stencils(events, region)
        if self.takes_stencils:
            self.sweeping_rounds = 0  # they would store the chain

    @contextmanager
    def within(self, budget: Budget) -> Iterator[None]:
        """In here, a long pass over the states stops when the time is up."""
        self.budget = budget
        try:
            yield
        finally:
            self.budget = Budget()

    def backup(self, h: Floats) -> Backup:
        residual = np.empty(self.size)
        actions = np.empty((self.size, self.events.action_size), np.int16)
        errors = np.empty(self.size) if self.events.switch_count else NO_ERRORS
        results = (residual, actions, errors)
        blocks = self._pass(stencil.backup, self.discount_rate, self.terms, h, *results)
        if self.events.switch_count:
            self._switches.improve(self.clock, h, residual, errors, actions)
            blocks = [proved_range(residual, errors)]
        return Backup.of_blocks(residual, actions, [(*block, self.cost_scale) for block in blocks])

    def least_gain(self, backup: Backup) -> float:
        return max(backup.low, gain_with_margin(self.events, self.region, backup))

    def linear_solver(self, tick: Callable[[], None], rung: Preconditioning) -> PolicySolver:
        is_stiff = self.slowest_rate < math.inf
        stored = partial(
            super().linear_solver, tick, Preconditioning.SPARSE_LU if is_stiff else rung
        )
        if not self.takes_stencils:
            return stored()
        fill = partial(self._pass, fill_words, self.event_moves)
        grid = Grid(self.region, self.event_moves.moves)
        fallback = stored if self.can_store() else None
        return StencilSolver(grid, fill, self.clock, tick, rung, fallback)

    @cached_property
    def event_moves(self) -> EventMoves:
        return EventMoves.of(self.events, self.region, self.boundary.restart, self.clock)

    def can_store(self) -> bool:
        """Whether a policy's chain fits in memory."""
        return stored_bytes(self.events, self.region) <= self.budget.memory()

    def chain(self, actions: Array) -> Chain:
        if self.takes_stencils:
            needed = stored_bytes(self.events, self.region)
            self.budget.require(needed, f"the chain on {self.size:,} states", "Use a smaller cap.")
        if self.events.modes is None:
            return self._chain(actions, NO_EFFORT, NO_COSTS)
        conduct = self.conduct(actions)
        chain = self._chain(NO_ACTIONS, conduct, NO_COSTS, self.events.width)
        resolution = self.resolution(conduct)
        return resolution.chain(chain, self.clock - self.discount_rate) if resolution else chain

    def conduct(self, actions: Array) -> Floats:
        """That of a table of actions, as `settling.py` defines it."""
        events = self.events
        conduct = np.empty((self.size, events.options + events.switch_count))
        for rows, states in self.region.chunks(conduct.shape[1]):
            conduct[rows] = conduct_under(events, states, effort_of(events, actions[rows]))
        return conduct

    def boundary_rates(self, actions: Array = NO_ACTIONS, conduct: Floats = NO_EFFORT) -> Floats:
        """The rate at which each state meets the boundary: its cost, if only that costs 1."""
        zeros = np.zeros(self.events.coordinates)
        costless = self.events._replace(
            holding=zeros,
            square=zeros,
            loss=zeros,
            cost=np.zeros_like(self.events.cost),
            running=np.zeros(self.events.options),
        )
        if len(actions) and self.events.modes is not None:
            conduct = self.conduct(actions)
            actions = NO_ACTIONS
        counting = Boundary.restarting(np.diag(zeros), zeros, 1.0)
        counter = LatticeOperator(costless, self.region, 0.0, counting)
        rates = np.empty(self.size)
        with counter.within(self.budget):
            counter._chain(actions, conduct, rates)
        resolution = self.resolution(conduct)
        return resolution.landings @ rates if resolution else rates

    def fixed(self, conduct: Floats) -> FixedOperator:
        """The operator of a policy with this conduct."""
        events = self.events
        costs = np.empty(self.size)
        chain = self._chain(NO_ACTIONS, conduct, costs)
        sizes = costs
        if (events.running < 0).any():
            sizes = sizes + 2 * (conduct[:, : events.options] @ np.maximum(-events.running, 0.0))
        if (events.holding < 0).any():
            refunds = np.maximum(-events.holding, 0.0)
            sizes = sizes + 2 * np.concatenate([x @ refunds for _, x in self.region.chunks()])
        resolution = self.resolution(conduct)
        if resolution is None:
            return FixedOperator(chain, costs, sizes, self, self.terms)
        clock = self._asking_rate(conduct)
        lumps = (clock + self.discount_rate) * resolution.costs
        fixed = FixedOperator(
            resolution.chain(chain, clock),
            resolution.landings @ costs + lumps,
            resolution.landings @ sizes + lumps,
            self,
            3 * self.terms + resolution.terms,
        )
        fixed.clock = max(self.clock, float(np.max(clock)) + self.discount_rate)
        return fixed

    def resolution(self, conduct: Floats) -> Resolution | None:
        """Where a policy's switches lead. None on a lattice that has none."""
        if not self.events.switch_count:
            return None
        return self._switches.resolution(conduct[:, self.events.options :])

    def written_out(self, budget: Budget) -> Written | None:
        """The matrix knows only the boundary that drops units for nothing.

        Its controller cannot react at once to where a switch has led.
        """
        if not self.boundary.drops_freely or self.events.has_random_switches:
            return None
        table = joint_actions(self.events, budget).astype(np.int16)
        mdp = listed_mdp(self.events, table, self.region, budget, discount_rate=self.discount_rate)
        return Written(mdp, mdp.clock or 1.0, self.terms, lambda rows: table[mdp.actions[rows]])

    def aggregates(self) -> Sequence[Aggregates]:
        return self._aggregates

    @property
    def has_coarse_model(self) -> bool:
        if self.events.modes is not None or self.size < SMALLEST_COARSENED:
            return False
        return SMALLEST_COARSE <= self.region.scaled(0.5).size < self.size

    def coarse_model(self) -> tuple[Operator, Callable[[Floats], Floats]] | None:
        """The same model with each unit standing for two, and the prolongation of its values."""
        if not self.has_coarse_model:
            return None
        half = self.region.scaled(0.5)
        boundary = self.boundary._replace(
            linear=self.boundary.linear / 2,
            constant=self.boundary.constant / 4,
            tables=self.boundary.tables[:, ::2] / 4,
        )
        coarse = LatticeOperator(halved(self.events), half, 2 * self.discount_rate, boundary)
        coarse.budget = self.budget
        return coarse, partial(prolong, small=half, large=self.region)

    @cached_property
    def _aggregates(self) -> list[Aggregates]:
        """Cubes would straddle fast and slow moves, so a stiff model is aggregated by its rates."""
        is_stiff = self.slowest_rate < math.inf
        return [] if is_stiff or self.region.groups else lattice_aggregates(self.region)

    @cached_property
    def _switches(self) -> OpenSwitches:
        return OpenSwitches(self.events, self.region, 0, self.size)

    def _asking_rate(self, conduct: Floats) -> Floats | float:
        """How often a policy is asked, which matters only if it draws whether to switch."""
        switching = conduct[:, self.events.options :].sum(axis=1)
        if not ((switching > 0) & (switching < 1 - ROUNDING)).any():
            return self.clock - self.discount_rate
        return np.concatenate([ticking_clocks(self.events, x) for _, x in self.region.chunks()])

    def _chain(self, actions: Array, effort: Floats, costs: Floats, width: int = 0) -> Chain:
        width = width or (self.events.width if len(actions) else len(self.events.rate))
        chain = Chain.empty(self.size, self.size * width)
        self._pass(stencil.fill_chain, actions, effort, width, costs, *chain)
        return chain

    def _pass(self, kernel: Callable[..., T], *args: object) -> list[T]:
        """Run a kernel of `stencil` on every state, with a look at the clock between stints."""
        steps = steps_per_state(self.events, self.region)
        stint = thread_count() * math.ceil(STINT_STEPS / steps)
        model = (self.events, self.region.index, self.boundary)
        results: list[T] = []
        for lo in range(0, self.size, stint):
            if lo:
                self.budget.check()
            count = min(stint, self.size - lo)
            blocks = [lo + start for start in split(count, count * steps)]
            results += run_blocks(kernel, blocks, *model, *args)
        return results


def _roundings(events: Events) -> int:
    """The most roundings that one residual can hold."""
    sums = len(events.rate) + events.options + 4 * events.coordinates + 4
    products = 2 * np.count_nonzero(events.cost) + np.count_nonzero(events.parallel > 1)
    products += 3 * np.count_nonzero(events.square) + np.count_nonzero(events.crew > 1)
    products += 3 * np.count_nonzero(events.shelter)
    if events.modes is not None:  # a rate is a product with the tokens
        products += len(events.rate)
    # Assigning rivals adds a margin for each step of each server's path.
    assignment = 8 * events.servers * events.counts[: events.servers].sum() if events.shared else 0
    return int(sums + products + assignment)
