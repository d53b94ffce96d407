"""B(w), the discounted total of the budgets to come, as WCDQN learns it by temporal differences."""

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.learn.q.experience import Step
from mdpkit.tabular.policies.q_network import GREATEST, Design

HORIZONS_TO_HALVE = 10  # The step size halves once a state has had so many horizons of visits.


class BudgetValues:
    def __init__(self, design: Design, usual: Floats, discount: float) -> None:
        """They start as if the budget were always the `usual` one."""
        exogenous_states = int(design.context[0, GREATEST]) + 1
        self.discount = discount
        self.visits_to_halve = HORIZONS_TO_HALVE * design.remaining[0]
        self.values = np.tile(np.outer(design.remaining, usual), (exogenous_states, 1, 1))
        self.visits = np.zeros(self.values.shape[:2])

    def at(self, exogenous: Array, period: Array) -> Floats:
        """[batch, constraints]."""
        return self.values[self._places(exogenous, period)]

    def learn(self, step: Step) -> None:
        """A state that is in the batch many times moves at most to the mean of its targets."""
        here = self._places(step.before.exogenous, step.before.period)
        later = self.discount * self.at(step.after.exogenous, step.after.period)
        targets = step.before.budget + np.where(step.ended[:, None], 0.0, later)
        errors = np.zeros(self.values.shape)
        counts = np.zeros(self.visits.shape)
        np.add.at(errors, here, targets - self.values[here])
        np.add.at(counts, here, 1)
        self.visits += counts
        divisors = np.maximum(1 + self.visits / self.visits_to_halve, counts)
        self.values += errors / divisors[..., None]

    def packed(self) -> Floats:
        """As a checkpoint holds it, with the visits as a last column."""
        return np.dstack([self.values, self.visits])

    def restore(self, packed: Floats) -> None:
        self.values[...] = packed[..., :-1].reshape(self.values.shape)
        self.visits[...] = packed[..., -1]

    def _places(self, exogenous: Array, period: Array) -> tuple[Array, Array]:
        """An exogenous state beyond those that the design foresaw counts as the last of them."""
        return np.minimum(exogenous.astype(int), len(self.values) - 1), period.astype(int)
