"""The learners by name, and the options of each."""

from collections.abc import Iterable
from typing import Any

from mdpkit.core.arrays import Rng
from mdpkit.core.criteria import Criterion, refuse_horizon
from mdpkit.core.errors import ModelError, suggest
from mdpkit.learn.driver import Driver, Learner
from mdpkit.learn.run import Run, Schedule
from mdpkit.queueing.network import Network
from mdpkit.queueing.operator import decay_of

ALGORITHMS = ("ppo",)
ESTIMATORS = ("model", "gae", "window", "window-model", "regenerative")
SETTLING = 0.2  # the most of a budget of time that the paths may take to fill up


def train(
    model: Any, algorithm: str, criterion: Criterion, schedule: Schedule, device: Any,
    options: dict[str, Any],
) -> Run:  # fmt: skip
    algorithm = _named("algorithm", algorithm, ALGORITHMS)
    for name in options:
        _named(f"{algorithm}'s option", name, ["estimator"])
    estimator = _named("estimator", options.get("estimator", "model"), ESTIMATORS)
    driver = Driver(model, criterion, algorithm, {"estimator": estimator}, schedule)
    refuse_horizon(criterion, "ppo")
    if isinstance(model, Network):
        model.refuse_overload(criterion)
    _need_torch(algorithm)
    from mdpkit.learn import neural
    from mdpkit.learn.network_task import NetworkTask
    from mdpkit.learn.ppo import Ppo
    from mdpkit.learn.table_task import TableTask

    place = neural.checked_device(device)

    def build(rng: Rng) -> Learner:
        if isinstance(model, Network):
            seconds = SETTLING * schedule.seconds
            task = NetworkTask(model.events, decay_of(criterion), place, seconds, rng)
            return Ppo(task, estimator, schedule.steps)
        return Ppo(TableTask(model.mdp, criterion, rng), estimator, schedule.steps)

    with neural.training_mode():
        return driver.train(build)


def _named(what: str, word: Any, known: Iterable[str]) -> str:
    if (name := str(word).strip().lower().replace("_", "-").replace(" ", "-")) not in known:
        raise ModelError(f"{what}: {word!r} is unknown. {suggest(name, known)}")
    return name


def _need_torch(algorithm: str) -> None:
    try:
        import torch  # noqa: F401
    except ImportError:
        raise ModelError(
            f"algorithm: {algorithm} needs PyTorch. Install it with: pip install 'mdpkit[learn]'"
        ) from None
