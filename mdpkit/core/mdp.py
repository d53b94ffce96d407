"""A finite MDP: one sparse row for each feasible pair of a state and an action."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.errors import ModelError

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """Build one with `from_pairs`. Rows are sorted by state, and then by action.

    State s owns rows offsets[s] to offsets[s + 1] of `transitions`, `payoffs` and `actions`.
    """

    transitions: "csr_array"  # [pairs, states]
    payoffs: Floats  # [pairs]: rewards if `maximize`, and otherwise costs
    maximize: bool
    offsets: Array
    actions: Array  # [pairs]: each row's action number
    start: Floats
    state_names: Sequence[Any] | Array | None = None
    action_names: Sequence[Any] | None = None
    clock: float | None = None  # steps per unit of time, if it was uniformized

    @classmethod
    def from_pairs(
        cls,
        states: Any,
        actions: Any,
        transitions: Any,
        *,
        costs: Any = None,
        rewards: Any = None,
        start: Any = None,
        state_names: Sequence[Any] | None = None,
        action_names: Sequence[Any] | None = None,
    ) -> "MDP":
        """Row k says what taking actions[k] in states[k] costs (or earns), and where it leads.

        `transitions` is [pairs, states], sparse or dense, and is copied. Rows may come in
        any order. States and actions are numbers from 0, or names: `state_names` then gives
        the order of the columns. An infinitely bad payoff marks a pair as infeasible.
        `start` is a state or a distribution, and by default the first state.
        """
        from mdpkit.core.pairs import checked_pairs

        if (costs is None) == (rewards is None):
            raise ModelError("give either costs= (to minimize) or rewards= (to maximize).")
        maximize = costs is None
        payoffs = rewards if maximize else costs
        names = (state_names, action_names)
        return cls(*checked_pairs(states, actions, transitions, payoffs, maximize, start, *names))

    @property
    def n_states(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_actions(self) -> int:
        return len(self.action_names) if self.action_names else int(self.actions.max()) + 1

    @property
    def states(self) -> Array:
        """Each row's state."""
        return np.repeat(np.arange(self.n_states), np.diff(self.offsets))

    @property
    def costs(self) -> Floats:
        return -self.payoffs if self.maximize else self.payoffs

    @property
    def rewards(self) -> Floats:
        return self.payoffs if self.maximize else -self.payoffs

    def names(self) -> Any:
        """The states' names, or else their numbers."""
        return range(self.n_states) if self.state_names is None else self.state_names

    @cached_property
    def fingerprint(self) -> str:
        digest, matrix = hashlib.sha256(b"mdp"), self.transitions
        for part in (self.offsets, self.actions, matrix.indptr, matrix.indices):
            digest.update(part.astype("<i8").tobytes())
        for part in (matrix.data, self.costs + 0.0):
            digest.update(part.astype("<f8").tobytes())
        return digest.hexdigest()

    def __repr__(self) -> str:
        return (
            f"MDP({self.n_states:,} states, {len(self.actions):,} pairs, "
            f"{self.transitions.nnz:,} transitions, {'rewards' if self.maximize else 'costs'})"
        )


def name_of(names: Sequence[Any] | Array | None, number: int) -> str:
    """A state or an action as its user knows it."""
    name = number if names is None else names[number]
    if isinstance(name, np.ndarray):
        return str(tuple(name.tolist()))
    return repr(name.item() if isinstance(name, np.generic) else name)
