"""A learned Q-network, in NumPy, so that its policy needs no torch.

Each observed number is spread over two neighbouring knots, which for a small whole number is its
one-hot code. The network gives a state's level, a score for each component's action, and a term
for each joint action. Q is their sum.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import loose_kernel
from mdpkit.tabular.policies.state_view import View

JOINT_WEIGHT = 0.3  # The joint terms learn more slowly, since each is seldom seen.
BATCH = 2048
LAYERS = 3
UNAFFORDABLE = 1e200  # A finite stand-in for an infinite usage, so that 0 times it is 0.
# The columns of a table of ranges, which has a row for each number that is encoded.
LEAST, GREATEST, KNOTS = range(3)
SAVED_DESIGN = ("own", "context", "candidates", "remaining", "scale")  # The fields' names in files.


class Design(NamedTuple):
    """What is fixed about a network before it learns: its encoding, its outputs and its units."""

    observed: Floats  # [components * numbers, 3]: the ranges of the observed numbers
    context: Floats  # [2, 3]: the ranges of the exogenous state and of the period
    candidates: Array  # [joint actions, components]: the joint actions that have an output, if any
    remaining: Floats  # [periods + 1]: the value of earning 1 in every period from each one on
    scale: Floats  # [2]: the mean and the spread of the rewards

    def columns(self, view: View) -> Array:
        return view.columns().astype(np.float32)

    def encode(self, columns: Array) -> tuple[Array, Array]:
        """The components' features and the context's, each [batch, features]."""
        return _encoded(columns[:, :-2], self.observed), _encoded(columns[:, -2:], self.context)

    def incidence(self, width: int) -> Array:
        """[components * actions, joint actions]: 1 where a joint action includes an action."""
        chosen = self.candidates.T[:, None, :] == np.arange(width)[:, None]
        return np.asarray(chosen.reshape(-1, len(self.candidates)), np.float32)

    def allowed(self, view: View, incidence: Array) -> Array:
        """[batch, joint actions]: whether each candidate is feasible in each state."""
        usage = np.minimum(view.usage, UNAFFORDABLE).transpose(0, 3, 1, 2)
        used = usage.reshape(-1, len(incidence)) @ incidence.astype(np.float64)
        used = used.reshape(*view.most.shape, -1)
        within = (view.least[..., None] <= used) & (used <= view.most[..., None])
        return np.asarray(within.all(axis=1))

    def arrays(self) -> dict[str, Array]:
        return dict(zip(SAVED_DESIGN, self, strict=True))


def joint_q(out: Any, remaining: Any, incidence: Any) -> Any:
    """Q for each joint action, from the network's output as NumPy arrays or as torch tensors.

    It is in units of the rewards' spread, and leaves out what their mean would earn.
    """
    split = 1 + len(incidence)
    level = remaining[:, None] * out[:, :1]
    return level + out[:, 1:split] @ incidence + JOINT_WEIGHT * out[:, split:]


@dataclass(eq=False)
class QNetwork:
    design: Design
    layers: list[tuple[Array, Array]]  # Each layer's weight and bias.
    width: int  # The most actions that a component has.
    kind = "q-network"

    @cached_property
    def incidence(self) -> Array:
        return self.design.incidence(self.width)

    def scores(self, view: View) -> tuple[Floats, Floats]:
        """A score of -1 for each action but the best feasible candidate's, and its Q."""
        design = self.design
        columns = design.columns(view)
        remaining = design.remaining[view.period].astype(np.float32)
        pieces = (slice(start, start + BATCH) for start in range(0, len(remaining), BATCH))
        q = np.concatenate([self._q(columns[piece], remaining[piece]) for piece in pieces])
        q[~design.allowed(view, self.incidence)] = -np.inf
        chosen = design.candidates[q.argmax(axis=1), :, None] == np.arange(self.width)
        mean, spread = design.scale
        return chosen - 1.0, mean * remaining + spread * q.max(axis=1)

    def _q(self, columns: Array, remaining: Array) -> Array:
        (weight, bias), *later_layers = self.layers
        ranges = self.design.observed.reshape(columns.shape[1] - 2, 3)
        signal = np.tile(bias, (len(columns), 1))
        _add_inputs(columns[:, :-2].copy(), ranges, weight, 0, signal)
        first_context_input = len(ranges) * stride_of(ranges)
        _add_inputs(
            columns[:, -2:].copy(), self.design.context, weight, first_context_input, signal
        )
        for weight, bias in later_layers:
            signal = np.maximum(signal, 0) @ weight.T + bias
        return np.asarray(joint_q(signal, remaining, self.incidence))

    def arrays(self) -> dict[str, Array]:
        layers = {f"layer{k}": np.column_stack(layer) for k, layer in enumerate(self.layers)}
        return self.design.arrays() | layers

    @classmethod
    def of(cls, arrays: dict[str, Array], shape: tuple[int, ...]) -> "QNetwork":
        """The saved network, for usage of the shape (components, actions, constraints).

        It raises `ValueError` if the arrays do not fit, since the kernels check nothing.
        """
        components, width = shape[:2]
        design = checked_design(arrays, shape)
        layers = [np.array(arrays[f"layer{k}"], np.float32) for k in range(LAYERS)]
        inputs = sum(
            stride_of(ranges) * len(ranges) for ranges in (design.observed, design.context)
        )
        outputs = 1 + components * width + len(design.candidates)
        sizes = [inputs, len(layers[0]), len(layers[1]), outputs]
        shapes = [layer.shape for layer in layers]
        wanted = [(after, before + 1) for before, after in pairwise(sizes)]
        if shapes != wanted or not len(design.candidates):
            raise ValueError(f"layers of shapes {shapes}")
        return cls(design, [(layer[:, :-1].copy(), layer[:, -1]) for layer in layers], width)


