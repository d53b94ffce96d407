"""Where a policy on a finite MDP loses."""

from dataclasses import replace

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.criteria import Criterion, Horizon, Total
from mdpkit.core.estimate import Losses
from mdpkit.core.mdp import MDP
from mdpkit.core.results import Solution
from mdpkit.core.settings import Settings
from mdpkit.exact.longrun import LongRun
from mdpkit.exact.losses import blame, describer, table_losses
from mdpkit.exact.matrix import MatrixOperator
from mdpkit.tabular import periods, solving
from mdpkit.tabular.policy import TablePolicy

MOST_FACTORED, MOST_KEPT = 20_000, 50_000_000  # states for a sparse LU; values in all periods


def losses(
    mdp: MDP, policy: "TablePolicy | periods.Staged", criterion: Criterion, settings: Settings
) -> Losses | None:
    if isinstance(criterion, Horizon):
        return (
            _over_periods(mdp, policy, criterion)
            if criterion.periods * mdp.n_states <= MOST_KEPT
            else None
        )
    assert isinstance(policy, TablePolicy)
    if (
        best := solving.solve(mdp, criterion, settings)
    ).floor is not None and criterion.discount == 1:
        return _by_visits(policy, best, settings) if mdp.n_states <= MOST_FACTORED else None
    guess = -best.relative_values if mdp.maximize else best.relative_values
    return table_losses(mdp, policy.weights, criterion, replace(settings, tol=1e-10), guess)


def _by_visits(policy: TablePolicy, best: Solution, settings: Settings) -> Losses | None:
    """On the way, each visit loses its action's excess. Where the path settles, it loses what
    staying there is worse than the optimum; that is laid on the states whose action is not the
    best."""
    mdp, sign = policy.mdp, -1 if policy.mdp.maximize else 1
    own = solving.evaluate(mdp, policy.weights, (), best.criterion, settings)
    chain = mdp.mixed(policy.weights)[0]
    run = LongRun(chain.transitions)
    weights = run.weights(mdp.start)
    finite = np.isfinite(own.values) & np.isfinite(best.values)
    if not finite[mdp.start > 0].all():
        return None
    optimal, values = (sign * np.where(finite, found.values, 0.0) for found in (best, own))
    excess = chain.costs * isinstance(best.criterion, Total) + chain.transitions @ optimal - optimal
    rows = np.flatnonzero(mdp.actions == best.policy[mdp.states])
    wrong = np.maximum(weights, 1e-100) * (1 - policy.weights[rows]) * run.recurrent
    share = wrong / np.maximum(np.bincount(run.labels, wrong), 1e-300)[run.labels]
    settled = np.bincount(run.labels, weights * (values - optimal))[run.labels]
    by_state = np.where(run.recurrent, settled * share, weights * excess)
    by_state[by_state <= 2 * (best.upper - best.lower + own.upper - own.lower)] = 0.0
    describe = describer(mdp, policy.weights)
    return blame(
        sign * (own.value - best.value),
        by_state,
        weights,
        lambda i: describe(i, rows),
        "the MDP",
        mdp.state_names,
    )


def _over_periods(mdp: MDP, policy: "TablePolicy | periods.Staged", criterion: Horizon) -> Losses:
    """Each state is described as in the period in which it loses most."""
    operator, values = MatrixOperator(mdp, criterion), [periods.terminal_costs(mdp, criterion)]
    best: list[Array] = []
    for _ in range(criterion.periods):
        h, rows, _ = operator.step(values[-1].copy())
        values.append(h)
        best.append(rows)
    values, best = values[::-1], best[::-1]
    mass, (by_state, weights, most) = mdp.start, np.zeros((3, mdp.n_states))
    when = np.zeros(mdp.n_states, int)
    for t in range(criterion.periods):
        taken: Floats = mass[mdp.states] * periods.weights_at(mdp, policy, t)
        q = mdp.costs + criterion.discount * (mdp.transitions @ values[t + 1])
        lost = np.bincount(mdp.states, taken * (q - q[best[t]][mdp.states]), mdp.n_states)
        when[lost > most], most = t, np.maximum(most, lost)
        by_state, weights, mass = (
            by_state + lost,
            weights + mass,
            criterion.discount * taken @ mdp.transitions,
        )

    def describe(state: int) -> tuple[str, str, str]:
        t = when[state]
        name, *actions = describer(mdp, periods.weights_at(mdp, policy, t))(state, best[t])
        return f"{name}, most in period {t}", actions[0], actions[1]

    return blame(float(by_state.sum()), by_state, weights, describe, "the MDP", mdp.state_names)
