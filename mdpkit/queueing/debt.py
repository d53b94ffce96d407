"""A tighter lower bound, which charges for the work that dropped jobs leave undone.

A dropped job still exists in the real network, and one server must still do its work. With
that server's workload W, the finite model pays the rise in q = theta ((W - level)^+)^2 for each
drop, and is refunded what q could fall by while the server idles. docs/proofs.md has the proof.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Floats
from mdpkit.queueing.events import Events
from mdpkit.queueing.load import flows
from mdpkit.queueing.region import Region
from mdpkit.queueing.stencil import Edge

# Covers the rounding in the workloads, which solve a small linear system.
SAFETY = 1e-7
MOST_SERVERS = 3
FIRST_SHARE, STEP, MOST_STEPS = 0.26, 1.1, 8


class Debt(NamedTuple):
    idle: int  # the server's option to idle
    work: Floats  # sqrt(theta) times the work that a job of each class holds for the server
    speed: float  # sqrt(theta)
    share: float = FIRST_SHARE  # the level, as a share of the region's greatest workload

    def edge(self, region: Region) -> Edge:
        level = self.share * float((self.work * region.reach()).max())
        plain = Edge.dropping(len(self.work))
        return plain._replace(work=self.work, level=level, speed=self.speed, idle=self.idle)


def debts(events: Events) -> list[Debt]:
    """One for each of the busiest servers, where a class's work is the same under every policy."""
    kept = np.flatnonzero(~events.free)
    serving = [np.flatnonzero(events.needs == j) for j in kept]
    if events.finite.any() or events.decisions > events.servers or max(map(len, serving)) > 1:
        return []
    net, options, found = flows(events)[kept], np.concatenate(serving), []
    for server in range(events.servers):
        work = np.zeros(events.classes)
        work[kept] = np.linalg.solve(-net[:, options].T, events.owner()[options] == server)
        work[work < 1e-14 * work.max()] = 0.0
        load = float(work[kept] @ net[:, -1])
        if 0 < load < 1 - 1e-6:
            theta = (1 - SAFETY) / (2 * (1 - load) * (work[kept] / events.holding[kept]).max())
            found.append((load, Debt(int(events.first[server]), work * theta**0.5, theta**0.5)))
    return [debt for _, debt in sorted(found, key=lambda pair: -pair[0])[:MOST_SERVERS]]


def tuned(debt: Debt, bound: Callable[[Debt], float]) -> tuple[float, Debt]:
    """The best level near this one's. Every level gives a true bound, so a rough search will do."""
    best = bound(debt)
    for step in (STEP, 1 / STEP):
        start = debt
        for _ in range(MOST_STEPS):
            trial = debt._replace(share=debt.share * step)
            if (value := bound(trial)) <= best:
                break
            best, debt = value, trial
        if debt is not start:
            break
    return best, debt
