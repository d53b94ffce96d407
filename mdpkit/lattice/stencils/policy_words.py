"""A policy's rates as the words of `multigrid/stencil_rates.py`, for a lattice with no modes."""

from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array
from mdpkit.core.threads import kernel, lean_kernel
from mdpkit.lattice.actions import add_servers
from mdpkit.lattice.events import OUTSIDE, Events
from mdpkit.lattice.multigrid.stencil_rates import RESTART, pack_moves
from mdpkit.lattice.simd import fill_row
from mdpkit.lattice.stencils.boundary import Boundary
from mdpkit.lattice.stencils.expansion import (
    Expansion,
    Runs,
    find_targets,
    first_leaving,
    list_runs,
    list_states,
    new_expansion,
)
from mdpkit.lattice.stencils.stencil import BATCH
from mdpkit.lattice.truncation.region import Index, Region

NO_MOVE = -1
INSIDE, LEAVING = 0, 1


class EventMoves(NamedTuple):
    """The move that each event makes, or NO_MOVE where the state stays."""

    moves: Array
    inside: Array  # [events]: where its target is in the region
    leaving: Array  # and where it is not
    can_leave: Array  # [events]: whether that is so anywhere

    @classmethod
    def of(cls, events: Events, region: Region, restart: bool, clock: float) -> "EventMoves":
        """Their rates are divided by the clock."""
        most = np.append(events.crew, 1)[events.option] * events.peak_rates(region.limits)
        table = np.full((2, len(events.rate)), NO_MOVE)
        can_leave = np.zeros(len(events.rate), bool)
        ends: list[tuple[int, int]] = []
        made_by = []
        for e, (source, dest) in enumerate(zip(events.source, events.dest, strict=True)):
            if source == dest:
                continue
            outcomes = [(source, dest)]
            can_leave[e] = _can_leave(events, region, source, dest)
            if can_leave[e] and (restart or source != OUTSIDE):
                outcomes.append(RESTART if restart else (source, OUTSIDE))
            table[: len(outcomes), e] = len(ends) + np.arange(len(outcomes))
            ends += outcomes
            made_by += [e] * len(outcomes)
        units = events.rate[made_by]
        multiples = np.rint(most[made_by] / units).tolist()
        moves = pack_moves(
            ends, (units / clock).tolist(), multiples, events.coordinates, region.size
        )
        return cls(moves, table[0], table[1], can_leave)


def _can_leave(events: Events, region: Region, source: int, dest: int) -> bool:
    """Whether a unit that goes from this count to that one can take a state out of the region."""
    if dest == OUTSIDE:
        return False
    freed = 0 if source == OUTSIDE else region.weights[source]
    limit = region.limits[dest]
    fits_at_limit = freed + region.weights[dest] * limit <= region.total
    return bool(region.weights[dest] > freed or (fits_at_limit and limit < events.capacity[dest]))


@kernel()
def fill_words(
    lo: int,
    hi: int,
    events: Events,
    index: Index,
    boundary: Boundary,
    made: EventMoves,
    actions: Array,
    words: Array,
) -> None:
    """Add the moves under `actions` to the words of the states lo to hi, which start at 0."""
    batch = new_expansion(events, min(BATCH, hi - lo))
    servers = np.empty(BATCH, np.int32)
    copies = np.empty((2, BATCH), np.int32)
    for begin in range(lo, hi, BATCH):
        end = min(begin + BATCH, hi)
        list_states(begin, end, index, batch)
        for e in range(len(events.rate)):
            _count_servers(events, e, batch, actions[begin:end], servers)
            count = list_runs(events, e, end - begin, batch)
            if made.can_leave[e]:
                find_targets(events, e, count, index.children, batch)
            _mark_runs(events, e, count, batch.runs, made.can_leave[e], copies)
            size = end - begin
            _add(made.moves, made.inside[e], copies[INSIDE, :size], servers, words, begin)
            _add(made.moves, made.leaving[e], copies[LEAVING, :size], servers, words, begin)


@lean_kernel
def _mark_runs(
    events: Events, e: int, count: int, runs: Runs, can_leave: bool, copies: Array
) -> None:
    """The event's copies for each server, by whether they stay in the region, and by state."""
    counts_copies = events.parallel[e] > 1 and not events.impatient[e]
    fill_row(copies, INSIDE, 0, BATCH, 0, 0)
    fill_row(copies, LEAVING, 0, BATCH, 0, 0)
    for r in range(count):
        if events.dest[e] != OUTSIDE and not runs.entering[r]:
            continue  # it finds no room, and is lost
        many = round(runs.rates[r] / events.rate[e]) if counts_copies else 1
        leaving = first_leaving(runs, r) if can_leave else runs.ends[r]
        fill_row(copies, INSIDE, runs.begins[r], leaving, many, 0)
        fill_row(copies, LEAVING, leaving, runs.ends[r], many, 0)


@lean_kernel
def _count_servers(
    events: Events, e: int, batch: Expansion, actions: Array, servers: Array
) -> None:
    """The servers that make event e happen, or for an impatient one, the units that wait."""
    source = events.source[e]
    option = events.option[e]
    if events.impatient[e]:
        for b in range(len(actions)):
            servers[b] = batch.states[source, b]
        for o in range(len(events.needs)):
            if events.needs[o] == source:
                add_servers(events.first, events.crew, actions, o, -1, servers)
        return
    is_always = option == len(events.needs)
    for b in range(len(actions)):
        servers[b] = is_always
    if not is_always:
        add_servers(events.first, events.crew, actions, option, 1, servers)


@lean_kernel
def _add(moves: Array, m: int, copies: Array, servers: Array, words: Array, begin: int) -> None:
    if m != NO_MOVE:
        move = moves[m]
        one = move.bits & -move.bits
        own = words[move.word // words.shape[1], begin:]
        for b in range(len(copies)):
            own[b] += one * copies[b] * servers[b]
