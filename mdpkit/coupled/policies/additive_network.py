"""A Q-network that is a sum over the components, so that a knapsack can maximize it.

Each component has a first layer of its own, and they share the rest. The second layer also sees a
summary of the other components. The budget is one more component, with no state. WCDQN's
subproblems have a network of the same form, with a multiplier in place of that summary.

The functions here take NumPy arrays or torch tensors alike, so a policy needs no torch.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.tabular.policies.q_network import Design, checked_design, stride_of
from mdpkit.tabular.policies.state_view import View

SUMMARY_NUMBERS = 8
SUMMARY_WEIGHT = 3.0  # The summary is the mean over the other components, times this.
PIECE_ROWS = 4096  # The components, of all states, that are scored at once.

Tensor = Any  # in annotations: an array of NumPy or of torch


class Weights(NamedTuple):
    """The fields' names are those of the saved arrays."""

    first: Tensor  # [components + 1, features + 1, width]; the last feature is a constant
    shared: Tensor  # [context features, width]
    second: Tensor  # [width, width]
    second_bias: Tensor  # [width]
    to_summary: Tensor  # [width, summary]
    from_summary: Tensor  # [summary, width]
    last: Tensor  # [width, 1 + actions]: a term for the state, and one for each action


def shapes_of(design: Design, actions: int, width: int, summary: int = SUMMARY_NUMBERS) -> Weights:
    components = design.candidates.shape[1]
    features = len(design.observed) // components * stride_of(design.observed)
    return Weights(
        first=(components + 1, features + 1, width),
        shared=(len(design.context) * stride_of(design.context), width),
        second=(width, width),
        second_bias=(width,),
        to_summary=(width, summary),
        from_summary=(summary, width),
        last=(width, 1 + actions),
    )


class Inputs(NamedTuple):
    """A batch of states, as the network sees it."""

    components: Tensor  # [components + 1, batch, features + 1]
    context: Tensor  # [batch, features]: the exogenous state and the period

    @classmethod
    def of(cls, design: Design, columns: Array) -> "Inputs":
        observed, context = design.encode(columns)
        count = design.candidates.shape[1]
        by_component = observed.reshape(len(columns), count, -1).swapaxes(0, 1)
        components = np.zeros((count + 1, len(columns), by_component.shape[2] + 1), np.float32)
        components[:-1, :, :-1] = by_component
        components[..., -1] = 1.0
        return cls(components, context)

    def rows(self, batch: slice) -> "Inputs":
        return Inputs(self.components[:, batch], self.context[batch])


def main_scores(weights: Weights, inputs: Inputs) -> Tensor:
    """[components + 1, batch, actions]. The budget's first is the level, for each component."""
    first = _first_layer(weights, inputs)
    own = first @ weights.to_summary
    others = (own.sum(0) - own) * (SUMMARY_WEIGHT / len(own))
    return _later_layers(weights, first, others)


def subproblem_values(weights: Weights, inputs: Inputs, multipliers: Tensor) -> Tensor:
    """[multipliers, components, batch, actions], with the present period's price given back.

    multipliers: [multipliers, summary], as features.
    """
    first = _first_layer(weights, inputs)[:-1]
    return _later_layers(weights, first, multipliers[:, None, None])


def _first_layer(weights: Weights, inputs: Inputs) -> Tensor:
    return _relu(inputs.components @ weights.first + inputs.context @ weights.shared)


def _later_layers(weights: Weights, first: Tensor, summary: Tensor) -> Tensor:
    second = _relu(first @ weights.second + weights.second_bias + summary @ weights.from_summary)
    outputs = second @ weights.last
    return outputs[..., :1] + outputs[..., 1:]


def scores_and_levels(values: Array) -> tuple[Floats, Floats]:
    """What `main_scores` gives, as [batch, components, actions] and [batch]."""
    values = np.asarray(values, np.float64)
    return values[:-1].swapaxes(0, 1), (len(values) - 1) * values[-1, :, 0]


@dataclass(eq=False)
class AdditiveNetwork:
    design: Design
    weights: Weights
    kind = "additive-network"

    def scores(self, view: View) -> tuple[Floats, Floats]:
        columns = self.design.columns(view)
        pieces = np.array_split(columns, min(1 + columns.size // PIECE_ROWS, len(columns)))
        values = [main_scores(self.weights, Inputs.of(self.design, each)) for each in pieces]
        scores, levels = scores_and_levels(np.concatenate(values, axis=1))
        mean, spread = self.design.scale
        return spread * scores, spread * levels + mean * self.design.remaining[view.period]

    def arrays(self) -> dict[str, Array]:
        return self.design.arrays() | self.weights._asdict()

    @classmethod
    def of(cls, arrays: dict[str, Array], shape: tuple[int, ...]) -> "AdditiveNetwork":
        """The saved network, for usage of the shape (components, actions, constraints)."""
        design = checked_design(arrays, shape)
        weights = Weights(*(np.array(arrays[name], np.float32) for name in Weights._fields))
        shapes = tuple(weight.shape for weight in weights)
        if shapes != shapes_of(design, shape[1], len(weights.second)):
            raise ValueError(f"weights of shapes {shapes}")
        if not all(np.isfinite(weight).all() for weight in weights):
            raise ValueError("weights that are not finite")
        return cls(design, weights)


def _relu(signal: Tensor) -> Tensor:
    return np.maximum(signal, 0, out=signal) if isinstance(signal, np.ndarray) else signal.relu_()
