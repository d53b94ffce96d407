"""Q-learning where rewards are sparse, far away, or of any scale and sign."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import mdpkit as mk
from mdpkit.core.budget import Budget
from mdpkit.coupled.policies.q_table_policy import Tables
from mdpkit.learn.common.matrix_model import MatrixModel
from mdpkit.learn.q.matrix_experience import MatrixSource

PATIENT = mk.Discounted(0.99)


def lake(**options):
    gymnasium = pytest.importorskip("gymnasium")
    return mk.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1", **options).unwrapped)


def learned_value(mdp, algorithm, criterion, trained_on=None, **options):
    policy = mk.train(trained_on or mdp, algorithm, criterion, **options).policy
    return mk.evaluate(mdp, policy, criterion).value


@pytest.mark.parametrize(
    ("seed", "scale", "shift"), [(0, 1, 0), (1, 1, 0), (2, 1e-9, 0), (3, 1, 1e3), (4, 1e6, -1e9)]
)
def test_the_frozen_lake_at_any_scale_and_sign(seed, scale, shift):
    mdp = lake()
    rewards = scale * mdp.rewards + shift
    moved = mk.MDP.from_pairs(mdp.states, mdp.actions, mdp.transitions, rewards=rewards, start=0)
    value = learned_value(mdp, "q-learning", PATIENT, moved, steps=150_000, seed=seed)
    assert value > 0.5  # the optimum is 0.542


@pytest.mark.parametrize(
    ("size", "algorithm", "criterion"),
    [
        ("8x8", "q-learning", PATIENT),
        ("8x8", "speedy-q-learning", PATIENT),
        ("4x4", "double-q-learning", PATIENT),
        ("4x4", "q-learning", mk.Horizon(30)),
    ],
    ids=str,
)
def test_other_lakes_and_learners(size, algorithm, criterion):
    mdp = lake(map_name=size)
    value = learned_value(mdp, algorithm, criterion, steps=300_000)
    assert value > 0.95 * mk.solve(mdp, criterion).value


def test_a_network_learns_the_lake():
    pytest.importorskip("torch")
    assert learned_value(lake(), "dqn", PATIENT, steps=10_000) > 0.5


@pytest.mark.parametrize(
    ("criterion", "best"), [(PATIENT, 0.99**39 / 0.01), (mk.Average(), 1.0)], ids=str
)
def test_a_reward_that_takes_forty_right_actions(criterion, best):
    states, actions = np.divmod(np.arange(80), 2)
    following = np.minimum(states + 1, 39) * actions
    moves = csr_array((np.ones(80), (np.arange(80), following)), (80, 40))
    rewards = np.zeros(80)
    rewards[[0, -1]] = 0.01, 1.0  # a lure at the start
    mdp = mk.MDP.from_pairs(states, actions, moves, rewards=rewards, start=0)
    assert learned_value(mdp, "q-learning", criterion, steps=200_000) == pytest.approx(best, 1e-5)


def test_the_outcomes_come_in_their_true_proportions():
    rng = np.random.default_rng(0)
    rows = rng.dirichlet(np.ones(3), 3)
    mdp = mk.MDP.from_pairs([0, 1, 2], [0, 0, 0], rows, rewards=[0.0, 1.0, 2.0])
    matrix = MatrixModel(model=mdp, criterion=PATIENT, mdp=mdp, policy_of=np.asarray)
    source = MatrixSource(matrix, 100, Budget(), rng)
    counts = np.zeros((3, 3))
    for _ in range(100):
        step = source.step(None, 1.0, rng)
        moves = (view.observed.ravel().astype(int) for view in (step.before, step.after))
        np.add.at(counts, tuple(moves), 1)
    # Independent draws would miss by about 25.
    assert counts == pytest.approx(rows * counts.sum(axis=1, keepdims=True), abs=6)


def test_a_table_scores_only_the_states_that_it_met(monkeypatch):
    def counted(self, view):
        scored.append(len(view.period))
        return scores(self, view)

    count = 20_000
    states, actions = np.divmod(np.arange(2 * count), 2)
    moves = csr_array((np.ones(2 * count), (np.arange(2 * count), (states + 1) % count)))
    mdp = mk.MDP.from_pairs(states, actions + 1, moves, rewards=actions + 1.0, start=0)
    run = mk.train(mdp, "q-learning", mk.Horizon(5), steps=2000)
    source = run.learned.source
    scored = []
    scores = Tables.scores
    monkeypatch.setattr(Tables, "scores", counted)
    assert np.array_equal(source.greedy_actions(run.learned.tables), run.policy)
    assert sum(scored) < count
    source.met[:] = True
    assert np.array_equal(source.greedy_actions(run.learned.tables), run.policy)
    assert set(run.policy.ravel()) == {1, 2}
