"""The ID policy, and the policy that forecasts prices."""

import numpy as np
import pytest
from coupled_truth import CRITERIA, random_problem

import mdpkit as mk
from mdpkit.coupled.choice.knapsack import solve_knapsacks
from mdpkit.coupled.lagrangian import price_fitting


@pytest.fixture
def few_paths(monkeypatch):
    monkeypatch.setattr(price_fitting, "MOST_PATHS", 200)
    monkeypatch.setattr(price_fitting, "MOST_PERIODS", 30)


@pytest.mark.thorough
def test_the_conveyor_has_its_published_bound_and_only_the_id_policy_nears_it():
    belt = mk.load("conveyor:arms=200")
    assert mk.bound(belt, method="lagrangian").value == pytest.approx(200 * 0.0125)
    rates = {}
    for name in ("id", "myopic"):
        policy, dynamics, rng = belt.policy(name), belt.dynamics(), np.random.default_rng(0)
        states = dynamics.first(2, rng)
        earned = [dynamics.advance(states, policy.act(states), rng) for _ in range(2000)]
        rates[name] = np.mean(earned[1000:]) / 200
    assert rates["id"] > 0.85 * 0.0125 > 2 * rates["myopic"]
    with pytest.raises(mk.ModelError, match="needs the average"):
        belt.policy("id", mk.Discounted(0.9))


@pytest.mark.parametrize("seed", range(6))
def test_both_are_feasible_and_act_alike_once_saved(seed, tmp_path, few_paths):
    problem = random_problem(seed, dense=True)
    states = problem.dynamics().first(50, np.random.default_rng(seed))
    for name, criterion in (("id", mk.Average()), ("price-forecast", CRITERIA[seed % 3])):
        policy = problem.policy(name, criterion)
        mk.save_policy(problem, policy, tmp_path / name)
        both = (policy, mk.load_policy(problem, tmp_path / name))
        actions, again = (each.act(states, np.random.default_rng(1)) for each in both)
        assert problem.stack.feasible(states, actions).all() and np.array_equal(actions, again)


def test_a_forecast_improves_on_the_greedy_policy(few_paths, tmp_path):
    rng = np.random.default_rng(0)
    stock = np.arange(9)
    parts = []
    for shortage in (2, 5, 12):
        demand = rng.dirichlet([6, 3, 3])
        after = np.clip(stock[:, None, None] + 2 * np.arange(2)[:, None] - np.arange(3), 0, 8)
        moves = np.einsum("xadn,d->xan", np.eye(9)[after], demand)
        costs = 0.3 * stock + shortage * (stock == 0)
        parts.append(mk.Component(moves, -np.column_stack([costs, costs]), [[0, 1]] * 9, 4))
    problem = mk.WeaklyCoupled(parts, 1, criterion=mk.Horizon(15))
    mk.save_policy(problem, "price-forecast", tmp_path / "p")
    greedy, improved = (mk.evaluate(problem, each).value for each in ("greedy", tmp_path / "p"))
    assert greedy < improved <= mk.solve(problem).upper


def test_a_winner_pays_the_best_losing_bid_of_the_others():
    scores = np.array([[[0, 9, 16], [0, 8, 9], [0, 3, 4]]], float)
    usage, limits = np.arange(3.0)[:, None], np.array([[[-np.inf]], [[2.0]]])
    auction = solve_knapsacks(scores, np.zeros((1, 3), int), usage, *limits, priced=True)
    assert auction.actions.tolist() == [[1, 1, 0]] and auction.prices.tolist() == [[7]]
    assert auction.payments.tolist() == [[3, 7, 0]]
