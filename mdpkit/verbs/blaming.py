"""Where a policy loses. Each state is blamed for its visits times the excess of its action."""

from typing import NamedTuple

import numpy as np

from mdpkit.core.bracket import Bracket
from mdpkit.core.budget import Budget, paced
from mdpkit.core.criteria import Criterion, Horizon, Total
from mdpkit.core.estimate import Estimate, Losses
from mdpkit.core.mdp import SparseMDP
from mdpkit.core.results import Solution
from mdpkit.core.settings import Settings
from mdpkit.exact.analysis.regret import split_loss
from mdpkit.exact.bellman.operator import PolicyOperator
from mdpkit.primitives.capabilities import Blamable, offers
from mdpkit.primitives.contrast import Contrastable
from mdpkit.primitives.finite import FiniteProblem
from mdpkit.primitives.model import Model
from mdpkit.primitives.policy import BasePolicy
from mdpkit.tabular.policies.table_policy import TablePolicy
from mdpkit.tabular.solve.horizon_blame import horizon_losses
from mdpkit.tabular.solve.matrix_problem import MatrixProblem
from mdpkit.tabular.solve.table_blame import SHARP, relative_costs, stationary_losses
from mdpkit.verbs.mistake_kinds import sampled_losses
from mdpkit.verbs.rollouts import rolled_out_contrast
from mdpkit.verbs.solving import finite_problem

OPERATOR_TOLERANCE = 1e-8  # at which mistakes stand out from ties, and large models still converge


class Blame(NamedTuple):
    losses: Losses | None = None
    proved_cost: float | None = None  # at most this, with a safe rule beyond the cap


def blame(
    model: Model,
    policy: BasePolicy,
    criterion: Criterion,
    estimate: Estimate,
    budget: Budget,
    optimum: Solution | None = None,
) -> Blame:
    """Raises `OutOfTime`, `NotConverged` or `TooLarge` if the split is not to be had.

    estimate: the policy's value, as `assess` gave it.
    optimum: one that is known already, which then need at most be sharpened.
    """
    with paced(budget):
        problem = _problem_to_blame(model, policy, criterion, estimate, budget)
        if problem is None:
            return Blame()
        settings = Settings(budget=budget.reporting(None))
        known = optimum if optimum and _is_about(optimum, problem) else None
        with np.errstate(over="ignore", invalid="ignore"):  # as in any solve
            losses = _losses(problem, settings, known, estimate)
        return Blame(losses, problem.proved_cost(settings))


def blame_tolerance(model: Model, criterion: Criterion) -> float | None:
    """The tolerance that the blame needs of an optimum which it could not sharpen, but only redo.

    A total is solved from its graph, and not from a guess.
    """
    is_matrix = isinstance(model, SparseMDP) and model.durations is None
    return SHARP if is_matrix and isinstance(criterion, Total) else None


def blame_against(
    model: Model,
    policy: BasePolicy,
    challenger: BasePolicy,
    criterion: Criterion,
    loss: Bracket,
    seed: int,
    budget: Budget,
) -> Losses | None:
    """The same with no table: the policy's `loss` against a challenger, by kind of mistake.

    A model that is its own matrix has none, since its exact blame costs less.
    """
    if isinstance(model, SparseMDP):
        return None
    with paced(budget):
        if offers(model, Contrastable):
            contrast = model.contrast(policy, challenger, criterion, seed, budget)
        else:
            contrast = rolled_out_contrast(model, policy, challenger, criterion, loss, seed, budget)
    return sampled_losses(contrast, loss.value, "the policy's own paths, against the challenger")


def _problem_to_blame(
    model: Model, policy: BasePolicy, criterion: Criterion, estimate: Estimate, budget: Budget
) -> FiniteProblem | None:
    if offers(model, Blamable):
        return model.problem_to_blame(policy, criterion, estimate, budget)
    problem = finite_problem(model, criterion)
    return None if problem is None else problem.under(policy)


def _is_about(optimum: Solution, problem: FiniteProblem) -> bool:
    return optimum.converged and optimum.cap == problem.cap and optimum.states == problem.size


def _losses(
    problem: FiniteProblem, settings: Settings, known: Solution | None, estimate: Estimate
) -> Losses | None:
    criterion = problem.criterion
    if isinstance(problem, MatrixProblem):
        assert problem.table is not None
        if isinstance(criterion, Horizon):
            return horizon_losses(problem.table, criterion, settings.budget)
        assert isinstance(problem.table, TablePolicy)
        return stationary_losses(
            problem.table, criterion, settings, known, estimate.relative_values
        )
    if isinstance(criterion, Horizon) or not problem.has_chains:
        return None
    operator = problem.operator(settings.budget)
    if not isinstance(operator, PolicyOperator):
        return None
    shares = problem.time_shares(operator, settings.budget)
    blamed = problem.blamed(shares)
    if blamed is None:
        return None
    return split_loss(
        operator,
        problem.start,
        shares,
        settings.quiet(tol=OPERATOR_TOLERANCE),
        blamed,
        problem.describe,
        problem.scope,
        problem.state_names(),
        None if known is None else relative_costs(known.relative_values, problem.maximize),
    )
