"""Each strategy has a model that needs it, and the result names the route that was taken."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import mdpkit as mk
from mdpkit.exact.bellman import loop
from mdpkit.exact.bellman.matrix_operator import MatrixOperator
from mdpkit.exact.linear import krylov
from mdpkit.exact.shortest_path import (
    component_gain,
    gauss_seidel,
    many_digits,
    strategies,
    uniform_error,
)


def walk(size, ups, costs, numbers=None, ending=False):
    """A walk on a line. Action a steps up with probability ups[a]. `numbers` renames the states."""
    states, actions = np.divmod(np.arange(size * len(ups)), len(ups))
    up = np.asarray(ups)[actions]
    targets = np.clip(states[:, None] + [-1, 1], 0, size - 1)
    if ending:
        targets[states == 0] = 0
    numbers = np.arange(size) if numbers is None else numbers
    entries = (np.repeat(np.arange(len(states)), 2), numbers[targets].ravel())
    moves = csr_array((np.column_stack([1 - up, up]).ravel(), entries), (len(states), size))
    return mk.MDP.from_pairs(numbers[states], actions, moves, costs=costs(states, actions))


def rarely_full_queue():
    return walk(120, [0.5, 0.25], lambda states, _: states == 119)


def rare_cost_before_the_goal():
    return walk(120, [0.25], lambda states, _: states == 119, ending=True)


def goal_against_the_drift():
    return walk(60, [0.75], lambda states, _: states > 0, ending=True)


def two_wells():
    """The walk drifts to the nearer end, and changes ends once in about 1e19 steps."""
    states = np.arange(80)
    up = np.where(states < 40, 0.25, 0.75)[:, None]
    moves = up * np.eye(80)[np.minimum(states + 1, 79)]
    moves += (1 - up) * np.eye(80)[np.maximum(states - 1, 0)]
    return mk.MDP.from_arrays([moves], costs=(states >= 40)[:, None])


def free_loop_against_the_drift():
    """State 0 can rest for nothing, but it takes about 1e57 steps to get there."""
    states = np.arange(120)
    moves = 0.75 * np.eye(120)[np.minimum(states + 1, 119)]
    moves += 0.25 * np.eye(120)[np.maximum(states - 1, 0)]
    moves = np.vstack([moves, np.eye(1, 120)])
    return mk.MDP.from_pairs([*states, 0], [0] * 120 + [1], moves, costs=[1] * 120 + [0])


@pytest.fixture
def only_doubles(monkeypatch):
    """As on a model that is too large for more digits."""
    monkeypatch.setattr(many_digits, "MOST_ENTRIES", 0)


def assert_needed(monkeypatch, table, name, nothing, model, criterion):
    assert name in mk.solve(model, criterion).stats.route
    monkeypatch.setitem(table, name, lambda *_: nothing)
    with pytest.raises(mk.NotConverged):
        mk.solve(model, criterion)


def test_an_ordinary_total_takes_one_scale_of_error(no_topological_route):
    route = mk.solve("gambler:goal=64", mk.Total()).stats.route
    assert route[-2:] == ("end-components", "uniform-error")


def test_values_far_apart_need_an_error_for_each_state(
    monkeypatch, only_doubles, no_topological_route
):
    model = rare_cost_before_the_goal()
    assert_needed(monkeypatch, strategies.STRATEGIES, "componentwise", False, model, mk.Total())


def test_very_long_paths_need_many_digits(monkeypatch):
    model = goal_against_the_drift()
    assert_needed(monkeypatch, strategies.STRATEGIES, "many-digits", False, model, mk.Total())


def test_a_tiny_gain_needs_renewal_cycles(monkeypatch, only_doubles):
    table = component_gain.STRATEGIES
    assert_needed(monkeypatch, table, "renewal-cycles", (), rarely_full_queue(), mk.Average())


def test_two_wells_need_many_digits(monkeypatch):
    table = component_gain.STRATEGIES
    assert_needed(monkeypatch, table, "many-digits", (), two_wells(), mk.Average())


def test_a_gain_of_zero_needs_its_cycle(monkeypatch, only_doubles):
    table = component_gain.STRATEGIES
    model = free_loop_against_the_drift()
    assert_needed(monkeypatch, table, "zero-cost-cycle", (), model, mk.Average())


def test_a_shuffled_line_needs_the_sparse_lu(monkeypatch):
    numbers = np.random.default_rng(1).permutation(2100)
    model = walk(2100, [0.1, 0.2], lambda states, actions: states + 5 - 5 * actions, numbers)
    stats = mk.solve(model).stats
    assert "sparse-lu" in stats.route
    monkeypatch.setattr(krylov, "factored", lambda *_, **__: None)
    with pytest.raises(mk.NotConverged, match="max_iterations"):
        mk.solve(model, max_iterations=stats.history[-1].iteration + 5)


def test_a_coarse_model_saves_backups(monkeypatch):
    solution = mk.solve("criss-cross-bh", cap=20)
    assert "coarse-model" in solution.stats.route
    monkeypatch.setattr(loop, "CoarseToFine", loop.PolicyIteration)
    assert mk.solve("criss-cross-bh", cap=20).iterations > 1.2 * solution.iterations


@pytest.mark.parametrize("criterion", [mk.Discounted(0.9), mk.Total()], ids=str)
def test_a_small_value_beside_a_fair_bet_keeps_its_sign(criterion):
    """The allowance for costs that cancel applies only once rounding is all that is left."""
    moves = [[0, 0.5, 0.5, 0]] + [[0, 0, 0, 1]] * 4
    rewards = [0.005, 0, 1e9, -1e9, 0]
    model = mk.MDP.from_pairs([0, 0, 1, 2, 3], [0, 1, 0, 0, 0], moves, rewards=rewards)
    solution = mk.solve(model, criterion)
    assert 0.0049 < solution.lower <= 0.005 <= solution.upper < 0.0051


def rough_terrain(side, seed):
    """A slippery grid whose squares differ widely in their costs. The last square is the goal."""
    size = side**2
    rows, columns = np.divmod(np.arange(size)[:, None], side)
    next_rows = np.clip(rows + np.array([-1, 0, 1, 0]), 0, side - 1)
    next_columns = np.clip(columns + np.array([0, 1, 0, -1]), 0, side - 1)
    slips = (np.arange(4)[:, None] + [0, 1, 3]) % 4
    targets = (next_rows * side + next_columns)[:, slips]
    targets[-1] = size - 1
    costs = np.exp(2 * np.random.default_rng(seed).normal(size=size))
    costs[-1] = 0.0
    entries = (np.repeat(np.arange(4 * size), 3), targets.ravel())
    moves = csr_array((np.tile([0.7, 0.15, 0.15], 4 * size), entries))
    return mk.MDP.from_pairs(*np.divmod(np.arange(4 * size), 4), moves, costs=costs.repeat(4))


def test_a_front_alone_solves_rough_terrain(monkeypatch, no_topological_route):
    model = rough_terrain(30, 1)
    monkeypatch.delattr(uniform_error, "iterate_until")
    best = mk.solve(model, mk.Total())
    moves = model.transitions[model.offsets[:-2] + best.policy[:-1]].toarray()[:, :-1]
    values = np.append(np.linalg.solve(np.eye(len(moves)) - moves, model.costs[:-4:4]), 0.0)
    assert ((best.lower_values <= values) & (values <= best.upper_values)).all()
    assert (model.costs + model.transitions @ values >= (1 - 1e-6) * values[model.states]).all()


def test_improving_sweeps_save_backups(monkeypatch):
    """As on a terrain that is too slow for a front."""
    monkeypatch.setattr(gauss_seidel, "advance_front", lambda *_: (1, 1, 10**6))
    model = rough_terrain(90, 0)
    backups = mk.solve(model, mk.Total()).iterations
    monkeypatch.setattr(MatrixOperator, "improved", lambda *_: None)
    assert mk.solve(model, mk.Total()).iterations > 1.2 * backups


def test_a_sure_win_after_endless_free_tries_needs_the_exit_prices(monkeypatch, only_doubles):
    """Each rung is climbed one time in three, and a slip leads back to the ground."""
    rungs = 120
    top, end, toss = rungs, rungs + 1, rungs + 2  # a fair coin decides whether it gets to try
    moves = np.zeros((rungs + 3, rungs + 3))
    moves[range(rungs), range(1, rungs + 1)] = 1 / 3
    moves[:rungs, 0] += 2 / 3
    moves[[top, end], end] = 1
    moves[toss, [0, end]] = 0.5
    states = np.arange(rungs + 3)
    ladder = mk.MDP.from_pairs(states, 0 * states, moves, rewards=states == top, start=toss)
    found = mk.solve(ladder, mk.Total())
    assert "exit-prices" in found.stats.route and found.lower <= 0.5 <= found.upper
    monkeypatch.setattr(strategies, "shortcut", lambda *_: None)
    with pytest.raises(mk.NotConverged):
        mk.solve(ladder, mk.Total())
