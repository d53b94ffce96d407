"""The tables of a Q-learning run, for the user to read by state."""

import numpy as np
from numpy.typing import ArrayLike

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.errors import ModelError, TooLarge
from mdpkit.coupled.policies.coupled_policy import whole_actions
from mdpkit.coupled.policies.learner_view import list_feasible
from mdpkit.coupled.policies.q_table_policy import JOINT, SLOTS, Tables, keys_of, probe
from mdpkit.learn.q.experience import Source
from mdpkit.learn.q.listing import MOST_ACTIONS
from mdpkit.tabular.policies.state_view import scores_taken


class LearnedTables:
    """This is `run.learned`. A state is as the model's policies take it, or an `Observation`.

    tables = mk.train("ev-charging", "wcql", steps=100_000).learned
    tables.q((4, 5, 7, 1))
    """

    def __init__(self, source: Source, tables: Tables) -> None:
        self.source = source
        self.tables = tables
        self.multipliers = tables.multipliers.T  # [multipliers, constraints]

    def q(self, state: object) -> dict[tuple[int, ...], float]:
        """The main Q of each feasible joint action, of which there may be up to 4,096.

        If the run listed them, a state that it never met has none.
        """
        if not self.tables.filled[SLOTS]:
            return {tuple(a.tolist()): self.main_q(state, a) for a in self._feasible(state)}
        first, count = self._place(state, JOINT)
        actions = self.tables.moves[first : first + count]
        values = self.tables.q[first : first + count] @ self.tables.blend
        return dict(zip(map(tuple, actions.tolist()), values.tolist(), strict=True))

    def main_q(self, state: object, action: ArrayLike) -> float:
        """The additive Q of one joint action. With a discount or a horizon, `bound` caps it."""
        scores, levels, _ = self.tables.additive(self.source.view_of(state))
        total = float(levels[0] + scores_taken(scores, self._joint(action)).sum())
        return total if len(self.tables.gains) else min(total, self.bound(state, action))

    def component_q(self, state: object, component: int) -> Floats:
        """One component's values in its subproblem, as [multipliers, actions]."""
        row, _ = self._place(state, component)
        return self.tables.sub[row].T

    def budgets(self, state: object) -> Floats:
        """B(w), the discounted total of the budgets to come, for each constraint."""
        if not len(self.multipliers):
            raise ModelError("budgets: only 'wcql' and 'lagrangian' learn them.")
        self._refuse_average("budgets")
        return np.linalg.lstsq(self.multipliers, self._priced_budget(state))[0].astype(float)

    def bound(self, state: object, action: ArrayLike) -> float:
        """The learned estimate of the Lagrangian bound on Q, for one joint action."""
        self._refuse_average("bound")
        (joint,) = self._joint(action)
        values = sum(self.component_q(state, i)[:, a] for i, a in enumerate(joint))
        return float(np.min(values + self._priced_budget(state), initial=np.inf))

    def gain_bound(self) -> float:
        """Under the average, the learned estimate of the Lagrangian bound on the gain."""
        if not self.tables.gains.size:
            raise ModelError("gain_bound: only 'wcql' and 'lagrangian' learn it, on the average.")
        return float(self.tables.gains.sum(axis=0).min())

    def _refuse_average(self, what: str) -> None:
        if len(self.tables.gains):
            raise ModelError(f"{what}: it is infinite under the average. Use gain_bound().")

    def _joint(self, action: ArrayLike) -> Array:
        components, actions, _ = self.source.shape
        return whole_actions(action, 1, np.full(components, actions))

    def _feasible(self, state: object) -> Array:
        view = self.source.view_of(state)
        actions = np.empty((MOST_ACTIONS, self.source.shape[0]), np.int16)
        count = list_feasible(view.usage[0], view.least[0], view.most[0], actions)
        if count < 0:
            raise TooLarge("q: the joint actions are too many to list. Use main_q(state, action).")
        return actions[:count]

    def _priced_budget(self, state: object) -> Floats:
        """lambda . B(w) for each multiplier. The tables keep it as one more component."""
        components = self.source.shape[0]
        return self.component_q(state, components)[:, 0]

    def _place(self, state: object, component: int) -> Array:
        key = keys_of(self.source.view_of(state))[0, component]
        return self.tables.places[probe(self.tables.keys, key)]
