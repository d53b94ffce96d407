"""Experience from a user's own simulator."""

import numpy as np

from mdpkit.core.arrays import Array, Rng
from mdpkit.core.criteria import Criterion
from mdpkit.core.errors import ModelError
from mdpkit.coupled.simulator.simulator_model import SimulatorModel
from mdpkit.coupled.simulator.simulator_paths import Response
from mdpkit.coupled.simulator.simulator_policies import SimulatorPolicy
from mdpkit.learn.q.experience import Source, Step
from mdpkit.tabular.policies.state_view import Scorer, View


class SimulatorSource(Source):
    def __init__(self, model: SimulatorModel, criterion: Criterion, paths: int, rng: Rng) -> None:
        self.sight = model.sight
        self.running = model.paths(paths, criterion)
        super().__init__(criterion, self.running.count)
        self.shape = self.sight.first.usage.shape[1:]
        self.view = self.restart(np.ones(self.paths, bool), rng)

    def __getstate__(self) -> dict[str, object]:
        """The simulator may hold what cannot be pickled, and reading the tables needs none."""
        return vars(self) | {"running": None}

    def restart(self, which: Array, rng: Rng) -> View:
        return self.running.restart(which, rng)

    def advance(self, actions: Array, rng: Rng) -> Response:
        return self.running.advance(actions, rng)

    def require_whole_states(self, step: Step) -> None:
        if any(
            (view.observed != np.floor(view.observed)).any() for view in (step.before, step.after)
        ):
            raise ModelError(
                f"simulator, step {self.steps:,}: a table needs states that are whole numbers. "
                "Round them, or use 'wcdqn'."
            )

    def view_of(self, state: object) -> View:
        return self.sight.view(state, 0)

    def policy(self, scorer: Scorer) -> SimulatorPolicy:
        return SimulatorPolicy(self.sight, scorer, self.horizon)
