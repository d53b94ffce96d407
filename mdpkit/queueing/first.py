"""A random rule that is stable whenever any policy is, if buffers are unlimited.

Each server shares its effort among its waiting classes in proportion to the load program's
shares, so each class is served faster than it fills. Where the choice of server decides where a
job goes next, spare effort could flood a later class; there the logits are the pressures instead.
"""

import math
import time
from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats, Rng
from mdpkit.core.errors import NotConverged
from mdpkit.queueing.events import Events
from mdpkit.queueing.load import essential, least_load
from mdpkit.queueing.paths import COST, DENSE, PLAIN, Paths
from mdpkit.queueing.perceptron import Layers, PerceptronPolicy
from mdpkit.queueing.simulate import BURST, FIRST_STAGE, patient
from mdpkit.simulation import intervals

PULL = 100.0
PRESSURE = 2.0  # the logit for each job of difference, at a server's fastest activity
# The paths have settled once doubling their length raises their cost by less than this factor.
LEVEL, LONGEST = 1.05, 2**20


class FirstRule(NamedTuple):
    """Option o has the logit base[o] + slopes[o] . x."""

    base: Floats
    slopes: Floats


class Start(NamedTuple):
    states: Array
    cost: float  # the mean cost rate there, or 1 if that is 0
    settled: bool  # whether the paths had stopped filling up
    pull: float


def first_rule(events: Events, leak: float, pull: float = 1.0) -> FirstRule:
    """leak: the part of the servers' slack that goes to the options that have no share.
    pull: multiplies the odds of the finite classes that can block another."""
    kept, owner = events.with_sinks(events.free), events.owner()
    drift = kept.by_option(kept.rate[:, None] * kept.jumps())[:-1]
    if _steered(kept, drift):
        fastest = np.maximum.reduceat(np.abs(drift).max(axis=1), events.first[:-1])
        return FirstRule(
            0 * drift[:, 0], -PRESSURE * drift / (fastest + (fastest == 0))[owner, None]
        )
    plan = least_load(essential(events))
    slack = max(1 - plan.loads.max(), 1e-3) / np.diff(events.first).max()
    idle = (events.needs < 0) & (owner < events.servers)
    # A finite class may have no share, since it can shed its arrivals, and is still worth serving.
    finite = np.append(events.finite, False)[events.needs]
    odds = plan.shares * ~idle + slack * np.where(finite, 0.5, leak / (1 + 9 * idle))
    blocking = finite & np.isin(events.needs, kept.dest[kept.source >= 0])
    return FirstRule(np.log(odds * pull**blocking), 0 * drift)


def settled_start(events: Events, decay: float, count: int, seconds: float, rng: Rng) -> Start:
    """States that the first rule visits in the long run, or under a discount within its horizon.

    Finite buffers that can block an unlimited one are favoured, unless that proves unstable.
    """
    kept = events.with_sinks(events.free)
    for pull in (1.0,) if events.finite.all() else (PULL, 1.0):
        policy = PerceptronPolicy(events, Layers.rule(events, *first_rule(events, 1e-6, pull)))
        paths = Paths(kept, policy, count, int(rng.integers(2**62)), PLAIN if decay else DENSE)
        paths.advance(1)  # compiles
        deadline = time.perf_counter() + seconds
        horizon = 2 * paths.clock / decay if decay else math.inf
        stages, populations = [], []
        while True:
            before, began = paths.read(COST), paths.ticks()
            paths.advance(max(paths.steps, FIRST_STAGE))
            stages.append(intervals.ratios(paths.read(COST) - before, paths.ticks() - began))
            populations.append(float((paths.states() @ policy.layers.counted).mean()))
            if not decay and patient(paths) and intervals.grows_linearly(populations, BURST):
                break
            level = len(stages) > 2 and stages[-1].mean() <= LEVEL * stages[-2].mean()
            settled = (level and patient(paths)) or paths.steps >= horizon
            if settled or paths.steps >= LONGEST or time.perf_counter() > deadline:
                return Start(paths.states(), float(stages[-1].mean()) or 1.0, settled, pull)
    raise NotConverged(
        "no stable first policy was found: the queues grow without end, since full buffers block "
        "the servers before them. Enlarge those buffers, or train under a discount."
    )


def _steered(events: Events, drift: Floats) -> bool:
    """Whether two activities send the jobs of one class to different places."""
    for j in range(events.classes):
        own = drift[(events.needs == j) & (drift[:, j] < 0)]
        if len(own) and np.ptp(own / own[:, j : j + 1], axis=0).max() > 1e-9:
            return True
    return False
