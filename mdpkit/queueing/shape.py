"""The shape of an automatic truncation, and how it grows.

The region is a simplex, sum of x_j / extent_j <= 1, which holds far fewer states than a box
and has no cheap corner at which to overflow. Finite buffers stand beside it as plain limits.
"""

from dataclasses import dataclass, replace

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.exact.certificate import Start
from mdpkit.exact.occupation import occupation
from mdpkit.queueing.events import Events
from mdpkit.queueing.operator import NetworkOperator
from mdpkit.queueing.region import LARGEST_TOTAL, Region

FIRST_SIZE = 500
RESOLUTION = 16  # the lightest class weighs this much, so weights are within 3% of the extents'
LONGEST = LARGEST_TOTAL // RESOLUTION - 1
# The share of any growth that goes evenly to all classes, wherever the mass is.
EVEN = 0.3


@dataclass(frozen=True)
class Shape:
    events: Events
    extents: Floats

    @classmethod
    def first(cls, events: Events) -> "Shape":
        smallest = cls(events, np.where(events.free, 0.0, 1.0))
        return smallest.grown(np.ones(events.classes), FIRST_SIZE)

    @property
    def unlimited(self) -> Array:
        return ~self.events.free & ~self.events.finite

    @property
    def unfilled(self) -> Array:
        """The finite buffers that the region does not yet hold whole."""
        return self.events.finite & (self.extents < self.events.capacity)

    def region(self) -> Region:
        total = RESOLUTION * int(self.extents[self.unlimited].max(initial=0))
        weights = np.round(total / np.maximum(self.extents, 1)) * self.unlimited
        limits = np.where(self.unlimited, total, self.extents)
        return Region.tight(limits.astype(int).tolist(), weights.astype(int).tolist(), total)

    def grown(self, shares: Floats, size: float) -> "Shape":
        """The largest shape of at most `size` states, each extent growing at its share's rate."""
        shares = shares * self.unlimited
        shares = (1 - EVEN) * shares / (shares.sum() or 1) + EVEN / max(self.unlimited.sum(), 1)
        # No upper bound can be proved until every finite buffer is in.
        shares = np.where(self.events.finite, 2 * shares.max(), shares)
        limits = np.where(self.events.finite, self.events.capacity, LONGEST)
        best, fits, too_large = self, 0.0, np.log(max(size, 2)) / shares.min()
        for _ in range(24):
            power = (fits + too_large) / 2
            extents = np.minimum(self.extents * np.exp(np.minimum(power * shares, 30)), limits)
            if (trial := replace(self, extents=extents)).region().size <= size:
                best, fits = trial, power
            else:
                too_large = power
        return best


def edge_shares(operator: NetworkOperator, actions: Array, tol: float) -> tuple[Floats, float]:
    """Each class's part in the states from which the policy meets the edge, and how often it does.

    A class's part is also the sensitivity of that rate to its extent, so growing in
    proportion buys the most for the states that it costs.
    """
    region, start = operator.region, Start().dense(operator.size)
    mass = occupation(operator, operator.chain(actions), start, operator.decay, tol)
    flux = mass * operator.edge_rates(actions)
    edge = np.flatnonzero(flux)
    shares = flux[edge] @ (region.states_at(edge) + 0.5) / region.reach()
    return shares / (shares.sum() or 1), float(flux.sum() / operator.clock)
