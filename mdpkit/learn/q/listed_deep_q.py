"""A main network with an output for each joint action, as in El Shar and Jiang's paper.

One subproblem network gives every component's Q for any multiplier. Its target copy bounds the
next state's value, and the main network is penalized for exceeding the target that this gives.
"""

import copy
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdpkit.core.arrays import Array, Rng
from mdpkit.core.budget import Budget
from mdpkit.core.errors import ModelError
from mdpkit.learn.common.torch_tools import Optimizer, as_array
from mdpkit.learn.q.deep_q import FORBIDDEN, UPDATES_TOGETHER, DeepQ, require_memory
from mdpkit.learn.q.experience import Step
from mdpkit.learn.q.q_networks import Encoded, MainNetwork, NetworkPair, SubproblemNetwork
from mdpkit.learn.q.replay import Replay
from mdpkit.tabular.policies.q_network import Design, QNetwork

BATCH = 32
STEP_SIZE = 1e-3
GAIN_STEP = 10  # Under the average criterion, the gain's step is so many times the networks'.
DRAWN_MULTIPLIERS = 8  # For each turn.


class Minibatch(NamedTuple):
    """Transitions, as the buffer holds them."""

    before: Array  # [batch, columns]: the state, as `Design.columns` gives it.
    actions: Array  # [batch, components]
    joint: Array  # The action's number among the design's candidates.
    rewards: Array  # [batch, components]
    used: Array  # [batch, components, constraints]
    after: Array
    allowed: Array  # [batch, candidates]: the joint actions that are feasible in the next state.
    able: Array  # [batch, components, actions]: the actions that are available there.
    ended: Array


class RelaxationTargets(NamedTuple):
    """What WCDQN adds to the targets of a batch."""

    multipliers: Tensor  # [drawn, constraints], scaled to 1.
    subproblems: Tensor  # [drawn, components, batch]: the targets of the subproblems.
    next_bound: Tensor  # [batch]: the Lagrangian bound on the next state's value.


def main_loss(q: Tensor, target: Tensor, upper: Tensor | None, penalty: float) -> Tensor:
    """The squared error, and for WCDQN the penalty on an excess over the upper target."""
    loss = (q - target).square()
    if upper is not None:
        loss = loss + penalty * (q - upper).relu().square()
    return loss.mean()


