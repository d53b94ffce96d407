"""A policy's value from the start of a finite MDP, and where it loses."""

from dataclasses import replace

from mdpkit.core.arrays import Array
from mdpkit.core.criteria import Criterion
from mdpkit.core.estimate import Estimate, Losses
from mdpkit.core.mdp import name_of
from mdpkit.core.settings import Settings
from mdpkit.exact.certificate import Start
from mdpkit.exact.iteration import iterate
from mdpkit.exact.losses import mixture_text, split_loss
from mdpkit.exact.matrix import MatrixOperator
from mdpkit.exact.multichain import gain_from
from mdpkit.tabular.policy import TablePolicy


def assess(policy: TablePolicy, criterion: Criterion, settings: Settings) -> Estimate:
    mdp = policy.mdp
    fixed, start = MatrixOperator(mdp, criterion).fixed(policy.weights), Start.of(mdp.start)
    if fixed.decay:
        found = iterate(fixed, settings, start).uninterrupted().certificate
        lower, upper = found.lower, found.upper
    else:
        lower, upper = gain_from(fixed, start, settings)
    lower, upper = (-upper, -lower) if mdp.maximize else (lower, upper)
    return Estimate((lower + upper) / 2, lower, upper, "proved", f"all {mdp.n_states:,} states")


def losses(policy: TablePolicy, criterion: Criterion, settings: Settings) -> Losses:
    mdp = policy.mdp

    def describe(state: int, best: Array) -> tuple[str, str, str]:
        rows = slice(mdp.offsets[state], mdp.offsets[state + 1])
        names = [name_of(mdp.action_names, action) for action in mdp.actions[rows]]
        chosen = mixture_text(names, policy.weights[rows])
        return name_of(mdp.state_names, state), chosen, names[best[state] - rows.start]

    fixed = MatrixOperator(mdp, criterion).fixed(policy.weights)
    return split_loss(
        fixed,
        Start.of(mdp.start),
        replace(settings, tol=1e-10),
        True,
        describe,
        "the MDP",
        mdp.state_names,
    )
