"""The verifier's findings on one policy, and on several."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from mdpkit.core.criteria import Criterion, Total
from mdpkit.core.estimate import Estimate, Evidence, Losses
from mdpkit.core.results import bound_text, bracket_text, table_text

Verdict = Literal["pass", "fail", "unstable", "undecided"]


class Optimum(NamedTuple):
    """Proved bounds on the optimum. `value` is their middle, or if they are wide, the better."""

    value: float
    lower: float
    upper: float
    policy: Any
    maximize: bool


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    estimate: Estimate  # of the policy as given: sampled, if it is random
    best: Optimum
    max_gap: float
    criterion: Criterion
    model: Any
    policy: Any
    argmax: Estimate | None = None  # of the version that takes its likeliest actions
    losses: Losses | None = None
    proved_cost: float | None = None  # at most this, with a stabilizing rule beyond `estimate.cap`

    @property
    def value(self) -> float:
        return self.estimate.value

    @property
    def evidence(self) -> Evidence:
        return self.estimate.evidence

    @property
    def optimum(self) -> float:
        return self.best.value

    @property
    def loss(self) -> float:
        return self._against(self.value, self.optimum)[0]

    @property
    def gap(self) -> float:
        """The loss over the optimum's absolute value; where that is 0, the loss itself."""
        return self._against(self.value, self.optimum)[1]

    @property
    def gap_range(self) -> tuple[float, float]:
        """Its better end against the optimum's worse, and the other way round."""
        own, best = self.estimate, self.best
        ends = self._against(own.lower, best.upper)[1], self._against(own.upper, best.lower)[1]
        return (ends[1], ends[0]) if best.maximize else ends

    @property
    def verdict(self) -> Verdict:
        least, most = self.gap_range
        if self.estimate.unstable and not isinstance(self.criterion, Total):
            return "unstable"
        return "pass" if most <= self.max_gap else "fail" if least > self.max_gap else "undecided"

    def facts(self) -> list[tuple[str, str]]:
        """The findings in words, as the command line and the HTML page show them."""
        least, most = self.gap_range
        form = ".3g" if self._optimum_is_zero() else ".3%"
        gap = f"{self.gap:{form}} (from {least:{form}} to {most:{form}}); loss {self.loss:.5g}"
        rows = [
            (
                "verdict",
                f"{self.verdict}, on {self.evidence} evidence (the limit is {self.max_gap:{form}})",
            ),
            (f"policy's {self.criterion} value", estimate_text(self.estimate)),
            ("which rests on", self.estimate.basis),
            ("optimum", f"proved in {bracket_text(self.best.lower, self.best.upper)}"),
            ("gap", "infinite" if math.isinf(self.gap) else gap),
        ]
        if self.argmax is not None:
            rows.append(("its argmax version", estimate_text(self.argmax)))
        if self.estimate.edge_mass is not None:
            rows.append(("mass at the cap", f"{self.estimate.edge_mass:.1e}"))
        if self.proved_cost is not None:
            at_most = bound_text(self.proved_cost, upward=True, digits=7)
            rows.append(
                ("proved cost", f"at most {at_most}, with a stabilizing rule beyond that cap")
            )
        return rows

    def mistakes(self) -> list[tuple[str, ...]]:
        """The worst states as a table, with its header; empty if nothing is to blame."""
        worst = self.losses.worst if self.losses else ()
        rows = [(m.state, m.chosen, m.best, f"{m.weight:.3g}", f"{m.loss:.3g}") for m in worst]
        return [("state", "chosen", "best", "weight", "loss"), *rows] if rows else []

    def _optimum_is_zero(self) -> bool:
        best = self.best
        return best.lower <= 0 <= best.upper and best.upper - best.lower < 1e-6

    def _against(self, value: float, optimum: float) -> tuple[float, float]:
        if math.isinf(optimum):
            short = value != optimum and (optimum > 0) == self.best.maximize
            return (math.inf, math.inf) if short else (0.0, 0.0)
        loss = max(optimum - value if self.best.maximize else value - optimum, 0.0)
        scale = 1.0 if self._optimum_is_zero() else abs(optimum)
        return loss, loss / scale if scale else math.inf if loss else 0.0

    def __repr__(self) -> str:
        return (
            f"Report({self.verdict}: value {self.value:.6g} ({self.evidence}), "
            f"optimum {self.optimum:.6g}, gap {self.gap:.3g})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Reports by name, and each policy's value less the first's with its half-width."""

    reports: dict[str, Report]
    differences: dict[str, tuple[float, float]]

    def __getitem__(self, name: str) -> Report:
        return self.reports[name]

    def rows(self) -> list[tuple[str, ...]]:
        rows = [("policy", "value", "evidence", "gap", "verdict", "against the first")]
        for name, report in self.reports.items():
            change, half = self.differences[name]
            against = f"{change:+.5g} +- {half:.2g}" if math.isfinite(change + half) else ""
            cells = (f"{report.value:.6g}", report.evidence, f"{report.gap:.3%}", report.verdict)
            rows.append((name, *cells, against))
        return list(rows)

    def __repr__(self) -> str:
        return table_text(self.rows())


def estimate_text(estimate: Estimate) -> str:
    if estimate.unstable:
        return "infinite"
    ends = bracket_text(estimate.lower, estimate.upper)
    return f"{estimate.value:.7g}, {estimate.evidence} in {ends}"
