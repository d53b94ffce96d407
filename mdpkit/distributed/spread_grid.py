"""The grids of the stencil multigrid, with their lines spread over the ranks.

A rank's vectors have the numbers of the whole, and take memory only in its *window*: its own
states, and those that it reads. So the kernels are those of one process.
"""

from collections.abc import Iterator

import numpy as np
from mpi4py import MPI
from numpy.typing import DTypeLike

from mdpkit.core.arrays import Array
from mdpkit.distributed.spread_vectors import WORLD, share_of, sparse_array
from mdpkit.lattice.multigrid.grid import Grid
from mdpkit.lattice.truncation.region import Region

SHARED_STATES = 3000  # every rank takes a smaller level whole


def can_spread(region: Region) -> bool:
    """Whether whole lines give every rank a fair share."""
    return region.size > max(SHARED_STATES, 4 * WORLD.size * (region.limits[-1] + 1))


def own_lines(region: Region) -> range:
    return range(*np.searchsorted(region.index.line_starts, share_of(region.size)).tolist())


def states_around(region: Region, least: int, most: int) -> slice:
    """The states whose first count lies in this range, which may reach beyond the region."""
    corners = np.zeros((2, len(region.limits)), np.int64)
    corners[:, 0] = min(max(least, 0), region.limits[0]), most + 1
    begin, end = region.locate(corners).tolist()
    return slice(begin, end if end >= 0 else region.size)


class SpreadGrid(Grid):
    def __init__(self, region: Region, moves: Array, above: tuple[int, ...] = ()) -> None:
        """`above` has the first counts of the cubes in which the finer grid's own lines lie."""
        super().__init__(region, moves)
        firsts = self.index.line_counts[[self.lines.start, self.lines.stop - 1], 0].tolist()
        self._firsts = (firsts[0], firsts[1])
        # A move changes the first count by one at most, and the states are in its order.
        read = (firsts[0] - 1, firsts[1] + 1, *above)
        self._window = states_around(region, min(read), max(read))
        self._ranks = WORLD.allgather((self.own, self._window))

    def blank(self) -> Array:
        return self.zeros()

    def zeros(self, *rows: int, dtype: DTypeLike = np.float32) -> Array:
        return sparse_array((*rows, self.size), dtype)

    def shared(self, vector: Array) -> Array:
        requests = []
        for rank, mine, theirs in self._overlaps(vector):
            requests += [WORLD.Isend(mine, rank), WORLD.Irecv(theirs, rank)]
        MPI.Request.Waitall(requests)
        return vector

    def collected(self, partial: Array) -> Array:
        requests = []
        arrivals = []
        for rank, mine, theirs in self._overlaps(partial):
            added = np.empty_like(mine)
            requests += [WORLD.Isend(theirs, rank), WORLD.Irecv(added, rank)]
            arrivals.append((mine, added))
        MPI.Request.Waitall(requests)
        for mine, added in arrivals:
            mine += added
        return partial

    def total(self, number: float) -> np.float64:
        return np.float64(sum(WORLD.allgather(float(number))))

    def _overlaps(self, vector: Array) -> Iterator[tuple[int, Array, Array]]:
        """By neighbour and row, the own entries in its window, and its entries in this one."""
        for rank, (own, window) in enumerate(self._ranks):
            mine = slice(max(self.own.start, window.start), min(self.own.stop, window.stop))
            theirs = slice(max(own.start, self._window.start), min(own.stop, self._window.stop))
            if rank != WORLD.rank and (mine.start < mine.stop or theirs.start < theirs.stop):
                for row in np.atleast_2d(vector):
                    yield rank, row[mine], row[theirs]

    def _own_lines(self) -> range:
        return own_lines(self.region)

    def _below(self, region: Region, moves: Array) -> Grid:
        if not can_spread(region):
            return GatheredGrid(region, moves)
        return SpreadGrid(region, moves, (self._firsts[0] // 2, self._firsts[1] // 2))


class GatheredGrid(Grid):
    """The first level that every rank takes whole."""

    def collected(self, partial: Array) -> Array:
        WORLD.Allreduce(MPI.IN_PLACE, partial)
        return partial
