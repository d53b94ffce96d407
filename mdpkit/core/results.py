"""What the verbs return."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from mdpkit.core.arrays import Floats
from mdpkit.core.criteria import Average, Criterion


class Progress(NamedTuple):
    """The narrowest bracket at the start state, after `iteration` backups."""

    iteration: int
    seconds: float
    lower: float
    upper: float
    states: int


class Details(Protocol):
    """The parts of a result that cost time or memory, and so wait until they are asked for."""

    def stationary(self) -> Floats: ...

    def state_names(self) -> Any: ...


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """An optimum, or one policy's value: lower <= truth <= upper is proved on `scope`.

    Arrays have one entry per state, in the order of `state_names`.
    """

    value: float  # the middle of the bracket, at the start
    lower: float
    upper: float
    policy: Any  # its own value is within the bracket too
    criterion: Criterion
    scope: str  # the model that the bracket is about
    relative_values: Floats  # the vector behind the certificate, 0 in the first state
    offsets: tuple[float, float]  # each state's bracket, less its relative value if discounted
    history: tuple[Progress, ...]
    method: str
    krylov_steps: int
    seconds: float
    details: Details
    cap: Any = None  # the truncation that the arrays cover, on a network
    floor: Floats | None = None  # each state's lower bound, where another model proves it
    # The model whose optimum this is; None for a policy's value, or under a cap.
    model: Any = None

    @property
    def states(self) -> int:
        return len(self.relative_values)

    @property
    def iterations(self) -> int:
        return self.history[-1].iteration

    @cached_property
    def values(self) -> Floats:
        """Each state's value; under `Average`, its gain."""
        return (self.lower_values + self.upper_values) / 2

    @cached_property
    def lower_values(self) -> Floats:
        return self._shifted(self.offsets[0]) if self.floor is None else self.floor

    @cached_property
    def upper_values(self) -> Floats:
        return self._shifted(self.offsets[1])

    @cached_property
    def stationary(self) -> Floats:
        """The policy's long-run share of time in each state. Computed, not certified."""
        return self.details.stationary()

    @cached_property
    def bias(self) -> Floats | None:
        """The relative values with stationary mean 0, under `Average`. Not certified."""
        if not isinstance(self.criterion, Average):
            return None
        return self.relative_values - float(self.stationary @ self.relative_values)

    @cached_property
    def state_names(self) -> Any:
        """The user's names; on a network, an array of queue lengths [states, classes]."""
        return self.details.state_names()

    def _shifted(self, offset: float) -> Floats:
        if isinstance(self.criterion, Average):
            return np.full(self.states, offset)
        return self.relative_values + offset

    def __repr__(self) -> str:
        return (
            f"Solution({self.criterion} {self.value:.8g}, proved in "
            f"{bracket_text(self.lower, self.upper)} on {self.scope})"
        )


def table_text(rows: Iterable[Sequence[str]]) -> str:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def bound_text(bound: float, upward: bool, digits: int = 9) -> str:
    """A bound in decimals, rounded outward so that what is printed is a bound too."""
    if not math.isfinite(bound):
        return str(bound)
    context = Context(digits, ROUND_CEILING if upward else ROUND_FLOOR)
    return f"{context.create_decimal_from_float(bound + 0.0):g}"


def bracket_text(lower: float, upper: float) -> str:
    """Both ends, with enough digits to show the width."""
    width, size = upper - lower, max(abs(lower), abs(upper))
    needed = 2 + math.ceil(math.log10(size / width)) if 0 < width < math.inf else 0
    digits = min(max(needed, 8), 17)
    return f"[{bound_text(lower, False, digits)}, {bound_text(upper, True, digits)}]"
