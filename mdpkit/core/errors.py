"""The errors that mdpkit raises, and the wording that they share."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class MDPKitError(Exception):
    """The base of every error that mdpkit raises on purpose."""


class ModelError(MDPKitError, ValueError):
    """Bad input. The message names the place, the value and the remedy."""


class TooLarge(ModelError):
    """The job is beyond a stated limit of size. The message says what can be done instead."""


class NotIndexable(ModelError):
    """An arm has no Whittle indices."""


class _Unfinished:
    """Carries `result`, the best answer so far, whose bracket holds though it is too wide."""

    def __init__(self, message: str, result: Any = None) -> None:
        self.args = (message,)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (*self.args, self.result)

    @property
    def lower(self) -> float:
        return float(getattr(self.result, "lower", "-inf"))

    @property
    def upper(self) -> float:
        return float(getattr(self.result, "upper", "inf"))

    @property
    def policy(self) -> Any:
        return getattr(self.result, "policy", None)


class NotConverged(_Unfinished, MDPKitError):
    """The tolerance was missed. `lower`, `upper`, `policy` and `result` are the best so far."""


class Interrupted(_Unfinished, KeyboardInterrupt):
    """Ctrl-C stopped a solve. It carries what `NotConverged` does, and still ends a program."""


def suggest(word: object, known: Iterable[object]) -> str:
    """The remedy for an unknown name: the near miss, or else the choices."""
    names = [str(name) for name in known]
    folded = {name.casefold(): name for name in names}
    matches = get_close_matches(str(word).casefold(), folded, n=3)
    if str(word).casefold() in folded:
        matches = [str(word).casefold()]
    if matches:
        return "Did you mean " + " or ".join(repr(folded[match]) for match in matches) + "?"
    return f"Choose from {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
