"""A process as a Gymnasium environment."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import SyncVectorEnv
from path_models import contrarian, hesitant, hurried, process, states_of, surely, truth

import mdpkit as mk
from mdpkit.environments import VectorEnvironment
from mdpkit.process.paths.process_dynamics import ProcessDynamics

NAMES = ("shop", "trader", "queue")


@pytest.mark.parametrize("name", NAMES)
def test_it_passes_the_checker_and_its_copies_are_single_environments(name):
    check_env(mk.environment(process(name)), skip_render_check=True)
    vector = mk.environment(process(name), copies=3, max_steps=9)
    singles = SyncVectorEnv([lambda: mk.environment(process(name), max_steps=9)] * 3)
    assert np.array_equal(vector.reset(seed=5)[0], singles.reset(seed=5)[0])
    vector.action_space.seed(0)
    for _ in range(30):
        actions = vector.action_space.sample()
        *ours, info = vector.step(actions)
        *theirs, their_info = singles.step(actions)
        assert all(map(np.array_equal, ours, theirs))
        assert np.array_equal(info["action_mask"], their_info["action_mask"])
        assert ours[0] in vector.observation_space


def test_an_action_that_is_not_allowed_becomes_the_first_that_is():
    dynamics = process("shop").dynamics()
    states = np.array([[6, 1]] * 4, np.float32)
    assert dynamics.masks(states)[0].tolist() == [True, True, False, False]
    after, _ = dynamics.step(states, np.arange(4), np.random.default_rng(0))
    assert after[:, 1].tolist() == [0, 1, 0, 0]


def returns(env, policy, steps):
    """Each copy's rewards, and the last step's terminations and truncations."""
    states, _ = env.reset(seed=0)
    rewards = []
    for _ in range(steps):
        states, reward, terminated, truncated, _ = env.step(policy.codes(states.astype(int)))
        rewards.append(reward)
    return np.array(rewards), terminated, truncated


@pytest.mark.parametrize("terminal", [None, np.arange(15.0) ** 2])
def test_an_episode_earns_the_value_of_the_horizon(terminal):
    trader = process("trader")
    horizon = mk.Horizon(5, terminal=terminal)
    env = VectorEnvironment(ProcessDynamics(trader.compiled, horizon), 3000, None)
    rewards, terminated, truncated = returns(env, trader.policy(contrarian), 5)
    totals = rewards.sum(axis=0)
    exact, _ = truth("trader", surely(contrarian), horizon)
    assert abs(totals.mean() - exact) < 4 * totals.std() / len(totals) ** 0.5
    assert (terminated == (terminal is not None)).all() and (truncated != terminated).all()


@pytest.mark.parametrize("choose", [surely(hurried), hesitant])
def test_ticks_earn_the_cost_rate_over_the_clock(choose):
    queue = process("queue")
    env = mk.environment(queue, copies=500, max_steps=None)
    assert env.dynamics.clock == 7
    table = [[choose(state).get((fast,), 0) for fast in (0, 1)] for state in states_of("queue")]
    policy = queue.policy(np.array(table, float))
    rng = np.random.default_rng(0)
    states, _ = env.reset(seed=0)
    costs = np.zeros(500)
    for tick in range(400):
        states, rewards, *_ = env.step(policy.act(states, rng)[:, 0])
        costs -= 7 * rewards * (tick >= 100) / 300
    assert abs(costs.mean() - truth("queue", choose, mk.Average())[0]) < 4 * costs.std() / 500**0.5


def test_the_clock_is_never_passed_in_silence():
    dynamics = process("queue").dynamics()
    dynamics.clock = 5.0
    with pytest.raises(mk.ModelError, match="jobs=2 the rates sum to 7, and the clock ticks at 5"):
        dynamics.step(np.array([[0], [2]]), np.array([1, 1]), np.random.default_rng(0))


def test_the_clock_of_a_box_far_too_large_to_list():
    """The fastest state gives all the room to the class that leaves fastest."""
    leaving = np.array([1.0, 3.0, 2.0])

    def step(state, action, shock):
        a, b, c = state
        if shock.event == 3:
            return (a + (a + b + c < 200), b, c), 0.0
        return (a - (shock.event == 0), b - (shock.event == 1), c - (shock.event == 2)), 0.0

    def rate(state, action, shock):
        return 5.0 if shock.event == 3 else leaving[shock.event] * state[shock.event]

    pools = mk.Process(
        states={name: range(201) for name in "abc"},
        actions={"idle": range(1000)},
        shocks={"event": range(4)},
        allowed=lambda state, action: sum(state) <= 200 and action.idle == 0,
        rate=rate,
        step=step,
    )
    assert pools.dynamics().clock == 5 + 3 * 200


def test_an_episode_ends_where_nothing_can_happen_and_a_step_to_no_state_is_named():
    def step(state, action, shock):
        after = state.left + 1 if action.add else max(state.left - 1, 0)
        return (after,), min(state.left, 1)

    countdown = mk.Process(
        states={"left": range(10**6)},
        actions={"add": range(2)},
        allowed=lambda state, action: (
            state.left != 501 and (0 < state.left < 600 or not action.add)
        ),
        step=step,
        start=(2,),
    )
    env = mk.environment(countdown)
    env.reset()
    assert [env.step(0)[1:3] for _ in range(2)] == [(-1, False), (-1, True)]
    with pytest.raises(mk.ModelError, match=r"left=500.*leads to \(left=501\), where no action"):
        env.dynamics.step(np.array([[500]]), np.array([1]), np.random.default_rng(0))
    with pytest.raises(mk.ModelError, match=r"left=500.*leads to \(left=501\), where no action"):
        mk.simulate(countdown, lambda state: 1)


@pytest.mark.parametrize("library", ["stable_baselines3.PPO", "sb3_contrib.MaskablePPO"])
def test_a_trained_agent_has_the_value_that_it_earns_in_the_environment(library, tmp_path):
    module, name = library.split(".")
    algorithm = getattr(pytest.importorskip(module), name)
    trader = process("trader")
    trained = algorithm("MlpPolicy", mk.environment(trader), n_steps=64, seed=0, device="cpu")
    trained.learn(64).save(tmp_path / "agent")
    env = mk.environment(trader, copies=2000)
    states, _ = env.reset(seed=0)
    totals = np.zeros(2000)
    for _ in range(5):
        masks = {"action_masks": env.action_masks()} if name == "MaskablePPO" else {}
        states, rewards, *_ = env.step(trained.predict(states, **masks)[0])
        totals += rewards
    for agent in (trained, algorithm.load(tmp_path / "agent", device="cpu")):
        report = mk.verify(trader, agent)
        assert report.evidence == "proved" and report.argmax is not None
        assert abs(report.value - totals.mean()) < 4 * totals.std() / 2000**0.5
