"""One step of a batch of an MDP's states, under given actions."""

from typing import Any

import numpy as np

from mdpkit.core.arrays import Array, Floats, Rng
from mdpkit.core.mdp import MDP


class TableDynamics:
    """An infeasible action is replaced by the state's first feasible one."""

    horizon = 0

    def __init__(self, mdp: MDP) -> None:
        self.mdp, self.rewards = mdp, mdp.rewards
        self.rows = np.full((mdp.n_states, mdp.n_actions), -1, np.int32)
        self.rows[mdp.states, mdp.actions] = np.arange(len(mdp.actions))
        self.edges = np.concatenate([[0.0], np.cumsum(mdp.transitions.data)])

    def spaces(self) -> tuple[Any, Any]:
        from gymnasium import spaces

        return spaces.Discrete(self.mdp.n_states), spaces.Discrete(self.mdp.n_actions)

    def start(self, count: int, rng: Rng) -> Array:
        return rng.choice(self.mdp.n_states, count, p=self.mdp.start)

    def masks(self, states: Array) -> Array:
        return self.rows[states] >= 0

    def step(self, states: Array, actions: Array, rng: Rng) -> tuple[Array, Floats]:
        rows, matrix = self.rows[states, actions], self.mdp.transitions
        rows = np.where(rows < 0, self.mdp.offsets[states], rows)
        begins, ends = matrix.indptr[rows], matrix.indptr[rows + 1]
        low, high = self.edges[begins], self.edges[ends]
        picks = np.searchsorted(self.edges, low + (high - low) * rng.random(len(rows)), "right") - 1
        return matrix.indices[np.clip(picks, begins, ends - 1)].astype(np.int64), self.rewards[rows]
