"""One level of the multigrid: a region, its moves, and its cubes. No policy changes any of it."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import DTypeLike

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import run_blocks, split
from mdpkit.exact.linear.aggregation import Aggregates
from mdpkit.lattice.events import OUTSIDE
from mdpkit.lattice.multigrid import cube_transfers
from mdpkit.lattice.multigrid.stencil_rates import RESTART, WORD_BITS, pack_moves
from mdpkit.lattice.truncation.region import Region

# No state's rates sum to more than 1, so with this unit a coarse one fills half of its word.
COARSE_UNIT = 2.0 ** (1 - WORD_BITS)
STEPS_PER_STATE = 2  # of a pass, in nanoseconds
NO_WEIGHTS = np.empty(0, np.float32)


class Grid:
    """Its vectors are in single precision, with an entry for each state of the region.

    One process works on all of them. `distributed/spread_grid.py` gives each rank a range of lines.
    """

    def __init__(self, region: Region, moves: Array) -> None:
        self.region = region
        self.index = region.index
        self.size = region.size
        self.moves = moves
        self.lines = self._own_lines()
        starts = self.index.line_starts
        self.own = slice(int(starts[self.lines.start]), int(starts[self.lines.stop]))
        self.blocks = self._blocks(self.lines, self.own.stop - self.own.start)

    def blank(self) -> Array:
        """A vector for a kernel to fill."""
        return np.empty(self.size, np.float32)

    def zeros(self, *rows: int, dtype: DTypeLike = np.float32) -> Array:
        return np.zeros((*rows, self.size), dtype)

    def scaled_down(self, own: Floats) -> tuple[Array, float]:
        """A vector with these own entries over their greatest size, and that size."""
        scale = float(max(own.max(), -own.min())) or 1.0
        vector = self.blank()
        np.divide(np.asarray(own), scale, out=vector[self.own], casting="same_kind")
        return vector, scale

    def no_rates(self) -> Array:
        """The words of a chain that never moves."""
        return self.zeros(int(self.moves["word"].max(initial=0)) // self.size + 1, dtype=np.int32)

    @cached_property
    def nothing(self) -> Array:
        """Zeros that are never written to, and so take no memory."""
        return self.zeros()

    def shared(self, vector: Array) -> Array:
        """The vector, once the entries that the own lines read are up to date."""
        return vector

    def collected(self, partial: Array) -> Array:
        """The vector, once its own entries hold what every process has added to them."""
        return partial

    def total(self, number: float) -> np.float64:
        """The sum over all the processes."""
        return np.float64(number)

    @cached_property
    def coarse(self) -> "Grid":
        """The grid of the cubes."""
        ends = self._coarse_ends
        region = self.region.scaled(0.5)
        units = [COARSE_UNIT] * len(ends)
        most = [2**WORD_BITS - 1] * len(ends)
        return self._below(region, pack_moves(ends, units, most, len(region.limits), region.size))

    def restrict(self, x: Array, weights: Array = NO_WEIGHTS) -> Array:
        """Each cube's sum of weights * x."""
        out = self.coarse.zeros()
        starts = (self.index.line_starts, self.coarse.index.line_starts)
        run_blocks(cube_transfers.restrict, *self._cubes, *starts, weights, x, out)
        return self.coarse.collected(out)

    def prolong(self, by_cube: Array, x: Array, scaling: bool = False) -> Array:
        """Add each cube's value to its states in x, or multiply them by it."""
        starts = (self.index.line_starts, self.coarse.index.line_starts)
        by_cube = self.coarse.shared(by_cube)
        run_blocks(cube_transfers.prolong, self.blocks, self._labels, *starts, scaling, by_cube, x)
        return x

    def merge(self, words: Array, shares: Array) -> Array:
        """The words of the chain that the cubes follow, if their states have these shares."""
        coarse = self.coarse
        merged = coarse.no_rates()
        fine = (self.index, coarse.index.line_starts, self.moves, words, shares)
        below = (self._crossings, coarse.moves, merged)
        run_blocks(cube_transfers.merge, *self._cubes, *fine, *below)
        return coarse.shared(coarse.collected(merged))

    def targets(self, numbers: Array) -> Array:
        """[moves, states]: where each move leads from these states, or -1."""
        states = self.region.states_at(numbers)
        columns = np.arange(states.shape[1])
        entering = self.moves["dest"][:, None] == columns
        leaving = self.moves["source"][:, None] == columns
        jumps = entering.astype(np.int64) - leaving
        moved = (states + jumps[:, None]) * (1 - self.moves["restarts"])[:, None, None]
        return self.region.locate(moved.reshape(-1, len(columns))).reshape(len(jumps), len(states))

    def _own_lines(self) -> range:
        return range(len(self.index.line_counts))

    def _below(self, region: Region, moves: Array) -> "Grid":
        return Grid(region, moves)

    def _blocks(self, lines: range, states: int) -> list[int]:
        """The lines at which the threads begin, for a pass that works on so many states."""
        return self.region.line_blocks(lines, STEPS_PER_STATE * states)

    @cached_property
    def _labels(self) -> Array:
        labels = np.empty(len(self.index.line_counts), np.uint32)
        blocks = split(len(labels), self.size)
        run_blocks(cube_transfers.label_lines, blocks, self.index, self.coarse.index, labels)
        return labels

    @cached_property
    def _cubes(self) -> tuple[Sequence[int], Aggregates, int, int]:
        """The blocks of the coarse lines that hold the own ones, and what the kernels sum over."""
        labels = self._labels[self.lines.start : self.lines.stop]
        lines = range(int(labels.min()), int(labels.max()) + 1) if len(labels) else range(0)
        blocks = self.coarse._blocks(lines, self.own.stop - self.own.start)
        return blocks, Aggregates.of(self._labels), self.lines.start, self.lines.stop

    @cached_property
    def _coarse_ends(self) -> list[tuple[int, int]]:
        return sorted({ends for ends in self._moves_by_parity if ends is not None})

    @cached_property
    def _crossings(self) -> Array:
        ends = [*self._coarse_ends, None]
        return np.array([ends.index(each) for each in self._moves_by_parity]).reshape(-1, 2, 2)

    @cached_property
    def _moves_by_parity(self) -> list[tuple[int, int] | None]:
        """A unit leaves its cube from an even count, and enters the next cube from an odd one."""
        moves = self.moves[["source", "dest"]].tolist()
        crossed: list[tuple[int, int] | None] = []
        for (source, dest), odd_source, odd_dest in product(moves, (False, True), (False, True)):
            ends = (OUTSIDE if odd_source else source, dest if odd_dest else OUTSIDE)
            stays = ends == RESTART and (source, dest) != RESTART
            crossed.append(None if stays else ends)
        return crossed
