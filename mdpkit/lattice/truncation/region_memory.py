"""What a region will cost in memory, known before anything is allocated."""

import math
from collections.abc import Callable

import numpy as np

from mdpkit.core.errors import TooLarge
from mdpkit.core.machine import gigabytes
from mdpkit.exact.bellman.stopping_rules import MOST_KEPT_STATES
from mdpkit.exact.linear.chain import MAX_ENTRIES
from mdpkit.exact.linear.gmres import most_steps
from mdpkit.lattice.events import OUTSIDE, Events
from mdpkit.lattice.truncation.region import Region

BISECTIONS = 40
FEWEST_STENCIL_STATES = 4000  # on fewer, the time goes to calls and not to states
SHORTEST_LINES = 2.5  # states on average; shorter ones leave the vectors nearly empty
STIFF = 300.0  # a ratio between two service rates
MOST_STATES = 2**32 - 1  # a batch numbers its targets in 32 bits


def slowest_if_stiff(events: Events) -> float:
    """The slowest service rate if the fastest is far above it, and otherwise infinity."""
    speeds = events.speeds[events.needs != OUTSIDE]
    slowest = float(speeds[speeds > 0].min(initial=math.inf))
    return slowest if speeds.max(initial=0) > STIFF * slowest else math.inf


def takes_stencils(events: Events, region: Region) -> bool:
    """Whether policies are evaluated with no matrix, in single precision, on cubes of states.

    Modes make no cubes, and those of a stiff model would straddle fast and slow moves. A single
    line is solved exactly by its stored chain.
    """
    if region.groups or region.size < FEWEST_STENCIL_STATES or np.count_nonzero(region.limits) < 2:
        return False
    return _line_length(region) >= SHORTEST_LINES and slowest_if_stiff(events) == math.inf


def solving_bytes(events: Events, region: Region, evaluating: bool = False) -> float:
    """The peak of a solve; infinite past the index limit."""
    if evaluating or not takes_stencils(events, region):
        return stored_bytes(events, region, evaluating)
    if region.size > MOST_STATES:
        return math.inf
    # An event makes at most two moves, and each has bits for its servers or its units.
    copies = np.append(events.crew, 1)[events.option] * events.peak_rates(region.limits)
    words = math.ceil(2 * np.log2(2 * copies / events.rate).sum() / 31)
    # The residual, five vectors of BiCGStab, the shares, and each line's cube.
    per_state = 8 + 20 + 4 + 4 * words + 8 / _line_length(region)
    if region.size <= MOST_KEPT_STATES:
        per_state += 8 + 2 * events.action_size
    # Between cubes there is a move into and out of each count, and one for each transfer.
    transfers = np.count_nonzero((events.source != OUTSIDE) & (events.dest != OUTSIDE))
    per_cube = 32 + 4 * (2 * events.coordinates + transfers)
    cubes = region.scaled(0.5).size
    on_all_levels = cubes / max(1 - cubes / region.size, 0.5)
    return solved_bytes(events, region) + region.size * per_state + on_all_levels * per_cube


def solved_bytes(events: Events, region: Region) -> float:
    """What is left after a solve: the values, the actions and the region's index."""
    return region.size * (8 + 2 * events.action_size + _index_bytes(events, region))


def stored_bytes(events: Events, region: Region, evaluating: bool = False) -> float:
    """The peak of a solve that stores each chain and a whole Krylov basis."""
    width = len(events.rate) if evaluating else events.width
    if region.size * max(width, 1) > MAX_ENTRIES:
        return math.inf
    per_state = 140 + 15 * width + 12 * most_steps(region.size) + 6 * events.action_size
    if evaluating or region.groups:
        per_state += 8 * (events.options + events.switch_count)
    if events.switch_count:  # their table, and the matrices that resolve them
        per_state += 40 * events.servers + 60 * width
    return region.size * (per_state + _index_bytes(events, region))


def steps_per_state(events: Events, region: Region) -> float:
    """The elementary steps of a backup, each of which takes about a nanosecond."""
    lookups = len(events.rate) * events.coordinates / _line_length(region)
    matching = events.servers * events.options if events.shared else 0
    return len(events.rate) + events.options + lookups + matching


def _index_bytes(events: Events, region: Region) -> float:
    """For each state. Short lines share little of the index's tree."""
    length = _line_length(region)
    return (2 * events.coordinates + 14 + 8 * events.coordinates / length) / length


def _line_length(region: Region) -> float:
    """The mean number of states in a line; with modes, only roughly."""
    if region.groups:
        return 1 + region.limits[-1] / (1 + len(region.groups[-1].holds))
    return region.size / region.lines


def largest_fitting(region: Region, need: Callable[[Region], float], memory: float) -> Region:
    """The largest scaled-down copy of the region that fits."""
    fits = 0.0
    too_large = 1.0
    for _ in range(BISECTIONS):
        middle = (fits + too_large) / 2
        if need(region.scaled(middle)) <= memory:
            fits = middle
        else:
            too_large = middle
    return region.scaled(fits)


def count_text(region: Region) -> str:
    if region.size >= region.countless:
        return f"over {region.countless:g}"
    return f"{region.size:,}" if region.size < 10**15 else f"{region.size:.2e}"


def check_fits(region: Region, need: Callable[[Region], float], memory: float) -> None:
    """Refuse a region that needs too many bytes, and name a cap that fits."""
    size = need(region)
    if size <= memory:
        return
    smaller = largest_fitting(region, need, memory)
    amount = f"about {gigabytes(size)}" if size < math.inf else "more than can be indexed"
    remedy = (
        f"Try {smaller.as_cap()} ({smaller.size:,} states)"
        if smaller != region.scaled(0)
        else "Try a cap on the total number of jobs"
    )
    raise TooLarge(
        f"{region.as_cap()}: {count_text(region)} states need {amount}, and "
        f"{gigabytes(memory)} of memory is available. {remedy}."
    )
