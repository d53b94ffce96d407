"""What every run promises: its policy, its curve, its checkpoint, its budget and its pickle."""

import errno
import itertools
import os
import pickle
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from truth import at_load, network, random_words

import mdpkit as mk
from mdpkit.core.budget import Budget
from mdpkit.core.estimate import Estimate
from mdpkit.lattice.paths.path_batch import Paths
from mdpkit.lattice.policies.perceptron import Layers, PerceptronPolicy, greatest, pressure_rule
from mdpkit.lattice.policies.pressure_logits import pressures
from mdpkit.learn.common.learner import Measurement
from mdpkit.learn.q import model_experience
from mdpkit.queueing.policies.first_rule import WarmStart, first_rule, steadiest_pressures

torch = pytest.importorskip("torch")

from mdpkit.learn.ppo import (
    final_trial,
    model_based_update,
    sampled_update,
)

DATA = Path(__file__).parents[1] / "data"
HALF, GAMBLER, CHARGING = mk.Discounted(0.5), "gambler:goal=4", "ev-charging:spots=2"


def first_policy(events):
    return PerceptronPolicy(events, Layers.rule(events, *first_rule(events, 1e-6)))


def jobs_after(policy, steps):
    paths = Paths(policy.events, policy, 16, 0)
    paths.advance(steps)
    return (paths.states() @ policy.layers.counted).mean()


def test_a_networks_policy_and_its_checkpoint_do_not_draw(tmp_path):
    def read_checkpoint(status):
        policies.append(mk.load_policy("n-queue", tmp_path / "c"))

    policies = []
    run = mk.train("n-queue", steps=2000, checkpoint=tmp_path / "c", progress=read_checkpoint)
    saved = mk.load_policy("n-queue", tmp_path / "c")
    states = np.array(list(itertools.product([0, 1, 2, 9, 5000], repeat=2)))
    for policy in (policies[0], saved, run.policy):
        actions, effort = policy.act(states), policy.effort(states)
        assert policy.argmax() is None and (policy.probability(states, actions) == 1).all()
        assert set(effort.ravel()) == {0, 1}
        assert (effort @ (policy.events.needs[:, None] == [0, 1]) <= states).all()
    assert np.array_equal(saved.act(states), run.policy.act(states))


@pytest.mark.parametrize("seed", range(10))
def test_the_argmax_is_stable_beyond_the_radius(seed):
    net = mk.Network(**at_load(random_words(np.random.default_rng(seed), most=4), 0.93))
    events = (net if seed else mk.load("rybko-stolyar")).events
    assert jobs_after(first_policy(events).argmax(), 50_000) < 150  # an overload of 1% holds 200


@pytest.mark.parametrize(
    ("arrival", "stable"), [(0.42, True), (0.58, False)], ids=["stable", "unstable"]
)
def test_the_pressures_are_tried_where_a_buffer_blocks(arrival, stable):
    events = network(  # s1 can pass on 0.5 at the most, and less unless s2 favours q2
        {"q1": 1, "q2": 1, "q3": 1},
        [(arrival, "q1"), (0.5, "q3")],
        [("s1", "q1", 0.6, "q2"), ("s2", "q2", 3.0, None), ("s2", "q3", 1.0, None)],
        q2={"capacity": 1},
    ).events
    slopes, steady = steadiest_pressures(events, WarmStart(None, 1.0, True, 1, 1.0), Budget())
    policy = greatest(events, first_policy(events).layers, slopes)
    assert steady == stable == (jobs_after(policy, 100_000) < 100)


@pytest.mark.thorough
def test_the_rule_beyond_the_radius_brings_a_long_route_back_within_it():
    events = mk.load("extended-six-class", servers=10).events
    plain = pressure_rule(events, pressures(events), 0.9)
    beyond = greatest(events, plain.layers, pressures(events))
    assert jobs_after(beyond, 400_000) < 100 < 175 < jobs_after(plain, 400_000)


def test_the_likeliest_options_of_a_first_policy_are_not_returned():
    run = mk.train("arrival-routing", steps=1, seed=1)  # they would send every job to one server
    last, cost = run.curve[-1], mk.evaluate("arrival-routing", run.policy, cap=60).value
    assert cost < 6 and "gave way" in run.setbacks[0]  # drawn, it costs 10
    assert last.lower < cost < last.upper < np.inf


