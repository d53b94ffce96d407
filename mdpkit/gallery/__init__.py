"""Named models. A name may carry parameters: `extended-six-class:servers=4`."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mdpkit.core.errors import ModelError, suggest
from mdpkit.formats.network_file import read_network
from mdpkit.gallery import coupled, finite
from mdpkit.gallery.six_class import extended_six_class

NETWORKS = Path(__file__).parent / "networks"
ALIASES = {"l": "servers"}
FAMILIES: dict[str, Callable[..., Any]] = {
    "extended-six-class": extended_six_class,
    "ev-charging": coupled.ev_charging,
    "ad-matching": coupled.ad_matching,
    "inventory": coupled.inventory,
    "non-indexable": coupled.non_indexable,
    "whittle-gap": coupled.whittle_gap,
    "forest": finite.forest,
    "garnet": finite.garnet,
    "gambler": finite.gambler,
    "car-rental": finite.car_rental,
    "access-control": finite.access_control,
}


class Entry(NamedTuple):
    build: Callable[..., Any]
    summary: str


def entries() -> dict[str, Entry]:
    """A file's summary is its opening comment, and a family's the first line of its docstring."""
    found = {}
    for path in sorted(NETWORKS.glob("*.toml"), key=lambda path: path.stem):
        summary = path.read_text("utf-8").partition("\n")[0].removeprefix("# ")
        found[path.stem] = Entry(partial(read_network, path), summary)
    for name, family in FAMILIES.items():
        found[name] = Entry(family, (family.__doc__ or "").partition("\n")[0])
    return found


def build(name: str, settings: dict[str, Any]) -> Any:
    known = entries()
    if (entry := known.get(name.strip().lower())) is None:
        raise ModelError(f"model {name!r}: no such file or gallery name. {suggest(name, known)}")
    parameters = inspect.signature(entry.build).parameters
    arguments = {}
    for key, value in settings.items():
        if (key := ALIASES.get(key.lower(), key.lower())) not in parameters:
            remedy = suggest(key, parameters) if parameters else "This model takes none."
            raise ModelError(f"model {name!r}: parameter {key!r} is unknown. {remedy}")
        kind = type(parameters[key].default)
        try:
            arguments[key] = kind(str(value))
        except ValueError:
            raise ModelError(
                f"model {name!r}: {key}={value!r} is not a number like {parameters[key].default}."
            ) from None
    return entry.build(**arguments)
