"""What a caller asks of a training run, and what it returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from mdpkit.core.criteria import Criterion
from mdpkit.core.errors import ModelError
from mdpkit.core.numbers import whole_number
from mdpkit.storage.atomic import PathLike

MINUTES = 1.0


class Point(NamedTuple):
    """The policy's value at one moment. The ends are bounds only if `evidence` is "proved"."""

    steps: int
    seconds: float
    value: float
    lower: float
    upper: float
    evidence: str
    error: float = math.nan  # of the learned values, relative to the optimal ones, where known


class Status(NamedTuple):
    """What `progress` is called with, after each round."""

    done: float  # the share of the budget
    steps: int
    seconds: float
    latest: Point | None
    setbacks: tuple[str, ...]


@dataclass(frozen=True)
class Schedule:
    """The run ends at whichever of `minutes` and `steps` comes first."""

    minutes: float | None = None
    steps: int | None = None
    seed: int = 0
    checkpoint: PathLike | None = None
    progress: Callable[[Status], None] | None = None

    def __post_init__(self) -> None:
        if self.minutes is None and self.steps is None:
            object.__setattr__(self, "minutes", MINUTES)
        minutes = self.minutes
        if minutes is not None and not (isinstance(minutes, Real) and 0 < float(minutes) < 1e9):
            raise ModelError(f"minutes: {minutes!r} is not a positive number.")
        if self.steps is not None:
            object.__setattr__(self, "steps", whole_number("steps", self.steps, 1))
        object.__setattr__(self, "seed", whole_number("seed", self.seed, 0))

    @property
    def seconds(self) -> float:
        return 60 * (self.minutes or math.inf)


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    policy: Any
    algorithm: str
    model: Any
    criterion: Criterion
    steps: int
    seconds: float
    curve: tuple[Point, ...]
    setbacks: tuple[str, ...]  # each time that it went back to its last good state, and why
    learned: Any = None  # the tables or networks behind the policy

    def __repr__(self) -> str:
        setbacks = f", {len(self.setbacks)} setbacks" if self.setbacks else ""
        return f"Run({self.algorithm}: {self.steps:,} steps in {self.seconds:.1f} s{setbacks})"
