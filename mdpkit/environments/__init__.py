"""Every model as a Gymnasium environment. The rewards are the negated costs."""

from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from mdpkit.core.errors import ModelError
from mdpkit.coupled.simulator.simulator_model import SimulatorModel
from mdpkit.environments.simulator_environment import SimulatorEnvironment
from mdpkit.environments.single_environment import Environment
from mdpkit.environments.vector_environment import VectorEnvironment
from mdpkit.primitives.model import Model

__all__ = ["Environment", "VectorEnvironment", "make"]


def make(
    model: Model, copies: int | None, max_steps: int | None
) -> gymnasium.Env[Any, Any] | VectorEnv:
    for name, value in (("copies", copies), ("max_steps", max_steps)):
        if value is not None and not (isinstance(value, int | np.integer) and value > 0):
            raise ModelError(f"{name}: {value!r} is not a whole number from 1 up.")
    if isinstance(model, SimulatorModel):
        return _of_simulator(model, copies, max_steps)
    if copies:
        return VectorEnvironment(model.dynamics(), int(copies), max_steps)
    return Environment(model.dynamics(), max_steps)


def _of_simulator(
    model: SimulatorModel, copies: int | None, max_steps: int | None
) -> SimulatorEnvironment | VectorEnv:
    if not copies:
        return SimulatorEnvironment(model, max_steps)
    if not model.is_batched:
        raise ModelError(
            "copies: this simulator has one path. Give it the methods of a BatchSimulator, or make "
            "an environment from each of several simulators."
        )
    return SyncVectorEnv([partial(SimulatorEnvironment, model, max_steps)] * int(copies))
