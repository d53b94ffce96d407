"""Between regions of different sizes: aggregates, the coarse model, and prolongation.

They are for lattices with no modes.
"""

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import kernel, kernel_part, run_blocks, split
from mdpkit.exact.linear.aggregation import SHRINKAGE, Aggregates
from mdpkit.exact.linear.multigrid import DENSE_STATES
from mdpkit.lattice.events import UNLIMITED, Events
from mdpkit.lattice.modes import NONE
from mdpkit.lattice.truncation.region import Index, Region, find_line, find_state


def lattice_aggregates(region: Region) -> list[Aggregates]:
    """Nested partitions into cubes of the counts, until few states are left."""
    levels = []
    while region.size > DENSE_STATES:
        side, coarse = coarser(region)
        labels = np.empty(region.size, np.uint32)
        _label(region.index, coarse.index, side, labels)
        levels.append(Aggregates.of(labels))
        region = coarse
    return levels


def coarser(region: Region) -> tuple[int, Region]:
    """The side of the cubes, and the region of them. It is 2, unless that merges too few states."""
    enough = max(region.size / SHRINKAGE, 1)
    side = 2
    while region.scaled(1 / side).size > enough:
        side *= 2
    return side, region.scaled(1 / side)


def halved(events: Events) -> Events:
    """The model in which each unit stands for two, and time runs twice as fast."""
    capacity = np.where(events.finite, np.maximum(events.capacity // 2, 1), events.capacity)
    bounded = events.parallel < UNLIMITED
    parallel = np.where(bounded, (events.parallel + 1) // 2, UNLIMITED)
    speedup = np.where(bounded, events.parallel / parallel, 2.0)
    crew = (events.crew + 1) // 2
    merged = events.crew / crew  # the servers that one stands for
    speedup *= np.append(merged, 1.0)[events.option]
    return events._replace(
        crew=crew,
        running=events.running * merged / 2,
        square=2 * events.square,
        capacity=capacity,
        parallel=parallel,
        rate=events.rate * speedup,
        cost=events.cost / 2,
        loss=events.loss / 2,
    )


def prolong(h: Floats, small: Region, large: Region) -> Floats:
    """4 h(x / 2) on a region twice as long, by linear interpolation in the counts.

    That is how relative values scale in a network's fluid limit, which also carries the
    switching curves, and the tricks played at the cap, to their new places.

    The interpolation is on Freudenthal's simplices, in the partial sums of the counts under the
    total. It is continuous, and no simplex straddles a face of the region. That matters in many
    dimensions, where most states are near a face.
    """
    out = np.empty(large.size)
    blocks = split(len(large.index.line_counts), large.size * len(large.limits))
    prolong_lines(blocks, h, small, large, out)
    return out


def prolong_lines(blocks: list[int], h: Floats, small: Region, large: Region, out: Floats) -> None:
    """`prolong` into `out`, on the large region's lines from the first block to the last."""
    ratios = np.array(small.limits) / np.maximum(large.limits, 1)
    pooled = np.flatnonzero(large.weights)
    if small.total and large.total:
        ratios[pooled] = np.minimum(ratios[pooled], small.total / large.total)
    following = np.full(len(ratios), NONE)
    following[pooled[:-1]] = pooled[1:]
    uneven = max(*large.weights, *small.weights) > 1 or small.weights != large.weights
    tree = small.index.children
    # Rounding must not carry a point on a face beyond it.
    ratios *= 1 - 1e-12
    run_blocks(_prolong, blocks, tree, large.index, ratios, following, uneven, h, out)


@kernel()
def _label(fine: Index, coarse: Index, side: int, labels: Array) -> None:
    point = np.zeros(fine.line_counts.shape[1] + 1, np.int64)
    for line in range(len(fine.line_counts)):
        for j in range(len(point) - 1):
            point[j] = fine.line_counts[line, j] // side
        first = fine.line_starts[line]
        first_label = find_line(coarse.children, point)[0]
        for place in range(fine.line_starts[line + 1] - first):
            labels[first + place] = first_label + place // side


@kernel()
def _prolong(
    lo: int,
    hi: int,
    small: Array,
    large: Index,
    ratios: Floats,
    following: Array,
    uneven: bool,
    h: Floats,
    out: Floats,
) -> None:
    """`following` has the next count in each one's partial sums."""
    last = len(ratios) - 1
    fractions = np.zeros(len(ratios) + 1)  # NONE indexes the last entry
    corner = np.zeros(len(ratios) + 1, np.int64)
    point = corner[:-1]
    for line in range(lo, hi):
        start = large.line_starts[line]
        for place in range(large.line_starts[line + 1] - start):
            fractions[:] = 0.0
            for j in range(len(ratios)):
                count = large.line_counts[line, j] if j < last else place
                wanted = fractions[j] + ratios[j] * count
                corner[j] = wanted
                fractions[j] = fractions[following[j]] = wanted - corner[j]
            while uneven and find_state(small, point) < 0:
                corner[point.argmax()] -= 1
            out[start + place] = 4 * _interpolated(small, following, fractions, corner, point, h)


@kernel_part
def _interpolated(
    small: Array, following: Array, fractions: Floats, corner: Array, point: Array, h: Floats
) -> float:
    """Walk the simplex from its least corner, raising the sums in the order of their fractions."""
    value = 0.0
    at_corner = 0.0
    left = 1.0
    while left > 0:
        raised = len(following) - 1
        for j in range(len(following) - 2, -1, -1):
            raised = j if fractions[j] > fractions[raised] else raised
        # With unequal weights a corner may lie outside, and the one before then stands for it.
        number = find_state(small, point)
        at_corner = h[number] if number >= 0 else at_corner
        value += (left - fractions[raised]) * at_corner
        left = fractions[raised]
        fractions[raised] = 0.0
        corner[raised] += 1
        corner[following[raised]] -= 1
    return value
