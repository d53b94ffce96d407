"""The kernels between a region and that of its cubes, which have a side of 2.

`lines` says which fine lines make up each coarse one. Those that sum over cubes take a range of
coarse lines, and count only the fine lines from `first` to `end`.
"""

import numpy as np

from mdpkit.core.arrays import Array
from mdpkit.core.threads import kernel_part, loose_kernel
from mdpkit.exact.linear.aggregation import Aggregates
from mdpkit.lattice.events import OUTSIDE
from mdpkit.lattice.multigrid.stencil_rates import rates_of
from mdpkit.lattice.simd import WIDTH, Lanes, load, shuffle, splat, store
from mdpkit.lattice.truncation.region import Index, find_line

HALF = WIDTH // 2
_evens = shuffle(range(0, 2 * WIDTH, 2))
_odds = shuffle(range(1, 2 * WIDTH, 2))
_doubled = shuffle([lane // 2 for lane in range(WIDTH)])
_alternating = shuffle([lane + WIDTH * (lane % 2) for lane in range(WIDTH)])


@loose_kernel()
def label_lines(lo: int, hi: int, fine: Index, coarse: Index, labels: Array) -> None:
    """The coarse line of each fine one."""
    point = np.zeros(fine.line_counts.shape[1], np.int64)
    for line in range(lo, hi):
        for j in range(len(point)):
            point[j] = fine.line_counts[line, j] // 2
        labels[line] = find_line(coarse.children, point)[0] + len(coarse.line_counts) + point[-1]


@loose_kernel()
def restrict(
    lo: int,
    hi: int,
    lines: Aggregates,
    first: int,
    end: int,
    fine: Array,
    coarse: Array,
    weights: Array,
    x: Array,
    out: Array,
) -> None:
    """Each cube's sum of weights * x. Empty weights are 1. `fine` and `coarse` are line starts."""
    for line in range(lo, hi):
        length = coarse[line + 1] - coarse[line]
        for offset in range(0, length, HALF):
            total = splat(0)
            for k in range(lines.first[line], lines.first[line + 1]):
                member = lines.members[k]
                here = fine[member] + 2 * offset
                left = fine[member + 1] - here if first <= member < end else 0
                values = load(x, here, left)
                total += values * load(weights, here, left) if len(weights) else values
            store(out, coarse[line] + offset, min(length - offset, HALF), _pair_sums(total))


@loose_kernel()
def prolong(
    lo: int, hi: int, labels: Array, fine: Array, coarse: Array, scaling: bool, by: Array, x: Array
) -> None:
    """Add each cube's value to its states on the fine lines lo to hi, or multiply them by it."""
    for line in range(np.uint64(lo), np.uint64(hi)):
        length = fine[line + np.uint64(1)] - fine[line]
        for offset in range(0, length, WIDTH):
            here = fine[line] + offset
            left = length - offset
            cubes = load(by, coarse[labels[line]] + offset // 2, (left + 1) // 2)
            cubes = _doubled(cubes, cubes)
            values = load(x, here, left)
            store(x, here, left, values * cubes if scaling else values + cubes)


@loose_kernel()
def merge(
    lo: int,
    hi: int,
    lines: Aggregates,
    first: int,
    end: int,
    fine: Index,
    coarse: Array,
    moves: Array,
    words: Array,
    shares: Array,
    crossings: Array,
    coarse_moves: Array,
    coarse_words: Array,
) -> None:
    """The rates between cubes, as the means of their states' rates under these shares.

    crossings[m, a, b] is the coarse move that move m makes where its source's count has the parity
    a and its destination's has b. One past the last coarse move stands for none.
    """
    starts = fine.line_starts
    flows = np.zeros((len(coarse_moves) + 1, WIDTH), np.float32)
    zeros = splat(0)
    for line in range(lo, hi):
        length = coarse[line + 1] - coarse[line]
        for offset in range(0, length, HALF):
            for k in range(lines.first[line], lines.first[line + 1]):
                member = lines.members[k]
                here = starts[member] + 2 * offset
                left = starts[member + 1] - here if first <= member < end else 0
                weights = load(shares, here, left)
                for m in range(np.uint64(len(moves) if left > 0 else 0)):
                    move = moves[m]
                    flow = weights * rates_of(move, words, here, 0, left)
                    a = _parity(fine, member, move.source)
                    b = _parity(fine, member, move.dest)
                    if not move.along:
                        _add(flows, crossings[m, a, b], flow)
                        continue
                    _add(flows, crossings[m, a, b], _alternating(flow, zeros))
                    odd = crossings[m, 1, b] if move.along < 0 else crossings[m, a, 1]
                    _add(flows, odd, _alternating(zeros, flow))
            for m, move in enumerate(coarse_moves):
                multiples = _pair_sums(load(flows, m * WIDTH, WIDTH)) / splat(move.unit)
                place = move.word + coarse[line] + offset
                store(coarse_words, place, min(length - offset, HALF), multiples)
                store(flows, m * WIDTH, WIDTH, zeros)


@kernel_part
def _pair_sums(lanes: Lanes) -> Lanes:
    return _evens(lanes, lanes) + _odds(lanes, lanes)


@kernel_part
def _parity(index: Index, line: int, coordinate: int) -> np.uint64:
    """That of a count in the line's first state."""
    at_zero = coordinate == OUTSIDE or coordinate == index.line_counts.shape[1]
    return np.uint64(0 if at_zero else index.line_counts[line, np.uint64(coordinate)] & 1)


@kernel_part
def _add(flows: Array, row: int, lanes: Lanes) -> None:
    store(flows, row * WIDTH, WIDTH, load(flows, row * WIDTH, WIDTH) + lanes)
