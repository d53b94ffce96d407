"""What happens at the boundary of a region, which is no part of the model itself."""

from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import kernel


class Boundary(NamedTuple):
    """What happens to a unit that would take the state out of the region, to y.

    With `restart`, the model pays y' square y + linear . y + constant, and the entry of each
    coordinate's value in `tables`, and starts again at 0. A table's last entry holds beyond it.
    Otherwise the unit is dropped, and pays its destination's entry of `linear`.
    """

    restart: bool
    square: Floats
    linear: Floats
    constant: float
    tables: Floats  # [coordinates, values]

    @classmethod
    def dropping(cls, coordinates: int) -> "Boundary":
        zeros = np.zeros(coordinates)
        return cls(False, np.diag(zeros), zeros, 0.0, np.zeros((coordinates, 1)))

    @classmethod
    def restarting(cls, square: Floats, linear: Floats, constant: float) -> "Boundary":
        plain = cls.dropping(len(linear))
        return plain._replace(restart=True, square=square, linear=linear, constant=constant)

    @property
    def drops_freely(self) -> bool:
        return not (self.restart or self.linear.any())

    def cost(self, states: Array) -> Floats:
        """The cost of a restart from each of these states."""
        quadratic = ((states @ self.square + self.linear) * states).sum(axis=1)
        return quadratic + self.tabulated(states).sum(axis=-1) + self.constant

    def tabulated(self, states: Array) -> Floats:
        """Each coordinate's entry of its table, in the shape of `states`."""
        places = np.minimum(states, self.tables.shape[1] - 1).astype(np.int64)
        return np.asarray(self.tables[np.arange(len(self.tables)), places])


@kernel(inline=True)
def boundary_cost_at(
    square: Floats, linear: Floats, constant: float, tables: Floats, point: Array
) -> float:
    """`Boundary.cost` at one point, for kernels. Every table starts at 0."""
    cost = constant
    for j in range(len(point)):
        if point[j]:  # among many counts, few have a unit
            slope = linear[j]
            for k in range(len(point)):
                slope += square[j, k] * point[k]
            cost += slope * point[j] + tables[j, min(point[j], tables.shape[1] - 1)]
    return cost
