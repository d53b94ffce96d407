"""The learning curve on a simulator, which is measured after the training.

A simulator may have only one path, so a measurement in between would break into its episode.
"""

from contextlib import suppress

from mdpkit import verbs
from mdpkit.core.budget import Budget, OutOfTime
from mdpkit.core.criteria import Average
from mdpkit.core.errors import MDPKitError
from mdpkit.core.plan import Plan
from mdpkit.learn.common.learner import Learned, Measurement
from mdpkit.learn.common.request import TrainingRequest
from mdpkit.learn.common.run import Point, RunHistory

LATE_POINTS = 8
PATHS = 16
LEAST_SECONDS = 2.0
TIME_SHARE = 0.2  # of the training's
AVERAGE_STEPS = 400  # in each run, for a long-run average
FEWEST_STEPS = 64  # A plan must have these. Other runs are made whole, however long they are.


class LateCurve:
    def __init__(self, request: TrainingRequest) -> None:
        self.request = request
        self._kept: list[tuple[RunHistory, Learned]] = []

    def keep(self, history: RunHistory, policy: Learned) -> None:
        self._kept.append((history, policy))

    def points(self, budget: Budget) -> list[Point]:
        """Those that there is time for. The last policy is measured first."""
        request = self.request
        budget = budget.within(max(LEAST_SECONDS, TIME_SHARE * self._kept[-1][0].seconds))
        steps = AVERAGE_STEPS if isinstance(request.criterion, Average) else FEWEST_STEPS
        plan = Plan(steps=steps, paths=PATHS)
        points = []
        for history, policy in reversed(self._kept):
            with suppress(MDPKitError, OutOfTime):
                estimate = verbs.simulate(request.model, policy, request.criterion, plan, budget)
                points.append(history.with_point(Measurement(estimate)).curve[-1])
        return points[::-1]
