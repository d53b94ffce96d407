"""A model that is listed choice by choice, with rewards for states and for choices."""

import numpy as np
from scipy.sparse import csr_array, vstack

from mdpkit.core.arrays import Array, Floats
from mdpkit.formats.labelled_model import ActionLabels, LabelledModel, Objective


def from_choices(
    *,
    owners: Array,
    moves: csr_array,
    state_rewards: dict[str, Floats],
    choice_rewards: dict[str, Floats],
    labels: dict[str, list[int]],
    action_labels: ActionLabels,
    continuous: bool,
    objective: Objective | None = None,
) -> LabelledModel:
    """A state with no choice stays where it is, and has the label `deadlock`, as in PRISM."""
    if continuous:
        # A state earns by the unit of time, and a choice each time that it fires.
        exit_rates = moves.sum(axis=1)
        choice_rewards = {name: each * exit_rates for name, each in choice_rewards.items()}
    size = moves.shape[1]
    deadlocks = np.flatnonzero(np.bincount(owners, minlength=size) == 0)
    if count := len(deadlocks):
        loops = csr_array((np.ones(count), deadlocks, np.arange(count + 1)), (count, size))
        owners = np.append(owners, deadlocks)
        order = np.argsort(owners, kind="stable")
        owners = owners[order]
        moves = vstack([moves, loops], "csr")[order]
        names, numbers = action_labels
        places = np.append(numbers, np.full(count, len(names)))
        action_labels = ActionLabels.of([*names, ""]).picked(places[order])
        choice_rewards = {
            name: np.append(each, np.zeros(count))[order] for name, each in choice_rewards.items()
        }
        labels = labels | {"deadlock": labels.get("deadlock", []) + deadlocks.tolist()}
    return LabelledModel(
        owners=owners,
        moves=moves,
        rewards={name: each[owners] + choice_rewards[name] for name, each in state_rewards.items()},
        labels=labels,
        action_labels=action_labels,
        continuous=continuous,
        objective=objective,
    )
