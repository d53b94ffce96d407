"""mdpkit's own file for a model. The format is in docs/coupled.md."""

from dataclasses import asdict
from typing import Any

import numpy as np

from mdpkit.core.arrays import Array
from mdpkit.core.criteria import Average, Discounted, Horizon
from mdpkit.core.errors import ModelError
from mdpkit.coupled.component import Component, Part
from mdpkit.coupled.problem import WeaklyCoupled
from mdpkit.storage.archive import read_archive, write_archive
from mdpkit.storage.atomic import PathLike

FORMAT, VERSION = "mdpkit-model", 1
CRITERIA: dict[str, Any] = {kind.__name__: kind for kind in (Average, Discounted, Horizon)}
STORED = (
    "kinds", "sizes", "widths", "first_row", "indptr", "targets", "chances", "rewards", "usage",
    "starts", "exogenous", "exogenous_start", "budget", "equal",
)  # fmt: skip


def write_model(model: Any, path: PathLike) -> None:
    if not isinstance(model, WeaklyCoupled):
        raise ModelError(
            f"model: a {type(model).__name__} cannot be saved. A network's file is TOML."
        )
    criterion = {"type": type(model.criterion).__name__, **asdict(model.criterion)}
    arrays = {name: getattr(model.stack, name) for name in STORED}
    arrays["names"] = np.array([str(component.name or "") for component in model.components])
    header = {"kind": "coupled", "name": model.name, "criterion": criterion}
    write_archive(path, FORMAT, VERSION, header, arrays)


def read_model(path: PathLike) -> WeaklyCoupled:
    """It goes through the same checks as a model that is declared in Python."""
    header, arrays = read_archive(path, FORMAT, VERSION)
    try:
        criterion = CRITERIA[header["criterion"].pop("type")](**header["criterion"])
        shared = (arrays[key] for key in ("budget", "equal", "exogenous", "exogenous_start"))
        return WeaklyCoupled(_components(arrays), *shared, criterion, header["name"])  # type: ignore[call-arg, arg-type]
    except (AttributeError, KeyError, IndexError, TypeError, ValueError) as error:
        raise ModelError(f"{path}: the model is damaged ({error}). Save it again.") from None


def _components(arrays: dict[str, Array]) -> list[Component]:
    kinds, sizes, indptr = arrays["kinds"], arrays["sizes"], arrays["indptr"]
    starts, dynamics = np.split(arrays["starts"], sizes[kinds].cumsum()[:-1]), {}
    for kind in np.unique(kinds):
        lo, hi = arrays["first_row"][kind : kind + 2]
        rewards = arrays["rewards"][lo:hi].reshape(-1, sizes[kind], arrays["widths"][kind])
        usage, entries = (
            arrays["usage"][lo:hi].reshape(*rewards.shape, -1),
            slice(*indptr[[lo, hi]]),
        )
        rows = np.diff(indptr[lo : hi + 1]), arrays["targets"][entries], arrays["chances"][entries]
        matrix = Part(rewards, usage, *rows).matrix()
        matrix.check_format(full_check=True)
        dynamics[kind] = matrix, rewards, usage
    made: dict[Any, Component] = {}
    return [
        made.setdefault(
            (kind, start.tobytes(), name), Component(*dynamics[kind], start, str(name) or None)
        )
        for kind, start, name in zip(kinds, starts, arrays["names"], strict=True)
    ]
