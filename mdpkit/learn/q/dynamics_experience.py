"""Experience from any model whose `dynamics()` has discrete observations and actions.

An observation or an action with several parts is numbered in row-major order. The policy is an
array of actions that is indexed by the observation, less its space's start. Under a horizon it has
a first axis for the period, and if an action has several parts it has a last axis for them.
"""

import math
from typing import Any

import numpy as np

from mdpkit.core.arrays import Array, Rng
from mdpkit.core.budget import Budget
from mdpkit.core.criteria import Average, Criterion
from mdpkit.coupled.simulator.simulator_paths import Response
from mdpkit.learn.q.numbered_experience import NumberedSource
from mdpkit.primitives.dynamics import Episodic
from mdpkit.primitives.model import Model
from mdpkit.tabular.policies.state_view import Scorer, View


class Numbering:
    """The points of a Gymnasium space that is `Discrete` or `MultiDiscrete`."""

    def __init__(self, space: Any) -> None:
        self.shape: tuple[int, ...] = space.shape
        self.sizes = tuple(np.ravel(space.nvec if space.shape else space.n).tolist())
        self.starts = np.ravel(space.start)
        self.count = math.prod(self.sizes)

    def parts(self, numbers: Array) -> Array:
        """[..., parts], each counted from 0."""
        return np.stack(np.unravel_index(numbers, self.sizes), axis=-1)

    def points(self, numbers: Array) -> Array:
        """In the shape that the space has."""
        return (self.parts(numbers) + self.starts).reshape(*numbers.shape, *self.shape)

    def numbers(self, points: Array) -> Array:
        parts = np.asarray(points, np.int64).reshape(-1, len(self.sizes)) - self.starts
        return np.asarray(np.ravel_multi_index(tuple(parts.T), self.sizes))


class DynamicsSource(NumberedSource):
    def __init__(
        self, model: Model, criterion: Criterion, paths: int, budget: Budget, rng: Rng
    ) -> None:
        self.dynamics = model.dynamics()
        observation_space, action_space = self.dynamics.spaces()
        self.observations = Numbering(observation_space)
        self.actions = Numbering(action_space)
        super().__init__(
            model,
            criterion,
            paths,
            budget,
            state_count=self.observations.count,
            action_count=self.actions.count,
        )
        self.entries = self.observations.count * self.actions.count * (self.horizon or 1)
        # [actions, parts]: where each part of a joint action is in the mask of the dynamics.
        offsets = np.cumsum([0, *self.actions.sizes[:-1]])
        self.mask_columns = offsets + self.actions.parts(np.arange(self.actions.count))
        self.episodes: Episodic | None = None  # Under the average, no episode ever ends.
        if isinstance(self.dynamics, Episodic) and not isinstance(criterion, Average):
            self.episodes = self.dynamics
        self.view = self.restart(np.ones(paths, bool), rng)

    def masks(self, numbers: Array) -> Array:
        masks = self.dynamics.masks(self.observations.points(numbers))
        return np.asarray(masks[:, self.mask_columns].all(axis=2))

    def coordinates(self, numbers: Array) -> Array:
        return self.observations.parts(numbers)

    def restart(self, which: Array, rng: Rng) -> View:
        starts = self.dynamics.start(int(which.sum()), rng)
        self.states[which, 0] = self.observations.numbers(starts)
        self.states[which, 1] = 0
        return self.arrive()

    def advance(self, actions: Array, rng: Rng) -> Response:
        before = self.observations.points(self.states[:, 0])
        after, earned = self.dynamics.step(before, self.actions.points(actions[:, 0]), rng)
        numbers = self.observations.numbers(after)
        rewards = self.move_to(numbers, np.asarray(earned, float))
        ended = np.zeros(self.paths, bool)
        if self.episodes:
            ended = self.episodes.terminal(after) & (self.terminal_rewards[numbers] == 0)
        return Response(self.arrive(), rewards, ended)

    def policy(self, scorer: Scorer) -> Array:
        actions = self.greedy_actions(scorer)
        by_observation = actions.reshape(*actions.shape[:-1], *self.observations.sizes)
        if self.actions.shape or self.actions.starts.any():
            return self.actions.points(by_observation)
        return by_observation  # It keeps the small type that a long horizon needs.

    def view_of(self, state: object) -> View:
        """A state is an observation, in period 0."""
        (number,) = self.observations.numbers(np.asarray(state))
        return self.view_of_rows(np.array([[number, 0]]))
