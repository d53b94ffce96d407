"""A tighter lower bound, which charges for the work that dropped jobs leave undone.

A dropped job still exists in the real network, and one server must still do its work. With
that server's workload W, the finite model pays the rise in q = theta ((W - level)^+)^2 for each
drop, and is refunded what q could fall by while the server idles. docs/proofs.md has the proof.
"""

from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Floats
from mdpkit.queueing.events import Events
from mdpkit.queueing.load import flows
from mdpkit.queueing.stencil import Edge

# Covers the rounding in the workloads, which solve a small linear system.
SAFETY = 1e-7
MOST_SERVERS = 3
# The share of the greatest sound theta. Near 1, idling for the refund is almost as good as
# working, and the finite model becomes very slow to solve.
STRENGTH = 0.7
LEVEL = 0.62  # the least cost of holding a workload at the level, as a share of the optimum


class Debt(NamedTuple):
    idle: int  # the server's option to idle
    work: Floats  # sqrt(theta) times the work that a job of each class holds for the server
    speed: float  # sqrt(theta)
    price: float  # the least holding cost of a unit of `work`

    def edge(self, optimum: float) -> Edge:
        """With a level that suits an optimum of about this size. Any level is sound.

        A higher one makes drops pay less, and a lower one refunds more of the real idling.
        """
        level = LEVEL * optimum / self.price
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
            densest = (work[kept] / events.holding[kept]).max()
            speed = (STRENGTH / (2 * (1 - load) * densest)) ** 0.5
            debt = Debt(int(events.first[server]), speed * work, speed, 1 / (speed * densest))
            found.append((load, debt))
    return [debt for _, debt in sorted(found, key=lambda pair: -pair[0])[:MOST_SERVERS]]
