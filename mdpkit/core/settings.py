"""What a caller asks of one solve: tolerance, method, budgets and progress reports."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mdpkit.core.errors import ModelError, suggest
from mdpkit.core.memory import usable_bytes
from mdpkit.core.numbers import check_positive
from mdpkit.core.results import Progress

METHODS = (
    "auto",
    "value-iteration",
    "modified-policy-iteration",
    "policy-iteration",
    "linear-program",
)
ALIASES = {
    "vi": "value-iteration",
    "rvi": "value-iteration",
    "relative-value-iteration": "value-iteration",
    "mpi": "modified-policy-iteration",
    "lp": "linear-program",
    "pi": "policy-iteration",
}
FINITE_TOLERANCE = 1e-6


class OutOfTime(Exception):
    """Unwinds a solve from wherever it is when its time is up."""


@dataclass(frozen=True)
class Settings:
    """None leaves a value to the model's own default."""

    tol: float | None = None
    method: str = "auto"
    seconds: float | None = None
    gigabytes: float | None = None
    max_iterations: int | None = None
    progress: Callable[[Progress], None] | None = None
    limits: Any = None  # pairs (costs, most), on a finite MDP
    started: float = field(default_factory=time.perf_counter)

    def __post_init__(self) -> None:
        check_positive(tol=self.tol, seconds=self.seconds, gigabytes=self.gigabytes)
        check_positive(max_iterations=self.max_iterations)
        if self.method == "auto":
            return
        name = str(self.method).lower().replace("_", "-").replace(" ", "-")
        if (name := ALIASES.get(name, name)) not in METHODS:
            raise ModelError(f"method: {self.method!r} is unknown. {suggest(name, METHODS)}")
        object.__setattr__(self, "method", name)

    def elapsed(self) -> float:
        return time.perf_counter() - self.started

    def tick(self) -> None:
        if self.elapsed() > (self.seconds or math.inf):
            raise OutOfTime

    def memory(self) -> float:
        """The bytes that the job may use."""
        return min(usable_bytes(), 1e9 * (self.gigabytes or math.inf))
