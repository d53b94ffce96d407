import math

import numpy as np
import pytest
from general_truth import gains, least, totals, wild_table
from scipy.sparse import csr_array
from truth import as_mdp, exact_values

import mdpkit as mk
from mdpkit import verbs
from mdpkit.core.budget import Budget, OutOfTime
from mdpkit.core.settings import Settings
from mdpkit.exact.analysis import banded_shares, visits
from mdpkit.exact.analysis.regret import describer, split_loss, time_shares
from mdpkit.exact.bellman.certificate import Start
from mdpkit.exact.bellman.matrix_operator import MatrixOperator


def explained(mdp, policy, criterion, **budget):
    settings = Settings(budget=Budget(**budget))
    ready = mdp.policy(np.array(policy), criterion)
    return verbs.blame(mdp, ready, criterion, mk.Estimate.unknown(""), settings.budget).losses


def sure(*rows, **more):
    """From (state, next state, cost), with each state's actions numbered in order."""
    states, targets, costs = zip(*rows, strict=True)
    actions = [states[:k].count(state) for k, state in enumerate(states)]
    moves = np.eye(max(states) + 1)[list(targets)]
    return mk.MDP.from_pairs(states, actions, moves, costs=costs, **more)


@pytest.mark.parametrize(
    ("rows", "policy", "losses"),
    [
        ([(0, 1, 1), (1, 2, 1), (1, 1, 1), (2, 2, 0)], [0, 1, 0], [0, math.inf, 0]),
        # The step into a trap is to blame, and the trap itself has no choice.
        ([(0, 1, 0), (0, 2, 5), (1, 1, 1), (2, 2, 0)], [0, 0, 0], [math.inf, 0, 0]),
        # A finite mistake on the way keeps its own loss.
        ([(0, 1, 3), (0, 1, 1), (1, 1, 1), (1, 2, 1), (2, 2, 0)], [0, 0, 0], [2, math.inf, 0]),
        # The loop costs less than the rounding of the values around it.
        ([(0, 1, 1e-30), (1, 0, 0), (1, 2, 1), (2, 2, 0)], [0, 0, 0], [0, math.inf, 0]),
        # An infinite gain is missed at its last chance, whichever way leads there.
        (
            [(0, 1, 0), (0, 1, 2), (1, 2, 0), (1, 1, -1), (2, 2, 0)],
            [1, 0, 0],
            [0, math.inf, 0],
        ),
        ([(0, 0, 0), (0, 1, 0), (1, 1, -1)], [0, 0], [math.inf, 0]),
        ([(0, 0, 1), (0, 0, 2)], [1], [0]),
    ],
)
def test_an_infinite_loss_is_blamed_on_its_states(rows, policy, losses):
    found = explained(sure(*rows), policy, mk.Total())
    assert found.by_state == pytest.approx(losses) and found.total == sum(losses)
    assert [m.state for m in found.worst[:1]] == [str(np.argmax(losses))] * any(losses)


def test_a_rare_draw_into_a_trap_is_named():
    mdp = sure((0, 1, 0), (0, 2, 5), (1, 1, 1), (2, 2, 0))
    (mistake,) = explained(mdp, [[1e-12, 1 - 1e-12], [1, 0], [1, 0]], mk.Total()).worst
    assert (mistake.chosen, mistake.best, mistake.loss) == ("1 100%, 0 1e-10%", "1", math.inf)


