"""Experience from a model, on which a policy can be measured while it is learned."""

import math
from abc import abstractmethod

import numpy as np

from mdpkit import verbs
from mdpkit.core.arrays import Array, Floats
from mdpkit.core.budget import Budget, OutOfTime
from mdpkit.core.criteria import Average, Criterion
from mdpkit.core.errors import MDPKitError
from mdpkit.core.plan import Plan
from mdpkit.core.settings import Settings
from mdpkit.learn.common.learner import Measurement, State, point_budget
from mdpkit.learn.q.experience import Source, point_paths
from mdpkit.primitives.model import Model
from mdpkit.tabular.policies.state_view import Scorer, View, scores_taken

EXACT_STATES = 200_000  # Up to this many, in all periods, the learned values' error is found.
TOLERANCE = 1e-5
PRECISION = 0.01  # That of a simulated point.


class ModelSource(Source):
    """Its paths are rows of whole numbers that end with the period."""

    states: Array
    sizes: Array  # How many values each column of a row can take.

    def __init__(
        self, model: Model, criterion: Criterion, paths: int, per_step: Criterion | None = None
    ) -> None:
        """`per_step` is the criterion for the learner, if a step is not a unit of time."""
        super().__init__(per_step or criterion, paths)
        self.model = model
        self.model_criterion = criterion
        self._optimal_values: Floats | None = None

    @abstractmethod
    def view_of_rows(self, states: Array) -> View: ...

    def solved_states(self) -> Array | None:
        """Every state, in the order of a solution's values. With None, policies are simulated."""
        return None

    def measure(self, scorer: Scorer, budget: Budget) -> Measurement | None:
        plan = Plan(precision=PRECISION, paths=point_paths(self.shape[0]))
        states = self.solved_states()
        try:
            budget.check()
            policy = self.policy(scorer)
            if states is None:
                brief = point_budget(budget)
                return Measurement(
                    verbs.simulate(self.model, policy, self.model_criterion, plan, brief)
                )
            settings = Settings(TOLERANCE, budget=budget)
            estimate = verbs.assess(self.model, policy, self.model_criterion, settings, plan)
        except (MDPKitError, OutOfTime):
            return None
        return Measurement(estimate, self._relative_error(scorer, states, budget))

    def state(self) -> State:
        return {"paths": self.states.copy()}

    def restore(self, state: State) -> None:
        paths = state["paths"].astype(np.int64).reshape(self.states.shape)
        if paths.min() < 0 or (paths >= self.sizes).any():
            raise ValueError("paths in states that the model lacks")
        self.states = paths
        self.view = self.view_of_rows(paths)

    def _relative_error(self, scorer: Scorer, states: Array, budget: Budget) -> float:
        """The distance of the learned values from the optimal ones, or NaN if it is unknown."""
        if isinstance(self.criterion, Average) or len(states) * (self.horizon or 1) > EXACT_STATES:
            return math.nan
        if self._optimal_values is None:
            try:
                budget.check()
                settings = Settings(TOLERANCE, budget=budget)
                best = verbs.solve(self.model, self.model_criterion, settings)
            except (MDPKitError, OutOfTime):
                return math.nan
            self._optimal_values = best.values if self.model.maximize else -best.values
        view = self.view_of_rows(states)
        scores, levels = scorer.scores(view)
        learned = levels + scores_taken(scores, self.choose(view, scores)).sum(axis=1)
        distance = np.linalg.norm(learned - self._optimal_values)
        return float(distance / (np.linalg.norm(self._optimal_values) or 1))
