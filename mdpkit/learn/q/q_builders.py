"""Making a Q-learner for a model: its source of experience, a pilot run, and the learner."""

from typing import cast

import numpy as np

from mdpkit.core.arrays import Floats, Rng
from mdpkit.core.criteria import periods_of
from mdpkit.core.errors import ModelError
from mdpkit.coupled.simulator.simulator_model import SimulatorModel
from mdpkit.learn.common.capabilities import Capability, Decomposable
from mdpkit.learn.common.learner import Learner, State
from mdpkit.learn.common.request import TrainingRequest
from mdpkit.learn.q.component_experience import ComponentSource
from mdpkit.learn.q.dynamics_experience import DynamicsSource
from mdpkit.learn.q.experience import Source, Step
from mdpkit.learn.q.listing import Form, is_small
from mdpkit.learn.q.matrix_experience import MatrixSource
from mdpkit.learn.q.network_design import design_of
from mdpkit.learn.q.pilot import multipliers_for, run_pilot
from mdpkit.learn.q.process_experience import ListedProcessSource, ProcessSource
from mdpkit.learn.q.simulator_experience import SimulatorSource
from mdpkit.learn.q.tabular_q import TabularQ
from mdpkit.learn.q.update_rule import MainUpdate
from mdpkit.tabular.policies.q_network import checked_design

TABLE_PATHS = 500
NETWORK_PATHS = 32
FEWEST_PATHS = 16
MOST_COMPONENTS = 50_000  # On all paths together, so that one step stays short.
FEWEST_EPISODES = 40  # On each path, in a budget of steps.
SHORTEST_EPISODE = 10
TABLE_PACE = 1e6  # About the steps that a table learns from in a second.


def build_tables(main: MainUpdate, request: TrainingRequest, saved: State | None) -> Learner:
    schedule = request.schedule
    rng = schedule.generator(0)
    source = _source(request, saved, rng, tables=True)
    pilot = run_pilot(source, rng, schedule.warm_up())
    expected_steps = min(schedule.steps, TABLE_PACE * schedule.seconds)
    # Release 0.2.0 listed and never summed, and its checkpoints do not say so.
    kept = saved and Form(*map(bool, saved.get("form", (main is not MainUpdate.NONE, False))))
    return TabularQ(
        source,
        main,
        _multipliers(request, pilot, rng),
        form=kept or _form(main, request, source, pilot),
        total_steps=schedule.steps,
        usual_reward=source.usual_reward(pilot),
        mean_rewards=pilot.rewards.mean(axis=0),
        largest_step_size=source.largest_step_size(expected_steps),
    )


def build_networks(
    request: TrainingRequest, saved: State | None, *, double: bool = False
) -> Learner:
    from mdpkit.learn.common.torch_tools import checked_device
    from mdpkit.learn.q.additive_deep_q import AdditiveDeepQ
    from mdpkit.learn.q.listed_deep_q import ListedDeepQ

    device = checked_device(request.device)
    rng = request.schedule.generator(0)
    source = _source(request, saved, rng, tables=False)
    pilot = run_pilot(source, rng, request.schedule.warm_up())
    # A user's simulator need not repeat its pilot, so a resumed run keeps what it found before.
    multipliers = saved["multipliers"] if saved else _multipliers(request, pilot, rng)
    if saved:
        design = checked_design(saved, source.shape)
    else:
        design = design_of(source, pilot, _is_listed(request, usually=False))
    kind = ListedDeepQ if len(design.candidates) else AdditiveDeepQ
    return kind(
        source,
        design,
        multipliers,
        penalty=request.options.penalty,
        double=double,
        device=device,
        budget=request.schedule.budget,
        rng=rng,
    )


def _form(main: MainUpdate, request: TrainingRequest, source: Source, pilot: Step) -> Form:
    """A baseline has the form that WCQL has, unless the user asks for the plain list."""
    if main in (MainUpdate.NONE, MainUpdate.SPEEDY):
        return Form(listed=main is MainUpdate.SPEEDY, summed=False)
    listed = _is_listed(request, usually=is_small(source, pilot))
    has_multipliers = "multipliers" in request.option_names
    by_default = request.options.listed is None and source.shape[0] > 1
    return Form(listed, summed=has_multipliers or by_default or not listed)


def _is_listed(request: TrainingRequest, usually: bool) -> bool:
    given = request.options.listed
    if request.capability in (Capability.COMPONENTS, Capability.SIMULATOR):
        return usually if given is None else given
    if given is False:
        raise ModelError("listed: this model has no components to sum over. Leave it out.")
    return True


def _source(request: TrainingRequest, saved: State | None, rng: Rng, *, tables: bool) -> Source:
    paths = TABLE_PATHS if tables else NETWORK_PATHS
    model = request.model
    criterion = request.criterion
    budget = request.schedule.budget
    if isinstance(model, SimulatorModel):
        paths = _fewer_paths(paths, model.sight.first.usage.shape[1], request)
        return SimulatorSource(model, criterion, paths, rng)
    if request.capability is Capability.STEPS:
        kind = ListedProcessSource if tables else ProcessSource
        return kind(model, criterion, paths, budget, rng)
    if request.capability is Capability.MATRIX:
        return MatrixSource(request.matrix(), paths, budget, rng)
    if request.capability is Capability.DISCRETE:
        return DynamicsSource(model, criterion, paths, budget, rng)
    stack = cast(Decomposable, model).stacked_components(criterion)
    paths = _fewer_paths(paths, stack.components, request)
    return ComponentSource(model, stack, criterion, len(saved["paths"]) if saved else paths, rng)


def _fewer_paths(paths: int, components: int, request: TrainingRequest) -> int:
    """A value is passed back one period in each episode, so each path needs many episodes."""
    episode = max(periods_of(request.criterion), SHORTEST_EPISODE)
    by_steps = request.schedule.steps / (FEWEST_EPISODES * episode)
    return int(min(paths, max(min(MOST_COMPONENTS / components, by_steps), FEWEST_PATHS)))


def _multipliers(request: TrainingRequest, pilot: Step, rng: Rng) -> Floats:
    """[multipliers, constraints]. A learner that does not take the option has none."""
    if "multipliers" not in request.option_names:
        return np.zeros((0, pilot.before.budget.shape[1]))
    return multipliers_for(request.options.multipliers, pilot, rng.spawn(1)[0])
