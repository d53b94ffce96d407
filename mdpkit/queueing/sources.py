"""Turning whatever a user holds into a policy on a network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.errors import ModelError
from mdpkit.core.learned import Agent
from mdpkit.queueing.events import Decision, Events
from mdpkit.queueing.factored import FactoredPolicy, NeuralPolicy
from mdpkit.queueing.functions import FunctionPolicy
from mdpkit.queueing.policy import NetworkPolicy
from mdpkit.queueing.rules import Rule, rule_named


def network_policy(
    events: Events,
    classes: tuple[str, ...],
    decisions: tuple[Decision, ...],
    flow: Callable[[], list[str]],
    policy: Any,
) -> NetworkPolicy:
    if isinstance(policy, NetworkPolicy):
        for part in ("first", "needs", "capacity"):
            if not np.array_equal(getattr(policy.events, part), getattr(events, part)):
                raise ModelError(
                    "policy: it is for a network with other classes, buffers or servers."
                )
        return policy
    if isinstance(policy, str):
        return rule_named(events, classes, policy, flow)
    if agent := Agent.of(policy):
        return NeuralPolicy(events, agent)
    if callable(policy):
        return FunctionPolicy(events, classes, decisions, policy)
    raise ModelError(
        f"policy: a {type(policy).__name__} does not cover a network's states. Give a rule's name, "
        "a function or an agent; a table is a policy for the MDP from network.truncate(cap)."
    )


def argmax_policy(policy: NetworkPolicy) -> NetworkPolicy | None:
    """The version that takes its likeliest options; None if that is the policy itself."""
    if isinstance(policy, NeuralPolicy):
        return None if policy.argmax else replace(policy, argmax=True)
    if isinstance(policy, Rule) and policy.scores.random:
        scores = policy.scores
        idling = (policy.events.needs < 0) & (scores.base == 0)
        likeliest = scores._replace(
            base=np.where(idling, 1.0, -scores.base), slopes=-scores.slopes, random=False
        )
        return replace(policy, scores=likeliest)
    if isinstance(policy, FunctionPolicy) and policy.seen_random:
        return Likeliest(policy.events, policy)
    return None


@dataclass(frozen=True, eq=False)
class Likeliest(FactoredPolicy):
    events: Events
    policy: FactoredPolicy

    def logits(self, states: Array) -> Floats:
        return self.policy.logits(states)

    def chances(self, logits: Floats, states: Array, left: Array, d: int) -> Floats:
        chances = self.policy.chances(logits, states, left, d)
        return np.eye(chances.shape[1])[chances.argmax(axis=1)]
