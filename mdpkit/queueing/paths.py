"""Many independent paths of the uniformized network, advanced side by side.

Each step draws one uniform number for each path. Every decision owns a fixed slice of its range,
so two policies with one seed see the same arrivals and the same chances to finish a service.
A *dense* run gives that up to skip the ticks at which nothing happens: it draws among the events
that are switched on, and counts each step for the time that it takes on average.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import kernel, run_blocks, split
from mdpkit.queueing.events import UNLIMITED, Events
from mdpkit.queueing.perceptron import Layers, PerceptronPolicy, perceptron_effort, workspace
from mdpkit.queueing.policy import NetworkPolicy
from mdpkit.queueing.rules import Rule, Scores, rule_effort

LANES = 128  # paths that one thread advances together, in vector registers
LONGEST_CALL = 50_000  # steps between two chances to be interrupted
# The rows of a tally. The last two describe the cycle that is under way.
COST, MOVES, CYCLE_SUMS, SKIPPED, CYCLE_COST, CYCLE_LENGTH = 0, 1, slice(2, 8), 8, 9, 10
PLAIN, CYCLES, DENSE = range(3)


def slices(events: Events) -> Floats:
    """Where each option's events start in the range from 0 to the clock rate."""
    rates = events.by_option(events.rate)
    widths = np.maximum.reduceat(rates[:-1], events.first[:-1])
    return np.append((rates[-1] + np.cumsum(widths) - widths)[events.owner()], 0.0)


