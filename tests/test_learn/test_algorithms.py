"""The registry: defaults and refusals follow from what a model offers, whatever its family."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from gymnasium import spaces

import mdpkit as mk
from mdpkit.learn.algorithms import _default_algorithm
from mdpkit.primitives.policy import BasePolicy
from mdpkit.storage.packed import Packed

HALF = mk.Discounted(0.5)
BASELINES = "'q-learning', 'double-q-learning', 'speedy-q-learning', 'dqn', 'double-dqn'"


class Shelves:
    """Two shelves of 0 to 2 items. Each can be refilled by one at a cost, unless it is full.

    Every period each shelf sells an item, if it has one. Only the first is worth refilling.
    """

    fingerprint = "shelves"
    criterion = HALF
    maximize = True
    horizon = 0

    def dynamics(self):
        return self

    def spaces(self):
        return spaces.MultiDiscrete([3, 3]), spaces.MultiDiscrete([2, 2])

    def start(self, count, rng):
        return (3 * rng.random((count, 2))).astype(int)

    def masks(self, states):
        return np.stack([states >= 0, states < 2], axis=2).reshape(len(states), 4)

    def step(self, states, actions, rng):
        assert (states + actions <= 2).all()
        sold = np.minimum(states, 1)
        return states - sold + actions, 4.0 * sold.sum(axis=1) - actions @ [1.5, 5.0]

    def policy(self, given, criterion=None):
        if isinstance(given, Packed):
            return Refills(given.arrays["table"])
        return given if isinstance(given, Refills) else Refills(given)


@dataclass
class Refills(BasePolicy):
    table: np.ndarray

    def at(self, period):
        return Refills(self.table[period]) if self.table.ndim == 4 else self

    def act(self, states, rng=None):
        return self.table[tuple(states.T)]

    def pack(self):
        return Packed("refills", {"table": self.table})


class Tank(Shelves):
    """Its observations are not discrete."""

    def spaces(self):
        return spaces.Box(0.0, 1.0), spaces.Discrete(2)


@pytest.mark.parametrize(("algorithm", "steps"), [(None, 10_000), ("dqn", 2000)])
def test_plain_dynamics_are_enough_for_the_baselines(algorithm, steps, tmp_path):
    if algorithm:
        pytest.importorskip("torch")
    run = mk.train(Shelves(), algorithm, steps=steps, checkpoint=tmp_path / "c")
    states = np.array(list(itertools.product(range(3), repeat=2)))
    # A refill earns 4 a period later, which is 2 now, and a full shelf cannot take one.
    best = np.column_stack([states[:, 0] < 2, np.zeros(9)])
    assert np.array_equal(mk.load_policy(Shelves(), tmp_path / "c").act(states), best)
    assert run.algorithm == (algorithm or "q-learning")
    exact = mk.simulate(Shelves(), Refills(best.astype(int).reshape(3, 3, 2)), steps=64)
    assert run.curve[-1].lower < exact.upper and exact.lower < run.curve[-1].upper


class Floors(Shelves):
    """A lift on the floors -1 to 1 goes down, waits or goes up, and earns its floor."""

    def spaces(self):
        return spaces.Discrete(3, start=-1), spaces.Discrete(3, start=-1)

    def start(self, count, rng):
        return np.full(count, -1)

    def masks(self, floors):
        return np.abs(floors[:, None] + [-1, 0, 1]) <= 1

    def step(self, floors, moves, rng):
        return floors + moves, floors.astype(float)

    def policy(self, given, criterion=None):
        return given if isinstance(given, Moves) else Moves(given)


class Moves(Refills):
    def act(self, states, rng=None):
        return self.table[states + 1]


def test_spaces_need_not_start_at_zero():
    run = mk.train(Floors(), "q-learning", steps=20_000)
    assert run.policy.tolist() == [1, 1, 0]
    assert run.curve[-1].value == pytest.approx(-1 + 0 + 0.5, abs=1e-4)


def test_under_a_horizon_the_table_has_an_axis_for_the_period():
    policy = mk.train(Shelves(), "q-learning", mk.Horizon(2), steps=20_000).policy
    assert policy.shape == (2, 3, 3, 2)
    assert policy[0, :2, :, 0].all() and not policy[0, ..., 1].any() and not policy[1].any()


@pytest.mark.parametrize(
    ("model", "criterion", "default"),
    [
        ("ev-charging:spots=2", HALF, "wcql"),
        ("ev-charging:spots=2", mk.Average(), "wcql"),
        ("n-queue", mk.Average(), "ppo"),
        ("forest", HALF, "ppo"),
        ("forest", mk.Horizon(3), "q-learning"),
    ],
    ids=str,
)
def test_the_default_is_the_first_that_can_learn(model, criterion, default):
    assert _default_algorithm(mk.load(model), criterion, (), False) == default


@pytest.mark.parametrize(
    ("model", "algorithm", "criterion", "message"),
    [
        ("n-queue", "dqn", None, r"truncate\(cap\).* takes 'ppo'\."),
        ("ev-charging", "ppo", None, "needs a lattice model.* takes 'wcql', 'q-learning'"),
        ("forest", "wcql", HALF, "needs a weakly coupled problem.* takes 'ppo', 'q-learning'"),
        ("forest", "q-learning", mk.Total(), "Give a discount near 1"),
        (Shelves(), None, mk.Total(), "Give a discount near 1"),
        (Shelves(), "ppo", None, f"takes {BASELINES}\\."),
        (Tank(), "dqn", None, "takes no learner"),
        (Tank(), None, None, "no learner takes it.*discrete observations"),
    ],
)
def test_a_refusal_names_the_learners_that_the_model_takes(model, algorithm, criterion, message):
    with pytest.raises(mk.ModelError, match=message):
        mk.train(model, algorithm, criterion)


def test_ppo_refuses_a_horizon_on_a_network():
    pytest.importorskip("torch")
    with pytest.raises(mk.ModelError, match=r"a network takes .* not a horizon"):
        mk.train("n-queue", "ppo", mk.Horizon(3))
