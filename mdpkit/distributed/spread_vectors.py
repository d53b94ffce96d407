"""Vectors that are spread over the ranks, and the ghost entries that neighbours exchange."""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import DTypeLike
from petsc4py import PETSc

from mdpkit.core.arrays import Array, Floats

WORLD = MPI.COMM_WORLD


class Spread(np.ndarray[Any, Any]):
    """This rank's part of a vector.

    Reductions, and entries by number, are those of the whole, so the iteration and the certificate
    run on it unchanged. Every rank must ask for them together.
    """

    def min(self) -> float:  # type: ignore[override]
        return float(WORLD.allreduce(np.asarray(self).min(), MPI.MIN))

    def max(self) -> float:  # type: ignore[override]
        return float(WORLD.allreduce(np.asarray(self).max(), MPI.MAX))

    def sum(self) -> float:  # type: ignore[override]
        return float(sum(WORLD.allgather(float(np.asarray(self).sum()))))

    def mean(self) -> float:  # type: ignore[override]
        return self.sum() / int(WORLD.allreduce(len(self)))

    def any(self) -> bool:  # type: ignore[override]
        return bool(WORLD.allreduce(bool(np.asarray(self).any()), MPI.LOR))

    def __getitem__(self, numbers: slice | int | Array) -> Any:  # type: ignore[override]
        if isinstance(numbers, slice):
            return super().__getitem__(numbers)
        places = np.asarray(numbers) - (WORLD.exscan(len(self)) or 0)
        own = (places >= 0) & (places < len(self))
        return WORLD.allreduce(np.where(own, np.asarray(self)[np.where(own, places, 0)], 0.0))


class Halo:
    """A rank's states with the others that it reads, in order: ghosts, its own, and more ghosts."""

    def __init__(self, count: int, wanted: Array) -> None:
        """The rank owns `count` states, and reads the sorted states `wanted` of the whole."""
        self.first = WORLD.exscan(count) or 0
        self.total = WORLD.allreduce(count)
        self.ghosts = wanted[(wanted < self.first) | (wanted >= self.first + count)]
        below = int(np.searchsorted(self.ghosts, self.first))
        self.own = slice(below, below + count)
        self.size = count + len(self.ghosts)
        self.places = np.r_[:below, below + count : self.size]  # of the ghosts
        self.whole = PETSc.Vec().createWithArray(np.empty(count), (count, self.total), comm=WORLD)
        self.copies = PETSc.Vec().createSeq(len(self.ghosts))
        chosen = PETSc.IS().createGeneral(self.ghosts.astype(PETSc.IntType), PETSc.COMM_SELF)
        self.scatter = PETSc.Scatter().create(self.whole, chosen, self.copies, None)

    def numbers(self) -> Array:
        """Each entry's state, by its number in the whole."""
        own = np.arange(self.first, self.first + self.size - len(self.ghosts))
        return np.insert(self.ghosts, self.own.start, own)

    def widened(self, own: Floats) -> Floats:
        """The rank's own entries, with zeros for the ghosts."""
        wide = np.zeros(self.size)
        wide[self.own] = own
        return wide

    def refresh(self, wide: Floats) -> Floats:
        """Copy the owners' entries into the ghosts, in place."""
        plain = np.asarray(wide)
        self.whole.placeArray(plain[self.own])
        self.scatter.scatter(self.whole, self.copies)
        self.whole.resetArray()
        plain[self.places] = self.copies.array_r
        return plain

    def send_back(self, wide: Floats) -> None:
        """Add the ghosts to their owners' entries, in place."""
        self.copies.array[:] = wide[self.places]
        self.whole.placeArray(wide[self.own])
        self.scatter.scatter(self.copies, self.whole, addv=True, mode=True)
        self.whole.resetArray()


def share_of(total: int) -> tuple[int, int]:
    """Where this rank's states begin and end."""
    return total * WORLD.rank // WORLD.size, total * (WORLD.rank + 1) // WORLD.size


def sparse_array(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that take memory only where they are touched.

    With them, the kernels of one process work on a rank's states under the numbers of the whole.
    """
    size = max(int(np.prod(shape)) * np.dtype(dtype).itemsize, 1)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0)
    pages = mmap.mmap(-1, size, flags)
    with suppress(AttributeError, OSError):  # as NumPy does, since small pages are slow to claim
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, pages)
