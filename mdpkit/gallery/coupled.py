"""Weakly coupled problems. The first three are our versions of El Shar and Jiang's (2023)."""

import numpy as np
from numpy.typing import ArrayLike

from mdpkit.core.arrays import Floats
from mdpkit.core.criteria import Discounted, Horizon
from mdpkit.core.errors import ModelError
from mdpkit.coupled.model.component import Component
from mdpkit.coupled.model.stack import MOST_COMPONENTS
from mdpkit.coupled.weakly_coupled import WeaklyCoupled

# A spot's state is the periods left and the charge owed. A vehicle owes something when it arrives.
VEHICLES = [(0, 0), *((d, b) for d in range(1, 5) for b in range(3) if (d, b) != (4, 0))]
ADS = (10, 11, 12, 10, 14, 9)
AD_REWARDS = (
    (1.26, 1.66, 1.34, 2.33, 3.09),
    (2.64, 3.29, 2.75, 3.69, 1.45),
    (2.51, 3.55, 1.55, 2.84, 1.85),
    (3.58, 2.62, 2.32, 1.98, 3.83),
    (3.26, 2.30, 3.85, 2.48, 1.62),
    (3.85, 3.33, 3.46, 1.46, 3.66),
)
IMPRESSIONS = (
    (0.167, 0.279, 0.172, 0.216, 0.166),
    (0.150, 0.081, 0.409, 0.166, 0.194),
    (0.027, 0.233, 0.144, 0.507, 0.089),
    (0.368, 0.220, 0.050, 0.191, 0.171),
    (0.126, 0.318, 0.232, 0.212, 0.112),
)
# The most stock, the mean demand, and the costs of holding, of a backorder and of a lost sale.
PRODUCTS = (
    (20, 0.3, 0.1, 3.0, 30.1),
    (30, 0.7, 0.2, 1.2, 3.3),
    (10, 0.5, 0.05, 5.15, 10.05),
    (15, 1.0, 0.3, 1.3, 3.9),
    (10, 1.4, 0.2, 1.1, 3.7),
    (10, 0.9, 0.5, 1.1, 3.6),
    (25, 1.1, 0.3, 10.3, 40.3),
    (30, 1.2, 0.4, 1.05, 4.5),
    (15, 0.3, 0.15, 1.0, 12.55),
    (10, 0.6, 0.12, 3.1, 44.1),
)
YIELDS = (
    (0.125, 0.247, 0.426, 0.009, 0.193),
    (0.208, 0.215, 0.193, 0.076, 0.308),
    (0.372, 0.036, 0.151, 0.262, 0.179),
    (0.113, 0.077, 0.233, 0.036, 0.541),
    (0.010, 0.247, 0.211, 0.253, 0.279),
)


def ev_charging(spots: int = 3) -> WeaklyCoupled:
    """Charging spots, fewer of which may be on when power is dear; parameter: spots."""
    prices = np.array([0.2, 0.5, 0.8])
    arriving = np.array([1 / 8 if left and owed else 0.0 for left, owed in VEHICLES])
    transitions = np.zeros((len(VEHICLES), 2, len(VEHICLES)))
    rewards = np.zeros((len(prices), len(VEHICLES), 2))
    for x, (left, owed) in enumerate(VEHICLES):
        for a in (0, 1):
            given = min(a, owed)
            penalty = 0.2 * (owed - given) ** 2 if left == 1 else 0.0
            rewards[:, x, a] = (1 - prices) * given - penalty
            if left > 1:
                transitions[x, a, VEHICLES.index((left - 1, owed - given))] = 1
            else:
                transitions[x, a] = 0.7 * arriving
                transitions[x, a, 0] = 0.3
    spot = Component(transitions, rewards, _activity(len(VEHICLES)), arriving)
    return WeaklyCoupled(
        [spot] * _count("spots", spots),
        budget=[[3], [2], [1]],
        exogenous=[[0.4, 0.3, 0.3], [0.2, 0.5, 0.3], [0.6, 0.2, 0.2]],
        exogenous_start=np.full(3, 1 / 3),
        criterion=Discounted(0.9),
        name=f"ev-charging:spots={spots}",
    )


def ad_matching() -> WeaklyCoupled:
    """Six advertisers with limited ads, and one impression in each of 30 periods."""
    advertisers = []
    for ads, worth in zip(ADS, AD_REWARDS, strict=True):
        left = np.arange(ads + 1)
        transitions = np.eye(ads + 1)[np.column_stack([left, np.maximum(left - 1, 0)])]
        rewards = np.multiply.outer(worth, np.outer(left > 0, [0, 1]))
        advertisers.append(Component(transitions, rewards, _activity(ads + 1), ads))
    return WeaklyCoupled(
        advertisers,
        budget=1,
        exogenous=IMPRESSIONS,
        exogenous_start=np.full(5, 0.2),
        criterion=Horizon(30, 0.99),
        name="ad-matching",
    )


def inventory() -> WeaklyCoupled:
    """Ten products that share three units of a resource for 30 periods.

    State x is a stock of x / 100 - 5.
    """
    products = [_product(*numbers) for numbers in PRODUCTS]
    return WeaklyCoupled(
        products, budget=3, exogenous=YIELDS, criterion=Horizon(30, 0.99), name="inventory"
    )


