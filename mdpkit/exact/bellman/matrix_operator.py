"""The Bellman operator of an explicit sparse matrix."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from mdpkit.core.arrays import EPS, Array, Floats
from mdpkit.core.criteria import Criterion
from mdpkit.core.mdp import SparseMDP
from mdpkit.core.readonly import read_only_view
from mdpkit.core.threads import kernel, run_blocks, split
from mdpkit.exact.bellman.improving_sweeps import head_for, improve
from mdpkit.exact.bellman.operator import Backup, FixedOperator, Operator
from mdpkit.exact.graph.end_components import Graph
from mdpkit.exact.linear.chain import Chain
from mdpkit.exact.linear.prefetch import prefetch_row
from mdpkit.exact.links import Links
from mdpkit.exact.tolerance import UNDERFLOW

PREFETCH_DISTANCE = 8  # states
Mixture = tuple[SparseMDP, int]


class MatrixOperator(Operator):
    """Its actions are row numbers."""

    clock = 1.0

    def __init__(
        self,
        mdp: SparseMDP,
        criterion: Criterion,
        terms: int = 0,
        *,
        cost_sizes: Floats | None = None,
        states: slice | None = None,
        graph: Graph | None = None,
    ) -> None:
        """
        terms: the roundings that went into each of the model's numbers.
        cost_sizes: where each cost is a sum, its terms with their signs dropped.
        states: the only ones to back up, where the others belong to another process.
        graph: the model's, if the caller has searched it already.
        """
        self.mdp = mdp
        self.criterion = criterion
        self.terms = terms
        self.costs = mdp.costs
        self.size = mdp.n_states
        self.discount = criterion.discount
        self.discount_rate = 1.0 - self.discount
        self._given_sizes = cost_sizes
        self._matrix = matrix = mdp.transitions
        self._links = Links.unsigned(mdp.offsets, matrix, self.costs)
        self._given_graph = graph
        self._blocks = self._equal_work() if states is None else [states.start, states.stop]
        # Each state's best row at the last h, and by how much at least it led the others.
        self._last_h = np.zeros(self.size)
        self._best_rows = mdp.offsets[:-1].astype(np.int32)
        self._leads = np.zeros(self.size)

    def backup(self, h: Floats) -> Backup:
        least, most, moved = _remember(h, self._last_h)
        residual = np.empty(self.size)
        self._best_rows = self._best_rows.copy()  # the last backup keeps its own
        blocks = run_blocks(
            _backup,
            self._blocks,
            *self._links,
            self.discount,
            self.terms,
            h,
            least,
            most,
            moved,
            residual,
            self._best_rows,
            self._leads,
        )
        return Backup.of_blocks(residual, self._best_rows, blocks)

    def step(self, h: Floats) -> tuple[Floats, Array, float]:
        """This is half the work of a backup, since one bound on the rounding serves all states."""
        after, rows, largest = self._stepped(self._links, h)
        return after, rows, self._roundoff * (3 * largest + self._cancelled)

    def roundoff(self) -> float:
        return self._roundoff

    def outward(self, h: Floats, side: int) -> tuple[Floats, Array]:
        """Moving every cost and value first covers the rounding of whichever row is best."""
        push = side * self._roundoff
        costs = read_only_view(self.costs + push * self.cost_sizes)
        after, rows, _ = self._stepped(self._links._replace(costs=costs), h + push * np.abs(h))
        return after, rows

    def cost_signs(self) -> tuple[bool, bool]:
        if self._given_sizes is None:
            return bool(self.costs.min() < 0), bool(self.costs.max() > 0)
        # A random policy's cost can hide terms of the other sign.
        sizes = self._given_sizes * (1 - self._roundoff)
        return bool((self.costs < sizes).any()), bool((-self.costs < sizes).any())

    def chain(self, actions: Array) -> Chain:
        return Chain.from_rows(self._matrix, actions, self.discount)

    def improved(self, h: Floats, actions: Array, shift: float, stalled: bool) -> Floats:
        """The states' own order is kind to the cache. After a stall, one is found by a search."""
        if stalled:
            order = self._graph.ordering[1]
            blocks = [0, self.size]
        else:
            order = np.arange(self.size, dtype=np.uint32)
            blocks = self._blocks
        return improve(self._links, order, blocks, self.discount, shift, h, actions)

    def heading_for(self, state: int, h: Floats, actions: Array) -> tuple[Array, Floats]:
        graph = self._graph
        rank = graph.attractor(graph.all_rows(), graph.only(state)).rank
        order = np.argsort(rank)[np.count_nonzero(rank < 0) :]
        return head_for(self._links, order, self.discount, h, actions)

    def moves(self) -> csr_array:
        matrix = self._matrix
        rows = (matrix.data, matrix.indices, matrix.indptr[self.mdp.offsets])
        return csr_array(rows, shape=(self.size, self.size), copy=True)

    def following(self, weights: Floats, mixture: Mixture | None = None) -> "MatrixOperator":
        """The operator of the policy that takes each row with the given probability.

        mixture: what the model's `mixed` gave for these weights, if that is at hand.
        """
        mixed, terms = mixture or self.mdp.mixed(weights)
        sizes = np.add.reduceat(weights * self.cost_sizes, self.mdp.offsets[:-1])
        return MatrixOperator(mixed, self.criterion, terms + self.terms, cost_sizes=sizes)

    def fixed(self, weights: Floats, mixture: Mixture | None = None) -> FixedOperator:
        """The same operator, laid out for the linear solvers."""
        policy = self.following(weights, mixture)
        chain = policy.chain(np.arange(self.size))
        return FixedOperator(chain, policy.costs, policy.cost_sizes, self, policy.terms)

    @cached_property
    def cost_sizes(self) -> Floats:
        """Each cost's terms with their signs dropped."""
        return np.abs(self.costs) if self._given_sizes is None else self._given_sizes

    @cached_property
    def _graph(self) -> Graph:
        return self._given_graph or Graph(self.mdp)

    @cached_property
    def _cancelled(self) -> float:
        """The most that has cancelled within one cost."""
        if self._given_sizes is None:
            return 0.0
        return float((self._given_sizes - np.abs(self.costs)).max())

    @cached_property
    def _roundoff(self) -> float:
        longest_row = int(np.diff(self._matrix.indptr).max())
        return (2 * longest_row + self.terms + 6) * EPS

    @cached_property
    def _least_factor(self) -> float:
        """The least factor by which a step multiplies a value, 0 aside."""
        probabilities = self._matrix.data
        rarest = probabilities.min() or probabilities[probabilities > 0].min()
        return (self.discount or 1.0) * float(rarest)

    def _equal_work(self) -> list[int]:
        """The threads' blocks have equally many entries, since states differ in their rows."""
        entries = len(self._matrix.data)
        shares = split(entries, entries)
        if len(shares) == 2:
            return [0, self.size]
        return np.searchsorted(self._matrix.indptr[self.mdp.offsets], shares).tolist()

    def _stepped(self, links: Links, h: Floats) -> tuple[Floats, Array, float]:
        """The next values, their rows, and the largest absolute value before or after."""
        after = np.empty(self.size)
        rows = np.empty(self.size, np.int32)
        blocks = run_blocks(_step, self._blocks, *links, self.discount, h, after, rows)
        return after, rows, self._note_sizes(blocks)

    def _note_sizes(self, blocks: list[tuple[float, float]]) -> float:
        """From each block's largest and smallest size: note any underflow, and give the largest."""
        largest, smallest = zip(*blocks, strict=True)
        self.underflow = UNDERFLOW if min(smallest) * self._least_factor < 1e-300 else 0.0
        return float(max(largest))