def checked_design(arrays: dict[str, Array], shape: tuple[int, ...]) -> Design:
    """The saved design. It raises `ValueError` if that does not fit usage of this shape."""
    components, width = shape[:2]
    design = Design(*(np.array(arrays[name], np.float64, order="C") for name in SAVED_DESIGN))
    design = design._replace(candidates=design.candidates.astype(np.int64))
    ranges = np.vstack([design.observed, design.context])
    if not (
        design.context.shape == (2, 3)
        and design.scale.shape == (2,)
        and np.isfinite(ranges).all()
        and ranges[:, KNOTS].min() >= 2
        and design.candidates.shape[1:] == (components,)
        and ((design.candidates >= 0) & (design.candidates < width)).all()
    ):
        raise ValueError("a design that does not fit the problem")
    return design


def stride_of(ranges: Floats) -> int:
    """The inputs that each number has: one for each knot, and one for its level."""
    return int(ranges[:, KNOTS].max()) + 1


def _encoded(columns: Array, ranges: Floats) -> Array:
    out = np.zeros((*columns.shape, stride_of(ranges)), np.float32)
    _spread(np.ascontiguousarray(columns), ranges.reshape(columns.shape[1], 3), out)
    return out.reshape(len(columns), -1)


@loose_kernel()
def _spread(columns: Array, ranges: Floats, out: Array) -> None:
    for b in range(len(columns)):
        for c in range(len(ranges)):
            knot, beyond, level = _coded(columns[b, c], ranges, c)
            out[b, c, knot] = 1 - beyond
            out[b, c, knot + 1] = beyond
            out[b, c, -1] = level


@loose_kernel()
def _add_inputs(columns: Array, ranges: Floats, weight: Array, first: int, out: Array) -> None:
    """Add the first layer's product with these columns' inputs, which start at `first`.

    Only three of a column's inputs are not 0, whereas a plain MDP has an input for each state.
    """
    stride = int(ranges[:, KNOTS].max()) + 1
    for b in range(len(columns)):
        for c in range(len(ranges)):
            knot, beyond, level = _coded(columns[b, c], ranges, c)
            below = first + c * stride + knot
            last = first + (c + 1) * stride - 1
            for unit in range(len(weight)):
                between = (1 - beyond) * weight[unit, below] + beyond * weight[unit, below + 1]
                out[b, unit] += between + level * weight[unit, last]


@loose_kernel(inline=True)
def _coded(number: float, ranges: Floats, c: int) -> tuple[int, float, float]:
    """The knot below the number, its share of the way to the next, and its level.

    The level runs from -1 to 1 within the range, and goes on for one more range on each side.
    """
    share = (number - ranges[c, LEAST]) / max(ranges[c, GREATEST] - ranges[c, LEAST], 1e-30)
    last = int(ranges[c, KNOTS]) - 1
    place = last * min(share, 1.0) if share > 0 else 0.0
    knot = min(int(place), last - 1)
    return knot, place - knot, 2 * min(max(share, -1.0), 2.0) - 1
