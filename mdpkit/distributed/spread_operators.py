"""A rank's share of a network's Bellman operator, or of a sparse matrix's."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from mpi4py import MPI
from scipy.sparse import csr_array

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.criteria import Criterion
from mdpkit.core.errors import TooLarge
from mdpkit.core.mdp import SparseMDP
from mdpkit.distributed.spread_gmres import Partition, SpreadSolver, worth_spreading
from mdpkit.distributed.spread_grid import SpreadGrid, can_spread, own_lines, states_around
from mdpkit.distributed.spread_vectors import WORLD, Halo, Spread, share_of, sparse_array
from mdpkit.exact.bellman.matrix_operator import MatrixOperator
from mdpkit.exact.bellman.operator import Backup, Operator
from mdpkit.exact.bellman.policy_solver import ChainSolver, PolicySolver
from mdpkit.exact.linear.chain import MAX_ENTRIES, Chain
from mdpkit.exact.linear.krylov import Preconditioning
from mdpkit.lattice.actions import effort_of
from mdpkit.lattice.multigrid.stencil_solver import StencilSolver
from mdpkit.lattice.settling import conduct_under
from mdpkit.lattice.stencils import stencil
from mdpkit.lattice.stencils.lattice_operator import (
    NO_ACTIONS,
    NO_COSTS,
    NO_EFFORT,
    NO_ERRORS,
    LatticeOperator,
)
from mdpkit.lattice.stencils.policy_words import fill_words
from mdpkit.lattice.stencils.switching import OpenSwitches, proved_range
from mdpkit.lattice.truncation.coarsening import coarser, prolong_lines
from mdpkit.lattice.truncation.region import Region

CHUNK = 2**16  # states that are listed at a time


class SpreadOperator(Operator):
    """Its vectors and actions are this rank's, and its `size` is the whole's."""

    halo: Halo

    @property
    def partitions(self) -> Sequence[Partition]:
        """The multigrid's levels, where the states have a geometry."""
        return ()

    @property
    def own(self) -> range:
        """This rank's states."""
        return range(*share_of(self.size))

    def linear_solver(self, tick: Callable[[], None], rung: Preconditioning) -> PolicySolver:
        return ChainSolver(self.chain, SpreadSolver(self.halo, self.partitions, tick, rung))

    def zeros(self) -> Floats:
        return np.zeros(self.halo.size - len(self.halo.ghosts)).view(Spread)

    def _joined(self, residual: Floats, actions: Array, ends: tuple[float, ...]) -> Backup:
        """`ends` has this rank's low, high, rounding and cost scale."""
        return Backup.of_blocks(residual.view(Spread), actions, WORLD.allgather(ends))


