"""The separable approximate LP of Adelman and Mersereau.

It minimizes a sum of v_i(x_i, w) at the start, such that in every joint state and under every
feasible action the components' residuals r + discount E v_i(next) - v_i sum to at most 0. The
largest such sum is a longest path through the amounts that the first few components can use. So
all the constraints fit in one small program, and the same path then proves the answer's bound.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mdpkit.core.arrays import EPS, Array, Floats
from mdpkit.core.criteria import Average, Criterion, periods_of
from mdpkit.core.errors import NotConverged, TooLarge
from mdpkit.coupled.program import Pairs, entries
from mdpkit.coupled.relaxation import Relaxer, Separable, total_weight
from mdpkit.coupled.stack import Stack
from mdpkit.exact.programs import maximize

MOST_ENTRIES = 2_000_000


class Paths(NamedTuple):
    """A layered graph. Each arc adds one *offer*: a kind's best residual at one w and one usage."""

    offer_of: Array  # [pairs]
    layers: list[tuple[Array, Array, Array]]  # the arcs' tails, heads and offers; -1 is the source
    ends: Array  # the nodes at which the budget is met
    nodes: int


def separable_alp(stack: Stack, criterion: Criterion, seconds: float) -> tuple[float, Separable]:
    horizon = periods_of(criterion)
    periods = horizon or 1
    _check(entries(stack) * periods)
    pairs = Pairs.of(stack)
    paths = _paths(stack, pairs, periods)
    tails, heads, offers = map(np.concatenate, zip(*paths.layers, strict=True))
    kinds = int(paths.offer_of.max()) + 1
    # The variables are, for each period: v, the offers, and the paths' lengths. Then the gain.
    each, after = sparse.eye_array(periods), sparse.eye_array(periods, k=int(horizon > 0))
    residuals = sparse.kron(after, criterion.discount * pairs.moves) - sparse.kron(each, pairs.here)
    arcs = _picks(tails, paths.nodes) - _picks(heads, paths.nodes)
    averaging = isinstance(criterion, Average)
    gain = sparse.csr_array(np.full((periods * len(paths.ends), 1), -float(averaging)))
    rows = sparse.block_array([
        [residuals, -sparse.kron(each, _picks(paths.offer_of, kinds)), None, None],
        [None, sparse.kron(each, _picks(offers, kinds)), sparse.kron(each, arcs), None],
        [None, None, sparse.kron(each, _picks(paths.ends, paths.nodes)), gain],
    ]).tocsr()  # fmt: skip
    unit, limits = np.abs(pairs.rewards).max() or 1.0, np.zeros(rows.shape[0])
    limits[: residuals.shape[0]] = -np.tile(pairs.rewards, periods) / unit
    starts = np.outer(stack.exogenous_start, Relaxer(stack, criterion).work.starts) * (
        not averaging
    )
    starts[:, -1] = 0.0
    objective = np.zeros(rows.shape[1])
    objective[: starts.size], objective[-1] = starts.ravel(), averaging
    if (answer := maximize(-objective, rows, limits, seconds)) is None:
        raise NotConverged(f"the linear program was not solved in {seconds:.3g} seconds.")

    v = unit * answer[: residuals.shape[1]]
    own = (residuals @ v).reshape(periods, -1) + pairs.rewards
    terms = 2 * int(np.diff(pairs.moves.indptr).max()) + 2 * stack.components + starts.size + 8
    rounding = terms * EPS * stack.components * (2 * np.abs(v).max() + unit)
    worst = np.array([_longest(paths, row, kinds) for row in own]) + rounding
    weights = criterion.discount ** np.arange(periods) if horizon else total_weight(criterion)
    value = starts.ravel() @ v[: starts.size] + (weights * worst).sum() + rounding
    values = v.reshape(periods, *starts.shape)
    values[..., -1] = 0.0
    values = np.concatenate([values, 0 * values[: bool(horizon)]])
    return float(value), Separable(stack, criterion, values)


def _paths(stack: Stack, pairs: Pairs, periods: int) -> Paths:
    table = np.column_stack([pairs.kind, pairs.world, pairs.usage])
    offers, offer_of = np.unique(table, axis=0, return_inverse=True)
    by_kind = [np.flatnonzero(offers[:, 0] == kind) for kind in stack.kinds]
    low, high = (
        np.array([end(offers[own, 2:], axis=0) for own in by_kind]) for end in (np.min, np.max)
    )
    # A node is w with what has been used so far.
    front = np.column_stack([np.arange(stack.worlds), 0 * stack.budget])
    numbers, layers, nodes, arcs = np.full(stack.worlds, -1), [], 0, 0
    for i, own in enumerate(by_kind):
        _check(3 * periods * (arcs + len(front) * len(own) // stack.worlds))
        tail, offer = np.nonzero(front[:, :1] == offers[own, 1])
        world, used = front[tail, 0].astype(int), front[tail, 1:] + offers[own[offer], 2:]
        able = used + low[i + 1 :].sum(axis=0) <= stack.most[world]
        able = (able & (used + high[i + 1 :].sum(axis=0) >= stack.least[world])).all(axis=1)
        reached = np.column_stack([world, used])[able]
        front, head = np.unique(reached, axis=0, return_inverse=True)
        layers.append((numbers[tail[able]], nodes + head.ravel(), own[offer[able]]))
        numbers, nodes, arcs = (
            nodes + np.arange(len(front)),
            nodes + len(front),
            arcs + len(reached),
        )
    return Paths(offer_of.ravel(), layers, numbers, nodes)


def _longest(paths: Paths, residuals: Floats, kinds: int) -> float:
    offers, lengths = np.full(kinds, -np.inf), np.append(np.full(paths.nodes, -np.inf), 0.0)
    np.maximum.at(offers, paths.offer_of, residuals)
    for tails, heads, own in paths.layers:
        np.maximum.at(lengths, heads, lengths[tails] + offers[own])
    return float(lengths[paths.ends].max())


def _picks(columns: Array, size: int) -> sparse.csr_array:
    """A row for each of `columns`, with a 1 there; none for -1."""
    rows = np.flatnonzero(columns >= 0)
    return sparse.csr_array((np.ones(len(rows)), (rows, columns[rows])), (len(columns), size))


def _check(size: int) -> None:
    if size > MOST_ENTRIES:
        raise TooLarge(
            f"method 'alp': its program has over {size:,} entries, and the limit is "
            f"{MOST_ENTRIES:,}. Use the method 'lagrangian'."
        )
