"""Where a chain spends its time: in the long run, or under a discount."""

from collections.abc import Callable

import numpy as np

from mdpkit.core.arrays import Floats
from mdpkit.core.errors import NotConverged
from mdpkit.exact.chain import Chain
from mdpkit.exact.evaluation import KrylovSolver
from mdpkit.exact.krylov import gmres
from mdpkit.exact.operator import Operator
from mdpkit.exact.smoother import Smoother

MOST_ROUNDS = 60


def occupation(
    operator: Operator,
    chain: Chain,
    start: Floats,
    decay: float = 0.0,
    tol: float = 1e-11,
    tick: Callable[[], None] = lambda: None,
) -> Floats:
    """The distribution y with y (decay + L) = decay * start, to about `tol` in total variation.

    With decay 0 it is the stationary law. That is found by following the chain from `start`
    in ever longer implicit steps, so several recurrent classes get their right shares.
    """
    krylov, balance = KrylovSolver(operator, tick), Smoother(chain, max(decay, 1e-300))
    reachable = _reachable(chain, start)
    y, shift, grid = start, max(decay, 1e-5 * operator.clock), None
    for _ in range(MOST_ROUNDS):
        rhs = balance.residual(decay * start, y, 0.0, adjoint=True)
        rhs -= rhs.sum() * y
        grid = grid or krylov.grid(chain, shift)
        x, left, _ = gmres(grid, rhs, 1e-4, krylov.tick, adjoint=True)
        x = np.where(reachable, x, 0.0)
        moved, imbalance = np.abs(x).sum(), np.abs(rhs).sum()
        if left <= 0.5:
            y = y + x
        if (left <= 0.5 and moved <= tol) or imbalance <= 1e-15 * (balance.diagonal @ y):
            y = np.maximum(y, 0.0)
            return y / y.sum()
        if left > 0.05 and krylov.take_more_care():
            grid = None
        elif shift > decay and shift * moved > 0.01 * imbalance:
            shift, grid = max(decay, shift / 1000, 1e-15 * operator.clock), None
    raise NotConverged(f"the stationary distribution did not settle in {MOST_ROUNDS} rounds.")


def _reachable(chain: Chain, start: Floats) -> "np.typing.NDArray[np.bool_]":
    """Rounding must not leak mass into a recurrent class that the start never reaches."""
    from scipy.sparse.csgraph import dijkstra

    steps = dijkstra(chain.matrix(), indices=np.flatnonzero(start), unweighted=True, min_only=True)
    return np.asarray(np.isfinite(steps))
