"""A plain `MDP` as a `Model`."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mdpkit.core.arrays import Array
from mdpkit.core.bound import Bound, BoundSettings
from mdpkit.core.criteria import Average, Criterion, Horizon, refuse_horizon
from mdpkit.core.errors import ModelError
from mdpkit.core.estimate import Estimate, Losses
from mdpkit.core.mdp import MDP
from mdpkit.core.plan import Plan
from mdpkit.core.results import Solution
from mdpkit.core.settings import Settings
from mdpkit.exact.certificate import Start
from mdpkit.exact.details import ChainDetails
from mdpkit.exact.iteration import iterate, rewarding
from mdpkit.exact.matrix import MatrixOperator
from mdpkit.exact.operator import Operator
from mdpkit.tabular import judging, periods
from mdpkit.tabular.dynamics import TableDynamics
from mdpkit.tabular.policy import TablePolicy
from mdpkit.tabular.sources import table_policy


@dataclass(frozen=True)
class TabularModel:
    mdp: MDP
    criterion: Criterion = field(default_factory=Average)

    @property
    def fingerprint(self) -> str:
        return self.mdp.fingerprint

    def solve(self, criterion: Criterion, settings: Settings, cap: Any) -> Solution:
        _refuse_cap(cap)
        if isinstance(criterion, Horizon):
            return periods.solve(self.mdp, criterion, settings)
        return self._run(MatrixOperator(self.mdp, criterion), None, criterion, settings)

    def evaluate(self, policy: Any, criterion: Criterion, settings: Settings, cap: Any) -> Solution:
        _refuse_cap(cap)
        ready = self.policy(policy, criterion)
        if isinstance(criterion, Horizon):
            return periods.evaluate(self.mdp, ready, policy, criterion, settings)
        operator = MatrixOperator(self.mdp, criterion).fixed(ready.weights)
        return self._run(operator, policy, criterion, settings)

    def simulate(self, policy: Any, criterion: Criterion, plan: Plan) -> Estimate:
        raise ModelError("model: a finite MDP is not simulated. `evaluate` gives the exact value.")

    def bound(self, criterion: Criterion, settings: BoundSettings) -> Bound:
        from mdpkit.tabular.alp import bound_mdp

        refuse_horizon(criterion, "the approximate LP")
        return bound_mdp(self.mdp, criterion, settings)

    @property
    def maximize(self) -> bool:
        return self.mdp.maximize

    def policy(self, policy: Any, criterion: Criterion | None = None) -> Any:
        if (staged := periods.staged(self.mdp, policy, criterion)) is not None:
            return staged
        if isinstance(policy, TablePolicy) and policy.mdp is self.mdp:
            return policy
        return replace(table_policy(self.mdp, policy), source=policy)

    def argmax(self, policy: TablePolicy) -> TablePolicy | None:
        if isinstance(policy, periods.Staged):
            return None
        greedy = table_policy(
            self.mdp, policy if policy.source is None else policy.source, argmax=True
        )
        return None if np.array_equal(greedy.weights, policy.weights) else greedy

    def assess(self, policy: Any, criterion: Criterion, settings: Settings, plan: Plan) -> Estimate:
        if isinstance(criterion, Horizon):
            found = self.evaluate(policy, criterion, settings, None)
            return Estimate(found.value, found.lower, found.upper, "proved", found.scope)
        return judging.assess(self.policy(policy), criterion, settings)

    def explain(
        self, policy: Any, criterion: Criterion, estimate: Estimate, settings: Settings
    ) -> tuple[Losses | None, float | None]:
        if isinstance(criterion, Horizon):
            return None, None
        return judging.losses(self.policy(policy), criterion, settings), None

    def dynamics(self) -> TableDynamics:
        return TableDynamics(self.mdp)

    def pack_policy(self, policy: Any) -> tuple[str, dict[str, Array]]:
        if isinstance(ready := self.policy(policy), periods.Staged):
            return "periods", {"actions": ready.actions}
        weights = ready.weights
        if np.count_nonzero(weights) == self.mdp.n_states:
            return "actions", {"actions": self.mdp.actions[weights > 0]}
        return "probabilities", {"weights": weights}

    def unpack_policy(self, kind: str, arrays: dict[str, Array]) -> Any:
        if kind == "periods":
            return periods.Staged.of(self.mdp, arrays["actions"]).actions
        if kind == "actions":
            TablePolicy.of(self.mdp, arrays["actions"])
            return arrays["actions"]
        return TablePolicy.of(self.mdp, TablePolicy(self.mdp, arrays["weights"]))

    def _run(
        self, operator: Operator, policy: Any, criterion: Criterion, settings: Settings
    ) -> Solution:
        mdp, settings = self.mdp, rewarding(settings) if self.mdp.maximize else settings
        start = Start.of(mdp.start)
        run = iterate(operator, settings, start)
        rows = run.certificate.actions
        return run.solution(
            criterion,
            f"the MDP of {mdp.n_states:,} states",
            mdp.actions[rows] if policy is None else policy,
            ChainDetails(operator, rows, start, mdp.names),
            maximize=mdp.maximize,
        )


def _refuse_cap(cap: Any) -> None:
    if cap is not None:
        raise ModelError(f"cap: {cap!r} was given, but an MDP is finite already. Leave it out.")
