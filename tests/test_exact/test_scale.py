"""The tolerance holds in every state, whatever the other states are worth."""

from fractions import Fraction

import numpy as np
import pytest
from scaled_truth import check_scaled
from scipy.sparse import csr_array

import mdpkit as mk
from mdpkit.exact.shortest_path import componentwise, policy_system, strategies


def from_targets(actions, targets, probabilities, **more):
    pairs, width = targets.shape
    data = np.broadcast_to(probabilities, targets.shape).ravel()
    rows = (data, targets.ravel(), np.arange(0, targets.size + 1, width))
    matrix = csr_array(rows, shape=(pairs, pairs // actions))
    return mk.MDP.from_pairs(*np.divmod(np.arange(pairs), actions), matrix, **more)


def assert_narrow_around(found, truth):
    ends = zip(found.lower_values.tolist(), found.upper_values.tolist(), strict=True)
    for (lower, upper), value in zip(ends, truth, strict=True):
        assert lower <= value <= upper and upper - lower <= 1e-6 * abs(value)


@pytest.fixture
def only_doubles(monkeypatch):
    """As on a model that is too large for more digits."""
    monkeypatch.setattr("mdpkit.exact.shortest_path.many_digits.MOST_ENTRIES", 0)


@pytest.mark.parametrize("first", range(0, 288, 72))
def test_models_scaled_over_thirty_orders(first):
    assert sum(map(check_scaled, range(first, first + 72))) > 65


def test_growth_with_strong_risk_aversion(only_doubles):
    capital = np.linspace(1e-5, 2, 500)
    eaten = capital[:, None] ** 0.65 - capital
    states, actions = np.nonzero(eaten > 0)
    moves = csr_array(
        (np.ones(len(states)), actions, np.arange(len(states) + 1)), (len(states), 500)
    )
    rewards = eaten[states, actions] ** -6 / -6
    best = mk.solve(
        mk.MDP.from_pairs(states, actions, moves, rewards=rewards, start=250), mk.Discounted(0.95)
    )
    assert best.value == pytest.approx(-154_437, rel=1e-5) and best.values.min() < -1e19
    assert (best.upper_values - best.lower_values <= -1e-6 * best.values).all()


@pytest.mark.parametrize("stages", [5, 95])
@pytest.mark.parametrize("criterion", [mk.Total(), mk.Horizon(100)], ids=str)
def test_a_tiny_probability_keeps_its_digits(stages, criterion):
    states = np.arange(stages + 2)
    targets = np.column_stack([np.minimum(states + 1, stages + 1), 0 * states + stages + 1])
    mdp = from_targets(1, targets, [2.0**-10, 1 - 2.0**-10], rewards=states == stages)
    assert_narrow_around(mk.solve(mdp, criterion), [*2.0 ** (10 * (states[:-1] - stages)), 0])


@pytest.mark.parametrize("rate", [1e-9, 1e-18, 1e-200])
@pytest.mark.parametrize("length", [1, 3])
def test_a_rare_exit_from_a_loop(rate, length):
    rows = np.zeros((length + 2, length + 2))
    rows[range(length), np.roll(range(length), 1)] = 1 - 4 * rate
    rows[:length, -2:], rows[-2:, -1] = (rate, 3 * rate), 1
    rewards = np.arange(length + 2) == length
    found = mk.solve(mk.MDP.from_arrays([rows], rewards[:, None] * 1.0), mk.Total())
    assert_narrow_around(found, [0.25] * length + [1, 0])


def test_the_chain_of_haddad_and_monmege():
    def outcomes(x, _):
        if x == 200:
            return [(0.75, 199, 0), (0.25, 201, 0)]
        return [(0.5, x + (1 if x > 200 else -1), x == 1), (0.5, 200, 0)]

    mdp = mk.MDP.from_function(outcomes, lambda x: ["go"] * (0 < x < 400), 200, maximize=True)
    found = mk.solve(mdp, mk.Total())
    assert found.lower <= 0.75 <= found.upper < found.lower + 1e-7


@pytest.mark.parametrize("sweeps, factors", [(60, False), (1, True), (1, False)])
def test_each_linear_route_keeps_small_values(monkeypatch, only_doubles, sweeps, factors):
    """A gambler who wins a quarter of the bets, and may also bet at worse odds."""
    monkeypatch.setattr(componentwise, "FIRST_SWEEPS", sweeps)
    monkeypatch.setattr(policy_system, "SWEEPS", sweeps)
    if not factors:
        monkeypatch.setattr(policy_system, "factors_of", lambda *_: None)
    state, action = np.divmod(np.arange(242), 2)
    wins = np.where(action, 0.25, 0.125)
    targets = state[:, None] + np.outer(state % 120 > 0, [-1, 1])
    probabilities = np.column_stack([1 - wins, wins])
    found = mk.solve(
        from_targets(2, targets, probabilities, rewards=wins * (state == 119)), mk.Total()
    )
    assert_narrow_around(found, [*(Fraction(3**k - 1, 3**120 - 1) for k in range(120)), 0])
    assert found.policy[1:120].all()


def test_the_cheapest_of_two_tiny_loops_is_found(only_doubles):
    moves = [[1, 0], [0.96875, 0.03125], [1, 0], [0, 1]]
    mdp = mk.MDP.from_pairs([0, 0, 1, 1], [0, 1, 0, 1], moves, costs=[4e-13, 800, 800, 5e-15])
    assert_narrow_around(mk.solve(mdp), [5e-15, 5e-15])


def test_a_tiny_gain(only_doubles):
    """The share of time that a queue is full, under the faster of two servers."""
    state, action = np.divmod(np.arange(240), 2)
    arriving = np.where(action, 0.25, 0.5)
    targets = np.clip(state[:, None] + [-1, 1], 0, 119)
    mdp = from_targets(2, targets, np.column_stack([1 - arriving, arriving]), costs=state == 119)
    assert_narrow_around(mk.solve(mdp), [Fraction(2, 3**120 - 1)] * 120)


@pytest.mark.parametrize("criterion", [mk.Average(), mk.Discounted(0.99), mk.Horizon(30)], ids=str)
def test_an_avoidable_penalty_changes_nothing(only_doubles, criterion):
    rng, size = np.random.default_rng(0), 200
    targets, costs = rng.integers(size - 1, size=(3 * size, 4)), rng.random(3 * size)
    targets[::30, 0] = size - 1

    def values(penalty):
        costs[-3:] = penalty
        return mk.solve(from_targets(3, targets, 0.25, costs=costs), criterion).values[:-1]

    assert values(1e25) == pytest.approx(values(1e3), rel=2e-6)


@pytest.mark.parametrize(
    "criterion", [mk.Average(), mk.Discounted(0.9), mk.Total(), mk.Horizon(5)], ids=str
)
def test_a_value_of_zero_is_exact(criterion):
    """State 0 can rest for nothing, or pay 5 to reach a reward of 1."""
    moves = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1]]
    mdp = mk.MDP.from_pairs([0, 0, 1, 2], [0, 1, 0, 0], moves, rewards=[0, -5, 1, 0])
    found = mk.solve(mdp, criterion)
    assert not found.lower_values[[0, 2]].any() and not found.upper_values[[0, 2]].any()


