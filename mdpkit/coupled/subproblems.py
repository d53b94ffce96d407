"""Every kind's own MDP at given prices: its values, and what its best policy earns and uses.

Prices are [periods, w, k]. With no horizon the last period's hold ever after, and are solved for
by policy iteration on a small kind and by value iteration on a large one. The values are then
raised by whatever a last backup and rounding leave in doubt, so each is a true upper bound.
"""

from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import EPS, Array, Floats
from mdpkit.core.threads import loose_kernel
from mdpkit.coupled.stack import Stack, row_of

DENSE_STATES, MOST_SWEEPS, MOST_POLICIES, PRECISION = 200, 50_000, 60, 1e-12
# Under the average criterion, policies are evaluated at this discount, so no system is singular.
NEARLY_ONE = 1 - 1e-7


class Work(NamedTuple):
    stack: Stack
    discount: float
    endless: bool
    groups: Array  # [groups + 1]: the kinds whose results are summed
    starts: Floats  # [states of all kinds]: how many components start in each, on average
    values: Floats  # [periods, w, states], and one more period of zeros under a horizon


class Totals(NamedTuple):
    """For each group. At any prices, its value is at least earned - prices . used."""

    values: Floats
    earned: Floats
    used: Floats  # [groups, periods, w, k]


@loose_kernel()
def solve_groups(lo: int, hi: int, work: Work, prices: Floats, totals: Totals) -> None:
    stack, discount, periods, worlds = (
        work.stack,
        work.discount,
        len(prices),
        len(work.stack.exogenous),
    )
    averaging = work.endless and discount == 1
    for group in range(lo, hi):
        for kind in range(work.groups[group], work.groups[group + 1]):
            first, size = stack.first_state[kind], stack.sizes[kind]
            rows = np.empty((periods, worlds, size), np.int64)
            value, spare = np.empty((worlds, size)), np.empty((3, worlds, size))
            for w in range(worlds):
                _copy(work.values[-1, w, first : first + size], value[w])
            inverse, gain, best = np.empty((0, 0)), 0.0, 0
            if work.endless:
                inverse, gain, best = _settle(
                    stack, kind, prices[-1], discount, value, rows[-1], spare
                )
                for w in range(worlds):
                    _copy(value[w], work.values[-1, w, first : first + size])
            for t in range(periods - 1 - work.endless, -1, -1):
                error = _backup(stack, kind, prices[t], discount, value, spare[0], value, rows[t])
                for w in range(worlds):
                    for x in range(size):
                        work.values[t, w, first + x] = value[w, x] = value[w, x] + error
            mass, count, total = spare[1], 0.0, 0.0
            for w in range(worlds):
                for x in range(size):
                    mass[w, x] = stack.exogenous_start[w] * work.starts[first + x]
                    count, total = count + mass[w, x], total + mass[w, x] * value[w, x]
            totals.values[group] += count * gain if averaging else total
            if averaging:  # where gains differ, the bound is the best one's
                mass[:] = 0.0
                mass[best // size, best % size] = count
            for t in range(periods):
                if work.endless and t == periods - 1:
                    _occupy(stack, rows[t], discount, inverse, mass, spare)
                totals.earned[group] += _tally(stack, rows[t], mass, totals.used[group, t])
                if t < periods - 1:
                    _push(stack, rows[t], discount, mass, spare[0], mass)


@loose_kernel()
def _backup(
    stack: Stack, kind: int, prices: Floats, discount: float, value: Floats, mixed: Floats,
    out: Floats, rows: Array,
) -> float:  # fmt: skip
    """Fill `out`, which may be `value`, and the best rows. The most that rounding can lose."""
    indptr, targets, chances, usage = stack.indptr, stack.targets, stack.chances, stack.usage
    (worlds, size), width, largest, costliest, longest = (
        value.shape,
        stack.widths[kind],
        0.0,
        0.0,
        0,
    )
    for w in range(worlds):
        for x in range(size):
            mixed[w, x], largest = 0.0, max(largest, abs(value[w, x]))
        for v in range(worlds):
            weight = discount * stack.exogenous[w, v]
            for x in range(size):
                mixed[w, x] += weight * value[v, x]
    for w in range(worlds):
        first = row_of(stack, kind, w, 0)
        for x in range(size):
            best, pick = -np.inf, 0
            for row in range(first + x * width, first + (x + 1) * width):
                total, cost = stack.rewards[row], 0.0
                for k in range(usage.shape[1]):
                    total -= prices[w, k] * usage[row, k]
                    cost += abs(prices[w, k] * usage[row, k])
                for e in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                    total += chances[e] * mixed[w, np.uint32(targets[e])]
                costliest, longest = (
                    max(costliest, cost),
                    max(longest, indptr[row + 1] - indptr[row]),
                )
                best, pick = (total, row) if total > best else (best, pick)
            out[w, x], rows[w, x], largest = best, pick, max(largest, abs(best))
    return (2 * (longest + worlds) + usage.shape[1] + 8) * EPS * (3 * largest + 2 * costliest)


@loose_kernel()
def _settle(
    stack: Stack, kind: int, prices: Floats, discount: float, value: Floats, rows: Array,
    spare: Floats,
) -> tuple[Floats, float, int]:  # fmt: skip
    """Solve for `value` in place. Also the policy's (I - discount P)^-1 if it is small, and the
    greatest residual, which bounds the gain, with its state."""
    flat, after, last = value.reshape(-1), spare[1].reshape(-1), spare[2].reshape(-1)
    dense, inverse = len(flat) <= DENSE_STATES, np.empty((0, 0))
    chosen, inverted = rows.reshape(-1), np.full(len(flat), -1)
    most = MOST_POLICIES if dense else MOST_SWEEPS
    last[:] = np.inf
    for turn in range(most + 1):
        error = _backup(stack, kind, prices, discount, value, spare[0], spare[1], rows)
        low, high, best, moved, scale, changed = np.inf, -np.inf, 0, 0.0, 0.0, False
        for s in range(len(flat)):
            residual = after[s] - flat[s]
            high, best = (residual, s) if residual > high else (high, best)
            low, moved = min(low, residual), max(moved, abs(residual - last[s]))
            last[s], scale = residual, max(scale, abs(after[s]))
            changed, inverted[s] = changed | (chosen[s] != inverted[s]), chosen[s]
        if dense and changed:
            inverse = _inverse(stack, rows, min(discount, NEARLY_ONE))
        enough = PRECISION * scale * (1 - discount if discount < 1 else 1) + error
        if high - low <= enough or moved <= error / 8 or turn == most:
            break
        for s in range(len(flat)):
            step = 0.0 if dense else (last[s] - high) * (1.0 if discount < 1 else 0.9)
            for other in range(len(inverse)):
                step += inverse[s, other] * (last[other] - high)
            flat[s] += step
        if discount == 1:
            _stretch(flat, 1.0, -flat[best])
    if discount < 1:
        doubt = (high + error) / (1 - discount)
        _stretch(flat, 1.0, doubt + 8 * EPS * abs(doubt) + error)
    return inverse, high + error, best


@loose_kernel()
def _inverse(stack: Stack, rows: Array, discount: float) -> Floats:
    """By Gauss-Jordan elimination, which needs no pivoting on a dominant diagonal."""
    worlds, size = rows.shape
    matrix = np.zeros((worlds * size, worlds * size))
    for w in range(worlds):
        for x in range(size):
            matrix[w * size + x, w * size + x] += 1.0
            for e in range(stack.indptr[rows[w, x]], stack.indptr[rows[w, x] + 1]):
                for v in range(worlds):
                    chance = stack.exogenous[w, v] * stack.chances[e]
                    matrix[w * size + x, v * size + stack.targets[e]] -= discount * chance
    pivot = np.empty(len(matrix))
    for i in range(len(matrix)):
        scale, matrix[i, i] = 1 / matrix[i, i], 1.0
        for j in range(len(matrix)):
            pivot[j] = matrix[i, j] = matrix[i, j] * scale
        for r in range(len(matrix)):
            factor = matrix[r, i]
            if r != i and factor != 0:
                matrix[r, i] = 0.0
                for j in range(len(matrix)):
                    matrix[r, j] -= factor * pivot[j]
    return matrix


@loose_kernel()
def _occupy(
    stack: Stack, rows: Array, discount: float, inverse: Floats, mass: Floats, spare: Floats
) -> None:
    """Replace `mass` by the discounted sum of where it goes, or by its long-run average."""
    flat, now, total = mass.reshape(-1), spare[2].reshape(-1), mass.reshape(-1).sum()
    if len(inverse):
        for _ in range(1 if discount < 1 else 2):
            _copy(flat, now)
            flat[:] = 0.0
            for s in range(len(flat)):
                for other in range(len(flat)):
                    flat[other] += now[s] * inverse[s, other]
    else:
        start = flat.copy()
        for _ in range(MOST_SWEEPS):
            _push(stack, rows, discount if discount < 1 else 0.9, mass, spare[0], spare[2])
            moved = 0.0
            for s in range(len(flat)):
                now[s] += (1 - discount) * start[s] if discount < 1 else 0.1 * flat[s]
                moved, flat[s] = moved + abs(now[s] - flat[s]), now[s]
            if moved <= PRECISION * total:
                break
    if flat.sum() > 0:
        _stretch(flat, total / flat.sum() / (1 - discount if discount < 1 else 1), 0.0)


@loose_kernel()
def _push(
    stack: Stack, rows: Array, discount: float, mass: Floats, moved: Floats, out: Floats
) -> None:
    worlds, size = mass.shape
    moved[:] = 0.0
    for w in range(worlds):
        for x in range(size):
            weight = mass[w, x]
            if weight:
                for e in range(stack.indptr[rows[w, x]], stack.indptr[rows[w, x] + 1]):
                    moved[w, np.uint32(stack.targets[e])] += weight * stack.chances[e]
    out[:] = 0.0
    for w in range(worlds):
        for v in range(worlds):
            for x in range(size):
                out[v, x] += discount * stack.exogenous[w, v] * moved[w, x]


@loose_kernel()
def _tally(stack: Stack, rows: Array, mass: Floats, used: Floats) -> float:
    earned = 0.0
    for w in range(mass.shape[0]):
        for x in range(mass.shape[1]):
            earned += mass[w, x] * stack.rewards[rows[w, x]]
            for k in range(used.shape[1]):
                used[w, k] += mass[w, x] * stack.usage[rows[w, x], k]
    return earned


@loose_kernel()
def _copy(source: Floats, target: Floats) -> None:
    """Numba takes seconds to compile an assignment or an expression on whole arrays."""
    for i in range(len(source)):
        target[i] = source[i]


@loose_kernel()
def _stretch(values: Floats, factor: float, shift: float) -> None:
    for i in range(len(values)):
        values[i] = factor * values[i] + shift
