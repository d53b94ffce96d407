"""The shape of an automatic truncation, and how it grows.

The region caps the total number of jobs, which leaves far fewer states than a box does, and
lightly used classes get limits of their own. Weighting them in the total instead would let
the policy reach the edge, and shed jobs there, by holding just a few. Finite buffers stand
beside the total.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.exact.certificate import Start
from mdpkit.exact.occupation import occupation
from mdpkit.queueing.events import Events
from mdpkit.queueing.operator import NetworkOperator
from mdpkit.queueing.region import LARGEST_TOTAL, Region

FIRST_SIZE = 500


@dataclass(frozen=True)
class Shape:
    events: Events
    extents: Floats

    @classmethod
    def first(cls, events: Events) -> "Shape":
        smallest = cls(events, np.where(events.free, 0.0, 1.0))
        return smallest.grown(FIRST_SIZE)

    @property
    def unlimited(self) -> Array:
        return ~self.events.free & ~self.events.finite

    @property
    def unfilled(self) -> Array:
        """The finite buffers that the region does not yet hold whole."""
        return self.events.finite & (self.extents < self.events.capacity)

    def region(self) -> Region:
        limits, total = self.extents.astype(int), int(self.extents[self.unlimited].max(initial=0))
        return Region.tight(limits.tolist(), self.unlimited.astype(int).tolist(), total)

    def tilted(self, tilts: Floats) -> "Shape":
        """Each unlimited extent times exp(its tilt), but never above the longest."""
        extents = np.clip(
            self.extents * np.exp(tilts), 1, self.extents[self.unlimited].max(initial=1)
        )
        return replace(self, extents=np.where(self.unlimited, extents, self.extents))

    def grown(self, size: float) -> "Shape":
        """The largest shape with these proportions and at most `size` states."""
        # No upper bound can be proved until every finite buffer is in, so those grow faster.
        speeds = np.where(self.events.finite, 2.0, 1.0)
        limits = np.where(self.events.finite, self.events.capacity, LARGEST_TOTAL)
        best, fits, too_large = self, 0.0, np.log(max(size, 2))
        for _ in range(24):
            power = (fits + too_large) / 2
            extents = np.minimum(self.extents * np.exp(power * speeds), limits)
            if (trial := replace(self, extents=extents)).region().size <= size:
                best, fits = trial, power
            else:
                too_large = power
        return best


def growth_to(
    aim: float, sizes: tuple[int, int], errors: tuple[float, float], dimension: int
) -> float:
    """The growth in states that takes to `aim` an error that falls geometrically with length."""
    rate = math.log(errors[0] / errors[1]) / (1 - (sizes[0] / sizes[1]) ** (1 / dimension))
    return float((1 + math.log(errors[1] / aim) / rate) ** dimension)


class Mass(NamedTuple):
    means: Floats  # the queue lengths
    faces: Floats  # the share of the visits to the edge that are at each class's own limit
    edge: float  # how often the edge is met, per event


def find_mass(
    operator: NetworkOperator, actions: Array, tol: float, tick: Callable[[], None]
) -> Mass:
    region, start = operator.region, Start().dense(operator.size)
    mass = occupation(operator, operator.chain(actions), start, operator.decay, tol, tick)
    flux, states = mass * operator.edge_rates(actions), region.states()
    faces = flux @ (states == region.limits) / (flux.sum() or 1)
    return Mass(mass @ states, faces, float(flux.sum() / operator.clock))