def test_paths_that_never_settled_claim_nothing_and_are_still_checked(monkeypatch):
    monkeypatch.setattr("mdpkit.queueing.policies.first_rule.LONGEST", 128)
    run = mk.train("arrival-routing", steps=2000)
    assert {point.upper for point in run.curve[:-1]} == {np.inf} and run.setbacks
    assert mk.evaluate("arrival-routing", run.policy, cap=60).value < 6


@pytest.mark.parametrize("criterion", [mk.Average(), HALF], ids=str)
def test_a_tables_policy_is_no_worse_than_its_draws(criterion, monkeypatch):
    monkeypatch.setattr(model_based_update.ModelBasedUpdate, "_train_actor", lambda *_: None)
    moves = np.eye(2)[[0, 1, 1]]  # The untrained first action is to stay.
    mdp = mk.MDP.from_pairs([0, 0, 1], [0, 1, 0], moves, costs=[1.0, 1.0, 0.0], start=0)
    run = mk.train(mdp, "ppo", criterion, steps=1000)
    assert run.policy.weights.tolist() == [0, 1, 1] and "gave way" in run.setbacks[0]
    assert run.curve[-1].value == pytest.approx(float(criterion == HALF), abs=1e-4)


def test_no_point_is_sure_without_proof_or_of_another_policy(monkeypatch):
    answers = iter([Measurement(Estimate.around(3.0, 0.0, "no event"))])
    monkeypatch.setattr(model_experience.ModelSource, "measure", lambda *_: next(answers, None))
    first, last = mk.train(CHARGING, steps=2000).curve
    assert (first.value, first.lower, first.upper) == (3, -np.inf, np.inf)
    assert (last.steps, last.evidence) == (2000, "none") and np.isnan(last.value)


def test_the_files_of_the_last_release_mean_what_they_meant(tmp_path):
    states = np.array([[3, 2], [500, 500]])
    for name in ("perceptron-v1.zip", "ppo-v1.checkpoint"):
        policy = mk.load_policy("n-queue", DATA / name)
        assert policy.effort(states)[:, 3] == pytest.approx([0.598661, 0.6], abs=1e-5)
        assert set(policy.argmax().effort(states).ravel()) == {0, 1}
    for model, algorithm, criterion, steps in [
        ("n-queue", "ppo", None, 2000),
        (GAMBLER, "q-learning", mk.Discounted(0.9), 1000),
    ]:
        path = shutil.copy(DATA / f"{algorithm}-v1.checkpoint", tmp_path)
        seen = []
        options = {"steps": steps + 500, "checkpoint": path, "progress": seen.append}
        run = mk.train(model, algorithm, criterion, **options)
        assert seen[0].steps == run.steps == steps + 500 and run.curve[0].steps <= steps


@pytest.mark.parametrize("fault", ["full disk", "lost folder"])
def test_a_failed_checkpoint_does_not_lose_the_run(fault, tmp_path, monkeypatch, caplog):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    def spoil(status):
        if fault == "full disk":
            monkeypatch.setattr(os, "fsync", full)
        else:
            shutil.rmtree(tmp_path, ignore_errors=True)

    run = mk.train(GAMBLER, "ql", HALF, steps=2000, checkpoint=tmp_path / "c", progress=spoil)
    assert np.array_equal(run.policy, mk.train(GAMBLER, "ql", HALF, steps=2000).policy)
    assert run.steps == 2000 and run.checkpoint_error in caplog.text


def test_a_checkpoint_replaces_no_other_file(tmp_path):
    def save_the_model(status=None):
        mk.save(mdp, path)

    mdp, path = mk.load(GAMBLER), tmp_path / "mine.model"
    run = mk.train(mdp, "ql", HALF, steps=1000, checkpoint=path, progress=save_the_model)
    assert "not this run's checkpoint" in run.checkpoint_error
    with pytest.raises(mk.ModelError, match="not this run's checkpoint"):
        mk.train(mdp, "ql", HALF, steps=1000, checkpoint=path)
    assert mk.load(path).fingerprint == mdp.fingerprint


@pytest.mark.parametrize(
    ("model", "algorithm", "state"),
    [
        ("n-queue", "ppo", [[3, 2], [0, 900]]),
        (GAMBLER, "ppo", [1, 2, 3]),
        (GAMBLER, "q-learning", None),
        (GAMBLER, "dqn", None),
        (CHARGING, "wcql", [[4, 5, 1, 0]]),
        (CHARGING, "wcdqn", [[4, 5, 1, 0]]),
    ],
)
def test_every_run_pickles(model, algorithm, state):
    def actions(run):
        return run.policy if state is None else run.policy.act(np.array(state))

    run = mk.train(model, algorithm, HALF, steps=600, progress=lambda status: None)
    copy = pickle.loads(pickle.dumps(run))
    assert np.array_equal(actions(copy), actions(run)) and len(copy.curve) == len(run.curve)


