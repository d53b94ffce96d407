"""A policy for the explicit, capped MDP, as a policy on the network itself."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from mdpkit.core.arrays import Array, Floats
from mdpkit.queueing.events import Events
from mdpkit.queueing.policy import MaxPressure, NetworkPolicy, checked_states
from mdpkit.queueing.region import Region


@dataclass(frozen=True, eq=False, repr=False)
class ExtendedPolicy(NetworkPolicy):
    """Chances of the `joint` actions in each state of a region, and max-pressure outside it."""

    events: Events
    region: Region
    joint: Array  # [actions, decisions]
    chances: csr_array  # [states, actions]

    def act(self, states: Array, rng: np.random.Generator | None = None) -> Array:
        inside, chances = self._rows(states)
        actions, edges = self._outside().act(states), chances.cumsum(axis=1)
        draws = np.random.default_rng(rng).random((len(edges), 1)) * edges[:, -1:]
        actions[inside] = self.joint[(edges <= draws).sum(axis=1)]
        return actions

    def probability(self, states: Array, actions: Array) -> Floats:
        inside, chances = self._rows(states)
        found = self._outside().probability(states, actions)
        same = (np.asarray(actions)[inside, None] == self.joint).all(axis=2)
        found[inside] = (chances * same).sum(axis=1)
        return found

    def effort(self, states: Array) -> Floats:
        inside, chances = self._rows(states)
        effort = np.zeros((len(states), self.events.options))
        options = self.joint + self.events.first[:-1]
        effort[inside] = chances @ (options[:, :, None] == np.arange(self.events.options)).sum(
            axis=1
        )
        if not inside.all():
            effort[~inside] = self._outside().effort(np.asarray(states)[~inside])
        return effort

    def argmax(self) -> "ExtendedPolicy | None":
        size, best = self.region.size, self.chances.argmax(axis=1)
        if np.count_nonzero(self.chances.data) == size:
            return None
        chances = csr_array((np.ones(size), best, np.arange(size + 1)), self.chances.shape)
        return replace(self, chances=chances)

    def _rows(self, states: Array) -> tuple[Array, Floats]:
        numbers = self.region.locate(checked_states(self.events, states))
        return numbers >= 0, self.chances[numbers[numbers >= 0]].toarray()

    def _outside(self) -> MaxPressure:
        return MaxPressure.by_cost(self.events)

    def __repr__(self) -> str:
        return f"ExtendedPolicy(a table under {self.region.as_cap()}, MaxPressure beyond)"