class Paths:
    def __init__(
        self, events: Events, policy: NetworkPolicy, count: int, seed: int, mode: int = PLAIN
    ) -> None:
        groups = -(-count // LANES)
        lanes = -(-count // groups)
        self.events, self.policy, self.mode, self.steps = events, policy, mode, 0
        self.clock, self.starts = events.most(events.rate) or 1.0, slices(events)
        self.jobs = np.zeros((groups, events.classes, lanes))
        self.tally = np.zeros((groups, CYCLE_LENGTH + 1, lanes))
        self.streams = [
            np.random.Generator(np.random.SFC64(child))
            for child in np.random.SeedSequence(seed).spawn(groups)
        ]
        neural = isinstance(policy, PerceptronPolicy)
        self.compiled = neural or (isinstance(policy, Rule) and policy.compiled)
        if neural and events.shared and mode == DENSE:
            self.mode = PLAIN  # its actions are drawn, and a draw holds for one tick only

    def states(self) -> Array:
        return self.jobs.transpose(0, 2, 1).reshape(-1, self.events.classes).astype(np.int64)

    def place(self, states: Array) -> None:
        self.jobs[:] = states.reshape(len(self.jobs), -1, self.events.classes).transpose(0, 2, 1)

    def read(self, row: int) -> Floats:
        return self.tally[:, row].flatten()

    def ticks(self) -> Floats:
        """Each path's time so far, in ticks of the clock."""
        return self.steps + self.read(SKIPPED)

    def advance(self, steps: int, fade: float = 1.0, burst: Floats | None = None) -> None:
        """Add `steps` cost rates to the tally, each weighted by fade^step.

        With `burst`, draws come from that range alone: it forces the events that lie there.
        """
        weight = fade**self.steps
        span = np.array([0.0, self.clock]) if burst is None else burst
        for done in range(0, steps, LONGEST_CALL if self.compiled else 1):
            if self.compiled:
                count = min(LONGEST_CALL, steps - done)
                self._run(np.array([count]), weight, fade, span)
            else:
                count = 1
                self._step(self.policy.effort(self.states()), weight, span)
            weight *= fade**count
        self.steps += steps

    def sample(self, steps: int, every: int, visit: Callable[[Array], None]) -> None:
        """Advance, and show `visit` the states [times, paths, classes] at every so many steps."""
        held: list[Array] = []
        for done in range(0, steps, every):
            held.append(self.states())
            self.advance(min(every, steps - done))
            if len(held) == 32 or done + every >= steps:
                visit(np.array(held))
                held.clear()

    def trail(self, strides: Array) -> Array:
        """Advance a compiled policy by each stride; the states [strides, paths, classes] before."""
        seen = self._run(strides, 1.0, 1.0, np.array([0.0, self.clock]))
        self.steps += int(strides.sum())
        return seen.transpose(1, 0, 3, 2).reshape(len(strides), -1, self.events.classes)

    def _run(self, strides: Array, weight: float, fade: float, span: Floats) -> Array:
        policy: Any = self.policy
        scores, layers = getattr(policy, "scores", None), getattr(policy, "layers", None)
        seen = np.empty((len(self.jobs), len(strides), *self.jobs.shape[1:]), np.int64)

        def run(lo: int, hi: int) -> None:
            for group in range(lo, hi):
                _run(
                    self.events, scores, layers, self.starts, self.clock, span,
                    self.streams[group], strides, weight, fade, self.mode, self.jobs[group],
                    self.tally[group], seen[group],
                )  # fmt: skip

        run_blocks(run, split(len(self.streams), strides.sum() * self.jobs.size))
        return seen

    def _step(self, effort: Floats, weight: float, span: Floats) -> None:
        lanes = self.jobs.shape[2]
        padded, spare = np.ones((self.events.options + 1, lanes)), np.empty((3, lanes))
        for group, stream in enumerate(self.streams):
            padded[:-1] = effort[group * lanes : (group + 1) * lanes].T
            spare[0] = span[0] + (span[1] - span[0]) * stream.random(lanes)
            move(
                self.events, self.starts, self.clock, padded, weight, self.mode,
                self.jobs[group], self.tally[group], spare,
            )  # fmt: skip


@kernel()
def _run(
    events: Events, scores: Scores | None, layers: Layers | None, starts: Floats, clock: float,
    span: Floats, stream: np.random.Generator, strides: Array, weight: float, fade: float,
    mode: int, jobs: Floats, tally: Floats, seen: Array,
) -> None:  # fmt: skip
    """For a rule's `scores` or a perceptron's `layers`. Numba drops the branches of the other."""
    lanes, low, width = jobs.shape[1], span[0], span[1] - span[0]
    effort, spare = np.ones((len(events.needs) + 1, lanes)), np.empty((len(jobs) + 3, lanes))
    if layers is not None:
        work = workspace(layers, lanes)
    for mark in range(len(strides)):
        for j in range(len(jobs)):
            for b in range(lanes):
                seen[mark, j, b] = jobs[j, b]
        for _ in range(strides[mark]):
            if scores is not None:
                rule_effort(events, scores, jobs, effort, spare)
            if layers is not None:
                perceptron_effort(events, layers, jobs, work, stream, effort, spare)
            for b in range(lanes):
                spare[0, b] = low + width * stream.random()
            move(events, starts, clock, effort, weight, mode, jobs, tally, spare)
            weight *= fade


@kernel()
def move(
    events: Events, starts: Floats, clock: float, effort: Floats, weight: float, mode: int,
    jobs: Floats, tally: Floats, spare: Floats,
) -> None:  # fmt: skip
    """One step of every lane. spare[0] holds the draws; effort's last row is all 1."""
    option, rate, source, dest = events.option, events.rate, events.source, events.dest
    holding, capacity, loss = events.holding, events.capacity, events.loss
    lanes, draws, costs, left, moves = jobs.shape[1], spare[0], spare[1], spare[2], tally[MOVES]
    for b in range(lanes):
        costs[b] = 0.0
    for j in range(len(jobs)):
        price, queue = holding[j], jobs[j]
        for b in range(lanes):
            costs[b] += price * queue[b]
    start = np.nan
    if mode == DENSE:
        for b in range(lanes):
            left[b] = 0.0
        for e in range(len(rate)):
            share, speed = effort[option[e]], rate[e] / clock
            for b in range(lanes):
                left[b] += speed * share[b]
        skipped = tally[SKIPPED]
        for b in range(lanes):
            ticks = 1 / left[b] if left[b] > 0 else 1.0
            costs[b], skipped[b], left[b] = (
                costs[b] * ticks,
                skipped[b] + ticks - 1,
                draws[b] * left[b],
            )
    for e in range(len(rate)):
        o, speed, j, k = option[e], rate[e], source[e], dest[e]
        if mode != DENSE and (starts[o] != start or (o == len(starts) - 1 and option[e - 1] != o)):
            start = starts[o]
            for b in range(lanes):
                left[b] = draws[b] - start
        # The event happens where it uses up what is left of the draw.
        share, origin, target = effort[o], jobs[j], jobs[k]
        if k >= 0 and capacity[k] < UNLIMITED:
            out, toll, most = 1.0 * (j >= 0), clock * loss[k] * (j < 0), float(capacity[k])
            for b in range(lanes):
                hit = _hit(left, b, speed * share[b])
                moved = hit if target[b] < most else 0.0
                costs[b] += toll * (hit - moved)
                origin[b] -= out * moved
                target[b] += moved
                moves[b] += moved
        elif j >= 0 and k >= 0:
            for b in range(lanes):
                moved = _hit(left, b, speed * share[b])
                origin[b] -= moved
                target[b] += moved
                moves[b] += moved
        else:
            queue, change = (target, 1.0) if j < 0 else (origin, -1.0)
            for b in range(lanes):
                moved = _hit(left, b, speed * share[b])
                queue[b] += change * moved
                moves[b] += moved
    totals = tally[COST]
    for b in range(lanes):
        totals[b] += weight * costs[b]
    if mode == CYCLES:
        _count_cycles(jobs, costs, tally)


@kernel(inline=True)
def _hit(left: Floats, b: int, width: float) -> float:
    before = left[b]
    left[b] = before - width
    return 1.0 if (before >= 0) & (before < width) else 0.0


@kernel()
def _count_cycles(jobs: Floats, costs: Floats, tally: Floats) -> None:
    for b in range(len(costs)):
        cost, length, held = tally[CYCLE_COST, b] + costs[b], tally[CYCLE_LENGTH, b] + 1, 0.0
        for j in range(len(jobs)):
            held += jobs[j, b]
        if held == 0:
            sums = (1.0, cost, length, cost * cost, cost * length, length * length)
            for row in range(6):
                tally[2 + row, b] += sums[row]
            cost = length = 0.0
        tally[CYCLE_COST, b], tally[CYCLE_LENGTH, b] = cost, length
