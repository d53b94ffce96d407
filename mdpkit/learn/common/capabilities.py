"""What a learner can need from a model. Nothing in `learn` asks which family a model has."""

from enum import Enum
from typing import Protocol, runtime_checkable

from mdpkit.core.arrays import Rng
from mdpkit.core.budget import Budget
from mdpkit.core.criteria import Criterion
from mdpkit.coupled.model.stack import Stack
from mdpkit.coupled.simulator.simulator_model import SimulatorModel
from mdpkit.lattice.policies.first_policy import FirstPolicy
from mdpkit.learn.common.matrix_model import MatrixModel
from mdpkit.primitives.capabilities import offers
from mdpkit.primitives.model import Model
from mdpkit.process.model.compiled_model import CompiledModel
from mdpkit.process.policies.process_rules import Rules


@runtime_checkable
class StableLattice(Protocol):
    def first_policy(
        self, criterion: Criterion, paths: int, budget: Budget, rng: Rng
    ) -> FirstPolicy:
        """Its events, a stable policy to start from, and so many paths that have followed it."""


@runtime_checkable
class Stepped(Protocol):
    def step_model(self) -> CompiledModel:
        """Its allowed actions and their outcomes, in any batch of states."""


class Ruled(Protocol):
    rules: Rules  # The makers of a process's own rules, by name.


@runtime_checkable
class Decomposable(Protocol):
    def stacked_components(self, criterion: Criterion) -> Stack:
        """The components that it consists of, and the budget that they share."""


class Capability(Enum):
    """Each value describes the models that have it, for the message that refuses another."""

    LATTICE = "a lattice model with a stable first rule, such as a network"
    STEPS = "a process, which is declared by its step function"
    COMPONENTS = "a weakly coupled problem"
    SIMULATOR = "a simulator of components under a budget"
    MATRIX = "a finite model with a matrix, such as truncate(cap) or to_mdp() returns"
    DISCRETE = "dynamics with discrete observations and actions"

    def offered_by(self, model: Model, criterion: Criterion) -> bool:
        if isinstance(model, SimulatorModel):
            return self is Capability.SIMULATOR
        match self:
            case Capability.LATTICE:
                return offers(model, StableLattice)
            case Capability.STEPS:
                return offers(model, Stepped)
            case Capability.COMPONENTS:
                return offers(model, Decomposable)
            case Capability.MATRIX:
                return MatrixModel.of(model, criterion) is not None
            case Capability.DISCRETE:
                return _has_discrete_dynamics(model)
        return False


def _has_discrete_dynamics(model: Model) -> bool:
    from gymnasium.spaces import Discrete, MultiDiscrete

    return all(isinstance(space, Discrete | MultiDiscrete) for space in model.dynamics().spaces())
