"""The public verbs."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mdpkit import gallery
from mdpkit.core.bound import Bound, BoundSettings
from mdpkit.core.criteria import Average, Criterion
from mdpkit.core.errors import ModelError
from mdpkit.core.mdp import MDP
from mdpkit.core.protocols import Model
from mdpkit.core.results import Progress, Solution
from mdpkit.core.settings import Settings
from mdpkit.formats.network_file import read_network
from mdpkit.queueing.network import Network
from mdpkit.storage.atomic import PathLike
from mdpkit.storage.policies import read_policy, write_policy

ModelLike = Model | MDP | PathLike


def load(source: PathLike) -> Network:
    """A model from a file's path, or from the gallery by name."""
    text = os.path.expanduser(source)
    if os.path.isfile(text) or text.lower().endswith(".toml") or not isinstance(source, str):
        return read_network(Path(text))
    return gallery.build(text)


def models() -> dict[str, str]:
    """The gallery's names, each with a line about it."""
    return {name: entry.summary for name, entry in gallery.entries().items()}


def solve(
    model: ModelLike,
    criterion: Criterion | None = None,
    *,
    cap: Any = None,
    tol: float | None = None,
    method: str = "auto",
    seconds: float | None = None,
    gigabytes: float | None = None,
    max_iterations: int | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Solution:
    """The optimal value inside a proved bracket, and a policy that achieves it.

    criterion: `Average()`, the default, or `Discounted(d)`.
    cap: for a network, the most jobs in a class: one number, one for each class, or a `Cap`.
        Without it, the bracket is on the network itself, with its unlimited queues.
    tol: the bracket's relative width: by default 1e-6 in every state of a finite model,
        and 1e-4 at the start of an uncapped network.
    method: "auto", "value-iteration", "modified-policy-iteration" or "policy-iteration".
    seconds, gigabytes, max_iterations: budgets. An uncapped network has 600 seconds and half
        of the free memory by default.
    progress: called with each `Progress`.

    Raises `NotConverged`, which carries the best bracket so far, if it misses the tolerance.
    """
    settings = Settings(tol, method, seconds, gigabytes, max_iterations, progress)
    return _model(model).solve(_criterion(criterion), settings, cap)


def evaluate(
    model: ModelLike,
    policy: Any,
    criterion: Criterion | None = None,
    *,
    cap: Any = None,
    **settings: Any,
) -> Solution:
    """One policy's value, inside a proved bracket. The settings are those of `solve`."""
    return _model(model).evaluate(policy, _criterion(criterion), Settings(**settings), cap)


def bound(
    model: ModelLike,
    criterion: Criterion | None = None,
    *,
    method: str | None = None,
    basis: Any = None,
    samples: int | None = None,
    seed: int = 0,
    seconds: float | None = None,
) -> Bound:
    """A proved bound on the optimum without solving for it: below a cost, above a reward.

    method: "alp", the default, or on a network "quadratic".
    basis: for an MDP, the features [states, features], dense or sparse.
    samples, seed: for an MDP, impose only this many random constraints. That gives NO bound.
    seconds: when to stop with the best bound so far, by default 25.
    """
    settings = BoundSettings(method, basis, samples, seed, seconds)
    return _model(model).bound(_criterion(criterion), settings)


def save_policy(model: ModelLike, policy: Any, path: PathLike) -> None:
    """Write a policy, with the model's fingerprint, to exactly this path."""
    write_policy(_model(model), policy, path)


def load_policy(model: ModelLike, path: PathLike) -> Any:
    """Read a policy that was saved for this model. Nothing in the file is executed."""
    return read_policy(_model(model), path)


def _model(model: ModelLike) -> Model:
    if isinstance(model, MDP):
        from mdpkit.tabular.model import TabularModel

        return TabularModel(model)
    if isinstance(model, str | os.PathLike):
        return load(model)
    if not isinstance(model, Model):
        raise ModelError(f"model: a {type(model).__name__} is not an MDP, a Network or a name.")
    return model


def _criterion(criterion: Criterion | None) -> Criterion:
    if criterion is not None and not isinstance(criterion, Criterion):
        raise ModelError(f"criterion: {criterion!r} is not Average() or Discounted(discount).")
    return criterion or Average()
