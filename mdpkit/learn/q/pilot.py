"""A short run of random actions, from which a learner takes the scales of its problem."""

from collections.abc import Sequence

import numpy as np

from mdpkit.core.arrays import Floats, Rng
from mdpkit.core.budget import Budget, paced
from mdpkit.core.errors import ModelError
from mdpkit.learn.common.options import Multipliers
from mdpkit.learn.q.experience import LONGEST_EPISODE, Source, Step
from mdpkit.tabular.policies.state_view import View

PILOT_STEPS = 1000
FEWEST_ROUNDS = 8
MOST_BYTES = 100_000_000
MULTIPLIER_REACH = 1.5  # The greatest multiplier, in spreads of the reward for a unit of usage.


def run_pilot(source: Source, rng: Rng, budget: Budget) -> Step:
    """Random steps as one batch. Under a horizon they make whole episodes."""
    rounds = max(PILOT_STEPS // source.paths, min(source.horizon, LONGEST_EPISODE), FEWEST_ROUNDS)
    round_bytes = 3 * sum(array.nbytes for array in source.view)
    rounds = min(rounds, int(min(MOST_BYTES, budget.memory() / 4) // round_bytes))
    seconds = budget.left()
    with paced(budget.untimed()):  # A step is never cut short, so that there is at least one.
        steps = [source.step(None, 1.0, rng)]
        budget = budget.untimed().within(seconds)  # The first step compiles, which is not counted.
        while len(steps) < rounds and not budget.expired():
            steps.append(source.step(None, 1.0, rng))
    return Step(
        before=_joined([step.before for step in steps]),
        actions=np.concatenate([step.actions for step in steps]),
        rewards=np.concatenate([step.rewards for step in steps]),
        after=_joined([step.after for step in steps]),
        ended=np.concatenate([step.ended for step in steps]),
    )


def multipliers_for(given: Multipliers, pilot: Step, rng: Rng) -> Floats:
    """[multipliers, constraints]: the user's own, checked, or as many as they asked for."""
    if isinstance(given, int):
        return _spread_multipliers(given, pilot, rng)
    multipliers = np.array(given).reshape(len(given), -1)
    equality = np.isfinite(pilot.before.least[0])
    if multipliers.shape[1] != len(equality) or not ((multipliers >= 0) | equality).all():
        raise ModelError(
            f"multipliers: give rows of {len(equality)} numbers, from 0 up for an at-most "
            "constraint."
        )
    return multipliers


def _spread_multipliers(count: int, pilot: Step, rng: Rng) -> Floats:
    """They run from 0 to where a unit of usage costs more than a component's rewards vary.

    They are denser near 0, and those of an equality take either sign. Each constraint after the
    first has them in an order of its own, as in a Latin hypercube.
    """
    rewards = pilot.rewards
    spread = np.ptp(np.quantile(rewards, [0.02, 0.98])) or np.ptp(rewards) or 1.0
    unit = _typical_usage(pilot)
    shares = np.tile(np.linspace(0, 1, count)[:, None], len(unit))
    shares[1:, 1:] = rng.permuted(shares[1:, 1:], axis=0)
    equality = np.isfinite(pilot.before.least[0])
    alternating = (-1) ** np.arange(count)[:, None]
    signs = np.where(equality, alternating, 1)
    signs[:, 1:] = rng.permuted(signs[:, 1:], axis=0)
    return MULTIPLIER_REACH * spread / unit * shares**2 * signs


def _typical_usage(pilot: Step) -> Floats:
    """[constraints]: the mean usage of an action that uses any, and at most the budget."""
    used = np.abs(pilot.used())
    users = np.maximum((used > 0).sum(axis=(0, 1)), 1)
    typical = used.sum(axis=(0, 1)) / users
    budget = np.abs(pilot.before.budget).mean(axis=0)
    unit = np.where(budget > 0, np.minimum(typical, budget), typical)
    return np.where(unit > 0, unit, 1.0)


def _joined(views: Sequence[View]) -> View:
    return View(*map(np.concatenate, zip(*views, strict=True)))
