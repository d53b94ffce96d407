"""A sparse chain's linear system, solved by eliminating its states with no subtraction.

The system is leak_i x_i + sum_j w_ij (x_i - x_j) = b_i. As in `state_reduction.py`, each move into
an eliminated state is sent on to where that state leads. Each round takes many states at once: ones
with few links, of which no two are neighbours. Lines, trees, rings and nearly deterministic chains
then shrink by a fixed share in every round, however their states are numbered. States that lie
before every cycle go first, in topological order, since they make no new link.
"""

from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import loose_kernel, loose_part

# How an elimination ends. A trap is a set of states that has no leak and no way out.
FACTORED, TOO_DENSE, TRAPPED = range(3)
# What a state is in one round.
FREE, NEIGHBOUR, CHOSEN = range(3)
# A state may be chosen if it makes no more new links than this, or than so many times the usual.
FEW_LINKS = 4
USUAL = 1.3
# A chain has grown when it has so many times its links, and more than this many.
MOST_GROWTH = 1.25
SMALL_LINKS = 100_000


class Steps(NamedTuple):
    """Step k adds weights[k] times entry sources[k] of a vector to its entry targets[k]."""

    targets: Array
    sources: Array
    weights: Floats


class Factors(NamedTuple):
    outcome: int  # unless it is `FACTORED`, the rest solves nothing
    work: int  # the links that were read or written
    pivots: Floats
    inward: Steps  # the moves into each state when it was eliminated
    onward: Steps  # and those out of it


@loose_kernel()
def eliminate(
    rows: Array, columns: Array, rates: Floats, leaks: Floats, most_work: int, shrinking: bool
) -> Factors:
    """The first three are the fields of a `Chain`.

    It gives up once it foresees `most_work`. If the chain must be `shrinking`, it also gives up as
    soon as a large one would grow, which shows long before.
    """
    size = len(rows)
    rows = rows.copy()
    leaks = leaks.copy()
    pivots = np.empty(size)
    roles = np.zeros(size, np.uint8)
    places = np.zeros(size, np.uint32)
    entering = np.zeros(size, np.uint32)
    links = 0
    for state in range(size):
        for e in range(rows[state, 0], rows[state, 2]):
            entering[columns[e]] += 1
            links += 1
    inward = spare = written = _no_steps(0)  # the last two take turns to hold the rows
    onward = _no_steps(links)
    most_links = max(MOST_GROWTH * links, SMALL_LINKS) if shrinking else np.inf
    left = np.empty(size, np.uint32)
    onward_count = _peel(rows, columns, rates, leaks, entering, pivots, onward, left)
    if onward_count < 0:
        return Factors(TRAPPED, 0, pivots, inward, onward)
    left = np.flatnonzero(entering).astype(np.uint32)
    links -= onward_count
    work = onward_count
    inward_count = 0
    outcome = FACTORED
    while len(left):
        chosen, new_links, old_links = _choose(left, rows, columns, entering, roles)
        work += len(left) + links + new_links
        foreseen = work + (links + new_links) * len(left) // (2 * chosen)
        if foreseen > most_work or links + new_links - old_links > most_links:
            outcome = TOO_DENSE
            break
        inward = _with_room(inward, inward_count, links)
        onward = _with_room(onward, onward_count, links)
        onward_count = _pivot(
            left, rows, columns, rates, leaks, roles, entering, pivots, onward, onward_count
        )
        if onward_count < 0:
            outcome = TRAPPED
            break
        old = (columns, rates)
        if len(spare.weights) < links + new_links:
            spare = _no_steps(2 * (links + new_links))
        columns, rates = spare.targets, spare.weights
        spare, written = written, spare
        links, inward_count = _bypass(
            left, rows, old, columns, rates, leaks, roles, entering, pivots, places,
            inward, inward_count,
        )  # fmt: skip
        left = _unchosen(left, roles)
    return Factors(
        outcome, work, pivots, _first(inward, inward_count), _first(onward, onward_count)
    )


@loose_kernel()
def substitute(factors: Factors, rhs: Floats) -> Floats:
    """The solution x."""
    inward = factors.inward
    onward = factors.onward
    return _substitute(inward, factors.pivots, onward, rhs)


@loose_kernel()
def substitute_adjoint(factors: Factors, rhs: Floats) -> Floats:
    """The solution of the transposed system."""
    inward = Steps(factors.onward.sources, factors.onward.targets, factors.onward.weights)
    onward = Steps(factors.inward.sources, factors.inward.targets, factors.inward.weights)
    return _substitute(inward, factors.pivots, onward, rhs)


@loose_kernel()
def _substitute(inward: Steps, pivots: Floats, onward: Steps, rhs: Floats) -> Floats:
    x = rhs.copy()
    for k in range(len(inward.weights)):
        x[inward.targets[k]] += inward.weights[k] * x[inward.sources[k]]
    for state in range(len(x)):
        x[state] /= pivots[state]
    for k in range(len(onward.weights) - 1, -1, -1):
        x[onward.targets[k]] += onward.weights[k] * x[onward.sources[k]]
    return x


