"""Catching a user's function that draws at random, where one answer is taken for its policy."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from mdpkit.core.arrays import Array
from mdpkit.core.errors import ModelError

FIRST_SECONDS, SHARE, MOST_REPEATS = 0.1, 0.1, 32


class Randomized(ModelError):
    """A function gave two answers in one state."""


class Rechecked:
    """Asks again for as long as that costs little beside the asking itself."""

    def __init__(self, ask: Callable[[Any], Array], name: Callable[[Any], str] = str) -> None:
        self.ask, self.name, self.spare = ask, name, FIRST_SECONDS

    def __call__(self, state: Any) -> Array:
        began = time.perf_counter()
        answer, answered = self.ask(state), time.perf_counter()
        deadline = answered + self.spare + SHARE * (answered - began)
        for _ in range(MOST_REPEATS):
            if time.perf_counter() > deadline:
                break
            if not np.array_equal(answer, self.ask(state)):
                raise Randomized(
                    f"policy: in state {self.name(state)} it gave different answers. Return the "
                    "probabilities, in place of drawing from them."
                )
        self.spare = deadline - time.perf_counter()
        return answer
