"""A network's policies as plain arrays, for saving."""

from typing import Any

import numpy as np

from mdpkit.core.arrays import Array
from mdpkit.core.errors import ModelError
from mdpkit.queueing.events import Events
from mdpkit.queueing.policy import MaxWeight, RegionPolicy
from mdpkit.queueing.region import Region


def pack(policy: Any) -> tuple[str, dict[str, Array]]:
    if isinstance(policy, MaxWeight):
        return "max-weight", {"square": policy.square, "linear": policy.linear}
    if isinstance(policy, RegionPolicy):
        region = policy.region
        return "region", {
            "limits": np.array(region.limits),
            "weights": np.array(region.weights),
            "total": np.array(region.total),
            "table": policy.table,
            "ignored": policy.ignored,
            **pack(policy.outside)[1],
        }
    raise ModelError(f"policy: a {type(policy).__name__} cannot be saved; keep its code instead.")


def unpack(events: Events, kind: str, arrays: dict[str, Array]) -> MaxWeight | RegionPolicy:
    """Raises KeyError or ValueError where the arrays do not fit the network."""
    square = arrays["square"].astype(np.float64).reshape(events.classes, events.classes)
    outside = MaxWeight(events, square, arrays["linear"].astype(np.float64).reshape(events.classes))
    if kind == "max-weight":
        return outside
    limits, weights = (
        arrays[key].astype(int).reshape(events.classes) for key in ("limits", "weights")
    )
    total, table = int(arrays["total"]), arrays["table"]
    if kind != "region" or min(limits.min(), weights.min(), total) < 0:
        raise ValueError(f"a policy of kind {kind!r} with limits {limits}")
    region = Region.tight(limits.tolist(), weights.tolist(), total)
    if table.shape != (region.size, events.decisions) or table.dtype.kind != "i":
        raise ValueError(f"a table of shape {table.shape} for {region.size} states")
    if table.min() < 0 or (table.max(axis=0) >= np.diff(events.first)).any():
        raise ValueError("a table with options that the network lacks")
    ignored = arrays["ignored"].astype(bool).reshape(events.classes)
    return RegionPolicy(events, region, table, outside, ignored)
