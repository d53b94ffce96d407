"""Checks of the numbers that users pass."""

from numbers import Real
from typing import Any, cast

import numpy as np

from mdpkit.core.arrays import Floats
from mdpkit.core.errors import ModelError

ROW_TOLERANCE = 1e-6  # by which probabilities may miss a sum of 1, and be rescaled


def whole_number(name: str, value: Any, least: int) -> int:
    """1e6 counts as one."""
    if not (isinstance(value, Real) and least <= float(value) < 2.0**64 and not float(value) % 1):
        raise ModelError(f"{name}: {value!r} is not a whole number from {least} up.")
    return int(cast(int, value))


def check_positive(**values: Any) -> None:
    """None passes, as the wish for a default."""
    for name, value in values.items():
        if value is not None and not (isinstance(value, Real) and float(value) > 0):
            raise ModelError(f"{name}: {value!r} is not a positive number.")


def floats(values: Any, what: str) -> Floats:
    try:
        return np.asarray(values).astype(np.float64, casting="unsafe", copy=False)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{what}: not an array of numbers ({error}).") from None
