"""The bracket that one backup proves, whatever method produced h.

If low <= rho(h) <= high in every state, then the optimal gain lies in [low, high], and the
optimal discounted values in h + [low, high] / decay. The greedy policy's do too.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import EPS, Array, Floats
from mdpkit.exact.operator import Backup, Operator

# A value counts as zero below this share of the model's scale; see `Certificate.of`.
NEAR_ZERO = 1e-3


class Start(NamedTuple):
    """A start distribution, by its support."""

    states: Array = np.zeros(1, np.int64)
    weights: Floats = np.ones(1)

    @classmethod
    def of(cls, distribution: Floats) -> "Start":
        return cls(support := np.flatnonzero(distribution), distribution[support])

    def dense(self, size: int) -> Floats:
        return np.bincount(self.states, self.weights, size).astype(np.float64)


@dataclass(frozen=True)
class Certificate:
    h: Floats
    actions: Array
    offsets: tuple[float, float]  # the gain's bracket, or what to add to h when discounted
    lower: float  # at the start
    upper: float
    excess: float  # the width over the widest that the tolerance allows
    at_rounding: bool  # rounding accounts for the width, so iterating cannot narrow it

    @property
    def width(self) -> float:
        return self.offsets[1] - self.offsets[0]

    @classmethod
    def of(
        cls, operator: Operator, h: Floats, backup: Backup, start: Start, tol: float
    ) -> "Certificate":
        """The tolerance is relative to the smallest absolute value of any state.

        No bracket is narrow relative to 0. So once rounding is all that is left of the
        width, values below NEAR_ZERO times the largest cost or value count as that much.
        """
        low, high = lower, upper = backup.low, backup.high
        smallest, scale = max(low, -high, 0.0), backup.cost_scale
        least, most, decay = float(h.min()), float(h.max()), operator.decay
        # Merely storing h in doubles moves the residuals, too.
        noise = backup.rounding + EPS * operator.clock * (most - least)
        if decay:
            low, high = low / decay, high / decay
            # This covers the division, and adding the offsets to h.
            slack = 4 * EPS * (max(-least, most) + max(-low, high))
            low, high = low - slack, high + slack
            smallest = max(least + low, -most - high)
            if smallest <= 0:
                smallest = max(float(np.abs(h + (low + high) / 2).min()) - (high - low) / 2, 0.0)
            scale = max(abs(least + high), abs(most + low))
            at_start = math.fsum((start.weights * h[start.states]).tolist())
            lower, upper = at_start + low - slack, at_start + high + slack
            noise = noise / decay + slack
        at_rounding = high - low <= 8 * noise
        allowed = tol * (max(smallest, NEAR_ZERO * scale) if at_rounding else smallest)
        excess = 0.0 if high <= low else (high - low) / allowed if allowed else math.inf
        return cls(h, backup.actions, (low, high), lower, upper, excess, at_rounding)
