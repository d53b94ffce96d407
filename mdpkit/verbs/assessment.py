"""A policy's value, by the strongest evidence that is affordable.

The ladder has three rungs: the exact value on every state, the model's own survey under caps, and
simulation. A check that did not finish leaves the estimate open at its worse end.
"""

import math
from dataclasses import replace

from mdpkit.agents.rechecking import Randomized
from mdpkit.core.budget import STOPS, Budget, OutOfTime, paced
from mdpkit.core.criteria import Criterion
from mdpkit.core.errors import Interrupted, NotConverged, TooLarge
from mdpkit.core.estimate import Estimate
from mdpkit.core.plan import SIMULATION_SECONDS, Plan
from mdpkit.core.results import Solution
from mdpkit.core.settings import Settings
from mdpkit.primitives.capabilities import Findings, Surveyable, offers
from mdpkit.primitives.finite import FiniteProblem
from mdpkit.primitives.model import Model
from mdpkit.primitives.policy import BasePolicy
from mdpkit.verbs.routes import solve_finite
from mdpkit.verbs.simulating import simulate
from mdpkit.verbs.solving import finite_problem

SECONDS = 120.0  # for the whole ladder, unless the user gives a budget
EXACT_SHARE = 0.7  # of the time, so that a simulation can still follow


def evaluate(
    model: Model, policy: object, criterion: Criterion, settings: Settings, cap: object = None
) -> Solution | Estimate:
    """A `Solution` wherever the value is exact, as it always is on a matrix or under a cap."""
    problem = finite_problem(model, criterion, cap)
    ready = model.policy(policy, criterion)
    if problem is not None and problem.cap is not None:
        return solve_finite(problem.under(ready), settings)
    return _Ladder(model, problem, ready, criterion, settings, Plan()).climb()


def assess(
    model: Model, policy: object, criterion: Criterion, settings: Settings, plan: Plan
) -> Estimate:
    """The value on the whole model. An exact bracket is returned even if it is unfinished.

    Raises `NotConverged`, with what is known, if no rung gave an answer that can be trusted.
    """
    problem = finite_problem(model, criterion)
    ready = model.policy(policy, criterion)
    try:
        result = _Ladder(model, problem, ready, criterion, settings, plan).climb()
    except NotConverged as error:
        if not isinstance(error.result, Solution):
            raise
        cause = "the time ran out" if settings.budget.expired() else "it stopped narrowing"
        return _proved(error.result, f"a bracket on {error.result.scope}, until {cause}")
    except Interrupted as error:
        if isinstance(error.result, Solution):
            error.result = _proved(error.result, f"a bracket on {error.result.scope}, until Ctrl-C")
        raise
    return result if isinstance(result, Estimate) else _proved(result, result.scope)


class _Ladder:
    def __init__(
        self,
        model: Model,
        problem: FiniteProblem | None,
        policy: BasePolicy,
        criterion: Criterion,
        settings: Settings,
        plan: Plan,
    ) -> None:
        self.model = model
        # Under a cap, the model's own survey knows better which states the policy reaches.
        self.problem = problem if problem is not None and problem.cap is None else None
        self.policy = policy
        self.criterion = criterion
        self.settings = settings
        self.plan = plan
        self.unfinished: NotConverged | None = None  # an exact evaluation, with its bracket

    def climb(self) -> Solution | Estimate:
        if self.problem is not None and self.problem.matrix is not None:
            return solve_finite(self.problem.under(self.policy), self.settings)
        budget = self.settings.budget.with_default(SECONDS)
        try:
            with paced(budget):
                return self._exact(budget) or self._estimated(budget)
        except Interrupted:
            raise
        except STOPS as stop:
            raise budget.unfinished(stop, self._known()) from None

    def _exact(self, budget: Budget) -> Solution | None:
        if self.problem is None:
            return None
        try:
            problem = self.problem.under(self.policy)
            return solve_finite(problem, replace(self.settings, budget=budget.share(EXACT_SHARE)))
        except NotConverged as error:
            self.unfinished = error if error.result else None
        except (TooLarge, OutOfTime, Randomized):
            pass
        return None

    def _estimated(self, budget: Budget) -> Estimate:
        findings = Findings()
        if offers(self.model, Surveyable):
            settings = replace(self.settings, budget=budget)
            findings = self.model.survey(self.policy, self.criterion, settings, self.plan)
        estimate = findings.estimate
        doubt = ""
        if estimate is None:
            estimate, doubt = self._simulated(findings, budget)
        doubt = findings.doubt or doubt
        if self.unfinished and (doubt or not _sharpens(estimate, self.unfinished.result)):
            raise self.unfinished
        checked = "; ".join(filter(None, [estimate.checked, findings.checked]))
        estimate = replace(estimate, checked=checked)
        if doubt:
            raise NotConverged(f"its value was not found: {doubt}.", self._opened(estimate, doubt))
        return estimate

    def _simulated(self, findings: Findings, budget: Budget) -> tuple[Estimate, str]:
        """The estimate, and the reason not to trust it, if there is one."""
        plan = findings.plan or self.plan
        if not plan.steps:
            budget = budget.within(SIMULATION_SECONDS * max((budget.seconds or 0) / SECONDS, 1))
        try:
            estimate = simulate(self.model, self.policy, self.criterion, plan, budget)
        except NotConverged as error:
            estimate = error.result or Estimate.unknown(str(error).rstrip("."))
            return estimate, estimate.basis
        return estimate, _contradiction(estimate, findings.capped)

    def _opened(self, estimate: Estimate, doubt: str) -> Estimate:
        if self.model.maximize:
            return replace(estimate, lower=-math.inf, basis=doubt)
        return replace(estimate, upper=math.inf, basis=doubt)

    def _known(self) -> Solution | Estimate | None:
        """What a stopped ladder can say. A range is no proof, as the policy may be infeasible."""
        if self.unfinished:
            return self.unfinished.result
        if self.problem is None:
            return None
        least, most = self.problem.cost_range(self.criterion)
        lower = -most if self.problem.maximize else least
        upper = -least if self.problem.maximize else most
        basis = "the range of the payoffs alone, since the evaluation was stopped"
        value = (lower + upper) / 2
        return Estimate(value=value, lower=lower, upper=upper, evidence="simulated", basis=basis)


def _proved(solution: Solution, basis: str) -> Estimate:
    on_matrix = solution.converged and solution.details.taken is not None
    return Estimate(
        value=solution.value if solution.is_bounded else math.nan,
        lower=solution.lower,
        upper=solution.upper,
        evidence="proved",
        basis=basis,
        relative_values=solution.relative_values if on_matrix else None,
    )


def _sharpens(estimate: Estimate, proved: Solution) -> bool:
    """Whether an estimate agrees with an unfinished proof, and says more."""
    agrees = estimate.lower <= proved.upper and proved.lower <= estimate.upper
    return agrees and estimate.width < proved.width


def _contradiction(simulated: Estimate, capped: Estimate | None) -> str:
    """A cap only takes costs away, so a capped cost above the interval shows a missed trap."""
    if capped is None or capped.lower <= simulated.upper + simulated.width:
        return ""
    return (
        f"under {capped.cap} it costs {capped.lower:.5g}, which is more than a simulation sees, "
        "so it has a trap that is seldom reached"
    )
