"""The finite MDP that users build: its builders, its primitives and its capabilities."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mdpkit.core.bound import Bound, BoundSettings
from mdpkit.core.criteria import Criterion, Total, refuse_ending
from mdpkit.core.errors import ModelError
from mdpkit.core.keywords import spell_checked
from mdpkit.core.mdp import END, SparseMDP, hashable
from mdpkit.primitives.presentation import Description
from mdpkit.storage.packed import Packed
from mdpkit.tabular.builders import from_arrays, from_function, from_pairs, from_rates
from mdpkit.tabular.builders.from_pairs import Matrix, payoff_word
from mdpkit.tabular.builders.naming import Labels
from mdpkit.tabular.builders.packed_mdp import pack_mdp
from mdpkit.tabular.policies.mdp_policy import mdp_policy
from mdpkit.tabular.policies.table_policy import Table
from mdpkit.tabular.solve.matrix_problem import MatrixProblem
from mdpkit.tabular.table_dynamics import TableDynamics

if TYPE_CHECKING:
    import pandas as pd


class MDP(SparseMDP):
    """A finite MDP, which every verb takes. Build one with a `from_` method."""

    @classmethod
    def of(cls, rows: SparseMDP) -> "MDP":
        return cls(*(getattr(rows, each.name) for each in fields(rows)))

    @classmethod
    @spell_checked
    def from_pairs(
        cls,
        states: Labels,
        actions: Labels,
        transitions: Matrix,
        *,
        costs: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
        start: object = None,
        state_names: Labels | None = None,
        action_names: Labels | None = None,
        durations: ArrayLike | None = None,
    ) -> "MDP":
        """Row k says what taking actions[k] in states[k] costs (or earns), and where it leads.

        `transitions` is [pairs, states], sparse or dense, and is copied. Rows may come in
        any order. States and actions are numbers from 0, or names: `state_names` then gives
        the order of the columns. An infinitely bad payoff marks a pair as infeasible.
        `start` is a state or a distribution, and by default the first state.
        With `durations`, step k takes that long after its payoff, and criteria count time.

            mk.MDP.from_pairs([0, 0, 1], [0, 1, 0], [[1, 0], [0, 1], [1, 0]], costs=[2, 3, 0])
        """
        payoffs, maximize = from_pairs.costs_or_rewards(costs, rewards)
        rows = from_pairs.from_pairs(
            states,
            actions,
            transitions,
            payoffs,
            maximize=maximize,
            start=start,
            state_names=state_names,
            action_names=action_names,
            durations=durations,
        )
        return cls.of(rows)

    @classmethod
    @spell_checked
    def from_arrays(
        cls,
        transitions: Matrix | Sequence[Matrix],
        rewards: ArrayLike | None = None,
        *,
        costs: ArrayLike | None = None,
        layout: str | None = None,
        start: object = None,
        state_names: Labels | None = None,
        action_names: Labels | None = None,
        durations: ArrayLike | None = None,
    ) -> "MDP":
        """From an array (A, S, S), (S, A, S) or (S, S, A), or a sparse matrix for each action.

        Payoffs are by state, by state and action, or by transition in the same layout.
        layout: "ASS", "SAS" or "SSA", needed if there are as many states as actions.
        The other keywords are as in `from_pairs`.

            mk.MDP.from_arrays(np.ones((2, 3, 3)) / 3, rewards=np.eye(3, 2))
        """
        payoffs, maximize = from_pairs.costs_or_rewards(costs, rewards)
        rows = from_arrays.from_arrays(
            transitions,
            payoffs,
            maximize=maximize,
            layout=layout,
            start=start,
            state_names=state_names,
            action_names=action_names,
            durations=durations,
        )
        return cls.of(rows)

    @classmethod
    @spell_checked
    def from_function(
        cls,
        outcomes: Callable[[Any, Any], Iterable[Any]],
        actions: Callable[[Any], Iterable[Hashable]] | Iterable[Hashable],
        start: Hashable | Mapping[Any, float],
        *,
        maximize: bool,
        limit: int = 5_000_000,
    ) -> "MDP":
        """Explore from `start`: a hashable state, or a dict of their probabilities.

        outcomes(state, action) gives triples (probability, next state, payoff).
        actions: a list, or a function of the state. A state with none is terminal.
        limit: the most states.

            def walk(place, step):
                return [(1.0, (place + step) % 5, place)]

            mk.MDP.from_function(walk, [-1, 1], start=0, maximize=True)
        """
        return cls.of(from_function.from_function(outcomes, actions, start, maximize, limit))

    @classmethod
    @spell_checked
    def from_gymnasium(cls, env: Any, start: object = None) -> "MDP":
        """From an environment's table P. A step that ends the episode leads to one more state.

        The criterion is the total, or under a time limit that horizon.
        start: a state, or their probabilities; needed if the environment does not show it.

            mk.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"))
        """
        from mdpkit.tabular.builders import from_gymnasium

        return cls.of(from_gymnasium.from_gymnasium(env, start))

    @classmethod
    @spell_checked
    def from_frame(cls, frame: "pd.DataFrame", start: object = None) -> "MDP":
        """From a pandas table with a row for each transition. docs/models.md has its columns.

        mk.MDP.from_frame(pandas.read_csv("machine.csv"), start="new")
        """
        from mdpkit.tabular.builders import from_frame

        return cls.of(from_frame.from_frame(frame, start, lambda row: f"row {frame.index[row]}"))

    @classmethod
    @spell_checked
    def from_rates(
        cls,
        states: Labels,
        actions: Labels,
        rates: Matrix,
        *,
        costs: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
        start: object = None,
        state_names: Labels | None = None,
        action_names: Labels | None = None,
    ) -> "MDP":
        """In continuous time: like `from_pairs`, with rates, and payoffs per unit of time.

        mk.MDP.from_rates([0, 0, 1], [0, 1, 0], [[0, 1], [0, 2], [1, 0]], costs=[1, 2, 3])
        """
        payoffs, maximize = from_pairs.costs_or_rewards(costs, rewards)
        rows = from_rates.from_rates(
            states,
            actions,
            rates,
            payoffs,
            maximize=maximize,
            start=start,
            state_names=state_names,
            action_names=action_names,
        )
        return cls.of(rows)

    def policy(self, given: object, criterion: Criterion | None = None) -> Table:
        """From actions, probabilities, a dict, a Q-table, a function of the state, or an agent."""
        return mdp_policy(self, given, criterion)

    def dynamics(self) -> TableDynamics:
        if self.durations is not None:
            raise ModelError(
                "model: its steps take time, which simulations, environments and learners do not "
                "count."
            )
        return TableDynamics(self)

    def finite(self, criterion: Criterion, cap: object) -> MatrixProblem:
        return MatrixProblem(self, criterion)

    def bound(self, criterion: Criterion, settings: BoundSettings) -> Bound:
        from mdpkit.tabular.solve.matrix_alp import bound_mdp

        refuse_ending(criterion, "the approximate LP")
        return bound_mdp(self, criterion, settings)

    def is_goal_probability(self) -> bool:
        """Whether the total is a probability, since a path can only pay 1 as it moves to `END`."""
        end = self.n_states - 1
        paying = self.payoffs != 0
        if not (hashable(self.names()[end]) == END and (self.payoffs[paying] == 1).all()):
            return False
        at_end = self.states == end
        going_on = self.transitions @ (np.arange(self.n_states) != end) > 0
        return bool(paying.any() and not (paying[at_end].any() or going_on[paying | at_end].any()))

    def description(self) -> Description:
        is_probability = isinstance(self.criterion, Total) and self.is_goal_probability()
        facts: dict[str, object] = {
            "name": self.name,
            "criterion": str(self.criterion),
            "payoff": "probability" if is_probability else payoff_word(self.maximize),
            "states": self.n_states,
            "pairs": len(self.actions),
            "transitions": self.transitions.nnz,
        }
        return Description.listing(facts)

    def pack(self) -> Packed:
        return pack_mdp(self)

    def definition(self) -> tuple[object, ...]:
        others = [each.name for each in fields(self) if each.name != "transitions"]
        return self.fingerprint, *(getattr(self, name) for name in others)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MDP) and (other is self or self._key() == other._key())

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def _key(self) -> tuple[object, ...]:
        """All that the optimum depends on."""
        goal = None if self.goal is None else self.goal.tobytes()
        return self.fingerprint, self.maximize, self.start.tobytes(), goal
