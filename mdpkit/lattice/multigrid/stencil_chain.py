"""The matrix A = shift + L of a chain on a grid: sweeps, residuals, and the chain of its cubes."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mdpkit.core.arrays import Array
from mdpkit.core.threads import run_blocks
from mdpkit.exact.linear.chain import Chain
from mdpkit.lattice.multigrid import line_sweeps
from mdpkit.lattice.multigrid.grid import Grid


class StencilChain(NamedTuple):
    grid: Grid
    words: Array  # int32 [words, states], as the grid's moves read them
    shift: float

    def sweep(
        self, rhs: Array, gain: float, x: Array, rising: bool, adjoint: bool = False
    ) -> Array:
        """x after a Gauss-Seidel sweep on A x + gain = rhs, or on x A = rhs."""
        grid = self.grid
        new = grid.blank()
        system = (*self._matrix, adjoint, rising, rhs, gain)
        run_blocks(line_sweeps.sweep, grid.blocks, *system, grid.shared(x), new)
        return new

    def smooth(self, rhs: Array, gain: float, x: Array, adjoint: bool = False) -> Array:
        """x after a rising and a falling sweep."""
        x = self.sweep(rhs, gain, x, True, adjoint)
        return self.sweep(rhs, gain, x, False, adjoint)

    def residual(self, rhs: Array, gain: float, x: Array) -> Array:
        """rhs - A x - gain."""
        grid = self.grid
        out = grid.blank()
        run_blocks(line_sweeps.residual, grid.blocks, *self._matrix, rhs, gain, grid.shared(x), out)
        return out

    def merged(self, shares: Array) -> "StencilChain":
        """The chain of the cubes, whose states have these shares of their mass."""
        return StencilChain(self.grid.coarse, self.grid.merge(self.words, shares), self.shift)

    def stored(self) -> Chain:
        """The same rates with their columns. It is meant for a small grid."""
        moves = self.grid.moves
        words = self.words[moves["word"] // self.grid.size]
        rates = moves["unit"][:, None] * (words & moves["bits"][:, None])
        made, states = np.nonzero(rates)
        entries = (states, self.grid.targets(np.arange(self.grid.size))[made, states])
        return Chain.of(csr_array((rates[made, states], entries), (self.grid.size,) * 2))

    @property
    def _matrix(self) -> tuple[object, ...]:
        return self.grid.index, self.grid.moves, self.words, self.shift
