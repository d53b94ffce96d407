"""What is known about one policy: its value, and where it loses."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from mdpkit.core.arrays import Floats
from mdpkit.core.bracket import Bracket
from mdpkit.core.results import RangeEnds, bracket_text


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Estimate(Bracket):
    """A policy's value. That of an unstable policy is infinite."""

    basis: str  # in words, what the value rests on
    checked: str = ""  # in words, how far out the policy was looked at
    cap: object = None
    edge_mass: float | None = None  # the share of the time spent where a job can meet the cap
    range_ends: RangeEnds | None = None  # on a process: its time at the ends of each range
    events: int = 0  # simulated, over all paths
    steps: int = 0  # simulated, on each path
    paths: Floats | None = None  # each path's mean, for paired comparisons
    relative_values: Floats | None = None  # of an exact value on a matrix; the blame starts there

    @classmethod
    def around(cls, mean: float, half_width: float, basis: str) -> "Estimate":
        """A simulated value in a symmetric interval."""
        lower = mean - half_width
        upper = mean + half_width
        return cls(value=mean, lower=lower, upper=upper, evidence="simulated", basis=basis)

    @classmethod
    def unknown(cls, why: str) -> "Estimate":
        """One that says nothing of the value."""
        return cls(value=math.nan, lower=-math.inf, upper=math.inf, evidence="simulated", basis=why)

    @property
    def unstable(self) -> bool:
        return self.lower == math.inf

    def __repr__(self) -> str:
        if self.unstable:
            return f"Estimate(unstable: {self.basis})"
        bracket = bracket_text(self.lower, self.upper)
        return f"Estimate({self.value:.7g}, {self.evidence} in {bracket})"


class Mistake(NamedTuple):
    state: str
    chosen: str
    best: str
    weight: float  # the state's stationary share of time, or its discounted occupancy
    loss: float  # the weight times the excess of the chosen action over the best


class KindOfMistake(NamedTuple):
    """One decision's choice in a kind of state, where a challenger chooses otherwise."""

    state: str  # such as "q2 >= 9, q3 <= 1"
    chosen: str
    best: str  # the challenger's choice
    weight: float  # the share of the time in which it is made, times the components that make it
    loss: float  # it is negative where the policy's choice is the better one
    lower: float  # a 95% interval on the loss
    upper: float
    decision: str


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Losses:
    """A policy's loss on `scope`, split by state, so that sum(by_state) + remainder = total.

    The remainder is what lies near the cap, where no state is blamed, and the solvers' tolerance.
    If the `evidence` is "simulated", the loss is against a challenger, and each entry is a kind of
    mistake. The remainder is then the error of the estimates.
    """

    total: float
    by_state: Floats
    weights: Floats
    worst: tuple[Mistake, ...] | tuple[KindOfMistake, ...]
    scope: str
    state_names: Any  # the user's own, or None
    evidence: Literal["exact", "simulated"] = "exact"

    @property
    def remainder(self) -> float:
        blamed = float(self.by_state.sum())
        return 0.0 if blamed == self.total else self.total - blamed  # both may be infinite

    def __repr__(self) -> str:
        blamed = int((self.by_state > 0).sum())
        parts = "states" if self.evidence == "exact" else "kinds of mistake"
        return f"Losses({self.total:.6g} over {blamed:,} {parts}; remainder {self.remainder:.2g})"