class SpreadNetwork(SpreadOperator):
    def __init__(self, whole: LatticeOperator) -> None:
        self.whole = whole
        self.size = whole.size
        self.discount_rate = whole.discount_rate
        self.clock = whole.clock
        self._takes_stencils = whole.takes_stencils and can_spread(whole.region)
        if not self._takes_stencils and self.size * whole.events.width > MAX_ENTRIES:
            raise TooLarge(f"cap: {self.size:,} states have more than {MAX_ENTRIES:,} transitions.")
        self.lo = self.own.start
        self.hi = self.own.stop
        # An event changes the first queue by one at most, and the states are in its order.
        self.end_states = whole.region.states_at(np.array([self.lo, self.hi - 1]))
        least, most = self.end_states[:, 0].tolist()
        self.window = states_around(whole.region, least - 1, most + 1)
        ghosts = np.r_[self.window.start : self.lo, self.hi : self.window.stop]
        self.halo = Halo(self.hi - self.lo, ghosts)
        self.h = sparse_array((self.size,), float)
        self.actions = sparse_array((self.size, whole.events.action_size), np.int16)

    @property
    def own(self) -> range:
        """With stencils it has whole lines."""
        if not self._takes_stencils:
            return super().own
        lines = own_lines(self.whole.region)
        return range(*self.whole.region.index.line_starts[[lines.start, lines.stop]].tolist())

    def linear_solver(self, tick: Callable[[], None], rung: Preconditioning) -> PolicySolver:
        stored = partial(super().linear_solver, tick, rung)
        if not self._takes_stencils:
            return stored()
        whole = self.whole
        made = whole.event_moves

        def fill(actions: Array, words: Array) -> None:
            self.actions[self.lo : self.hi] = actions
            model = (whole.events, whole.region.index, whole.boundary)
            fill_words(self.lo, self.hi, *model, made, self.actions, words)

        fits = WORLD.allreduce(whole.can_store(), MPI.LAND)
        grid = SpreadGrid(whole.region, made.moves)
        return StencilSolver(grid, fill, self.clock, tick, rung, stored if fits else None)

    def backup(self, h: Floats) -> Backup:
        whole = self.whole
        own = slice(self.lo, self.hi)
        self.h[own] = h
        self.halo.refresh(self.h[self.window])
        residual, ends = self._stencil_backup(self.hi, NO_ERRORS)
        return self._joined(residual[own], self.actions[own].copy(), (*ends, whole.cost_scale))

    def chain(self, actions: Array) -> Chain:
        self.actions[self.lo : self.hi] = actions
        return self._stencil_chain(self.hi, self.actions, NO_EFFORT)

    def _stencil_backup(self, hi: int, errors: Floats) -> tuple[Floats, tuple[float, ...]]:
        """The residual, which is new each time, and its low, high and rounding."""
        whole = self.whole
        residual = sparse_array((self.size,), float)
        model = (whole.events, whole.region.index, whole.boundary, self.discount_rate, whole.terms)
        return residual, stencil.backup(self.lo, hi, *model, self.h, residual, self.actions, errors)

    def _stencil_chain(self, hi: int, actions: Array, effort: Floats) -> Chain:
        """On the window, with the rows of this rank's states up to `hi`."""
        whole = self.whole
        width = whole.events.width
        entries = slice(self.lo * width, hi * width)
        rows = sparse_array((self.size, 3), np.uint32)
        columns = sparse_array((self.size * width,), np.uint32)
        rates = sparse_array((self.size * width,), float)
        model = (whole.events, whole.region.index, whole.boundary)
        stencil.fill_chain(
            self.lo, hi, *model, actions, effort, width, NO_COSTS, rows, columns, rates
        )
        rows[self.lo : hi] -= np.uint32(entries.start)
        columns[entries] -= np.uint32(self.window.start)
        return Chain(rows[self.window], columns[entries], rates[entries])

    @cached_property
    def partitions(self) -> Sequence[Partition]:
        """Cubes, which are cut where one rank's states end and the next one's begin."""
        halo = self.halo
        region = self.whole.region
        chunks = ((lo, min(lo + CHUNK, self.hi)) for lo in range(self.lo, self.hi, CHUNK))
        points = np.concatenate([region.states(*chunk).astype(np.int32) for chunk in chunks])
        levels: list[Partition] = []
        while worth_spreading(halo):
            side, region = coarser(region)
            parts = np.array_split(points, 16)  # which keeps the temporary arrays small
            cubes = np.concatenate([region.locate(part // side) for part in parts])
            first = cubes.min()
            present = np.bincount(cubes - first) > 0
            levels.append(Partition.of(halo, (present.cumsum() - 1)[cubes - first]))
            points = region.states_at(np.flatnonzero(present) + first)
            halo = levels[-1].halo
        return levels

    def coarse_model(self) -> tuple[Operator, Callable[[Floats], Floats]] | None:
        coarse_model = self.whole.coarse_model()
        if coarse_model is None:
            return None
        coarse, _ = coarse_model
        if coarse.size < 8 * WORLD.size:
            return None
        assert isinstance(coarse, LatticeOperator)
        return SpreadNetwork(coarse), partial(self._prolonged, coarse.region)

    def _prolonged(self, half: Region, h: Floats) -> Floats:
        """This rank's part of the h that the coarse model's gives."""
        region = self.whole.region
        least, most = (self.end_states[:, 0] // 2).tolist()
        window = states_around(half, least - 3, most + 3)
        halo = Halo(len(h), np.arange(window.start, window.stop))
        known = sparse_array((half.size,), float)
        known[halo.numbers()] = halo.refresh(halo.widened(h))
        out = sparse_array((self.size,), float)
        first, last = np.searchsorted(region.index.line_starts, [self.lo, self.hi - 1], "right")
        prolong_lines([first - 1, last], known, half, region, out)
        return out[self.lo : self.hi].copy().view(Spread)


class SpreadModes(SpreadNetwork):
    """A switch may lead beyond a rank's last state, so it works out the rest of that level too."""

    def __init__(self, whole: LatticeOperator) -> None:
        super().__init__(whole)
        self.end = whole.region.level_end(self.hi - 1)
        self.switches = OpenSwitches(whole.events, whole.region, self.lo, self.end)
        self.errors = sparse_array((self.size,), float)

    @cached_property
    def partitions(self) -> Sequence[Partition]:
        return ()

    def backup(self, h: Floats) -> Backup:
        own = slice(self.lo, self.hi)
        self.h[own] = h
        self.halo.refresh(self.h[self.window])
        residual, _ = self._stencil_backup(self.end, self.errors)
        arrays = (self.h, residual, self.errors, self.actions)
        self.switches.improve(self.clock, *(array[self.lo : self.end] for array in arrays))
        ends = proved_range(residual[own], self.errors[own])
        return self._joined(residual[own], self.actions[own].copy(), (*ends, self.whole.cost_scale))

    def chain(self, actions: Array) -> Chain:
        """The rest of the last level keeps the actions of the latest backup."""
        events = self.whole.events
        worked = slice(self.lo, self.end)
        self.actions[self.lo : self.hi] = actions
        conduct = sparse_array((self.size, events.options + events.switch_count), float)
        states = self.whole.region.states(self.lo, self.end)
        conduct[worked] = conduct_under(events, states, effort_of(events, self.actions[worked]))
        offset = self.lo - self.window.start
        dwelling = self._stencil_chain(self.end, NO_ACTIONS, conduct).matrix()
        resolution = self.switches.resolution(conduct[worked, events.options :])
        rows = dwelling[offset : offset + self.end - self.lo]
        rates = resolution.rates(rows, self.clock - self.discount_rate, offset)
        # One more row, which is empty, serves the ghosts.
        rates.resize((rates.shape[0] + 1, rates.shape[1]))
        chosen = np.full(self.halo.size, rates.shape[0] - 1)
        chosen[self.halo.own] = np.arange(self.hi - self.lo)
        return Chain.from_rows(rates, chosen)


class SpreadMatrix(SpreadOperator):
    """Its actions are rows, and `numbers` has their actions in the model."""

    clock = 1.0

    def __init__(self, mdp: SparseMDP, criterion: Criterion) -> None:
        self.size = mdp.n_states
        lo, hi = share_of(mdp.n_states)
        rows = slice(mdp.offsets[lo], mdp.offsets[hi])
        block = mdp.transitions[rows]
        self.halo = halo = Halo(hi - lo, np.unique(block.indices))
        self.numbers = mdp.actions[rows].copy()
        columns = np.searchsorted(halo.numbers(), block.indices).astype(np.int32)
        # One more row, which is empty, serves the ghosts.
        indptr = np.append(block.indptr, block.indptr[-1:])
        moves = csr_array((block.data, columns, indptr), (block.shape[0] + 1, halo.size))
        costs = np.append(mdp.costs[rows], 0.0)
        ghosts = (halo.own.start, halo.size - halo.own.stop)
        offsets = np.pad(mdp.offsets[lo : hi + 1] - rows.start, ghosts, "edge")
        local = SparseMDP(moves, costs, False, offsets, self.numbers, np.ones(1))
        self.local = MatrixOperator(local, criterion, states=halo.own)
        self.discount_rate = self.local.discount_rate

    def backup(self, h: Floats) -> Backup:
        local = self.local.backup(self.halo.refresh(self.halo.widened(h)))
        ends = (local.low, local.high, local.rounding, local.cost_scale)
        return self._joined(local.residual[self.halo.own], local.actions[self.halo.own], ends)

    def chain(self, actions: Array) -> Chain:
        rows = np.full(self.halo.size, len(self.numbers))
        rows[self.halo.own] = actions
        return self.local.chain(rows)