@pytest.mark.parametrize("criterion", [mk.Discounted(0.5), mk.Total(), mk.Horizon(3, 0.5)], ids=str)
def test_a_value_that_cancels_is_narrow_beside_its_own_terms(criterion):
    costs = [1e-9, -1e-9 / criterion.discount, 0, 1e20]
    mdp = from_targets(1, np.array([[1], [2], [2], [0]]), 1.0, costs=costs)
    found = mk.solve(mdp, criterion)
    assert -1e-18 < found.lower <= 0 <= found.upper < 1e-18


@pytest.mark.parametrize("criterion", [mk.Average(), mk.Discounted(0.5), mk.Total()], ids=str)
def test_a_value_that_nearly_cancels_still_meets_the_tolerance(criterion):
    costs = [1, (2.0**-22 - 1) / criterion.discount, 0, 1e20]
    targets = np.array([[1], [0 if criterion == mk.Average() else 2], [2], [0]])
    found = mk.solve(from_targets(1, targets, 1.0, costs=costs), criterion)
    truth = 2.0**-23 if criterion == mk.Average() else 2.0**-22
    assert found.lower <= truth <= found.upper <= found.lower + 1e-6 * truth


def test_a_random_policy_whose_costs_nearly_cancel():
    rows = [[0, 1]] * 3
    mdp = mk.MDP.from_pairs([0, 0, 1], [0, 1, 0], rows, costs=[3.1, -1.033333333, 0])
    truth = Fraction(3.1) / 4 - 3 * Fraction(1.033333333) / 4
    assert_narrow_around(mk.evaluate(mdp, [[0.25, 0.75], [1, 0]], mk.Total()), [truth, 0])


@pytest.mark.parametrize("fast", [1e3, 3e9, 7e11, 1e13, 3e14])
def test_discounted_rates_far_apart(fast):
    """A cycle of three states, of which the first costs 1 per unit of time."""
    rates = [fast, 1.0, 1e-9]
    mdp = mk.MDP.from_rates(range(3), [0] * 3, np.roll(np.diag(rates), 1, 1), costs=[1, 0, 0])
    discount_rate = Fraction(-np.log(0.5))
    first, second, third = (rate / (rate + discount_rate) for rate in map(Fraction, rates))
    value = first / Fraction(fast) / (1 - first * second * third)
    truth = [value, second * third * value, third * value]
    assert_narrow_around(mk.solve(mdp, mk.Discounted(0.5)), truth)


def test_a_policy_on_a_network_that_seldom_loses_a_job():
    queue = mk.Network(
        classes={"job": {"holding_cost": 0, "capacity": 60, "loss_cost": 1}},
        arrivals=[{"rate": 1, "to": "job"}],
        activities=[{"server": "s", "class": "job", "rate": 3}],
    )
    found = mk.evaluate(queue, lambda jobs: [int(jobs[0] > 0)], cap=60)
    assert_narrow_around(found, [Fraction(2, 3**61 - 1)] * 61)


def test_a_tolerance_beyond_double_precision_is_refused():
    with pytest.raises(mk.NotConverged, match="double precision") as caught:
        mk.solve("forest", mk.Horizon(9), tol=1e-18)
    assert caught.value.upper - caught.value.lower < 1e-10


def test_ordinary_totals_need_no_further_strategy(monkeypatch):
    monkeypatch.delattr(strategies, "Componentwise")
    assert mk.solve("gambler:goal=64", mk.Total()).value == pytest.approx(0.4)


@pytest.mark.parametrize("cost", [5e-324, 3e-322, 1e-310])
def test_a_discounted_cost_that_underflows_stays_in_its_bracket(cost):
    chain = mk.MDP.from_pairs([0, 1], [0, 0], [[0.5, 0.5], [0, 1]], costs=[cost, 0])
    try:
        found = mk.solve(chain, mk.Discounted(0.99))
    except mk.NotConverged as stopped:
        found = stopped.result
    exact = Fraction(cost) / (1 - Fraction(0.99) / 2)
    assert Fraction(found.lower) <= exact <= Fraction(found.upper)
