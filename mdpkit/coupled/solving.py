"""The exact optimum of the joint problem, and exact values of its policies."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mdpkit.core.arrays import Array
from mdpkit.core.criteria import Criterion, Horizon, periods_of
from mdpkit.core.errors import ModelError
from mdpkit.core.results import Details, Solution
from mdpkit.core.settings import Settings
from mdpkit.coupled.joint import JointOperator, code_type
from mdpkit.coupled.layout import Layout
from mdpkit.coupled.policy import CoupledPolicy, JointPolicy
from mdpkit.coupled.sizing import check_size
from mdpkit.coupled.stack import Stack
from mdpkit.exact.horizon import induct
from mdpkit.exact.iteration import Run, iterate, rewarding

SECONDS = 600.0
LISTED = 1_000_000  # states, up to which a result lists every order of identical components
BATCH = 50_000


@dataclass
class JointDetails(Details):
    layout: Layout

    def state_names(self) -> Array:
        return self.layout.states()[:, :-1]


def solve_joint(stack: Stack, criterion: Criterion, settings: Settings) -> Solution:
    layout, periods = Layout(stack, True), periods_of(criterion)
    check_size(layout, periods, settings.memory())
    operators = [JointOperator(layout, criterion.discount)]
    codes = np.empty((periods or 1, layout.size), code_type(layout))
    run = _run(lambda _: operators[0], layout, criterion, settings, codes.__setitem__)
    operators.clear()  # its memory is wanted for the result
    codes[0] = run.certificate.actions
    return _solution(run, layout, criterion, JointPolicy(layout, codes))


def evaluate_joint(policy: CoupledPolicy, criterion: Criterion, settings: Settings) -> Solution:
    """For a deterministic policy, which is asked about every state."""
    layout = Layout(policy.stack, policy.symmetric)
    check_size(layout, 0, settings.memory())
    operator, states = JointOperator(layout, criterion.discount, evaluating=True), layout.states()

    def operator_at(period: int) -> JointOperator:
        states[:, -1] = period
        batches = np.array_split(states, 1 + len(states) // BATCH)
        operator.fixed = np.concatenate([_codes(layout, policy, batch) for batch in batches])
        return operator

    return _solution(_run(operator_at, layout, criterion, settings), layout, criterion, policy)


def _codes(layout: Layout, policy: CoupledPolicy, states: Array) -> Array:
    actions = policy.choice(states)
    arranged = np.take_along_axis(actions, layout.locate(states, actions)[1], 1)
    return np.asarray(arranged @ layout.radix, code_type(layout))


def _run(
    operator_at: Callable[[int], JointOperator], layout: Layout, criterion: Criterion,
    settings: Settings, keep: Any = None,
) -> Run:  # fmt: skip
    if settings.method not in ("auto", "value-iteration") or settings.limits is not None:
        raise ModelError(
            f"method: {settings.method} needs the joint matrix. Solve to_mdp() for it."
        )
    settings = replace(settings, method="value-iteration", seconds=settings.seconds or SECONDS)
    if isinstance(criterion, Horizon):
        return induct(operator_at, criterion, np.zeros(layout.size), settings, layout.start(), keep)
    return iterate(operator_at(0), rewarding(settings), layout.start())


def _solution(run: Run, layout: Layout, criterion: Criterion, policy: CoupledPolicy) -> Solution:
    whole = Layout(layout.stack, False)
    scope = f"the joint problem of {whole.size:,} states"
    if layout.size < whole.size:
        scope += f" ({layout.size:,} by symmetry)"
    if whole.size <= LISTED and not np.array_equal(layout.group, whole.group):
        h = run.certificate.h[layout.locate(whole.states())[0]]
        run, layout = replace(run, certificate=replace(run.certificate, h=h)), whole
    names = JointDetails(layout)
    return run.solution(criterion, scope, policy, names, maximize=True)
