"""The proportions of the next region, from where the last optimal policy spent its time.

Any shape gives a sound bound, so nothing here needs a proof. A good one needs far fewer states.
"""

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.budget import Budget, OutOfTime
from mdpkit.core.errors import NotConverged, TooLarge
from mdpkit.lattice.stencils.lattice_operator import LatticeOperator
from mdpkit.lattice.stencils.region_shape import Mass, Shape, find_mass

# Finding the stationary mass costs as much as a solve, so the shape is tuned on small regions:
# those of up to this many states, times the square of the unlimited classes less one.
TUNING_STATES = 15_000
MASS_SECONDS = 20.0
MASS_TIME_SHARE = 0.1
FAINTEST_BOUNDARY = 1e-10  # a rarer visit to the boundary is lost in the noise
LIGHT = 0.5  # a class is light if its mean length is below this share of the longest mean
CROWDED = 0.25  # it is crowded if this share of the boundary's visits are at its own limit
STRIDE = 0.5  # the change in the logarithm of a light or a crowded class's extent


class ShapeTuner:
    """Shortens the classes that the policy hardly uses, and lengthens those that it overflows."""

    def __init__(self, shape: Shape) -> None:
        classes = shape.events.coordinates
        # Where holding costs are far apart, so are the lengths that the classes need. A policy
        # that hoards cheap jobs to shed their successors stops only at a far longer limit.
        self.uneven = bool((shape.unlimited != shape.pooled).any())
        self.hoarded = shape.unlimited & self.uneven
        self.tilting = bool(shape.unlimited.sum() > 1)
        self._tilts: Floats = np.zeros(classes)
        self._long_enough = np.zeros(classes, bool)  # these are not shortened again
        self._boundary_mass = 1.0

    @property
    def reshaping(self) -> bool:
        """Whether the next region may have other proportions than the last."""
        return bool(self.tilting or self.hoarded.any())

    def freeze(self) -> None:
        """Keep the present proportions."""
        self.tilting = False

    def grown(self, shape: Shape, size: float) -> Shape:
        """The shape with its new proportions, and at most `size` states."""
        growing = self.hoarded if self.hoarded.any() else True
        return shape.tilted(self._tilts).grown(size, growing)

    def follow(
        self,
        shape: Shape,
        operator: LatticeOperator,
        actions: Array,
        backlog: Floats | None,
        budget: Budget,
    ) -> None:
        """Learn from the optimal `actions` on this shape.

        `backlog` is the length that the upper bound's proof needs in each class, if it can fit.
        """
        is_large = operator.size > TUNING_STATES * min(shape.unlimited.sum() - 1, 4) ** 2
        # The last tilt is checked on a large region too, before the proportions are frozen.
        if (is_large and not self._tilts.any()) or self._boundary_mass <= FAINTEST_BOUNDARY:
            self.tilting = False
        self._long_enough |= is_large
        self._tilts = np.zeros(len(self._tilts))
        if not self.reshaping:
            return
        mass = self.mass(operator, actions, budget)
        if mass is None:
            self.tilting = False
            self.hoarded[:] = False
            return
        self._boundary_mass = mass.boundary
        if self.uneven:
            self.hoarded = shape.hoarded(mass.means)
        if self.tilting:
            self._tilt(shape, mass, backlog)

    def mass(self, operator: LatticeOperator, actions: Array, budget: Budget) -> Mass | None:
        """None if it is not found in a small part of the time, or in the memory."""
        part = budget.share(MASS_TIME_SHARE).within(MASS_SECONDS)
        tol = max(self._boundary_mass * 1e-4, 1e-13)
        try:
            with operator.within(part):
                return find_mass(operator, actions, tol, part.check)
        except (NotConverged, OutOfTime, TooLarge):
            return None

    def _tilt(self, shape: Shape, mass: Mass, backlog: Floats | None) -> None:
        unlimited = shape.unlimited
        shortened = shape.extents < shape.extents[unlimited].max() / 1.01
        crowded = shortened & (mass.faces > CROWDED)
        light = (mass.means < LIGHT * mass.means[unlimited].max()) & (mass.faces < CROWDED / 10)
        if backlog is not None:
            filled = backlog / shape.region().reach()
            light &= filled < 0.3 * max(filled.max(), 1 / unlimited.sum())
        self._long_enough |= crowded
        self._tilts[crowded] = STRIDE
        self._tilts[light & ~self._long_enough] = -STRIDE
