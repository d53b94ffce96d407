"""The Bellman operator of an explicit sparse matrix."""

import numpy as np
from scipy.sparse import csr_array

from mdpkit.core.arrays import EPS, Array, Floats
from mdpkit.core.criteria import Criterion, Discounted
from mdpkit.core.mdp import MDP
from mdpkit.core.threads import kernel, prefetch_row, run_blocks, split
from mdpkit.exact.chain import Chain
from mdpkit.exact.operator import Backup, FixedOperator, Operator


class MatrixOperator(Operator):
    """Its actions are row numbers."""

    clock = 1.0

    def __init__(self, mdp: MDP, criterion: Criterion) -> None:
        self.mdp, self.costs, self.size = mdp, mdp.costs, mdp.n_states
        self.discount = criterion.discount if isinstance(criterion, Discounted) else 1.0
        self.decay = 1.0 - self.discount
        matrix = mdp.transitions
        # Blocks of equal work, since states may differ widely in their rows.
        work = split(matrix.nnz, matrix.nnz)
        self.blocks = np.searchsorted(matrix.indptr[mdp.offsets], work).tolist()

    def backup(self, h: Floats) -> Backup:
        matrix = self.mdp.transitions
        residual, rows = np.empty(self.size), np.empty(self.size, np.int32)
        blocks = run_blocks(
            _backup, self.blocks, self.mdp.offsets, matrix.indptr.view(np.uint32),
            matrix.indices.view(np.uint32), matrix.data, self.costs, self.discount,
            h, float(h.min()), float(h.max()), residual, rows,
        )  # fmt: skip
        return Backup.of_blocks(residual, rows, blocks)

    def chain(self, actions: Array) -> Chain:
        return Chain.from_rows(self.mdp.transitions, actions, self.discount)

    def moves(self) -> csr_array:
        matrix = self.mdp.transitions
        rows = (matrix.data, matrix.indices, matrix.indptr[self.mdp.offsets])
        return csr_array(rows, shape=(self.size, self.size), copy=True)

    def fixed(self, weights: Floats) -> FixedOperator:
        """The operator of the policy that takes each row with the given probability."""
        mdp, rows = self.mdp, np.arange(len(weights))
        mixer = csr_array((weights.copy(), rows, mdp.offsets.copy()), shape=(self.size, len(rows)))
        mixer.eliminate_zeros()
        mixed = mixer @ mdp.transitions
        chain = Chain.from_rows(mixed, np.arange(self.size), self.discount)
        terms = 2 * int(np.diff(mixer.indptr).max()) + int(np.diff(mdp.transitions.indptr).max())
        return FixedOperator(chain, mixer @ self.costs, mixer @ np.abs(self.costs), self, terms)


@kernel()
def _backup(
    lo: int, hi: int, offsets: Array, indptr: Array, indices: Array, data: Floats, costs: Floats,
    discount: float, h: Floats, least: float, most: float, residual: Floats, chosen: Array,
) -> tuple[float, float, float, float]:  # fmt: skip
    low, high, rounding, scale = np.inf, -np.inf, 0.0, 0.0
    for i in range(np.uint64(lo), np.uint64(hi)):
        chosen[i], price = offsets[i], np.inf
        for row in range(np.uint64(offsets[i]), np.uint64(offsets[i + np.uint64(1)])):
            chosen[i], price = row if costs[row] < price else chosen[i], min(price, costs[row])
    for i in range(np.uint64(lo), np.uint64(hi)):
        ahead = chosen[min(np.int64(i) + 6, hi - 1)]
        prefetch_row(indices, data, indptr[ahead])
        here, cheapest = h[i], np.uint64(chosen[i])
        first, last = np.uint64(offsets[i]), np.uint64(offsets[i + np.uint64(1)])
        # No row's future is better than this, so a dear row need not be read at all.
        brightest = discount * (least - here) * (1 + 1e-6)
        best, best_row, best_error, floor = np.inf, cheapest, 0.0, np.inf
        for turn in range(first, last):
            row = cheapest if turn == first else first if turn == cheapest else turn
            if costs[row] + brightest - EPS * abs(costs[row]) > best:
                continue
            begin, end = indptr[row], indptr[row + np.uint64(1)]
            drift = size = 0.0
            if most > least:
                for k in range(begin, end):
                    term = data[k] * (h[indices[k]] - here)
                    drift += term
                    size += abs(term)
            value = costs[row] + discount * drift
            # The row's own rescaling is allowed for as well as this sum.
            error = (np.int64(end - begin) + 4) * EPS * (abs(costs[row]) + size)
            floor = min(floor, value - error)
            if value < best:
                best, best_row, best_error = value, row, error
        fade = (1.0 - discount) * here
        margin = 4 * EPS * abs(fade)
        residual[i], chosen[i] = best - fade, best_row
        low, high = min(low, floor - fade - margin), max(high, best - fade + best_error + margin)
        rounding = max(rounding, best - floor + best_error + margin)
        scale = max(scale, abs(costs[best_row]))
    return low, high, rounding, scale
