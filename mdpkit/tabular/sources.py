"""Q-tables, functions and neural networks as policies on a finite MDP."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from mdpkit.core.arrays import Floats
from mdpkit.core.errors import ModelError
from mdpkit.core.learned import Agent, QTable
from mdpkit.core.mdp import MDP, name_of
from mdpkit.core.numbers import floats
from mdpkit.core.pairs import numbered
from mdpkit.core.rechecking import Rechecked
from mdpkit.tabular.policy import TablePolicy

MOST_INPUTS = 4_000_000  # numbers in one batch of one-hot states


def table_policy(mdp: MDP, policy: Any, argmax: bool = False) -> TablePolicy:
    """Any policy as a table; with `argmax`, the one that takes its likeliest actions."""
    if agent := Agent.of(policy):
        return _from_agent(mdp, agent, argmax)
    if isinstance(policy, QTable):
        values = floats(policy.values, "Q-table")
        if values.shape != (mdp.n_states, mdp.n_actions):
            raise ModelError(f"Q-table: shape {values.shape}, not {(mdp.n_states, mdp.n_actions)}.")
        scores = values[mdp.states, mdp.actions] * (1 if policy.maximize else -1)
        return _greatest(mdp, _without_nan(mdp, scores))
    if isinstance(policy, str):
        raise ModelError(f"policy {policy!r}: no such file, and named rules are for networks.")
    if isinstance(policy, Mapping):
        policy = policy.get
    table = TablePolicy.of(mdp, _from_function(mdp, policy) if callable(policy) else policy)
    return _greatest(mdp, table.weights) if argmax else table


def _from_function(mdp: MDP, function: Callable[[Any], Any]) -> Floats:
    """From a state's name or number to an action, or to a list or table of probabilities."""
    names, verbs = mdp.names(), {name: k for k, name in enumerate(mdp.action_names or ())}
    place = partial(name_of, mdp.state_names)

    def number_of(action: Any) -> int:
        if action in verbs:  # a name that is a number, such as a stake, is still a name
            return verbs[action]
        return int(numbered([action], mdp.action_names, mdp.n_actions, "action")[0])

    def ask(state: int) -> Floats:
        answer, row = function(names[state]), np.zeros(mdp.n_actions)
        try:
            if isinstance(answer, list | np.ndarray) and np.ndim(answer) == 1:
                row[:] = np.reshape(answer, mdp.n_actions)
            elif isinstance(answer, Mapping):
                row[list(map(number_of, answer))] = list(answer.values())
            elif answer is None and np.ptp(mdp.offsets[state : state + 2]) == 1:
                row[mdp.actions[mdp.offsets[state]]] = 1.0  # there is no choice to make
            else:
                row[number_of(answer.item() if isinstance(answer, np.ndarray) else answer)] = 1.0
        except (TypeError, ValueError) as error:
            raise ModelError(
                f"policy: in state {place(state)} it gave {answer!r}: {error}"
            ) from None
        return row

    return np.fromiter(map(Rechecked(ask, place), range(mdp.n_states)), (float, mdp.n_actions))


def _from_agent(mdp: MDP, agent: Agent, argmax: bool) -> TablePolicy:
    """A plain module gets one-hot states, or their numbers if it has an embedding."""
    embedding = sys.modules["torch"].nn.Embedding
    by_number = agent.baselines or any(
        isinstance(part, embedding) for part in agent.module.modules()
    )
    blocks = []
    for states in np.array_split(np.arange(mdp.n_states), 1 + mdp.n_states**2 // MOST_INPUTS):
        inputs = (
            states if by_number else (states[:, None] == np.arange(mdp.n_states)).astype(np.float32)
        )
        blocks.append(agent.logits(inputs, mdp.n_actions))
    logits, feasible = np.concatenate(blocks), np.zeros((mdp.n_states, mdp.n_actions), bool)
    feasible[mdp.states, mdp.actions] = True
    _without_nan(mdp, logits.max(axis=1)[mdp.states] * 0)
    logits = np.where(feasible | (not agent.masked), np.maximum(logits, -1e300), -np.inf)
    table = np.exp(logits - logits.max(axis=1, keepdims=True))
    table = (
        np.eye(mdp.n_actions)[table.argmax(axis=1)]
        if argmax
        else table / table.sum(axis=1)[:, None]
    )
    weights = table[mdp.states, mdp.actions]
    # The environment takes the first feasible action in place of an infeasible one.
    weights[mdp.offsets[:-1]] += (table * ~feasible).sum(axis=1)
    return TablePolicy(mdp, weights)


def _without_nan(mdp: MDP, scores: Floats) -> Floats:
    if np.isnan(scores).any():
        state = name_of(mdp.state_names, mdp.states[np.isnan(scores).argmax()])
        raise ModelError(f"policy: in state {state} it has a NaN. Did its training diverge?")
    return scores


def _greatest(mdp: MDP, scores: Floats) -> TablePolicy:
    """The first of each state's best rows."""
    starts, rows = mdp.offsets[:-1], np.arange(len(scores))
    best = scores == np.maximum.reduceat(scores, starts)[mdp.states]
    first = np.minimum.reduceat(np.where(best, rows, len(rows)), starts)
    return TablePolicy(mdp, np.bincount(first, minlength=len(rows)).astype(np.float64))
