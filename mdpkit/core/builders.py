"""Finite MDPs from the forms that users hold. Each makes state-action rows for `MDP.from_pairs`."""

import math
import warnings
from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from mdpkit.core.arrays import Floats
from mdpkit.core.criteria import Total
from mdpkit.core.errors import ModelError, TooLarge
from mdpkit.core.mdp import END, MDP
from mdpkit.core.numbers import floats, whole_number
from mdpkit.core.pairs import numbered, sparse_rows

LAYOUTS = {"ASS": (1, 0, 2), "SAS": (0, 1, 2), "SSA": (0, 2, 1)}  # the axes s, a, s'
MOST_OUTCOMES = 200_000_000
HARMLESS = (
    "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "RecordVideo",
    "RenderCollection", "HumanRendering", "Monitor",
)  # fmt: skip


def from_arrays(
    transitions: Any, payoffs: Any, word: str, layout: str | None, more: dict[str, Any]
) -> MDP:
    moves, states, actions, axes = _rows(transitions, layout, "transitions")
    if _is_sparse_list(payoffs) or np.ndim(payoffs := floats(payoffs, word)) == 3:
        if np.shape(payoffs[0]) != np.shape(transitions[0]) or len(payoffs) != len(transitions):
            raise ModelError(f"{word}: by transition, they must have the transitions' own shape.")
        by_move = _rows(payoffs, axes, word, sparse=False)[0]
        rows = np.repeat(np.arange(moves.shape[0]), np.diff(moves.indptr))
        means = np.bincount(rows, moves.data * by_move[rows, moves.indices], moves.shape[0])
        sums, barred = moves.sum(axis=1), -np.inf if word == "rewards" else np.inf
        # A row with no transitions is infeasible if it holds the mark of that anywhere.
        marked = np.asarray((by_move == barred).sum(axis=1)).ravel() > 0
        payoffs = np.where((sums == 0) & marked, barred, means / np.where(sums > 0, sums, 1))
    elif payoffs.shape in ((states,), (states, actions), (actions, states)):
        table = payoffs.T if payoffs.shape[0] != states else payoffs.reshape(states, -1)
        payoffs = np.broadcast_to(table, (states, actions)).ravel()
    else:
        raise ModelError(
            f"{word}: shape {payoffs.shape}. With {states} states and {actions} actions, give "
            f"({states},), ({states}, {actions}), or one for each transition."
        )
    owners, choices = np.divmod(np.arange(states * actions), actions)
    return MDP.from_pairs(owners, choices, moves, **{word: payoffs}, **more)


def _is_sparse_list(given: Any) -> bool:
    boxed = isinstance(given, list | tuple) or (
        isinstance(given, np.ndarray) and given.dtype == object
    )
    return boxed and any(map(issparse, given))


def _rows(
    given: Any, layout: str | None, what: str, sparse: bool = True
) -> tuple[Any, int, int, str]:
    """One row for each state and action, in that order; the counts; and the layout."""
    if _is_sparse_list(given):
        size = np.shape(given[0])[0]
        if shapes := {np.shape(matrix) for matrix in given} - {(size, size)}:
            raise ModelError(
                f"{what}: one has the shape {shapes.pop()}. Give a square matrix for each action."
            )
        stacked = csr_array(
            vstack([csr_array(matrix) for matrix in given], "csr"), dtype=np.float64
        )
        stacked = stacked[np.arange(stacked.shape[0]).reshape(-1, size).T.ravel()]
        stacked.eliminate_zeros()
        return stacked, size, len(given), "ASS"
    dense = floats(given, what) if not issparse(given) else given
    fits = [
        name
        for name, (s, _, t) in LAYOUTS.items()
        if dense.ndim == 3 and dense.shape[s] == dense.shape[t]
    ]
    if layout is not None:
        key = "".join(filter(str.isalpha, str(layout))).upper()
        if key not in fits:
            raise ModelError(
                f"layout: {layout!r} is not 'ASS', 'SAS' or 'SSA', or does not fit the "
                f"shape {dense.shape}."
            )
        fits = [key]
    if not fits or not dense.size:
        raise ModelError(
            f"{what}: shape {dense.shape} is not (A, S, S), (S, A, S) or (S, S, A). For one row "
            "for each state and action, use from_pairs."
        )
    if len(fits) > 1 and dense.size > 1:
        raise ModelError(
            f"{what}: the shape {dense.shape} leaves its axes ambiguous. Give layout='ASS' (as in "
            "pymdptoolbox), 'SAS' (as in QuantEcon) or 'SSA' (state, next state, action)."
        )
    dense = dense.transpose(LAYOUTS[fits[0]])
    rows = dense.reshape(-1, len(dense))
    return _compressed(rows) if sparse else rows, len(dense), dense.shape[1], fits[0]


def _compressed(rows: Floats) -> csr_array:
    """Several times as fast as SciPy's own conversion."""
    present = rows != 0
    columns = np.broadcast_to(np.arange(rows.shape[1], dtype=np.int32), rows.shape)[present]
    edges = np.append(0, np.count_nonzero(present, axis=1).cumsum())
    return csr_array((rows[present], columns, edges), rows.shape)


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
            total = mean = 0.0
            for outcome in outcomes(state, action) if own else [(1.0, state, 0.0)]:
                try:
                    chance, after, payoff = outcome
                    if chance == 0:
                        continue
                    chances.append(chance)
                    total, mean, target = total + chance, mean + chance * payoff, numbers.get(after)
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
            payoffs.append(mean / total if total > 0 else 0.0)
    moves = csr_array(
        (np.array(chances), np.array(targets), np.array(edges)), (len(owners), len(names))
    )
    first = np.zeros(len(names))
    first[[numbers[state] for state in starts]] = floats(list(starts.values()), "start")
    return MDP.from_pairs(
        np.array(owners), np.array(choices), moves, start=first, state_names=names,
        action_names=list(verbs), **{"rewards" if maximize else "costs": np.array(payoffs)},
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


def from_rates(
    states: Any, actions: Any, rates: Any, payoffs: Any, word: str, more: dict[str, Any]
) -> MDP:
    """Uniformized. A rate from a state to itself changes nothing, so a generator's rows will do."""
    moves, names = sparse_rows(rates).tocoo(), more.get("state_names")
    owners = numbered(states, None if names is None else list(names), moves.shape[1], "state")
    if owners.shape != moves.shape[:1]:
        raise ModelError(f"states: {len(owners)} of them, but rates has {moves.shape[0]} rows.")
    moves.data = moves.data * (moves.col != owners[moves.row])
    if not (valid := (moves.data >= 0) & (moves.data < np.inf)).all():
        entry = valid.argmin()
        row = moves.row[entry]
        raise ModelError(
            f"state {list(states)[row]}, action {list(actions)[row]}: a rate is "
            f"{moves.data[entry]}. "
            "Give finite rates from 0 up."
        )
    totals = moves.sum(axis=1)
    clock = float(totals.max()) or 1.0
    staying = csr_array((1 - totals / clock, owners, np.arange(len(owners) + 1)), moves.shape)
    more = more | {
        word: floats(payoffs, word) / clock,
        "durations": np.full(len(owners), 1 / clock),
    }
    mdp = MDP.from_pairs(owners, actions, moves / clock + staying, **more)
    return replace(mdp, exponential=True)
