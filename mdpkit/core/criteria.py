"""What is optimized: the long-run average, or a sum that is discounted, total or finite."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from mdpkit.core.errors import ModelError
from mdpkit.core.numbers import floats, whole_number

MOST_PERIODS = 1_000_000


@dataclass(frozen=True)
class Average:
    """The long-run average per step, or per unit of time on a network."""

    discount: ClassVar[float] = 1.0

    def __str__(self) -> str:
        return "average"


@dataclass(frozen=True)
class Discounted:
    """The sum weighted by `discount` per step, or per unit of time on a network."""

    discount: float

    def __post_init__(self) -> None:
        if not isinstance(self.discount, Real) or not self.discount >= 0:
            raise ModelError(f"discount: {self.discount!r} is not a number from 0 to below 1.")
        if self.discount >= 1:
            raise ModelError(
                f"discount: {self.discount} must be below 1. With no discounting, ask for the "
                "long-run average, the total or a finite horizon: Average(), Total(), Horizon(T)."
            )
        object.__setattr__(self, "discount", float(self.discount))

    def __str__(self) -> str:
        return f"discounted ({self.discount})"


@dataclass(frozen=True)
class Total:
    """The expected sum over all steps, which may be infinite."""

    discount: ClassVar[float] = 1.0

    def __str__(self) -> str:
        return "total"


@dataclass(frozen=True, repr=False)
class Horizon:
    """The sum over `periods` decisions, and then each state's `terminal` cost or reward."""

    periods: int
    discount: float = 1.0
    terminal: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "periods", whole_number("horizon", self.periods, 1))
        if self.periods > MOST_PERIODS:
            raise ModelError(f"horizon: {self.periods:,} is above the limit of {MOST_PERIODS:,}.")
        if not (isinstance(self.discount, Real) and 0 <= float(self.discount) <= 1):
            raise ModelError(f"discount: {self.discount!r} is not a number from 0 to 1.")
        object.__setattr__(self, "discount", float(self.discount))
        if self.terminal is not None:
            values = floats(self.terminal, "terminal")
            if values.ndim != 1 or not np.isfinite(values).all():
                raise ModelError("terminal: give one finite number for each state.")
            object.__setattr__(self, "terminal", tuple(values.tolist()))

    def __str__(self) -> str:
        discounted = f", discounted ({self.discount})" if self.discount < 1 else ""
        return f"{self.periods}-period{discounted}"

    def __repr__(self) -> str:
        terminal = ", terminal=..." if self.terminal else ""
        return f"Horizon({self.periods}, discount={self.discount}{terminal})"


Criterion = Average | Discounted | Total | Horizon


def periods_of(criterion: Criterion) -> int:
    """0 where there is no horizon."""
    return criterion.periods if isinstance(criterion, Horizon) else 0


def refuse_horizon(criterion: Criterion, what: str) -> None:
    if isinstance(criterion, Horizon):
        raise ModelError(f"criterion: {what} takes Average() or Discounted(d), not a horizon.")


def refuse_total(criterion: Criterion, what: str) -> None:
    if isinstance(criterion, Total):
        raise ModelError(f"criterion: {what} does not take Total(). Give a discount near 1.")


def refuse_ending(criterion: Criterion, what: str) -> None:
    refuse_horizon(criterion, what)
    refuse_total(criterion, what)
