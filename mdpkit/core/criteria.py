"""What is optimized: the long-run average, or a discounted sum."""

from dataclasses import dataclass
from numbers import Real

from mdpkit.core.errors import ModelError


@dataclass(frozen=True)
class Average:
    """The long-run average per step, or per unit of time on a network."""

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
                "long-run average: Average(), or leave out --discount."
            )
        object.__setattr__(self, "discount", float(self.discount))

    def __str__(self) -> str:
        return f"discounted ({self.discount})"


Criterion = Average | Discounted
