"""Backward induction on a matrix in which neighbouring states move alike.

In a model of counts or of positions, a state's rows are mostly those of the state before, with each
successor one further on. Such a *run* of states is stepped from its first state's rows alone. That
reads far less memory, and the values in order, so that the sums are vectorized. Each state's sum
has its terms in the same order as in the plain step, so it is rounded in the same way.
"""

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.criteria import Criterion
from mdpkit.core.mdp import SparseMDP
from mdpkit.core.readonly import read_only_view
from mdpkit.core.threads import kernel, kernel_part, run_blocks
from mdpkit.exact.bellman.matrix_operator import MatrixOperator, _step
from mdpkit.exact.links import Links

SHORTEST_RUN = 12  # states, below which the vector loops cost more than they save
LONGEST_RUN = 512  # states, whose sums stay in the nearest cache
INFINITY_BITS = 0x7FF << 52


class RunOperator(MatrixOperator):
    """For a horizon, whose many steps repay the search for runs."""

    def __init__(self, mdp: SparseMDP, criterion: Criterion, terms: int = 0) -> None:
        super().__init__(mdp, criterion, terms)
        costs = self.costs.copy()
        self._runs = np.concatenate(run_blocks(_find_runs, self._blocks, self._links, costs))
        self._rows = self._links._replace(costs=read_only_view(costs))

    def step(self, h: Floats) -> tuple[Floats, Array, float]:
        after = np.empty(self.size)
        rows = np.empty(self.size, np.int32)
        ranges = run_blocks(
            _step_runs, self._blocks, self._rows, self._runs, self.discount, h, after, rows
        )
        return after, rows, 3 * self.roundoff() * self._note_sizes(ranges)


@kernel()
def _find_runs(lo: int, hi: int, links: Links, costs: Floats) -> Array:
    """[runs, 2]: where each begins and ends. Its `costs` are put in order of their actions."""
    runs = np.empty(((hi - lo) // SHORTEST_RUN, 2), np.int64)
    count = 0
    begin = lo
    while begin < hi:
        end = begin + 1
        while end < min(hi, begin + LONGEST_RUN) and _repeats(links, end):
            end += 1
        if end - begin >= SHORTEST_RUN:
            runs[count, 0] = begin
            runs[count, 1] = end
            count += 1
            first_row = links.offsets[begin]
            actions = links.offsets[begin + 1] - first_row
            for action in range(actions):
                for i in range(end - begin):
                    cost = links.costs[first_row + i * actions + action]
                    costs[first_row + action * (end - begin) + i] = cost
        begin = end
    return runs[:count]


@kernel_part
def _repeats(links: Links, state: int) -> bool:
    """Whether the state moves as the one before does."""
    offsets, indptr, indices, data, _ = links
    first = offsets[state]
    rows = first - offsets[state - 1]
    if offsets[state + 1] - first != rows:
        return False
    entries = np.uint64(indptr[first] - indptr[first - rows])
    same = True
    for row in range(first + 1, first + rows + 1):
        same &= indptr[row] - indptr[row - rows] == entries
    if not same:
        return False
    for e in range(np.uint64(indptr[first]), np.uint64(indptr[first + rows])):
        if indices[e] != indices[e - entries] + np.uint32(1) or data[e] != data[e - entries]:
            return False
    return True


@kernel()
def _step_runs(
    lo: int,
    hi: int,
    links: Links,
    runs: Array,
    discount: float,
    h: Floats,
    after: Floats,
    chosen: Array,
) -> tuple[float, float]:
    """As the plain step, which the states between the runs take."""
    offsets, indptr, indices, data, costs = links
    means = np.empty(LONGEST_RUN)
    largest = 0.0
    smallest = np.inf
    run = np.searchsorted(runs[:, 0], lo)
    while lo < hi:
        begin = min(runs[run, 0], hi) if run < len(runs) else hi
        if lo < begin:
            most, least = _step(
                lo, begin, offsets, indptr, indices, data, costs, discount, h, after, chosen
            )
            lo = begin
        else:
            lo = runs[run, 1]
            run += 1
            best = after[begin:lo]
            _step_run(links, begin, discount, h, means[: lo - begin], best, chosen[begin:lo])
            least, most = _sizes(h[begin:lo])
            most = max(most, _sizes(best)[1])
        largest = max(largest, most)
        smallest = min(smallest, least)
    return largest, smallest


@kernel_part
def _step_run(
    links: Links, first: int, discount: float, h: Floats, means: Floats, best: Floats, chosen: Array
) -> None:
    offsets, indptr, indices, data, costs = links
    length = np.uint64(len(means))
    stride = np.uint64(offsets[first + 1] - offsets[first])
    first_row = np.uint64(offsets[first])
    for i in range(length):
        best[i] = np.inf
        chosen[i] = first_row
    for action in range(stride):
        row = first_row + action
        for i in range(length):
            means[i] = 0.0
        for e in range(indptr[row], indptr[row + np.uint64(1)]):
            probability = data[e]
            successor = np.uint64(indices[e])
            for i in range(length):
                means[i] += probability * h[successor + i]
        first_cost = first_row + action * length
        for i in range(length):
            value = costs[first_cost + i] + discount * means[i]
            least = best[i]
            least_row = chosen[i]
            chosen[i] = np.int32(row) if value < least else least_row
            best[i] = value if value < least else least
    for i in range(length):
        chosen[i] += np.int32(i * stride)


@kernel_part
def _sizes(values: Floats) -> tuple[float, float]:
    """The smallest absolute value but 0, and the largest.

    Their bits are in the same order, and unlike floats are compared in vectors.
    """
    least = INFINITY_BITS
    most = 0
    for i in range(len(values)):
        bits = int(np.float64(abs(values[i])).view(np.int64))
        least = min(least, bits if bits else INFINITY_BITS)
        most = max(most, bits)
    return np.int64(least).view(np.float64), np.int64(most).view(np.float64)