@loose_part
def _peel(
    rows: Array,
    columns: Array,
    rates: Floats,
    leaks: Floats,
    entering: Array,
    pivots: Floats,
    onward: Steps,
    queue: Array,
) -> int:
    """Eliminate states that none enters, until none is left. Returns what `_pivot_on` does."""
    head = tail = count = 0
    for state in range(len(rows)):
        queue[tail] = state
        tail += entering[state] == 0
    while head < tail and count >= 0:
        state = queue[head]
        head += 1
        count = _pivot_on(state, rows, columns, rates, leaks, pivots, onward, count)
        for e in range(rows[state, 0], rows[state, 2]):
            entering[columns[e]] -= 1
            queue[tail] = columns[e]  # which has room, since that state is not in it yet
            tail += entering[columns[e]] == 0
    return count


@loose_part
def _choose(
    left: Array, rows: Array, columns: Array, entering: Array, roles: Array
) -> tuple[int, int, int]:
    """Set the roles. Returns how many are chosen, and the links that this makes and ends."""
    links = 0
    for state in left:
        links += entering[state]
    most = max(USUAL * (links / len(left)) ** 2, FEW_LINKS)
    chosen = new_links = old_links = 0
    for state in left:
        begin = rows[state, 0]
        end = rows[state, 2]
        made = int(np.int64(entering[state]) * np.int64(end - begin))
        if roles[state] != FREE or made > most:
            continue
        apart = True
        for e in range(begin, end):
            apart &= roles[columns[e]] != CHOSEN
        if apart:
            for e in range(begin, end):
                roles[columns[e]] = NEIGHBOUR
            roles[state] = CHOSEN
            chosen += 1
            new_links += made
            old_links += int(np.int64(entering[state] + end - begin))
    return chosen, new_links, old_links


@loose_part
def _pivot(
    left: Array,
    rows: Array,
    columns: Array,
    rates: Floats,
    leaks: Floats,
    roles: Array,
    entering: Array,
    pivots: Floats,
    onward: Steps,
    count: int,
) -> int:
    """Record the chosen states' rows. Returns what `_pivot_on` does."""
    for state in left:
        entering[state] = 0
        if roles[state] == CHOSEN and count >= 0:
            count = _pivot_on(state, rows, columns, rates, leaks, pivots, onward, count)
    return count


@loose_part
def _pivot_on(
    state: int,
    rows: Array,
    columns: Array,
    rates: Floats,
    leaks: Floats,
    pivots: Floats,
    onward: Steps,
    count: int,
) -> int:
    """Record the state's row. Returns the new count of steps, or -1 at a trap."""
    pivot = leaks[state]
    for e in range(rows[state, 0], rows[state, 2]):
        pivot += rates[e]
    if pivot == 0:
        return -1
    pivots[state] = pivot
    for e in range(rows[state, 0], rows[state, 2]):
        _record(onward, count, state, columns[e], rates[e] / pivot)
        count += 1
    return count


@loose_part
def _bypass(
    left: Array,
    rows: Array,
    old: tuple[Array, Floats],
    columns: Array,
    rates: Floats,
    leaks: Floats,
    roles: Array,
    entering: Array,
    pivots: Floats,
    places: Array,
    inward: Steps,
    count: int,
) -> tuple[int, int]:
    """Write the other states' rows anew. Returns the counts of their links, and of the steps."""
    old_columns, old_rates = old
    end = 0
    for state in left:
        if roles[state] == CHOSEN:
            continue
        begin = end
        for e in range(rows[state, 0], rows[state, 2]):
            via = old_columns[e]
            if roles[via] != CHOSEN:
                end = _link(via, old_rates[e], begin, end, columns, rates, places, entering)
                continue
            share = old_rates[e] / pivots[via]
            _record(inward, count, state, via, share)
            count += 1
            leaks[state] += share * leaks[via]
            for f in range(rows[via, 0], rows[via, 2]):
                target = old_columns[f]
                if target != state:
                    rate = share * old_rates[f]
                    end = _link(target, rate, begin, end, columns, rates, places, entering)
        rows[state, 0] = begin
        rows[state, 2] = end
    return end, count


@loose_part
def _link(
    target: int,
    rate: float,
    begin: int,
    end: int,
    columns: Array,
    rates: Floats,
    places: Array,
    entering: Array,
) -> int:
    """Add to the row that lies from `begin` to `end`, and return its new end."""
    place = places[target]  # which may be left over from another row
    if begin <= place < end and columns[place] == target:
        rates[place] += rate
        return end
    places[target] = end
    columns[np.uint64(end)] = target
    rates[np.uint64(end)] = rate
    entering[target] += 1
    return end + 1


@loose_kernel()
def _unchosen(left: Array, roles: Array) -> Array:
    count = 0
    for state in left:
        left[count] = state
        count += roles[state] != CHOSEN
        roles[state] = FREE
    return left[:count]


@loose_part
def _record(steps: Steps, count: int, target: int, source: int, weight: float) -> None:
    place = np.uint64(count)
    steps.targets[place] = target
    steps.sources[place] = source
    steps.weights[place] = weight


@loose_kernel()
def _no_steps(room: int) -> Steps:
    return Steps(np.empty(room, np.uint32), np.empty(room, np.uint32), np.empty(room))


@loose_kernel()
def _with_room(steps: Steps, count: int, more: int) -> Steps:
    if count + more <= len(steps.weights):
        return steps
    larger = _no_steps(2 * (count + more))
    for k in range(count):
        _record(larger, k, steps.targets[k], steps.sources[k], steps.weights[k])
    return larger


@loose_kernel()
def _first(steps: Steps, count: int) -> Steps:
    return Steps(steps.targets[:count], steps.sources[:count], steps.weights[:count])