@kernel()
def _remember(h: Floats, last: Floats) -> tuple[float, float, float]:
    """Copy h to `last`. Returns h's range, and how far the change can move two rows apart."""
    least = least_change = np.inf
    most = most_change = -np.inf
    for i in range(len(h)):
        change = h[i] - last[i]
        if not np.isfinite(change):
            most_change = np.inf
        least = min(least, h[i])
        most = max(most, h[i])
        least_change = min(least_change, change)
        most_change = max(most_change, change)
        last[i] = h[i]
    span = most_change - least_change
    return least, most, span * (1 + 1e-6) + 4 * EPS * max(most_change, -least_change)


@kernel()
def _backup(
    lo: int,
    hi: int,
    offsets: Array,
    indptr: Array,
    indices: Array,
    data: Floats,
    costs: Floats,
    discount: float,
    terms: int,
    h: Floats,
    least: float,
    most: float,
    moved: float,
    residual: Floats,
    chosen: Array,
    leads: Floats,
) -> tuple[float, float, float, float]:
    """Read only the rows that could be best, and return the numbers of a `Backup`.

    `chosen` and `leads` come in from the last backup. A row whose lead is greater than the change
    in h is still the best, and its rivals are not read at all.
    """
    low = np.inf
    high = -np.inf
    rounding = cost_scale = 0.0
    for i in range(np.uint64(lo), np.uint64(hi)):
        leads[i] = leads[i] * (1 - 2 * EPS) - moved
        ahead = min(int(np.int64(i)) + PREFETCH_DISTANCE, hi - 1)
        prefetch_row(indices, data, indptr[chosen[ahead]])
        here = h[i]
        favourite = np.uint64(chosen[i])
        first = np.uint64(offsets[i])
        last = np.uint64(offsets[i + np.uint64(1)])
        if leads[i] > 0:
            first = favourite
            last = favourite + np.uint64(1)
        best_future = discount * (least - here) * (1 + 1e-6)
        best = floor = runner_up = np.inf  # `floor` is below every row's true value
        best_row = favourite
        best_error = 0.0
        for turn in range(first, last):
            # The favourite trades places with the first row, since it rules out most others.
            row = favourite if turn == first else first if turn == favourite else turn
            at_best = costs[row] + best_future - EPS * abs(costs[row])
            if at_best > best:
                runner_up = min(runner_up, at_best)
                continue
            begin = indptr[row]
            end = indptr[row + np.uint64(1)]
            drift = size = 0.0
            if most > least:
                for k in range(begin, end):
                    term = data[k] * (h[indices[k]] - here)
                    drift += term
                    size += abs(term)
            value = costs[row] + discount * drift
            # The row's own rescaling is allowed for as well as this sum.
            error = (np.int64(end - begin) + terms + 4) * EPS * (abs(costs[row]) + size)
            floor = min(floor, value - error)
            runner_up = min(runner_up, best - best_error if value < best else value - error)
            if value < best:
                best = value
                best_row = row
                best_error = error
        if not leads[i] > 0:
            leads[i] = runner_up - (best + 2 * best_error)
        discounted = (1.0 - discount) * here
        margin = 4 * EPS * abs(discounted)
        residual[i] = best - discounted
        chosen[i] = best_row
        low = min(low, floor - discounted - margin)
        high = max(high, best - discounted + best_error + margin)
        rounding = max(rounding, best - floor + best_error + margin)
        cost_scale = max(cost_scale, abs(costs[best_row]))
    return low, high, rounding, cost_scale


@kernel()
def _step(
    lo: int,
    hi: int,
    offsets: Array,
    indptr: Array,
    indices: Array,
    data: Floats,
    costs: Floats,
    discount: float,
    h: Floats,
    after: Floats,
    chosen: Array,
) -> tuple[float, float]:
    """Returns the largest absolute value before or after, and the smallest before, 0 aside."""
    one = np.uint64(1)
    smallest = np.inf
    largest = 0.0
    k = np.uint64(indptr[offsets[lo]])
    for i in range(np.uint64(lo), np.uint64(hi)):
        best = np.inf
        best_row = np.uint64(offsets[i])
        for row in range(np.uint64(offsets[i]), np.uint64(offsets[i + one])):
            mean = 0.0
            end = np.uint64(indptr[row + one])
            while k < end:
                mean += data[k] * h[indices[k]]
                k += one
            value = costs[row] + discount * mean
            # These compile without a branch, which a processor could not predict.
            best_row = row if value < best else best_row
            best = value if value < best else best
        after[i] = best
        chosen[i] = best_row
        largest = max(largest, abs(best), abs(h[i]))
        smallest = min(smallest, abs(h[i]) if h[i] else np.inf)
    return largest, smallest
