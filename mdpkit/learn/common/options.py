"""The keywords of `train` that only some learners take."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from mdpkit.core.errors import ModelError, suggest
from mdpkit.core.numbers import floats, whole_number

ESTIMATORS = ("model", "gae", "window", "window-model", "regenerative")
MOST_MULTIPLIERS = 100_000
MOST_WIDTH = 4096

Multipliers = int | list[float] | list[list[float]]  # A count, or the multipliers themselves.


@dataclass(frozen=True, kw_only=True)
class LearnerOptions:
    """The values are plain JSON, since a checkpoint records those of its run."""

    estimator: str = "model"
    # None stands for the default on the model, as in a checkpoint that does not name the option.
    width: int | None = None
    step_size: float | None = None
    exploration: float | None = None
    multipliers: Multipliers = 100
    penalty: float = 1.0
    listed: bool | None = None

    @classmethod
    def checked(
        cls, given: Mapping[str, object], algorithm: str, taken: Sequence[str]
    ) -> "LearnerOptions":
        """The defaults, with what the user gave. `taken` names the algorithm's options."""
        options = cls()
        for name, value in given.items():
            if name not in taken:
                remedy = suggest(name, taken) if taken else "It takes none."
                raise ModelError(f"{algorithm}'s option {name!r} is unknown. {remedy}")
            options = CHECKS[name](options, value)
        return options


def checked_name(what: str, word: object, known: Collection[str]) -> str:
    """One of the known names, however its case and its separators were typed."""
    name = str(word).strip().lower().replace("_", "-").replace(" ", "-")
    if name not in known:
        raise ModelError(f"{what}: {word!r} is unknown. {suggest(name, known)}")
    return name


def _with_estimator(options: LearnerOptions, value: object) -> LearnerOptions:
    return replace(options, estimator=checked_name("estimator", value, ESTIMATORS))


def _with_penalty(options: LearnerOptions, value: object) -> LearnerOptions:
    return replace(options, penalty=_from_zero("penalty", value))


def _with_listed(options: LearnerOptions, value: object) -> LearnerOptions:
    if not isinstance(value, bool | np.bool_):
        raise ModelError(f"listed: {value!r} is not True or False.")
    return replace(options, listed=bool(value))


def _with_width(options: LearnerOptions, value: object) -> LearnerOptions:
    width = whole_number("width", value, 1)
    if width > MOST_WIDTH:
        raise ModelError(f"width: {width:,} is above the limit of {MOST_WIDTH:,}.")
    return replace(options, width=width)


def _with_step_size(options: LearnerOptions, value: object) -> LearnerOptions:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ModelError(f"step_size: {value!r} is not a number above 0. The default is 1.")
    return replace(options, step_size=float(value))


def _with_exploration(options: LearnerOptions, value: object) -> LearnerOptions:
    return replace(options, exploration=_from_zero("exploration", value))


def _from_zero(name: str, value: object) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise ModelError(f"{name}: {value!r} is not a number from 0 up.")
    return float(value)


def _with_multipliers(options: LearnerOptions, value: object) -> LearnerOptions:
    listed = floats(value, "multipliers")
    count = len(listed) if listed.ndim else whole_number("multipliers", value, 1)
    if not (np.isfinite(listed).all() and listed.size and count <= MOST_MULTIPLIERS):
        raise ModelError(f"multipliers: give from 1 to {MOST_MULTIPLIERS:,} finite ones.")
    return replace(options, multipliers=listed.tolist() if listed.ndim else count)


CHECKS: dict[str, Callable[[LearnerOptions, object], LearnerOptions]] = {
    "estimator": _with_estimator,
    "width": _with_width,
    "step_size": _with_step_size,
    "exploration": _with_exploration,
    "multipliers": _with_multipliers,
    "penalty": _with_penalty,
    "listed": _with_listed,
}
