"""One path of a user's simulator."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from mdpkit.agents.wrappers import option_counts
from mdpkit.core.arrays import Array
from mdpkit.coupled.simulator.simulator_model import SimulatorModel
from mdpkit.coupled.simulator.simulator_policies import mended
from mdpkit.environments.action_spaces import ActionCheck, maskable, part_slices, split_mask


class SimulatorEnvironment(gymnasium.Env[Any, Any]):
    """It observes, masks and mends as the environment of a weakly coupled problem does."""

    def __init__(self, model: SimulatorModel, max_steps: int | None) -> None:
        self.paths = model.paths(1, model.criterion)
        self.max_steps = max_steps
        first = model.sight.first
        _, components, width, _ = first.usage.shape
        actions = spaces.MultiDiscrete(np.full(components, width))
        self.observation_space = spaces.Box(-np.inf, np.inf, first.columns().shape[1:], np.float32)
        self.action_space = maskable(actions)
        self.checked = ActionCheck(actions)
        self.parts = part_slices(option_counts(actions))
        self.reset()

    def reset(
        self, *, seed: int | None = None, options: object = None
    ) -> tuple[Array, dict[str, object]]:
        super().reset(seed=seed)
        self.paths.restart(np.ones(1, bool), self.np_random)
        self.steps = 0
        return self._observation(), self._info()

    def step(self, action: ArrayLike) -> tuple[Array, float, bool, bool, dict[str, object]]:
        actions = mended(self.paths.view, self.checked(action)[None].astype(np.int64))
        _, rewards, ended = self.paths.advance(actions, self.np_random)
        self.steps += 1
        terminated = bool(ended[0]) or self.steps == self.paths.horizon
        truncated = self.steps == self.max_steps
        return self._observation(), float(rewards.sum()), terminated, truncated, self._info()

    def action_masks(self) -> Array:
        """Each component's available actions, as MaskablePPO reads them."""
        return (self.paths.view.usage[..., 0] < np.inf).ravel()

    def _observation(self) -> Array:
        return self.paths.view.columns()[0].astype(np.float32)

    def _info(self) -> dict[str, object]:
        return {"action_mask": split_mask(self.action_masks(), self.parts)}
