"""An action in its three forms: as entries, as the effort on each option, and by name."""

import math
from itertools import product

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.errors import TooLarge
from mdpkit.core.threads import kernel_part, lean_kernel
from mdpkit.lattice.events import Decision, Events

MOST_LISTED = 20_000  # actions among which a policy may draw, for an exact answer

NamedAction = dict[str, str | dict[str, int]]


def effort_of(events: Events, actions: Array) -> Floats:
    """[batch, options]: the number of servers that the actions put on each option."""
    entries = np.require(actions, np.int64, ["C", "W"]).reshape(-1, events.action_size)
    effort = np.empty((len(entries), events.options))
    _fill_efforts(events.first, events.crew, entries, effort)
    return effort


def actions_of(events: Events, effort: Floats) -> Array:
    """[batch, entries], from an effort in whole numbers."""
    actions = np.empty((len(effort), events.action_size), np.int64)
    first = events.first
    entries = events.entries
    for d, count in enumerate(events.counts):
        own = effort[:, first[d] : first[d + 1]]
        taken = np.rint(own[:, 1:]) if count > 1 else own.argmax(axis=1, keepdims=True)
        actions[:, entries[d] : entries[d + 1]] = taken
    return actions


def can_list_actions(events: Events) -> bool:
    return math.prod((events.entry_limits + 1).tolist()) <= MOST_LISTED


def every_action(events: Events) -> Array:
    """[actions, entries]: all that a random policy can draw."""
    if not can_list_actions(events):
        raise TooLarge(f"policy: it draws among over {MOST_LISTED:,} joint actions.")
    joint = np.array(list(product(*map(range, events.entry_limits + 1))))
    within_pools = effort_of(events, joint).min(axis=1) >= 0
    return np.asarray(joint[within_pools])


def describe(decisions: tuple[Decision, ...], action: Array) -> NamedAction:
    """Each decision's option by name, and for a pool, the servers on each option that has some."""
    entries = iter(np.asarray(action).tolist())
    named: NamedAction = {}
    for decision in decisions:
        idle, *activities = decision.options
        if decision.count == 1:
            named[decision.name] = decision.options[next(entries)]
            continue
        servers = {activity: next(entries) for activity in activities}
        servers[idle] = decision.count - sum(servers.values())
        named[decision.name] = {option: count for option, count in servers.items() if count}
    return named


def action_text(decisions: tuple[Decision, ...], action: Array) -> str:
    """Such as "ann: idle, agents: 7 gold + 3 idle"."""

    def text(choice: str | dict[str, int]) -> str:
        if isinstance(choice, str):
            return choice
        return " + ".join(f"{count} {option}" for option, count in choice.items())

    choices = describe(decisions, action).items()
    return ", ".join(f"{decision}: {text(choice)}" for decision, choice in choices)


@kernel_part
def fill_effort(first: Array, crew: Array, action: Array, effort: Floats) -> None:
    """`effort_of` for one action, in kernels."""
    entry = 0
    for d in range(len(first) - 1):
        idle = first[d]
        if crew[idle] == 1:
            for o in range(idle, first[d + 1]):
                effort[o] = o == idle + action[entry]
            entry += 1
            continue
        effort[idle] = crew[idle]
        for o in range(idle + 1, first[d + 1]):
            effort[o] = action[entry]
            effort[idle] -= action[entry]
            entry += 1


@lean_kernel
def _fill_efforts(first: Array, crew: Array, actions: Array, effort: Floats) -> None:
    for i in range(len(actions)):
        fill_effort(first, crew, actions[i], effort[i])


@lean_kernel
def add_servers(
    first: Array, crew: Array, actions: Array, option: int, sign: int, out: Array
) -> None:
    """Add one column of `effort_of`, times the sign. This loop over the batch is vectorized."""
    entry = 0
    d = 0
    while first[d + 1] <= option:
        entry += 1 if crew[first[d]] == 1 else first[d + 1] - first[d] - 1
        d += 1
    place = option - first[d]
    if crew[option] == 1:
        for b in range(len(actions)):
            out[b] += sign * (actions[b, np.uint64(entry)] == place)
    elif place:
        for b in range(len(actions)):
            out[b] += sign * actions[b, np.uint64(entry + place - 1)]
    else:
        working = slice(entry, entry + first[d + 1] - option - 1)
        for b in range(len(actions)):
            out[b] += sign * (crew[option] - actions[b, working].sum())
