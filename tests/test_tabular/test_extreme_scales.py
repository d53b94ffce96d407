"""Models whose numbers lie near the ends of double precision, or very far apart."""

from fractions import Fraction

import numpy as np
import pytest
from scipy.sparse import csr_array

import mdpkit as mk

LEAST = 5e-324
NAMES = ["cheap", "twin", "dear", "go", "end"]
STATES = [0, 0, 0, 1, 2]
ENDLESS = [mk.Total(), mk.Discounted(0.9), mk.Average()]


def slow_beside_fast(criterion, **payoffs):
    back = isinstance(criterion, mk.Average)
    rates = [[0, 0, 1]] * 3 + [[0, 0, 1e12], [back, 0, 0]]
    return mk.MDP.from_rates(STATES, NAMES, rates, **payoffs)


@pytest.mark.parametrize("criterion", ENDLESS, ids=str)
@pytest.mark.parametrize(("word", "sign"), [("costs", 1), ("rewards", -1)])
def test_a_dearer_action_is_not_optimal_beside_a_fast_rate(criterion, word, sign):
    model = slow_beside_fast(criterion, **{word: sign * np.array([1, 1, 1.3, 1, 0])})
    assert mk.solve(model, criterion).optimal_actions(0) == ["cheap", "twin"]


@pytest.mark.parametrize("criterion", [mk.Total(), mk.Discounted(1 - 1e-14)], ids=str)
def test_a_long_wait_is_told_from_a_quick_exit(criterion):
    """Waiting costs 1 or more in all, though each of its steps is far below the exit's rounding."""
    moves = [[0, 1], [1 - 1e-14, 1e-14], [0, 1]]
    model = mk.MDP.from_pairs([0, 0, 1], ["exit", "wait", "end"], moves, costs=[0.7, 2e-14, 0])
    assert mk.solve(model, criterion).optimal_actions(0) == ["exit"]


def test_a_slow_way_to_a_worse_gain_is_not_optimal():
    moves = [[1 - 1e-14, 1e-14, 0], [1 - 1e-14, 0, 1e-14], [0, 1, 0], [0, 0, 1]]
    model = mk.MDP.from_pairs([0, 0, 1, 2], [0, 1, 0, 0], moves, costs=[5, 5, 1, 1.3])
    assert mk.solve(model, mk.Average()).optimal_actions(0) == [0]


def test_the_blame_finds_a_mistake_in_a_state_that_is_seldom_left():
    model = slow_beside_fast(mk.Total(), costs=[1, 1, 1.3, 1, 0])
    report = mk.verify(model, ["dear", "go", "end"], mk.Total())
    assert report.losses.by_state == pytest.approx([0.3, 0, 0], rel=1e-3)


@pytest.mark.parametrize(
    ("criterion", "staying", "steps"),
    [
        (mk.Total(), 1 - 2**-30, 2**30),
        (mk.Average(), 1, 1),
        (mk.Discounted(0.75), 1, 4),
        (mk.Horizon(7), 1, 7),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("cost", "weight"), [(LEAST, 0.5), (3 * LEAST, 0.5), (-LEAST, 0.25), (1e-200, 1e-200)]
)
def test_a_random_policy_is_bracketed_where_its_cost_underflows(
    criterion, staying, steps, cost, weight
):
    moves = [[staying, 1 - staying]] * 2 + [[0, 1]]
    model = mk.MDP.from_pairs([0, 0, 1], [0, 1, 0], moves, costs=[cost, 0, 0])
    value = mk.evaluate(model, np.array([[weight, 1 - weight], [1, 0]]), criterion)
    truth = Fraction(cost) * Fraction(weight) * steps
    assert value.lower <= truth <= value.upper
    assert value.lower_values[0] <= truth <= value.upper_values[0]
    assert value.width < 1e-306


def test_a_cost_that_underflows_for_ever_is_infinite():
    model = mk.MDP.from_pairs([0, 0], [0, 1], [[1], [1]], costs=[LEAST, LEAST])
    assert mk.evaluate(model, np.array([[0.5, 0.5]]), mk.Total()).lower == np.inf


def test_a_cost_that_underflows_in_a_long_step_is_bracketed():
    model = mk.MDP.from_pairs([0], [0], [[1]], costs=[LEAST], durations=[4])
    best = mk.solve(model, mk.Average())
    assert best.lower <= Fraction(LEAST) / 4 <= best.upper


@pytest.mark.parametrize("scale", [2.0**600, 2.0**-600])
def test_sweeps_do_the_same_work_at_any_scale(scale, no_topological_route):
    """Each step ends with probability 1/64, so the total is 64 costs."""
    size = 400
    targets = np.random.default_rng(0).integers(1, size, size=(size, 3))
    targets[:, 0] = targets[0] = 0
    entries = (np.repeat(np.arange(size), 3), targets.ravel())
    moves = csr_array((np.tile([2, 63, 63], size) / 128, entries))
    states = np.arange(size)
    plain, scaled = (
        mk.solve(
            mk.MDP.from_pairs(states, 0 * states, moves, costs=cost * (states > 0)), mk.Total()
        )
        for cost in (1.0, scale)
    )
    assert scaled.lower_values[1] <= 64 * scale <= scaled.upper_values[1]
    assert scaled.iterations == plain.iterations


def test_a_value_that_overflows_is_refused_with_no_warning():
    model = mk.MDP.from_pairs([0, 1], [0, 0], [[0.5, 0.5]] * 2, costs=[1e308, 1e307])
    with pytest.raises((mk.ModelError, mk.NotConverged)):
        mk.solve(model, mk.Discounted(0.99))
