"""What a model-free learner sees of a batch of states, whatever their model."""

from typing import NamedTuple, Protocol

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.storage.packed import Packed


class View(NamedTuple):
    observed: Floats  # [batch, components, numbers]: each component's state
    exogenous: Array  # [batch]
    period: Array  # [batch]: 0 where there is no horizon
    usage: Floats  # [batch, components, actions, k]: inf where an action is unavailable
    budget: Floats  # [batch, k]
    least: Floats  # [batch, k]: a joint action is feasible if its usage is from this to `most`
    most: Floats  # [batch, k]

    @classmethod
    def masked(cls, coordinates: Array, periods: Array, masks: Array) -> "View":
        """Of states with a mask on their actions: one component, whose budget never binds."""
        no_budget = np.zeros((len(coordinates), 1))
        return cls(
            observed=coordinates[:, None, :].astype(float),
            exogenous=np.zeros(len(coordinates), np.int64),
            period=periods.copy(),
            usage=np.where(masks, 0.0, np.inf)[:, None, :, None],
            budget=no_budget,
            least=no_budget - np.inf,
            most=no_budget,
        )

    def columns(self) -> Floats:
        """Each state as a row: the observed numbers, the exogenous state and the period."""
        observed = self.observed.reshape(len(self.observed), -1)
        return np.column_stack([observed, self.exogenous, self.period])

    def used(self, actions: Array) -> Floats:
        """[batch, components, k]: the usage of these joint actions."""
        return np.take_along_axis(self.usage, actions[..., None, None], 2)[:, :, 0]

    def best_available(self, scores: Floats) -> Array:
        """[batch, components]: each one's available action with the best score, at any usage."""
        return np.where(self.usage[..., 0] < np.inf, scores, -np.inf).argmax(axis=2)


def scores_taken(scores: Floats, actions: Array) -> Floats:
    """[batch, components]: the scores of these joint actions."""
    return np.take_along_axis(scores, actions[..., None], 2)[..., 0]


class Scorer(Protocol):
    """What a learner has learned."""

    @property
    def kind(self) -> str:
        """The name of its saved form."""

    def scores(self, view: View) -> tuple[Floats, Floats]:
        """Scores [batch, components, actions] to choose by, and each state's level [batch].

        A state's learned value is its level, plus the scores of its best feasible joint action.
        """

    def arrays(self) -> dict[str, Array]:
        """What is saved of it."""


def pack_scorer(scorer: Scorer, horizon: int) -> Packed:
    """The saved form of a learned policy, whether a model or a simulator taught it."""
    return Packed(scorer.kind, scorer.arrays() | {"horizon": np.array(horizon)})
