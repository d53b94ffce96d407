"""The verdict and the blame share one optimum."""

import numpy as np
import pytest

import mdpkit as mk
from mdpkit.tabular.solve import infinite_horizon


def walk(size, sign):
    """In each state, a slow and a fast way down to the state 0, which is free."""
    states = np.repeat(np.arange(size), 2)
    down = np.tile([0.55, 0.8], size)
    moves = np.zeros((2 * size, size))
    moves[np.arange(2 * size), np.maximum(states - 1, 0)] += down
    moves[np.arange(2 * size), np.minimum(states + 1, size - 1) * (states > 0)] += 1 - down
    payoffs = {"costs" if sign > 0 else "rewards": sign * np.tile([1.0, 2.0], size) * (states > 0)}
    return mk.MDP.from_pairs(states, np.tile([0, 1], size), moves, start=size - 1, **payoffs)


def recorded(monkeypatch, name):
    """The results of this function of `infinite_horizon`, as they come."""
    results = []
    function = getattr(infinite_horizon, name)

    def recording(*args, **keywords):
        results.append(function(*args, **keywords))
        return results[-1]

    monkeypatch.setattr(infinite_horizon, name, recording)
    return results


@pytest.fixture
def solves(monkeypatch):
    return recorded(monkeypatch, "solve")


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("size", "criterion"), [(400, mk.Total()), (20, mk.Discounted(0.9))])
def test_the_blame_takes_the_optimum_of_the_verdict(solves, size, criterion, sign):
    report = mk.verify(walk(size, sign), np.zeros(size, int), criterion)
    assert len(solves) == 1
    loss = abs(report.estimate.value - report.best.value)
    assert report.losses.total == pytest.approx(loss, rel=1e-4)
    assert report.losses.by_state.sum() == pytest.approx(loss, rel=1e-4)


def test_a_rough_optimum_from_the_user_is_sharpened(solves):
    mdp = mk.load("n-queue").truncate(cap=20)
    criterion = mk.Discounted(0.99)
    rough = mk.solve(mdp, criterion, tol=1e-2)
    mk.verify(mdp, rough.policy, criterion, optimum=rough)
    assert len(solves) == 2
    assert solves[1].stats.route[0] == "guess"
    assert solves[1].width <= 1e-10 * solves[1].value


@pytest.mark.parametrize("sign", [1, -1])
def test_the_blame_starts_from_the_policys_known_values(monkeypatch, sign):
    results = recorded(monkeypatch, "evaluate")
    mk.verify(walk(20, sign), np.zeros(20, int), mk.Discounted(0.9))
    first, second = results
    assert second.stats.route[0] == "guess"
    assert second.iterations < first.iterations
