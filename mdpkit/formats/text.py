"""What the readers of text files share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.criteria import Total
from mdpkit.core.errors import ModelError, TooLarge, suggest
from mdpkit.core.mdp import MDP
from mdpkit.core.memory import gigabytes, usable_bytes

GROWTH = 12  # bytes of memory for each byte of a file, at most


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Refuse a file that would not fit, and put its name on every error."""
    try:
        if GROWTH * (size := path.stat().st_size) > usable_bytes():
            raise TooLarge(f"its {gigabytes(size)} would not fit in memory once read.")
        yield
    except OSError as error:
        raise ModelError(f"{path}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ModelError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except ModelError as error:
        raise type(error)(f"{path}: {error}") from None


def lines_of(path: Path) -> Iterator[tuple[int, str]]:
    """Numbered and stripped, without the empty ones and the comments."""
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if (line := line.strip()) and not line.startswith(("#", "//")):
                yield number, line


class Checked(NamedTuple):
    """A model checker's model: it has labels and several reward structures, but no objective."""

    owners: Array  # [pairs]
    moves: csr_array  # chances, or in continuous time rates
    rewards: dict[str, Floats]  # [pairs]
    labels: dict[str, list[int]]
    verbs: list[str]  # [pairs]
    state_names: Any = None
    continuous: bool = False

    def mdp(self, reward: str | None, goal: str | None, sense: str | None) -> MDP:
        if reward is None and len(self.rewards) > 1:
            raise ModelError(
                f"it has several reward structures. Add :reward=NAME. {suggest('', self.rewards)}"
            )
        for word, known in ((reward, self.rewards), (goal, self.labels)):
            if word is not None and word not in known:
                raise ModelError(f"{word!r} is not in it. {suggest(word, known)}")
        reward = next(iter(self.rewards), "") if reward is None else reward
        if not (self.rewards or goal):
            raise ModelError(
                "it has no rewards. Add some, or :goal=LABEL for the chance of reaching that."
            )
        maximize = maximizing(sense, "cost" not in reward.lower())
        moves, size = self.moves, self.moves.shape[1]
        ending = np.bincount(self.labels.get(goal or "", []), minlength=size) > 0
        payoffs = self.rewards[reward] if self.rewards else moves @ ending
        if goal:
            going = ~ending[self.owners]
            loops = csr_array((~going * 1.0, self.owners, np.arange(len(going) + 1)), moves.shape)
            moves, payoffs = (
                csr_array(diags_array(going * 1.0) @ moves + loops),
                np.where(going, payoffs, 0.0),
            )
        # A name may recur in a state, so then the choices go by their places.
        names, numbers = np.unique(self.verbs, return_inverse=True)
        named = len(np.unique(self.owners * len(names) + numbers)) == len(numbers) and all(names)
        plain = all(name.isascii() and name.isdigit() and len(name) < 7 for name in names)
        places = np.arange(len(numbers)) - np.searchsorted(self.owners, self.owners)
        actions = places if not named else names.astype(int)[numbers] if plain else self.verbs
        start = np.bincount(self.labels.get("init") or [0], minlength=size)
        build = MDP.from_rates if self.continuous else MDP.from_pairs
        more: dict[str, Any] = {
            "rewards" if maximize else "costs": payoffs,
            "state_names": self.state_names,
        }
        mdp = build(self.owners, actions, moves, start=start / start.sum(), **more)
        return replace(mdp, criterion=Total()) if goal else mdp


def maximizing(sense: str | None, otherwise: bool) -> bool:
    if sense is not None and str(sense).lower()[:3] not in ("min", "max"):
        raise ModelError(f"sense: {sense!r} is not 'min' or 'max'.")
    return otherwise if sense is None else str(sense).lower().startswith("max")


def number(text: str) -> float:
    """A decimal, or a fraction such as 1/3."""
    top, slash, bottom = text.partition("/")
    if slash and not float(bottom):
        raise ValueError(f"{text} divides by zero")
    return float(top) / float(bottom) if slash else float(text)
