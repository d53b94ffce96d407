"""Array types, and the rounding unit that every certificate is widened by."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Array = NDArray[Any]
Rng = np.random.Generator

# Twice the unit roundoff, so that a count of operations times EPS is a safe error bound.
EPS = float(np.finfo(np.float64).eps)