def _product(most: int, mean: float, holding: float, backorder: float, lost: float) -> Component:
    from scipy.sparse import csr_array
    from scipy.special import pdtrc

    size = 100 * (most + 5) + 1
    effort = np.arange(4)
    made = np.multiply.outer([0.8, 0.85, 0.9, 0.95, 1.0], 12 * effort / (effort + 5.971))
    level = np.arange(size)[:, None] / 100 - 5 + made[:, None]  # [w, x, a]
    # Demand is Poisson. Those with a probability below 1e-12 count as the largest that is kept.
    tails = np.append(1.0, pdtrc(np.arange(60), mean))
    probabilities = -np.diff(tails[tails > 1e-12], append=0.0)
    demand = np.arange(len(probabilities))
    lost_sales = np.maximum(demand - level[..., None] - 5, 0) @ probabilities
    costs = holding * np.maximum(level, 0) + backorder * np.maximum(-level, 0) + lost * lost_sales
    # The greatest demand comes first, so that each row's next states rise.
    stocked = np.rint(100 * (level + 5)).astype(np.int32)
    after = np.clip(stocked[..., None] - 100 * demand[::-1], 0, size - 1)
    entries = np.tile(probabilities[::-1], level.size)
    indptr = np.arange(level.size + 1) * len(demand)
    transitions = csr_array((entries, after.ravel(), indptr), (level.size, size))
    return Component(transitions, -costs, usage=np.tile(effort, (size, 1)), start=1500)


def non_indexable(arms: int = 10, active: float = 0.5) -> WeaklyCoupled:
    """Restless arms that have no Whittle index; parameters: arms, active (their share)."""
    passive = [[0.1902, 0.4156, 0.3942], [0.5676, 0.4191, 0.0133], [0.0191, 0.1097, 0.8712]]
    moved = [[0.7796, 0.0903, 0.1301], [0.1903, 0.1863, 0.6234], [0.2901, 0.3901, 0.3198]]
    rewards = [[0.458, 0.5308, 0.6873], [0.9631, 0.7963, 0.1057]]
    return _arms("non-indexable", [passive, moved], rewards, arms, active)


def whittle_gap(arms: int = 10, active: float = 0.4) -> WeaklyCoupled:
    """Restless arms on which Whittle's policy stays short of optimal; parameters: arms, active.

    They are from Gast, Gaujal and Yan.
    """
    passive = [
        [0.02232142, 0.10229283, 0.87538575],
        [0.03426605, 0.17175704, 0.79397691],
        [0.52324756, 0.45523298, 0.02151947],
    ]
    moved = [
        [0.14874601, 0.30435809, 0.54689589],
        [0.56845754, 0.41117331, 0.02036915],
        [0.2526557, 0.27310439, 0.4742399],
    ]
    rewards = [[0.0, 0.0, 0.0], [0.37401552, 0.11740814, 0.07866135]]
    return _arms("whittle-gap", [passive, moved], rewards, arms, active)


def conveyor(arms: int = 10) -> WeaklyCoupled:
    """Restless arms on which index policies stall, half of them active; parameter: arms.

    They are from Hong, Xie, Chen and Wang. The right action moves an arm on round a cycle of eight
    states, and the wrong one may move it back. All arms start in state 0.
    """
    if arms % 2:
        raise ModelError(f"arms: {arms} is odd, and exactly half are active. Give an even number.")
    states = np.arange(8)
    right = (states < 4).astype(int)
    back = np.append([0.0, 1.0], 0.5 - 0.01 * states[2:])
    transitions = np.zeros((8, 2, 8))
    transitions[states, right, (states + 1) % 8] = 0.1
    transitions[states, 1 - right, states - 1] = back
    transitions[states, :, states] = 1 - transitions.sum(axis=2)
    rewards = np.zeros((8, 2))
    rewards[7, right[7]] = 0.1
    arm = Component(transitions, rewards, _activity(8))
    name = f"conveyor:arms={arms}"
    return WeaklyCoupled([arm] * _count("arms", arms), arms // 2, equal=True, name=name)


def _arms(
    name: str, moves: ArrayLike, rewards: ArrayLike, arms: int, active: float
) -> WeaklyCoupled:
    if not 0 <= active <= 1:
        raise ModelError(f"active: {active} is not a share from 0 to 1.")
    transitions = np.array(moves).transpose(1, 0, 2)
    transitions /= transitions.sum(axis=2, keepdims=True)
    arm = Component(transitions, np.array(rewards).T, _activity(3), np.full(3, 1 / 3))
    title = f"{name}:arms={arms},active={active}"
    return WeaklyCoupled([arm] * _count("arms", arms), round(active * arms), equal=True, name=title)


def _activity(states: int) -> Floats:
    return np.tile([0.0, 1.0], (states, 1))


def _count(name: str, count: int) -> int:
    if not 1 <= count <= MOST_COMPONENTS:
        raise ModelError(f"{name}: {count} is not between 1 and {MOST_COMPONENTS:,}.")
    return count
