"""The kernels of A = shift + L for a chain of `stencil_rates.py`. Each takes a range of lines.

A *plane* is a run of lines that differ only in the last coordinate that they fix. A move takes a
plane to one other, so the region's tree is asked once for each plane, and not for each line.
"""

import numpy as np

from mdpkit.core.arrays import Array
from mdpkit.core.threads import kernel_part, loose_kernel
from mdpkit.lattice.multigrid.stencil_rates import Move, rates_of
from mdpkit.lattice.simd import WIDTH, Lanes, load, load_where, shuffle, splat, store
from mdpkit.lattice.truncation.region import Index, children_of

# Each lane takes the one that is 1, 2, 4 or 8 before it, or else the second vector's.
_by_1, _by_2, _by_4, _by_8 = (
    shuffle([lane - gap if lane >= gap else WIDTH for lane in range(WIDTH)]) for gap in (1, 2, 4, 8)
)
_reversed = shuffle(range(WIDTH - 1, -1, -1))
_last = shuffle([WIDTH - 1] * WIDTH)


@loose_kernel()
def sweep(
    lo: int,
    hi: int,
    index: Index,
    moves: Array,
    words: Array,
    shift: float,
    adjoint: bool,
    rising: bool,
    rhs: Array,
    gain: float,
    old: Array,
    new: Array,
) -> None:
    """One Gauss-Seidel sweep on A x + gain = rhs, or on x A = rhs, from `old` into `new`.

    States outside the range keep their old values, so the result does not depend on other threads.
    The adjoint lets what restarts vanish, since it only has to give rough weights.
    """
    starts = index.line_starts
    moves = moves.copy()
    paths = np.zeros((index.line_counts.shape[1], len(moves)), np.int64)
    sign = -1 if adjoint else 1
    behind = -sign if rising else sign
    at_first = splat(0 if adjoint else old[0])
    plane = -1
    for count in range(hi - lo):
        line = lo + count if rising else hi - 1 - count
        plane = _enter_plane(index, moves, sign, line, plane, paths)
        first_done = lo if rising else line + 1
        start, length = _extent(starts, line)
        chunks = (length + WIDTH - 1) // WIDTH
        carried = splat(0)
        for chunk in range(chunks):
            offset = WIDTH * (chunk if rising else chunks - 1 - chunk)
            here = start + offset
            end = length - offset
            total = load(rhs, here, end) - splat(gain)
            diagonal = splat(shift)
            coupling = splat(0)  # to the state that comes just before, in this line
            for m in range(np.uint64(len(moves))):
                move = moves[m]
                rates = rates_of(move, words, here, 0, end)
                diagonal += rates
                if move.restarts:
                    total += rates * at_first
                    continue
                other = line + move.gap
                step = offset + sign * move.along
                there = _start_of(starts, other) + step
                if adjoint:
                    rates = _rates_from(starts, move, words, other, step)
                if move.in_line == behind:
                    coupling += rates
                    continue
                is_done = np.uint64(other - first_done) < np.uint64(count)
                total += rates * load_where(new if is_done else old, there, rates)
            inverse = splat(1) / diagonal
            total *= inverse
            coupling *= inverse
            if rising:
                values = _recurrence(total, coupling, carried)
                carried = _last(values, values)
            else:
                values = _recurrence(_flipped(total), _flipped(coupling), carried)
                carried = _last(values, values)
                values = _flipped(values)
            store(new, here, end, values)


@loose_kernel()
def residual(
    lo: int,
    hi: int,
    index: Index,
    moves: Array,
    words: Array,
    shift: float,
    rhs: Array,
    gain: float,
    x: Array,
    out: Array,
) -> None:
    """out = rhs - A x - gain."""
    starts = index.line_starts
    moves = moves.copy()
    paths = np.zeros((index.line_counts.shape[1], len(moves)), np.int64)
    at_first = splat(x[0])
    plane = -1
    for line in range(lo, hi):
        plane = _enter_plane(index, moves, 1, line, plane, paths)
        start, length = _extent(starts, line)
        for offset in range(0, length, WIDTH):
            here = start + offset
            end = length - offset
            values = load(x, here, end)
            total = load(rhs, here, end) - splat(gain) - splat(shift) * values
            for m in range(np.uint64(len(moves))):
                move = moves[m]
                rates = rates_of(move, words, here, 0, end)
                there = _start_of(starts, line + move.gap) + offset + move.along
                targets = at_first if move.restarts else load_where(x, there, rates)
                total += rates * (targets - values)
            store(out, here, end, total)


@kernel_part
def _enter_plane(index: Index, moves: Array, sign: int, line: int, last: int, paths: Array) -> int:
    """The first line of this line's plane. Unless that is `last`, the moves learn their planes.

    With a sign of -1 they are followed backwards. paths[j, m] is the node of the tree that move m
    reaches by the first j coordinates, or -1. Most of it is the same as for the last plane.
    """
    children = index.children
    counts = index.line_counts
    across = len(paths) - 1
    plane = line - counts[np.uint64(line), across]
    if plane == last:
        return last
    same = 0
    while last >= 0 and counts[np.uint64(plane), same] == counts[np.uint64(last), same]:
        same += 1
    for j in range(same, across):
        for m in range(np.uint64(len(moves))):
            first, count = children_of(children, paths[np.uint64(j), m])
            value = counts[np.uint64(plane), np.uint64(j)] + sign * _change(moves[m], j)
            paths[np.uint64(j + 1), m] = first + value if 0 <= value < count else -1
    before_lines = len(children) - 1 - len(counts)  # the nodes that are above the lines
    for m in range(np.uint64(len(moves))):
        move = moves[m]
        first, count = children_of(children, paths[np.uint64(across), m])
        move.first_line = first - before_lines
        move.end_line = move.first_line + count
        move.gap = move.first_line - plane + sign * _change(move, across)
    return int(plane)


@kernel_part
def _change(move: Move, coordinate: int) -> int:
    return int(move.dest == coordinate) - int(move.source == coordinate)


@kernel_part
def _extent(starts: Array, line: int) -> tuple[int, int]:
    """The line's first state, and its length."""
    start = starts[np.uint64(line)]
    return start, starts[np.uint64(line + 1)] - start


@kernel_part
def _start_of(starts: Array, line: int) -> int:
    """The first state of a line that need not exist."""
    return int(starts[min(np.uint64(line), np.uint64(len(starts) - 1))])


@kernel_part
def _rates_from(starts: Array, move: Move, words: Array, line: int, place: int) -> Lanes:
    """The move's rates from this place on in a line. Neither of them need exist."""
    if not move.first_line <= line < move.end_line:
        return splat(0)
    start, length = _extent(starts, line)
    return rates_of(move, words, start + place, -place, length - place)


@kernel_part
def _recurrence(constants: Lanes, factors: Lanes, before: Lanes) -> Lanes:
    """x[lane] = constants[lane] + factors[lane] * x[lane - 1], by recursive doubling."""
    zeros = splat(0)
    ones = splat(1)
    constants += factors * _by_1(constants, zeros)
    factors *= _by_1(factors, ones)
    constants += factors * _by_2(constants, zeros)
    factors *= _by_2(factors, ones)
    constants += factors * _by_4(constants, zeros)
    factors *= _by_4(factors, ones)
    constants += factors * _by_8(constants, zeros)
    factors *= _by_8(factors, ones)
    return constants + factors * before


@kernel_part
def _flipped(lanes: Lanes) -> Lanes:
    return _reversed(lanes, lanes)
