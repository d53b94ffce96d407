"""Experience from a model that consists of components under a shared budget."""

import math

import numpy as np

from mdpkit.core.arrays import Array, Rng
from mdpkit.core.criteria import Criterion
from mdpkit.core.numbers import floats
from mdpkit.coupled.choice.coupled_dynamics import CoupledDynamics
from mdpkit.coupled.model.joint_states import Layout
from mdpkit.coupled.model.stack import Stack
from mdpkit.coupled.policies.coupled_policy import checked_states
from mdpkit.coupled.policies.learner_view import LearnedPolicy, view_of_stack
from mdpkit.coupled.simulator.simulator_paths import Response
from mdpkit.learn.q.model_experience import EXACT_STATES, ModelSource
from mdpkit.primitives.model import Model
from mdpkit.tabular.policies.state_view import Scorer, View


class ComponentSource(ModelSource):
    """A path is a row of the components' states, the exogenous state and the period."""

    def __init__(
        self, model: Model, stack: Stack, criterion: Criterion, paths: int, rng: Rng
    ) -> None:
        super().__init__(model, criterion, paths)
        self.stack = stack
        self.dynamics = CoupledDynamics(stack)
        shared_sizes = [stack.exogenous_states, self.horizon or 1]
        self.sizes = np.append(stack.sizes[stack.kinds], shared_sizes)
        self.states = self.dynamics.first(paths, rng)
        self.view = self.view_of_rows(self.states)
        self.shape = self.view.usage.shape[1:]

    def view_of_rows(self, states: Array) -> View:
        return view_of_stack(self.stack, states, timed=True)

    def restart(self, which: Array, rng: Rng) -> View:
        self.states[which] = self.dynamics.first(which.sum(), rng)
        return self.view_of_rows(self.states)

    def advance(self, actions: Array, rng: Rng) -> Response:
        rewards = self.stack.rewards[self.stack.rows(self.states, actions)]
        self.dynamics.advance(self.states, actions, rng)
        if not self.horizon:
            self.states[:, -1] = 0
        return Response(self.view_of_rows(self.states), rewards, np.zeros(self.paths, bool))

    def policy(self, scorer: Scorer) -> LearnedPolicy:
        return LearnedPolicy(self.stack, scorer, self.horizon)

    def view_of(self, state: object) -> View:
        return self.view_of_rows(checked_states(self.stack, floats([state], "states")))

    def extremes(self) -> View:
        """Each state of each component, beside each exogenous state."""
        exogenous_states = self.stack.exogenous_states
        pairs = np.arange(self.stack.sizes.max() * exogenous_states)
        local, exogenous = np.divmod(pairs, exogenous_states)
        components = np.minimum(local[:, None], self.sizes[:-2] - 1)
        return self.view_of_rows(np.column_stack([components, exogenous, np.zeros_like(pairs)]))

    def solved_states(self) -> Array | None:
        layout = Layout(self.stack, symmetric=False)
        if layout.digits > math.log10(EXACT_STATES / (self.horizon or 1)):
            return None
        return layout.states()
