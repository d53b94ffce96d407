"""A plain `MDP` as a `Model`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mdpkit.core.arrays import Array
from mdpkit.core.bound import Bound, BoundSettings
from mdpkit.core.criteria import Criterion
from mdpkit.core.errors import ModelError
from mdpkit.core.mdp import MDP
from mdpkit.core.results import Solution
from mdpkit.core.settings import Settings
from mdpkit.exact.certificate import Start
from mdpkit.exact.details import ChainDetails
from mdpkit.exact.iteration import iterate, negated
from mdpkit.exact.operator import Operator
from mdpkit.tabular.operator import MatrixOperator
from mdpkit.tabular.policy import TablePolicy


@dataclass(frozen=True)
class TabularModel:
    mdp: MDP

    @property
    def fingerprint(self) -> str:
        return self.mdp.fingerprint

    def solve(self, criterion: Criterion, settings: Settings, cap: Any) -> Solution:
        return self._run(MatrixOperator(self.mdp, criterion), None, criterion, settings, cap)

    def evaluate(self, policy: Any, criterion: Criterion, settings: Settings, cap: Any) -> Solution:
        weights = TablePolicy.of(self.mdp, policy).weights
        operator = MatrixOperator(self.mdp, criterion).fixed(weights)
        return self._run(operator, policy, criterion, settings, cap)

    def bound(self, criterion: Criterion, settings: BoundSettings) -> Bound:
        from mdpkit.tabular.alp import bound_mdp

        return bound_mdp(self.mdp, criterion, settings)

    def pack_policy(self, policy: Any) -> tuple[str, dict[str, Array]]:
        weights = TablePolicy.of(self.mdp, policy).weights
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
        start = Start(support := np.flatnonzero(mdp.start), mdp.start[support])
        run = iterate(operator, settings, start)
        rows = run.certificate.actions
        return run.solution(
            criterion,
            f"the MDP of {mdp.n_states:,} states",
            mdp.actions[rows] if policy is None else policy,
            ChainDetails(operator, rows, start, self.state_names),
            maximize=mdp.maximize,
        )
