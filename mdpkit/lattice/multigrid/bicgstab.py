"""BiCGStab around a stencil's multigrid (van der Vorst, "Bi-CGSTAB: a fast and smoothly converging
variant of Bi-CG for the solution of nonsymmetric linear systems", 1992).

Its memory does not grow with its steps, as that of GMRES does. A short GMRES would stagnate, since
in heavy traffic the residual must first grow.
"""

import math
from collections.abc import Callable

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import loose_kernel, run_blocks, split
from mdpkit.exact.linear.gmres import Solved
from mdpkit.lattice.multigrid.grid import Grid
from mdpkit.lattice.multigrid.stencil_multigrid import StencilMultigrid

MOST_CYCLES = 100  # a solve over many levels can take dozens before its residual falls
# A minimal residual step is lengthened as if its angle had at least this cosine, which keeps the
# next step's inner product from drowning in rounding.
LEAST_COSINE = 0.7
CHUNK = 1024  # entries that are summed in single precision


def bicgstab(
    multigrid: StencilMultigrid, rhs: Floats, reduction: float, tick: Callable[[], None]
) -> Solved:
    """Shrink the residual of A x + g = rhs by `reduction`, if a few cycles can.

    `rhs` has the grid's own states. Its memory serves for two vectors meanwhile, so it comes back
    rounded to single precision.
    """
    grid = multigrid.top.grid
    residual, scale = grid.scaled_down(rhs)
    plain = np.asarray(rhs)
    shadow, x = plain.view(np.float32).reshape(2, -1)
    shadow[:] = residual[grid.own]
    x[:] = 0
    reached, cycles = _iterate(multigrid, shadow, residual, x, reduction, tick)
    residual[grid.own] = shadow
    solution = np.empty_like(rhs)
    np.multiply(x, scale, out=np.asarray(solution), dtype=np.float64)
    np.multiply(residual[grid.own], scale, out=plain, dtype=np.float64)
    if not math.isfinite(reached):
        solution[:] = 0.0
        reached = 1.0
    return Solved(solution, reached, cycles)


def _iterate(
    multigrid: StencilMultigrid,
    shadow: Array,
    residual: Array,
    x: Array,
    reduction: float,
    tick: Callable[[], None],
) -> tuple[float, int]:
    """Update the residual and x in place. Returns the reduction, and the cycles that it took."""
    grid = multigrid.top.grid
    own = residual[grid.own]
    search = grid.blank()
    search[grid.own] = own
    first = overlap = _dot(grid, shadow, own)
    if first == 0:
        return 0.0, 0
    squares = first

    def preconditioned(vector: Array) -> tuple[Array, Array]:
        """A direction z, and -A z."""
        tick()
        direction, gain = multigrid.cycle(vector)
        image = multigrid.top.residual(grid.nothing, gain, direction)
        return direction[grid.own], image[grid.own]

    def advance(length: float, direction: Array, image: Array) -> np.float64:
        _combine(grid, 1.0, x, length, direction)
        return _combine(grid, 1.0, own, length, image)

    cycles = 0
    # A breakdown divides by 0, and ends the loop with a NaN.
    with np.errstate(all="ignore"):
        while cycles < MOST_CYCLES and squares > reduction**2 * first:
            direction, search_image = preconditioned(search)
            alpha = -overlap / _dot(grid, shadow, search_image)
            squares = advance(alpha, direction, search_image)
            cycles += 1
            del direction
            if not squares > reduction**2 * first:
                break
            direction, image = preconditioned(residual)
            along = -_dot(grid, own, image)
            length = _dot(grid, image, image)
            omega = np.copysign(max(abs(along), LEAST_COSINE * np.sqrt(squares * length)), along)
            omega /= length
            squares = advance(omega, direction, image)
            cycles += 1
            last_overlap = overlap
            overlap = _dot(grid, shadow, own)
            _combine(grid, 1.0, search[grid.own], omega, search_image)
            _combine(grid, overlap / last_overlap * alpha / omega, search[grid.own], 1.0, own)
            del direction, image, search_image
    return math.sqrt(squares / first), cycles


def _dot(grid: Grid, left: Array, right: Array) -> np.float64:
    return grid.total(sum(run_blocks(_products, split(len(left), len(left) / 4), left, right)))


def _combine(grid: Grid, keep: float, into: Array, weight: float, added: Array) -> np.float64:
    """into = keep * into + weight * added. Returns its squared length."""
    weights = np.float32(keep), np.float32(weight)
    parts = run_blocks(_combined, split(len(into), len(into) / 4), *weights, into, added)
    return grid.total(sum(parts))


@loose_kernel()
def _products(lo: int, hi: int, left: Array, right: Array) -> float:
    total = 0.0
    for begin in range(lo, hi, CHUNK):
        part = np.float32(0)
        for i in range(np.uint64(begin), np.uint64(min(begin + CHUNK, hi))):
            part += left[i] * right[i]
        total += float(part)
    return total


@loose_kernel()
def _combined(lo: int, hi: int, keep: float, weight: float, into: Array, added: Array) -> float:
    total = 0.0
    for begin in range(lo, hi, CHUNK):
        part = np.float32(0)
        for i in range(np.uint64(begin), np.uint64(min(begin + CHUNK, hi))):
            value = keep * into[i] + weight * added[i]
            into[i] = value
            part += value * value
        total += float(part)
    return total
