"""A user's simulator, with one path or batched, against the model that it simulates."""

import inspect
from contextlib import suppress

import numpy as np
import pytest

import mdpkit as mk
from mdpkit.cli import main

HALF = mk.Discounted(0.5)
USAGE = [[0, 1]] * 2


class Batched:
    def start(self, count, rng):
        return np.ones((count, 2), int)

    def observe(self, levels):
        return mk.Observation(levels, USAGE, 1)

    def advance(self, levels, actions, rng):
        leaks = rng.random(levels.shape) < 0.7
        return np.clip(levels + 2 * actions - leaks, 0, 2), -1.0 * (levels == 0) - 0.1 * actions


class Single:
    """It ignores the generator that it is given, so copies of it would all draw alike."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def reset(self, rng):
        self.levels = np.ones(2, int)
        return mk.Observation(self.levels, USAGE, 1)

    def step(self, actions, rng):
        self.levels, rewards = Batched().advance(self.levels, actions, self.rng)
        return mk.Observation(self.levels, USAGE, 1), rewards


def model():
    levels = np.arange(3)
    after = np.clip(levels[:, None, None] + 2 * np.arange(2)[:, None] - np.arange(2), 0, 2)
    moves = np.einsum("xaln,l->xan", np.eye(3)[after], [0.3, 0.7])
    tank = mk.Component(moves, -1.0 * (levels == 0)[:, None] - [0, 0.1], [[0, 1]] * 3, 1)
    return mk.WeaklyCoupled([tank] * 2, 1)


def first_if_dry(seen):
    return [int(seen.states[0] == 0), 0]


@pytest.mark.parametrize("criterion", [HALF, mk.Horizon(5), mk.Average()], ids=str)
@pytest.mark.parametrize("simulator", [Single, Batched])
def test_the_interval_holds_the_exact_value(simulator, criterion):
    exact = mk.evaluate(model(), lambda state: [int(state[0] == 0), 0], criterion).value
    estimate = mk.simulate(simulator(), first_if_dry, criterion, steps=100, paths=24)
    assert estimate.lower <= exact <= estimate.upper and 0 < estimate.width < 0.7 * abs(exact)


@pytest.mark.parametrize("criterion", [HALF, mk.Horizon(4), mk.Average()], ids=str)
def test_a_learned_policy_and_its_file_are_verified_on_the_model(criterion, tmp_path):
    run = mk.train(Batched(), "wcql", criterion, steps=30_000)
    mk.save_policy(Batched(), run.policy, tmp_path / "p")
    best = mk.solve(model(), criterion).value
    for policy in (run.policy, tmp_path / "p"):
        assert mk.evaluate(model(), policy, criterion).value == pytest.approx(best, rel=0.03)
    assert run.curve[-1].steps == run.steps and run.curve[-1].lower <= best <= run.curve[-1].upper
    with pytest.raises(mk.ModelError, match="shapes"):
        mk.evaluate("ev-charging", run.policy)


def test_policies_are_compared_and_the_worse_fails():
    policies = {"greedy": model().policy("greedy", HALF), "idle": lambda seen: [0, 0]}
    table = mk.compare(Batched(), policies, HALF, steps=64)
    assert [report.verdict for report in table.reports.values()] == ["undecided", "fail"]


def test_an_agent_is_mended_as_the_environment_mends_it():
    torch = pytest.importorskip("torch")
    greedy = torch.nn.Linear(4, 4)
    with torch.no_grad():
        greedy.weight.zero_()
        greedy.bias.copy_(torch.tensor([0.0, 50.0, 0.0, 50.0]))  # each tank asks for the pump
    both = (greedy, lambda seen: [1, 0])
    agent, first = (mk.simulate(Batched(), each, HALF, steps=64, paths=8) for each in both)
    assert agent.value == first.value


def test_nothing_is_earned_after_an_episode_ends():
    class Ending(Batched):
        def advance(self, levels, actions, rng):
            return levels, np.full(levels.shape, 0.5), rng.random(len(levels)) < 0.5

    estimate = mk.simulate(Ending(), first_if_dry, HALF, steps=200)
    assert estimate.lower <= 4 / 3 <= estimate.upper
    with pytest.raises(mk.ModelError, match="no long-run average"):
        mk.simulate(Ending(), first_if_dry)


def test_a_slow_drift_in_the_states_gives_no_interval():
    class Wearing(Batched):
        def advance(self, ages, actions, rng):
            return ages + (rng.random(ages.shape) < 0.1), 1.0 * (ages < 1000)

    with pytest.raises(mk.NotConverged, match="drifting"):
        mk.simulate(Wearing(), lambda seen: [0, 0], steps=200, paths=8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": lambda *_: np.ones(2)}, "a row for each"),
        ({"observe": lambda _, x: mk.Observation(x, [[[0], [1]]] * 2, 1)}, "first axis|shapes"),
        ({"observe": lambda _, x: mk.Observation(x, USAGE, 1, 0.5)}, "whole number"),
        ({"advance": lambda _, x, *__: (x, np.zeros(len(x)))}, r"in the shape \(8, 2\)"),
        ({"advance": lambda _, x, *__: (x, 0.0 * x, [True])}, "True or False for each path"),
    ],
)
def test_a_faulty_batch_is_named(change, message):
    with pytest.raises(mk.ModelError, match=f"simulator, .*({message})"):
        mk.simulate(type("Faulty", (Batched,), change)(), first_if_dry, HALF, paths=8)


def test_bad_policies_and_verbs_are_refused():
    for policy, message in [(lambda _: [1, 1], "breaks the budget"), ("greedy", "not one for")]:
        with pytest.raises(mk.ModelError, match=message):
            mk.simulate(Single(), policy, HALF)
    with pytest.raises(mk.ModelError, match="may or may not be the period"):
        mk.simulate(Single(), lambda seen, t=0: [0, 0], mk.Horizon(2))
    with pytest.raises(mk.ModelError, match="is a class"):
        mk.simulate(Single, first_if_dry)
    with pytest.raises(mk.ModelError, match="Simulate its policies"):
        mk.bound(Single())
    with pytest.raises(mk.ModelError, match="simulate it or train"):
        mk.solve(Single())
    with pytest.raises(mk.ModelError, match="BatchSimulator"):
        mk.environment(Single(), copies=2)


def test_the_commands_take_a_simulator_and_its_saved_policy(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source = (
        f"import numpy as np\nimport mdpkit as mk\nUSAGE = {USAGE}\n{inspect.getsource(Batched)}"
    )
    (tmp_path / "tanks.py").write_text(source)
    mk.save_policy(Batched(), mk.train(Batched(), "wcql", HALF, steps=500).policy, "a.policy")
    line = "mdpkit compare tanks.py:Batched a.policy --discount 0.5 --seconds 2"
    monkeypatch.setattr("sys.argv", line.split())
    with suppress(SystemExit):
        main()
    assert "undecided" in capsys.readouterr().out


def test_the_environment_mends_an_action_and_passes_gymnasiums_check():
    from gymnasium.utils.env_checker import check_env

    env = mk.environment(Batched(), max_steps=2)
    assert env.reset(seed=0)[0].tolist() == [1, 1, 0, 0]
    observation, reward, *ends, _ = env.step(np.array([1, 1]))
    assert observation[0] == 2 and reward == -0.1 and ends == [False, False]
    assert env.step(np.array([0, 0]))[3]
    with pytest.warns(UserWarning, match="infinity"):
        check_env(env, skip_render_check=True)
    assert mk.environment(Batched(), copies=3).reset(seed=0)[0].shape == (3, 4)
