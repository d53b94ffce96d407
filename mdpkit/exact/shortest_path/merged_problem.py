"""The shortest-path problem that is left when end components are merged, and the way back."""

import math
from dataclasses import dataclass

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.budget import Budget, OutOfTime
from mdpkit.core.settings import Settings
from mdpkit.exact.graph.end_components import EndComponents, Graph
from mdpkit.exact.graph.quotient import STOPPING, quotient
from mdpkit.exact.shortest_path.strategies import PathBounds, solve_shortest_path

GRACE_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class MergedProblem:
    """It covers the states that have a usable row."""

    graph: Graph
    components: EndComponents
    usable: Array  # [rows]
    costs: Floats  # [rows]
    staying_rows: Array  # [states]: the row to take if the state's component is stayed in
    rank: Array  # [states]: an order from the components back
    terms: int  # the roundings in each of the model's numbers

    def solve(
        self, stopping: Floats, settings: Settings, tried: tuple[str, ...] = ()
    ) -> PathBounds:
        """The bounds and the policy in the model's own states, at these costs of stopping."""
        labels, inside = self.components
        kept = np.flatnonzero(self.usable & ~inside)
        check_overdue(settings.budget)
        merged = quotient(self.graph, labels, kept, self.costs, stopping, self.rank)
        check_overdue(settings.budget)
        paths = solve_shortest_path(merged.mdp, settings, self.terms, rank=merged.rank, tried=tried)
        return paths._replace(
            lower=paths.lower[merged.nodes],
            upper=paths.upper[merged.nodes],
            rows=self._policy(merged.mdp.actions[paths.rows][merged.nodes]),
        )

    def _policy(self, chosen: Array) -> Array:
        """A component that is left has chosen one state's row, and its other states head there."""
        leaving = chosen != STOPPING
        exits = leaving & (self.graph.owner[chosen] == np.arange(len(chosen)))
        heading = leaving & ~exits
        if heading.any():
            chosen[heading] = self.graph.attractor(self.components.inside, exits).rows[heading]
        return np.where(leaving, chosen, self.staying_rows)


def check_overdue(budget: Budget) -> None:
    """The graph's work goes on for a moment after the time is up, since it gives a bracket."""
    if budget.elapsed() > 1.5 * (budget.seconds or math.inf) + GRACE_SECONDS:
        raise OutOfTime
