"""Solving one policy's system after another on a lattice, with no matrix."""

from collections.abc import Callable

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.exact.bellman.policy_solver import PolicySolver
from mdpkit.exact.linear.gmres import Solved
from mdpkit.exact.linear.krylov import ENOUGH, Preconditioning
from mdpkit.lattice.multigrid.bicgstab import bicgstab
from mdpkit.lattice.multigrid.grid import Grid
from mdpkit.lattice.multigrid.stencil_chain import StencilChain
from mdpkit.lattice.multigrid.stencil_multigrid import StencilMultigrid

ROUTE = "stencil-multigrid"
LEEWAY = 2.0  # What a solve leaves is mostly rough, and the relaxations after it remove that.
FINEST_REDUCTION = 1e-4  # for one solve in single precision; the next Newton step goes on from it
# After its first cycles, a solve that gains less than this factor in each calls for better weights.
SLOW_RATE = 0.75
FIRST_CYCLES = 2
MOST_REWEIGHINGS = 3  # beyond the one that every policy gets
MOST_FAILURES = 3  # before the chain is stored in double precision, if there is room for it
DEAR_TRAP = 2.0  # times the mean size of the right-hand side
RELAXING_SHIFT = 0.04  # of the clock; with much less, the policies of a rough h do not settle
MOST_FREED = 65_536  # states


class StencilSolver:
    def __init__(
        self,
        grid: Grid,
        fill_words: Callable[[Array, Array], object],
        clock: float,
        tick: Callable[[], None],
        rung: Preconditioning,
        stored: Callable[[], PolicySolver] | None,
    ) -> None:
        """`fill_words(actions, words)` adds a policy's rates, over the clock, to empty words."""
        self.grid = grid
        self.fill_words = fill_words
        self.clock = clock
        self.tick = tick
        self.exact = False
        self.steps = 0
        self.route: list[str] = []
        self.rung = rung
        self._reweighings = 0 if rung is Preconditioning.MULTIGRID else 1
        self._multigrid: StencilMultigrid | None = None
        self._failures = 0
        self._make_stored = stored
        self._stored: PolicySolver | None = None

    def solve(self, actions: Array, shift: float, rhs: Floats, reduction: float) -> Solved:
        if self._make_stored and self._failures >= MOST_FAILURES:
            self._multigrid = None
            self._stored = self._stored or self._make_stored()
            solved = self._stored.solve(actions, shift, rhs, reduction)
            self.route = [ROUTE, *self._stored.route]
        else:
            aim = max(LEEWAY * reduction, FINEST_REDUCTION)
            solved = self._by_stencils(actions, shift, rhs, aim)
            self.route = [ROUTE]
        self.steps += solved.steps
        return solved

    def relax(self, actions: Array, shift: float, residual: Floats) -> Floats | None:
        """Two symmetric sweeps. Value iteration would hardly move the slow classes."""
        if self._stored:
            return None
        grid = self.grid
        words = grid.no_rates()
        self.fill_words(actions, words)
        chain = StencilChain(grid, words, max(shift / self.clock, RELAXING_SHIFT))
        rhs, scale = grid.scaled_down(residual)
        gain = residual.mean() / scale
        x = chain.smooth(rhs, gain, chain.smooth(rhs, gain, grid.nothing))
        return np.multiply(x[grid.own], scale / self.clock, out=residual, dtype=np.float64)

    def _by_stencils(self, actions: Array, shift: float, rhs: Floats, reduction: float) -> Solved:
        words = self.grid.no_rates()
        self.fill_words(actions, words)
        self._free_traps(words, rhs)
        chain = StencilChain(self.grid, self.grid.shared(words), shift / self.clock)
        self._multigrid = self._multigrid or StencilMultigrid(chain, self.grid.nothing)
        for _ in range(1 + self._reweighings):
            self.tick()
            self._multigrid = StencilMultigrid(chain, self._multigrid.into_occupation())
        solved = bicgstab(self._multigrid, rhs, reduction, self.tick)
        if solved.reduction > SLOW_RATE ** max(solved.steps - FIRST_CYCLES, 0):
            self._reweighings = min(self._reweighings + 1, MOST_REWEIGHINGS)
            self.rung = Preconditioning.REWEIGHTED
        self._failures += solved.reduction > ENOUGH
        np.divide(solved.x, self.clock, out=solved.x)
        return solved

    def _free_traps(self, words: Array, rhs: Floats) -> None:
        """Switch on every move in the costly states where nothing moves.

        A rough h may have every server idle at the cap. That state's correction would dwarf h, and
        what a rough solve leaves of it would spoil the next policy everywhere.
        """
        grid = self.grid
        dear = DEAR_TRAP * np.abs(rhs).mean()
        still = np.flatnonzero(words[0, grid.own] == 0)
        still = still[~words[:, grid.own][:, still].any(axis=0)]
        traps = grid.own.start + still[np.asarray(rhs)[still] > dear][:MOST_FREED]
        if not len(traps):
            return
        for move, targets in zip(grid.moves, grid.targets(traps), strict=True):
            one = 0 if move["restarts"] else move["bits"] & -move["bits"]
            words.ravel()[move["word"] + traps[targets >= 0]] |= one
