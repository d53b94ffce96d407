"""Where a model-free learner's experience comes from. It sees views and rewards, and no model."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats, Rng
from mdpkit.core.budget import Budget
from mdpkit.core.criteria import Average, Criterion, periods_of
from mdpkit.core.errors import ModelError
from mdpkit.core.plan import Plan
from mdpkit.coupled.lagrangian.relaxation import total_weight
from mdpkit.coupled.policies.learner_view import best_feasible
from mdpkit.coupled.simulator.simulator_paths import Response
from mdpkit.learn.common.learner import Learned, Measurement, State
from mdpkit.tabular.policies.state_view import Scorer, View

LONGEST_EPISODE = 1000  # The mean length of an episode that nothing else would end.
POINT_MOVES = 4096  # The paths of a simulated point of the curve, times their components.


def point_paths(components: int) -> int:
    """Many components average out their luck, so that a few paths will do."""
    return min(max(POINT_MOVES // components, 8), Plan.paths)


class Step(NamedTuple):
    """A batch of transitions."""

    before: View
    actions: Array  # [batch, components]
    rewards: Floats  # [batch, components]
    after: View
    ended: Array

    def used(self) -> Floats:
        """[batch, components, constraints]: the usage of the actions that were taken."""
        return self.before.used(self.actions)


class RewardScale(NamedTuple):
    centre: float
    spread: float


class Source(ABC):
    """Paths that run side by side.

    With no horizon each restarts now and then, to keep the start in sight. That cuts an episode
    short, and does not end it.
    """

    view: View  # Where the paths are.
    shape: tuple[int, ...]  # That of one state's usage: components, actions and constraints.
    level_gain = math.inf  # The most that a network's estimate of a state's level is multiplied by.
    ordered = False  # Whether neighbouring values of a state's only number are alike.
    target_updates = 96  # The updates between two renewals of a network's target copy.

    def __init__(self, criterion: Criterion, paths: int) -> None:
        self.criterion = criterion
        self.paths = paths
        self.horizon = periods_of(criterion)
        self.steps = 0
        self.restart_probability = 0.0
        if not self.horizon:
            self.restart_probability = max((1 - criterion.discount) / 2, 1 / LONGEST_EPISODE)

    def step(self, scorer: Scorer | None, epsilon: float, rng: Rng) -> Step:
        """Take the best feasible action by the scorer, or with probability epsilon a random one.

        With no scorer, epsilon must be 1.
        """
        before = self.view
        exploring = rng.random(self.paths) < epsilon
        scores = np.empty(before.usage.shape[:3])
        if scorer and not exploring.all():
            scores[~exploring], _ = scorer.scores(View(*(field[~exploring] for field in before)))
        scores[exploring] = rng.random((exploring.sum(), *scores.shape[1:]))
        actions = self.choose(before, scores)
        self.steps += self.paths
        after, rewards, ended = self.advance(actions, rng)
        if self.horizon:
            ended = ended | (after.period == self.horizon)
        restarting = ended | self.cut_short(before, rng)
        self.view = self.restart(restarting, rng) if restarting.any() else after
        return Step(before, actions, rewards, after, ended)

    def choose(self, view: View, scores: Floats) -> Array:
        """[batch, components]: the feasible actions with the greatest total scores."""
        actions, feasible = best_feasible(view, scores)
        if not feasible.all():
            raise ModelError(
                f"simulator, step {self.steps:,}: no joint action meets the budget "
                f"{view.budget[feasible.argmin()].tolist()}. Offer one that does in every state."
            )
        return actions

    def cut_short(self, before: View, rng: Rng) -> Array:
        """The paths that restart after their step from `before`, though their episodes go on."""
        return rng.random(self.paths) < self.restart_probability

    def remaining(self) -> Floats:
        """[periods + 1]: the value of earning 1 in every period from each one on."""
        if self.horizon:
            earned = (self.criterion.discount ** np.arange(self.horizon)).cumsum()
            return np.append(earned[::-1], 0.0)
        if isinstance(self.criterion, Average):
            return np.ones(1)
        return np.array([total_weight(self.criterion)])

    def usual_reward(self, pilot: Step) -> float:
        """What an untried action is taken to earn in each period.

        It is the point of the rewards' range that is nearest to 0. From far outside that range,
        the values would take very long to arrive.
        """
        totals = pilot.rewards.sum(axis=1)
        return float(np.clip(0.0, totals.min(), totals.max()))

    def largest_step_size(self, steps: float) -> float:
        """That of a table which will learn from about this many steps."""
        return 1.0

    def reward_scale(self, pilot: Step) -> RewardScale:
        """The units in which a network sees the rewards."""
        mean = float(pilot.rewards.sum(axis=1).mean())
        # An action's worth is nearer to one component's spread than to the spread of the total.
        spread = float(pilot.rewards.std(axis=0).max())
        return RewardScale(mean, spread or abs(mean) or 1.0)

    @abstractmethod
    def restart(self, which: Array, rng: Rng) -> View:
        """Begin new episodes on the paths of this mask, and return where all the paths are."""

    @abstractmethod
    def advance(self, actions: Array, rng: Rng) -> Response: ...

    @abstractmethod
    def policy(self, scorer: Scorer) -> Learned:
        """The model's policy that is greedy for these scores."""

    @abstractmethod
    def view_of(self, state: object) -> View:
        """The view of one state, as a user gives it."""

    def require_whole_states(self, step: Step) -> None:  # noqa: B027
        """A table needs states that are whole numbers, as those of every model are."""

    def policy_bytes(self, scorer_bytes: int) -> int:
        """The size of a saved policy whose scorer has this size."""
        return scorer_bytes

    def extremes(self) -> View | None:
        """Views whose least and greatest entries are those of all states, if they are known."""
        return None

    def measure(self, scorer: Scorer, budget: Budget) -> Measurement | None:
        return None

    def state(self) -> State:
        return {}

    def restore(self, state: State) -> None:  # noqa: B027
        """A source that cannot be put back starts a new episode."""
