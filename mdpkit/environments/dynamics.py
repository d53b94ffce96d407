"""One step of a batch of states, for each model family."""

from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.mdp import MDP
from mdpkit.queueing.events import Events
from mdpkit.queueing.factored import available
from mdpkit.queueing.paths import COST, CYCLE_LENGTH, PLAIN, move, slices

Rng = np.random.Generator


class Dynamics(Protocol):
    def spaces(self) -> tuple[Any, Any]:
        """Of observations, and of actions."""

    def start(self, count: int, rng: Rng) -> Array: ...

    def masks(self, states: Array) -> Array: ...

    def step(self, states: Array, actions: Array, rng: Rng) -> tuple[Array, Floats]: ...


class NetworkDynamics:
    """A tick of the uniformized clock. A server whose class has no job left for it idles."""

    def __init__(self, events: Events) -> None:
        self.events, self.starts = events, slices(events)
        self.clock = events.most(events.rate) or 1.0

    def spaces(self) -> tuple[Any, Any]:
        lengths = spaces.Box(0, self.events.capacity.astype(np.float32), dtype=np.float32)
        return lengths, spaces.MultiDiscrete(np.diff(self.events.first))

    def start(self, count: int, rng: Rng) -> Array:
        return np.zeros((count, self.events.classes), np.float32)

    def masks(self, states: Array) -> Array:
        return available(self.events, states)

    def step(self, states: Array, actions: Array, rng: Rng) -> tuple[Array, Floats]:
        events, rows, left = self.events, np.arange(len(states)), states.copy()
        effort = np.zeros((events.options + 1, len(states)))
        effort[-1] = 1.0
        for options in (actions + events.first[:-1]).T:
            needs = events.needs[options]
            effort[options, rows] = works = (needs < 0) | (left[rows, needs] > 0)
            left[rows, needs] -= works & (needs >= 0)
        jobs, tally = (
            np.ascontiguousarray(states.T, np.float64),
            np.zeros((CYCLE_LENGTH + 1, len(rows))),
        )
        spare = np.tile(self.clock * rng.random(len(rows)), (3, 1))
        move(events, self.starts, self.clock, effort, 1.0, PLAIN, jobs, tally, spare)
        return np.ascontiguousarray(jobs.T, np.float32), 0.0 - tally[COST] / self.clock


class TableDynamics:
    """An infeasible action is replaced by the state's first feasible one."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp, self.rewards = mdp, mdp.rewards
        self.rows = np.full((mdp.n_states, mdp.n_actions), -1, np.int32)
        self.rows[mdp.states, mdp.actions] = np.arange(len(mdp.actions))
        self.edges = np.concatenate([[0.0], np.cumsum(mdp.transitions.data)])

    def spaces(self) -> tuple[Any, Any]:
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
