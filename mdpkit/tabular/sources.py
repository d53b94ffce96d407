"""Q-tables, functions and neural networks as policies on a finite MDP."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mdpkit.core.arrays import Floats
from mdpkit.core.errors import ModelError
from mdpkit.core.learned import Agent, QTable
from mdpkit.core.mdp import MDP, name_of
from mdpkit.core.numbers import floats
from mdpkit.core.pairs import numbered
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
    table = np.zeros((mdp.n_states, mdp.n_actions))
    verbs = {name: number for number, name in enumerate(mdp.action_names or ())}
    for number, state in enumerate(mdp.names()):
        answer = function(state)
        try:
            if isinstance(answer, list | np.ndarray) and np.ndim(answer) == 1:
                table[number] = np.reshape(answer, mdp.n_actions)
            else:
                chances = (
                    answer
                    if isinstance(answer, Mapping)
                    else {
                        np.asarray(answer).item() if isinstance(answer, np.ndarray) else answer: 1.0
                    }
                )
                # A name that is a number, such as a stake, is still a name.
                actions = [
                    verbs[a]
                    if a in verbs
                    else numbered([a], mdp.action_names, mdp.n_actions, "action")[0]
                    for a in chances
                ]
                table[number, actions] = list(chances.values())
        except (TypeError, ValueError) as error:
            place = name_of(mdp.state_names, number)
            raise ModelError(f"policy: in state {place} it gave {answer!r}: {error}") from None
    return table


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
