"""A plain `MDP` as a `Model`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mdpkit.core.arrays import Array
from mdpkit.core.bound import Bound, BoundSettings
from mdpkit.core.criteria import Criterion
from mdpkit.core.errors import ModelError
from mdpkit.core.estimate import Estimate, Losses
from mdpkit.core.mdp import MDP
from mdpkit.core.plan import Plan
from mdpkit.core.results import Solution
from mdpkit.core.settings import Settings
from mdpkit.exact.certificate import Start
from mdpkit.exact.details import ChainDetails
from mdpkit.exact.iteration import iterate, negated
from mdpkit.exact.operator import Operator
from mdpkit.tabular import judging
from mdpkit.tabular.dynamics import TableDynamics
from mdpkit.tabular.operator import MatrixOperator
from mdpkit.tabular.policy import TablePolicy
from mdpkit.tabular.sources import table_policy


@dataclass(frozen=True)
class TabularModel:
    mdp: MDP

    @property
    def fingerprint(self) -> str:
        return self.mdp.fingerprint

    def solve(self, criterion: Criterion, settings: Settings, cap: Any) -> Solution:
        return self._run(MatrixOperator(self.mdp, criterion), None, criterion, settings, cap)

    def evaluate(self, policy: Any, criterion: Criterion, settings: Settings, cap: Any) -> Solution:
        weights = self.policy(policy).weights
        operator = MatrixOperator(self.mdp, criterion).fixed(weights)
        return self._run(operator, policy, criterion, settings, cap)

    def bound(self, criterion: Criterion, settings: BoundSettings) -> Bound:
        from mdpkit.tabular.alp import bound_mdp

        return bound_mdp(self.mdp, criterion, settings)

    @property
    def maximize(self) -> bool:
        return self.mdp.maximize

    def policy(self, policy: Any) -> TablePolicy:
        if isinstance(policy, TablePolicy) and policy.mdp is self.mdp:
            return policy
        return replace(table_policy(self.mdp, policy), source=policy)

    def argmax(self, policy: TablePolicy) -> TablePolicy | None:
        greedy = table_policy(
            self.mdp, policy if policy.source is None else policy.source, argmax=True
        )
        return None if np.array_equal(greedy.weights, policy.weights) else greedy

    def assess(self, policy: Any, criterion: Criterion, settings: Settings, plan: Plan) -> Estimate:
        return judging.assess(self.policy(policy), criterion, settings)

    def explain(
        self, policy: Any, criterion: Criterion, estimate: Estimate, settings: Settings
    ) -> tuple[Losses | None, float | None]:
        return judging.losses(self.policy(policy), criterion, settings), None

    def dynamics(self) -> TableDynamics:
        return TableDynamics(self.mdp)

    def pack_policy(self, policy: Any) -> tuple[str, dict[str, Array]]:
        weights = self.policy(policy).weights
        if np.count_nonzero(weights) == self.mdp.n_states:
            return "actions", {"actions": self.mdp.actions[weights > 0]}
        return "probabilities", {"weights": weights}

    def unpack_policy(self, kind: str, arrays: dict[str, Array]) -> Any:
        if kind == "actions":
            TablePolicy.of(self.mdp, arrays["actions"])
            return arrays["actions"]
        return TablePolicy.of(self.mdp, TablePolicy(self.mdp, arrays["weights"]))

    def state_names(self) -> Any:
        return range(self.mdp.n_states) if self.mdp.state_names is None else self.mdp.state_names

    def _run(
        self, operator: Operator, policy: Any, criterion: Criterion, settings: Settings, cap: Any
    ) -> Solution:
        mdp = self.mdp
        if cap is not None:
            raise ModelError(f"cap: {cap!r} was given, but an MDP is finite already. Leave it out.")
        if mdp.maximize and (report := settings.progress):
            settings = replace(settings, progress=lambda progress: report(negated(progress)))
        start = Start.of(mdp.start)
        run = iterate(operator, settings, start)
        rows = run.certificate.actions
        return run.solution(
            criterion,
            f"the MDP of {mdp.n_states:,} states",
            mdp.actions[rows] if policy is None else policy,
            ChainDetails(operator, rows, start, self.state_names),
            maximize=mdp.maximize,
        )
