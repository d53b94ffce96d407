"""UMB, the binary format that Storm and PRISM share: its MDPs and its chains.

A state has choices, and a choice has branches. umbi does not compare its lists with the counts in
the index, so that is done here.
"""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.errors import ModelError
from mdpkit.core.mean_payoffs import row_means
from mdpkit.core.numbers import ROW_TOLERANCE
from mdpkit.formats.choices import from_choices
from mdpkit.formats.labelled_model import ActionLabels, LabelledModel

AGAIN = "Export it again."


def read_umb(path: Path) -> LabelledModel:
    umb = _decoded(path)
    system = umb.index.transition_system
    offsets = _offsets(umb.state_to_choices, system.num_states, system.num_choices, "state")
    owners = np.repeat(np.arange(system.num_states), np.diff(offsets))
    moves = _probabilities(umb)
    state_rewards = {}
    choice_rewards = {}
    for name, values in _annotations(umb, "rewards").items():
        state_rewards[name], choice_rewards[name] = _rewards(name, values, moves)
    if continuous := system.time == "stochastic":
        exit_rates = _weights(umb.state_to_exit_rate, system.num_states, "exit rates")
        moves.data *= np.repeat(exit_rates[owners], np.diff(moves.indptr))
    # A chain has one choice in each state, so its deadlock is a choice with no branches.
    kept = np.flatnonzero((np.diff(moves.indptr) > 0) | (np.diff(offsets)[owners] > 1))
    return from_choices(
        owners=owners[kept],
        moves=moves[kept],
        state_rewards=state_rewards,
        choice_rewards={name: each[kept] for name, each in choice_rewards.items()},
        labels=_labels(umb),
        action_labels=_action_labels(umb).picked(kept),
        continuous=continuous,
    )


def _decoded(path: Path) -> Any:
    try:
        from mdpkit.formats.umb_decoding import decoded
    except ModuleNotFoundError:
        raise ModelError(
            "UMB needs the library umbi. Install it with: pip install 'mdpkit[umb]'"
        ) from None
    return decoded(path)


def _probabilities(umb: Any) -> csr_array:
    """[choices, states], with an entry for each branch."""
    system = umb.index.transition_system
    branches = system.num_branches
    targets = _indices(umb.branch_to_target, branches, system.num_states, "successors")
    indptr = _offsets(umb.choice_to_branches, system.num_choices, branches, "choice")
    probabilities = _weights(umb.branch_to_probability, branches, "probabilities")
    moves = csr_array((probabilities, targets, indptr), (system.num_choices, system.num_states))
    # Once they are rates, nothing shows that one is missing.
    sums = moves.sum(axis=1)
    wrong = (np.abs(sums - 1) > 2 * ROW_TOLERANCE) & (np.diff(indptr) > 0)
    if wrong.any():
        choice = wrong.argmax()
        raise ModelError(
            f"the probabilities of choice {choice} sum to {sums[choice]:.10g}, not 1. {AGAIN}"
        )
    return moves


def _annotations(umb: Any, group: str) -> dict[str, dict[str, list[Any]]]:
    """By the names in the model's source. An identifier has no capitals, so those are aliases."""
    named = {}
    for identifier, values in umb.annotations[group].items():
        name = umb.index.annotations[group][identifier].alias or identifier
        if name in named:
            raise ModelError(f"two of its {group} are called {name!r}. Rename one.")
        named[name] = values
    return named


def _rewards(name: str, values: dict[str, list[Any]], moves: csr_array) -> tuple[Floats, Floats]:
    """Those of the states, and those of the choices with the means of their branches'."""
    counts = {"states": moves.shape[1], "choices": moves.shape[0], "branches": moves.nnz}
    by_state, by_choice, by_branch = (
        _amounts(values[entities], count, f"rewards {name!r} of {entities}")
        if entities in values
        else np.zeros(count)
        for entities, count in counts.items()
    )
    if "branches" in values:
        by_choice += row_means(moves.indptr, moves.data, by_branch)
    return by_state, by_choice


def _labels(umb: Any) -> dict[str, list[int]]:
    size = umb.index.transition_system.num_states
    masks = {name: values.get("states") for name, values in _annotations(umb, "aps").items()}
    masks["init"] = umb.state_is_initial
    return {
        name: np.flatnonzero(_counted(mask, size, f"values of the label {name!r}")).tolist()
        for name, mask in masks.items()
    }


def _action_labels(umb: Any) -> ActionLabels:
    choices = umb.index.transition_system.num_choices
    names = umb.choice_action_to_string
    if not names:
        return ActionLabels([""], np.zeros(choices, np.int64))
    actions = _indices(umb.choice_to_choice_action, choices, len(names), "actions")
    return ActionLabels.of(names).picked(actions)


def _offsets(values: list[int] | None, owners: int, total: int, owner: str) -> Array:
    """Where the share of each owner begins. With no list, each has one."""
    what = f"offsets by {owner}"
    offsets = (
        np.arange(owners + 1) if values is None else _indices(values, owners + 1, total + 1, what)
    )
    if offsets[0] != 0 or offsets[-1] != total or (np.diff(offsets) < 0).any():
        raise ModelError(f"its {what} do not rise from 0 to {total:,}. {AGAIN}")
    return offsets


def _indices(values: list[int] | None, count: int, limit: int, what: str) -> Array:
    indices = np.array(_counted(values, count, what), np.uint64)
    if (indices >= limit).any():
        raise ModelError(f"one of its {what} is {indices.max()}, beyond {limit - 1}. {AGAIN}")
    return indices.astype(np.int64)


def _weights(values: list[Any] | None, count: int, what: str) -> Floats:
    weights = _amounts(values, count, what)
    if (weights < 0).any():
        raise ModelError(f"one of its {what} is {weights.min():g}. Give numbers from 0 up.")
    return weights


def _amounts(values: list[Any] | None, count: int, what: str) -> Floats:
    """From floats or from fractions."""
    exact = _counted(values, count, what)
    beyond = f"one of its {what} is not a number in the range of a float, 1e-308 to 1e308. {AGAIN}"
    try:
        amounts = np.array(exact, np.float64)
    except (OverflowError, ValueError):
        raise ModelError(beyond) from None
    if not np.isfinite(amounts).all() or np.count_nonzero(amounts) < sum(map(bool, exact)):
        raise ModelError(beyond)
    return amounts


def _counted(values: list[Any] | None, count: int, what: str) -> list[Any]:
    values = values or []
    if len(values) != count:
        raise ModelError(
            f"it has {len(values):,} {what}, but its index asks for {count:,}. {AGAIN}"
        )
    return values