class ListedDeepQ(DeepQ):
    batch = BATCH

    def _build(self, budget: Budget, rng: Rng) -> None:
        if self.is_average and len(self.multipliers):
            raise ModelError("listed: under the average, 'wcdqn' cannot list. Leave it out.")
        design = self.design
        self.replay = Replay(_record_type(design, self.source.shape), budget)
        self.incidence = design.incidence(self.actions)
        self.numbers = {action.tobytes(): n for n, action in enumerate(design.candidates)}
        like = self._encoded(design.columns(self.source.view))
        incidence = self._tensor(self.incidence)
        sizes = MainNetwork.sizes(like, incidence)
        weights = sum(inputs * outputs for inputs, outputs in pairwise(sizes))
        require_memory(weights, BATCH * UPDATES_TOGETHER * sizes[0], budget)
        self.online = NetworkPair([MainNetwork(like, incidence, rng)])
        if len(self.multipliers):
            self.online.append(SubproblemNetwork(like, self.source.shape, rng))
        self.target = copy.deepcopy(self.online.to(self.device)).requires_grad_(False)
        self.optimizer = Optimizer(list(self.online.parameters()))
        self.acting = QNetwork(
            design, [], self.actions
        )  # It keeps its incidence from turn to turn.

    @property
    def learned(self) -> NetworkPair:
        return self.online

    def scorer(self, frozen: bool) -> QNetwork:
        layers = [(as_array(w), as_array(b)) for w, b in self.online.main.layers]
        if frozen:
            return QNetwork(self.design, [(w.copy(), b.copy()) for w, b in layers], self.actions)
        self.acting.layers = layers
        return self.acting

    def remember(self, step: Step) -> None:
        """A transition is left out if it needs a joint action that the design did not foresee."""
        allowed = self.design.allowed(step.after, self.incidence)
        joint = np.array([self.numbers.get(action.tobytes(), -1) for action in step.actions])
        batch = Minibatch(
            before=self.design.columns(step.before),
            actions=step.actions,
            joint=joint,
            rewards=step.rewards,
            used=step.used(),
            after=self.design.columns(step.after),
            allowed=allowed | step.ended[:, None],
            able=step.after.usage[..., 0] < np.inf,
            ended=step.ended,
        )
        self.replay.add(batch._asdict(), (joint >= 0) & (allowed.any(axis=1) | step.ended))

    def learn(self, rows: Array, size: float, rng: Rng) -> None:
        batch = Minibatch(*(np.ascontiguousarray(rows[name]) for name in Minibatch._fields))
        before = self._encoded(batch.before)
        targets, upper, relaxation = self._targets(batch, before, rng)
        joint = torch.as_tensor(batch.joint[:, None], device=self.device)
        actions = torch.as_tensor(batch.actions.T[None, ..., None], device=self.device).long()
        starts = range(0, len(targets), BATCH)
        for update, start in enumerate(starts):
            part = slice(start, start + BATCH)
            states = before.rows(part)
            q = self.online.main.q(states).gather(1, joint[part])[:, 0]
            loss = main_loss(q, targets[part], None if upper is None else upper[part], self.penalty)
            if relaxation:
                loss = loss + self._subproblem_loss(states, actions, relaxation, part, update)
            self.optimizer.step(loss, size)
        if self.is_average:
            self.gain += GAIN_STEP * size * float((targets[part] - q).detach().mean())
        self.updates += len(starts)
        if self.updates % self.source.target_updates < len(starts):
            self.target.load_state_dict(self.online.state_dict())

    @torch.no_grad()
    def _targets(
        self, batch: Minibatch, before: Encoded, rng: Rng
    ) -> tuple[Tensor, Tensor | None, RelaxationTargets | None]:
        """The main network's targets, and for WCDQN its upper targets and their relaxation."""
        after = self._encoded(batch.after)
        mean, spread = self.design.scale
        discounts = self._tensor(np.where(batch.ended, 0.0, self.source.criterion.discount))
        rewards = self._tensor(batch.rewards.sum(axis=1) / spread - self.gain)
        # What the mean reward would have earned is taken out on both sides.
        rewards = rewards + mean / spread * (discounts * after.remaining - before.remaining)
        infeasible = self._tensor(np.where(batch.allowed, 0.0, FORBIDDEN))
        next_q = self.target.main.q(after)
        choosing_q = self.online.main.q(after) if self.double else next_q
        best = (choosing_q + infeasible).argmax(dim=1, keepdim=True)
        targets = rewards + discounts * next_q.gather(1, best)[:, 0]
        if not len(self.multipliers):
            return targets, None, None
        relaxation = self._relaxation(batch, after, discounts, infeasible, rng)
        next_bound = relaxation.next_bound - mean / spread * after.remaining
        return targets, rewards + discounts * next_bound, relaxation

    def _relaxation(
        self, batch: Minibatch, after: Encoded, discounts: Tensor, infeasible: Tensor, rng: Rng
    ) -> RelaxationTargets:
        _, spread = self.design.scale
        drawn, scaled = self._drawn_multipliers(DRAWN_MULTIPLIERS, rng)
        next_q = self.target.subproblems(after, scaled)

        unavailable = self._tensor(np.where(batch.able.transpose(1, 0, 2), 0.0, FORBIDDEN))
        priced_rewards = self._tensor((batch.rewards[..., None] - batch.used @ drawn.T).T / spread)
        targets = priced_rewards + discounts * (next_q + unavailable).amax(dim=3)

        budgets = self.budget_values.at(batch.after[:, -2], batch.after[:, -1])
        priced_budgets = self._tensor((budgets @ drawn.T).T / spread)
        sums = next_q.transpose(1, 2).flatten(2) @ self.target.main.incidence
        bounds = (sums + priced_budgets[..., None]).amin(dim=0)
        return RelaxationTargets(scaled, targets, (bounds + infeasible).amax(dim=1))

    def _subproblem_loss(
        self,
        states: Encoded,
        actions: Tensor,
        relaxation: RelaxationTargets,
        rows: slice,
        update: int,
    ) -> Tensor:
        """The updates take turns with the two halves of the drawn multipliers."""
        half = slice(update % min(len(relaxation.multipliers), 2), None, 2)
        q = self.online.subproblems(states, relaxation.multipliers[half])
        taken = q.gather(3, actions[:, :, rows].expand(len(q), -1, -1, -1))[..., 0]
        return (taken - relaxation.subproblems[half, :, rows]).square().mean()

    def _step_size(self) -> float:
        return STEP_SIZE

    def _tensors(self) -> dict[str, Tensor]:
        return self.optimizer.views("online") | self.target.saved_tensors("target")

    def _encoded(self, columns: Array) -> Encoded:
        return Encoded.of(self.design, columns, self.device)


def _record_type(design: Design, shape: tuple[int, ...]) -> np.dtype[np.void]:
    components, actions, constraints = shape
    columns = len(design.observed) + len(design.context)
    return np.dtype(
        [
            ("before", np.float32, (columns,)),
            ("actions", np.int16, (components,)),
            ("joint", np.int64),
            ("rewards", np.float32, (components,)),
            ("used", np.float32, (components, constraints)),
            ("after", np.float32, (columns,)),
            ("allowed", bool, (len(design.candidates),)),
            ("able", bool, (components, actions)),
            ("ended", bool),
        ]
    )