def check_blame(seed, orders):
    """Returns the kind of loss."""
    rng = np.random.default_rng(seed)
    table = wild_table(rng, signs=[(-3, 4), (0, 4), (-3, 1)][seed // 3 % 3])
    scales = 2.0 ** rng.integers(-orders, orders + 1, len(table))
    table = [
        [(c * int(2**60 * k), p) for c, p in own] for own, k in zip(table, scales, strict=True)
    ]
    criterion, worth = [
        (mk.Total(), totals),
        (mk.Average(), gains),
        (mk.Discounted(0.875), lambda choices: exact_values(choices, 0.875)),
    ][seed % 3]
    policy = [rng.integers(len(own)) for own in table]
    (optimum, *_), defined = least(table, worth)
    if not defined:
        return "undefined"
    value = worth([own[a] for own, a in zip(table, policy, strict=True)])[0]
    found = explained(as_mdp(table), policy, criterion)
    assert all(mistake.chosen != mistake.best for mistake in found.worst), seed
    if value == optimum:
        assert not found.worst, seed
        return "none"
    loss = float(value - optimum)
    doubt = 1e-8 * abs(float(optimum)) if math.isfinite(loss) else 0
    assert found.by_state.sum() == pytest.approx(loss, rel=1e-6, abs=doubt), seed
    return "finite" if math.isfinite(loss) else "infinite"


@pytest.mark.parametrize("orders", [0, 40])
def test_the_blame_adds_up_to_the_exact_loss(orders):
    kinds = [check_blame(seed, orders) for seed in range(90)]
    assert min(map(kinds.count, ("none", "finite", "infinite"))) >= 3


@pytest.mark.parametrize("criterion", [mk.Average(), mk.Discounted(0.5), mk.Horizon(3)], ids=str)
def test_an_unrelated_cost_hides_no_mistake(criterion):
    mdp = sure((0, 0, 1), (0, 0, 1.001), (1, 0, 1e6))
    splits = [explained(mdp, [1, 0], criterion)]
    if not isinstance(criterion, mk.Horizon):
        weights = np.array([0.0, 1, 1])
        fixed = MatrixOperator(mdp, criterion).fixed(weights)
        describe = describer(mdp, weights)
        shares = time_shares(fixed, Start(), Settings().budget)
        splits.append(
            split_loss(fixed, Start(), shares, Settings(), True, describe, "the MDP", None)
        )
    for found in splits:
        assert found.total > 0.999e-3 and found.by_state == pytest.approx(
            [found.total, 0], abs=1e-8
        )


def test_a_tie_is_no_mistake_where_the_gains_differ():
    mdp = sure((0, 1, 1), (0, 1, 1), (1, 0, 1), (1, 0, 3), (2, 2, 9))
    assert explained(mdp, [1, 1, 0], mk.Average()).by_state == pytest.approx([0, 1, 0])


def test_each_of_several_classes_has_its_share():
    rows = (0, 0, 1), (0, 0, 2), (1, 2, 5), (2, 1, 5), (2, 3, 9), (3, 3, 2)
    found = explained(sure(*rows, start=[0.5, 0.5, 0, 0]), [1, 0, 0, 0], mk.Average())
    assert found.by_state == pytest.approx([0.5, 0, 1.5, 0])


@pytest.mark.parametrize("discount", [0.9, 1])
@pytest.mark.parametrize("band", [0, 60], ids=["iterated", "banded"])
def test_a_large_chain_is_counted_as_a_small_one_is(discount, band, monkeypatch):
    rng, size = np.random.default_rng(0), 60
    moves = rng.random((size, size)) * (rng.random((size, size)) < 0.3)
    moves[20:40, :20] = moves[20:40, 40:] = moves[40:, :40] = 0
    mdp = mk.MDP.from_arrays([csr_array(moves / moves.sum(axis=1)[:, None])], np.ones(size))
    small = visits.visits(mdp, np.ones(size), discount, Budget())
    monkeypatch.setattr(visits, "MOST_ELIMINATED", 5)
    monkeypatch.setattr(banded_shares, "WIDEST_BAND", band)
    large = visits.visits(mdp, np.ones(size), discount, Budget())
    steps = discount * mdp.transitions.toarray()
    passing = slice(20 if discount == 1 else size)
    truth = np.linalg.inv(np.eye(size)[passing, passing] - steps[passing, passing])[0]
    for found in (small, large):
        assert found.transient[passing] == pytest.approx(truth)
        assert found.recurrent == pytest.approx(np.linalg.matrix_power(steps, 2048)[0])


@pytest.mark.parametrize("criterion", [mk.Average(), mk.Total(), mk.Horizon(50)], ids=str)
def test_blame_keeps_to_its_time(criterion):
    with pytest.raises(OutOfTime):
        explained(sure((0, 1, 1), (0, 1, 2), (1, 1, 0)), [1, 0], criterion, cutoff=0)


def test_blame_over_many_periods_keeps_to_its_memory():
    with pytest.raises(mk.TooLarge, match="blame in every period"):
        explained(sure((0, 0, 1), (0, 0, 2)), [1], mk.Horizon(10**6), gigabytes=1e-3)
