"""Finite MDPs that are explored from their start: a function of outcomes, or an environment's."""

import math
import warnings
from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mdpkit.core.criteria import Total
from mdpkit.core.errors import ModelError, TooLarge
from mdpkit.core.mdp import END, MDP
from mdpkit.core.numbers import floats, row_means, whole_number

MOST_OUTCOMES = 200_000_000
HARMLESS = (
    "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "RecordVideo",
    "RenderCollection", "HumanRendering", "Monitor",
)  # fmt: skip


def from_function(
    outcomes: Callable[[Any, Any], Iterable[Any]], actions: Any, start: Any, maximize: bool,
    limit: int, listed: Iterable[Hashable] = (),
) -> MDP:  # fmt: skip
    """`listed` states are numbered first, and explored whether or not the start reaches them."""
    limit, starts = whole_number("limit", limit, 1), start if isinstance(start, Mapping) else None
    offered = actions if callable(actions) else (lambda _, every=tuple(actions): every)
    try:
        starts = starts or {start: 1.0}
    except TypeError:
        raise ModelError(
            f"start: {start!r} is not hashable. Use a tuple in place of a list."
        ) from None
    names = list(dict.fromkeys([*listed, *starts]))
    numbers, verbs = {name: number for number, name in enumerate(names)}, dict[Hashable, int]()
    owners, choices, edges, targets = array("q"), array("q"), array("q", [0]), array("i")
    chances, payoffs = array("d"), array("d")
    for number, state in enumerate(names):  # which grows on the way
        own = tuple(offered(state))
        for action in own or (END,):
            for outcome in outcomes(state, action) if own else [(1.0, state, 0.0)]:
                try:
                    chance, after, payoff = outcome
                    if chance == 0:
                        continue
                    chances.append(chance)
                    payoffs.append(payoff)
                    target = numbers.get(after)
                except (TypeError, ValueError) as error:
                    raise ModelError(
                        f"state {state!r}, action {action!r}: the outcome {outcome!r} is not "
                        f"(probability, hashable next state, payoff): {error}."
                    ) from None
                if target is None:
                    target = numbers[after] = len(names)
                    names.append(after)
                targets.append(target)
                if target >= limit or len(targets) > MOST_OUTCOMES:
                    raise TooLarge(
                        f"state {state!r}, action {action!r}: the model has passed "
                        f"{len(names) - 1:,} states "
                        f"or {MOST_OUTCOMES:,} outcomes. Bound the states, or raise limit."
                    )
            owners.append(number)
            choices.append(verbs.setdefault(action, len(verbs)))
            edges.append(len(targets))
    moves = csr_array(
        (np.array(chances), np.array(targets), np.array(edges)), (len(owners), len(names))
    )
    means, first = row_means(moves.indptr, moves.data, np.asarray(payoffs)), np.zeros(len(names))
    first[[numbers[state] for state in starts]] = floats(list(starts.values()), "start")
    return MDP.from_pairs(
        np.array(owners), np.array(choices), moves, start=first, state_names=names,
        action_names=list(verbs), **{"rewards" if maximize else "costs": means},
    )  # fmt: skip


def from_gymnasium(env: Any) -> MDP:
    inner = getattr(env, "unwrapped", env)
    table, limit = env if isinstance(env, Mapping) else getattr(inner, "P", None), None
    if not isinstance(table, Mapping):
        raise ModelError(f"env: a {type(inner).__name__} has no table P. Use from_function.")
    if getattr(inner, "fickle_passenger", False):
        raise ModelError(
            "env: with fickle_passenger the destination changes outside the table P, so that table "
            "is wrong. Make the environment without it."
        )
    layer = env
    while layer is not inner:
        kind = type(layer)
        if kind.__name__ == "TimeLimit":
            limit = min(limit or math.inf, layer._max_episode_steps)
        elif kind.__name__ not in HARMLESS:
            raise ModelError(
                f"env: the wrapper {kind.__name__} may change what the table P says. Pass "
                "env.unwrapped to ignore it."
            )
        layer = layer.env
    if limit:
        warnings.warn(
            f"the environment stops after {limit} steps, which its table does not. Solve with "
            f"Horizon({limit}) for what an episode earns.", stacklevel=3,
        )  # fmt: skip

    def outcomes(state: Any, action: Any) -> list[tuple[float, Any, float]]:
        if state == END:
            return [(1.0, END, 0.0)]
        if strays := [
            after for _, after, _, ended in table[state][action] if not ended and after not in table
        ]:
            raise ModelError(
                f"state {state}, action {action}: the next state {strays[0]} is not in the table."
            )
        return [
            (p, END if ended else after, reward) for p, after, reward, ended in table[state][action]
        ]

    states = sorted(table)
    weights = getattr(inner, "initial_state_distrib", np.eye(1, len(states))[0])
    start = {state: weight for state, weight in zip(states, weights, strict=True) if weight}
    mdp = from_function(
        outcomes, lambda state: sorted(table[states[0] if state == END else state]), start, True,
        len(states) + 1, states,
    )  # fmt: skip
    name = getattr(getattr(inner, "spec", None), "id", "MDP")
    return replace(mdp, criterion=Total(), name=name)
