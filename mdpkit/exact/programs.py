"""Linear programs: maximize objective . z subject to rows z <= limits, with z free.

No answer from here is trusted. Its callers recompute the residuals and prove their own bound.
"""

import time
import warnings
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from threadpoolctl import threadpool_limits

from mdpkit.core.arrays import Floats


def maximize(objective: Floats, rows: Any, limits: Floats, seconds: float) -> Floats | None:
    """By HiGHS. None if it has no answer in time."""
    import cvxpy as cp

    z = cp.Variable(len(objective))
    problem = cp.Problem(cp.Maximize(objective @ z), [rows @ z <= limits])
    deadline = time.perf_counter() + seconds
    for method in ("ipm", "simplex"):
        if (left := deadline - time.perf_counter()) <= 0:
            break
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they say that the answer may be inaccurate
            try:
                options = {"solver": method, "time_limit": min(left, 1e9)}
                problem.solve(solver=cp.HIGHS, highs_options=options)
            except (cp.SolverError, ValueError):  # the second is for a status that CVXPY lacks
                continue
        if problem.status == cp.OPTIMAL and np.isfinite(z.value).all():
            return np.asarray(z.value)
    return None


def central(objective: Floats, rows: Floats, limits: Floats, gap: float, seconds: float) -> Floats:
    """A point within about `gap` of the optimum and far from every constraint that it can be.

    An approximate LP's objective fixes h only where the chain spends time. A vertex is wild
    elsewhere and violates the constraints not yet generated; a central point seldom does.
    This is Mehrotra's method on the normal equations, which suit tall dense rows.
    """
    # BLAS's threads spin while they wait, which costs many times over on a busy machine.
    with threadpool_limits(1, "blas"):
        return _follow_path(objective, rows, limits, gap, time.perf_counter() + seconds)


def _follow_path(
    objective: Floats, rows: Floats, limits: Floats, gap: float, deadline: float
) -> Floats:
    scale = np.maximum(np.sqrt(np.einsum("ij,ij->j", rows, rows)), 1e-9)
    rows, objective, count = rows / scale, objective / scale, len(limits)
    ridge = 1e-9 / count  # a penalty on z that keeps a relaxed program bounded
    z, slack, dual = np.zeros(len(scale)), np.ones(count), np.full(count, 10 / count)
    weighted = np.empty_like(rows)
    for _ in range(80):
        excess, pull = rows @ z + slack - limits, objective - ridge * z - dual @ rows
        total = float(slack @ dual)
        if max(total, np.abs(excess).max()) < gap or time.perf_counter() > deadline:
            break
        np.multiply(rows, np.sqrt(dual / slack)[:, None], out=weighted)
        normal = weighted.T @ weighted
        normal[np.diag_indices_from(normal)] = normal.diagonal() * (1 + 1e-13) + ridge
        try:
            factor = cho_factor(normal, overwrite_a=True, check_finite=False)
        except np.linalg.LinAlgError:
            break
        target = -slack * dual
        for _ in ("predict", "correct"):
            dz = cho_solve(
                factor, pull - ((target + dual * excess) / slack) @ rows, check_finite=False
            )
            ds = -excess - rows @ dz
            dy = (target - dual * ds) / slack
            forward, back = _reach(slack, ds), _reach(dual, dy)
            shrink = float((slack + forward * ds) @ (dual + back * dy)) / total
            target = max(shrink**2, 0.05) * total / count - slack * dual - forward * back * ds * dy
        if not np.isfinite(dz).all():
            break
        z, slack, dual = z + forward * dz, slack + forward * ds, dual + back * dy
    return z / scale


def _reach(point: Floats, step: Floats) -> float:
    """How much of the step keeps the point well inside the positive orthant."""
    return 0.95 / max(float((-step / point).max()), 0.95)
