"""Reading the arrays that a policy's `pack` wrote back into a policy."""

import math
from collections.abc import Callable

import numpy as np

from mdpkit.core.arrays import Array
from mdpkit.core.criteria import Average, Criterion, Discounted, Horizon, periods_of
from mdpkit.coupled.choice.scores import NO_FUTURE
from mdpkit.coupled.lagrangian.id_policy import IdPolicy
from mdpkit.coupled.lagrangian.price_forecast import Forecast, PriceForecast
from mdpkit.coupled.lagrangian.relaxer import checked_multipliers
from mdpkit.coupled.lagrangian.reprice import Repriced
from mdpkit.coupled.model.joint_states import Layout
from mdpkit.coupled.model.stack import Stack
from mdpkit.coupled.policies.additive_network import AdditiveNetwork
from mdpkit.coupled.policies.coupled_policy import CoupledPolicy, JointPolicy, KnapsackPolicy
from mdpkit.coupled.policies.learner_view import LearnedPolicy
from mdpkit.coupled.policies.q_table_policy import Tables
from mdpkit.storage.packed import Packed
from mdpkit.tabular.policies.q_network import QNetwork
from mdpkit.tabular.policies.state_view import Scorer

# Each reads its arrays, for usage of the shape (components, actions, constraints).
SCORERS: dict[str, Callable[[dict[str, Array], tuple[int, ...]], Scorer]] = {
    "tables": Tables.of,
    "q-network": QNetwork.of,
    "additive-network": AdditiveNetwork.of,
}


def unpack(stack: Stack, packed: Packed) -> CoupledPolicy:
    """It raises `KeyError` or `ValueError` if the arrays do not fit the problem."""
    kind, arrays = packed
    if kind in SCORERS:
        scorer = SCORERS[kind](arrays, stack.usage_shape)
        return LearnedPolicy(stack, scorer, int(arrays["horizon"]))
    readers = {
        "scores": _knapsack_policy,
        "repriced": _repriced,
        "price-forecast": _price_forecast,
        "id": _id_policy,
        "joint": _joint_policy,
    }
    return readers[kind](stack, arrays)


def _knapsack_policy(stack: Stack, arrays: dict[str, Array]) -> CoupledPolicy:
    base = np.array(arrays["base"], np.float64, order="C")
    future = np.array(arrays["future"], np.float64, order="C")
    one_period = (stack.exogenous_states, stack.first_state[-1])
    fits = future.shape[1:] == one_period or future.shape == NO_FUTURE.shape
    available = stack.available
    if not (fits and np.array_equal(np.isfinite(base), available) and np.isfinite(future).all()):
        raise ValueError(f"scores of shapes {base.shape} and {future.shape}")
    return KnapsackPolicy(stack, np.where(available, base, -np.inf), future)


def _repriced(stack: Stack, arrays: dict[str, Array]) -> CoupledPolicy:
    return Repriced(stack, _criterion_in(arrays), arrays["multipliers"])


def _price_forecast(stack: Stack, arrays: dict[str, Array]) -> CoupledPolicy:
    criterion = _criterion_in(arrays)
    forecast = Forecast(
        *(np.array(arrays[name], np.float64, order="C") for name in Forecast._fields)
    )
    *_, draws, _, levels = forecast.prices.shape
    first_axes = (periods_of(criterion) or 1, stack.exogenous_states)
    last_axes = [(levels - 1,), (levels, levels), (draws, stack.constraints, levels)]
    for array, axes in zip(forecast, last_axes, strict=True):
        if array.shape != first_axes + axes or not (draws and np.isfinite(array).all()):
            raise ValueError(f"a forecast with an array of shape {array.shape}")
    multipliers = checked_multipliers(stack, criterion, arrays["multipliers"])
    return PriceForecast(stack, criterion, multipliers, forecast)


def _criterion_in(arrays: dict[str, Array]) -> Criterion:
    discount, periods = arrays["criterion"]
    if periods:
        return Horizon(periods, discount)
    return Average() if discount == 1 else Discounted(discount)


def _id_policy(stack: Stack, arrays: dict[str, Array]) -> CoupledPolicy:
    ideal = np.array(arrays["ideal"], np.float64)
    if ideal.shape != (stack.exogenous_states, stack.first_state[-1], stack.widths.max()):
        raise ValueError(f"probabilities of shape {ideal.shape}")
    if not ((ideal >= 0).all() and np.allclose(ideal.sum(axis=2), 1)):
        raise ValueError("probabilities that do not sum to 1")
    return IdPolicy(stack, ideal)


def _joint_policy(stack: Stack, arrays: dict[str, Array]) -> CoupledPolicy:
    codes = arrays["codes"]
    layout = Layout(stack, bool(arrays["symmetric"]))
    if codes.shape[1:] != (layout.size,) or codes.dtype.kind != "u" or not len(codes):
        raise ValueError(f"a table of shape {codes.shape} for {layout.size} states")
    if int(codes.max()) >= math.prod(stack.widths[stack.kinds].tolist()):
        raise ValueError("a table with actions that the problem lacks")
    return JointPolicy(layout, codes)