class Levers:
    def __init__(self, on_step=lambda: None):
        self.lock, self.on_step = threading.Lock(), on_step  # neither can be pickled

    def reset(self, rng):
        return mk.Observation([0, 0], [[0, 1]] * 2, 1)

    def step(self, actions, rng):
        self.on_step()
        return self.reset(rng), actions * [1.0, 2.0]


@pytest.mark.parametrize("algorithm", ["wcql", "dqn"])
def test_a_run_pickles_though_its_simulator_does_not(algorithm, tmp_path, monkeypatch):
    monkeypatch.setattr("mdpkit.learn.q.pilot.PILOT_STEPS", 100)
    run = pickle.loads(pickle.dumps(mk.train(Levers(), algorithm, HALF, steps=800)))
    mk.save_policy(run.model, run.policy, tmp_path / "p")
    for policy in (run.policy, mk.load_policy(Levers(), tmp_path / "p")):
        assert policy(Levers().reset(None)).tolist() == [0, 1]


@pytest.mark.parametrize("algorithm", ["wcql", "dqn"])
def test_the_pilot_and_the_rounds_heed_the_clock(algorithm, monkeypatch):
    steps, clock = itertools.count(1), time.perf_counter
    now = [clock() + 1e3]

    def hour():
        now[0] += 3600
        next(steps)

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    run = mk.train(Levers(hour), algorithm, HALF, seconds=20.5 * 3600, minutes=1e6)
    assert next(steps) == 22 + 5 and 14 <= run.steps <= 16  # the curve gets a fifth more


def test_memory_is_planned():
    for model, algorithm in (("n-queue", "ppo"), (GAMBLER, "ppo"), (CHARGING, "dqn")):
        with pytest.raises(mk.ModelError, match="may be used"):
            mk.train(model, algorithm, HALF, steps=600, gigabytes=1e-4)
    with pytest.raises(mk.NotConverged, match="may be used") as stop:
        mk.train("ev-charging:spots=6", "q-learning", steps=50_000, gigabytes=0.02, listed=True)
    assert stop.value.result.steps > 0


@pytest.mark.parametrize(
    ("criterion", "evidence"),
    [
        (mk.Average(), "simulated"),
        (mk.Discounted(0.9), "simulated"),
        (mk.Discounted(0.9999), "none"),
    ],
    ids=str,
)
def test_the_last_check_counts_its_steps(criterion, evidence, monkeypatch):
    def counted(experiment, plan, budget):
        estimate = best_estimate(experiment, plan, budget)
        simulated.append(estimate.steps * plan.paths)
        return estimate

    simulated = []
    best_estimate = final_trial._best_estimate
    monkeypatch.setattr(final_trial, "_best_estimate", counted)
    monkeypatch.setattr(final_trial.FinalTrial, "glance", lambda *_: None)  # It has a time limit.
    run = mk.train("criss-cross-bl", "ppo", criterion, steps=2000)
    assert run.curve[-1].evidence == evidence
    # Compiled paths take so many steps in a few hundredths of a second.
    assert 100_000 <= max(simulated) < 1_100_000


def test_a_mistyped_keyword_gets_its_near_miss():
    with pytest.raises(mk.ModelError, match="Did you mean 'seconds'"):
        mk.train(GAMBLER, "q-learning", secnds=1)


class NoDoubles(torch.overrides.TorchFunctionMode):
    calls = 0

    def __torch_function__(self, function, types, args=(), keywords=None):
        result = function(*args, **(keywords or {}))
        self.calls += 1
        assert all(getattr(x, "dtype", None) is not torch.float64 for x in (*args, result))
        return result


@pytest.mark.parametrize(
    ("model", "algorithm", "options"),
    [
        ("n-queue", "ppo", {}),
        ("n-queue", "ppo", {"estimator": "window-model"}),
        ("n-queue", "ppo", {"estimator": "gae"}),
        (CHARGING, "wcdqn", {}),
    ],
)
def test_no_tensor_is_of_double_precision(model, algorithm, options, monkeypatch):
    monkeypatch.setattr(sampled_update, "WINDOW", 2)
    with NoDoubles() as mode:
        mk.train(model, algorithm, HALF, steps=2000 if algorithm == "ppo" else 600, **options)
    assert mode.calls > 100
