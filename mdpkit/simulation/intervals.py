"""95% intervals from simulated paths, and the test of their warm-up."""

import math
from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Floats


class Interval(NamedTuple):
    mean: float
    half_width: float


def batch_means(means: Floats) -> Interval:
    """Each independent path, after its warm-up, is one batch."""
    from scipy.special import stdtrit

    error = means.std(ddof=1) / math.sqrt(len(means))
    return Interval(float(means.mean()), float(stdtrit(len(means) - 1, 0.975) * error))


def ratios(amounts: Floats, times: Floats) -> Floats:
    """Each path's rate, linearized about the pooled one, since a mean of ratios is biased."""
    pooled = amounts.sum() / times.sum()
    return pooled + (amounts - pooled * times) / times.mean()


def regenerative(sums: Floats) -> Interval:
    """From the cycles' count, and their sums of cost, length, cost^2, cost * length, length^2."""
    cycles, cost, length, cost_cost, cost_length, length_length = sums
    mean = cost / length
    variance = max(cost_cost - 2 * mean * cost_length + mean**2 * length_length, 0.0) / (cycles - 1)
    return Interval(float(mean), 1.96 * math.sqrt(variance * cycles) / float(length))


def warmed_up(stages: list[Floats], lengths: list[int]) -> bool:
    """Whether the paths had stopped filling up before the last two stages, which are the ones kept.

    Each stage is as long as all before it. The one before the kept ones must not be clearly
    lower than they are; with a bias that decays, theirs is then far below the noise.
    """
    if len(stages) < 4:
        return False
    rise = batch_means(kept_means(stages, lengths) - stages[-3])
    return rise.mean <= 1.3 * rise.half_width


def kept_means(stages: list[Floats], lengths: list[int]) -> Floats:
    """Each path's mean over the last three quarters of the run."""
    return np.asarray(np.average(stages[-2:], axis=0, weights=lengths[-2:]))


def grows_linearly(populations: list[float], start: float) -> bool:
    """Whether mean populations, at times that double, keep doubling too.

    A stable network that is still filling up grows at most like the square root of time.
    """
    if len(populations) < 3 or populations[-1] < 5 * start:
        return False
    first, second, third = populations[-3:]
    return second > 1.6 * first and third > 1.6 * second
