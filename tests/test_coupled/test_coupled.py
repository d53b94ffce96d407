from itertools import product

import numpy as np
import pytest
from coupled_truth import CRITERIA, listed, random_problem, relaxed, spread
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

import mdpkit as mk
from mdpkit.coupled.choice import knapsack
from mdpkit.coupled.lagrangian import information_relaxation, stationary_values

EV = mk.load("ev-charging")
SEEDS = range(30)


def case(seed):
    """Random rows keep every policy unichain, which the average criterion needs."""
    criterion = CRITERIA[seed % 3]
    return random_problem(seed, dense=isinstance(criterion, mk.Average)), criterion


def arm(rng, size, concentration=1.0):
    moves = rng.dirichlet(np.full(size, concentration), (size, 2))
    return mk.Component(moves, rng.random((size, 2)), np.tile([0, 1], (size, 1)))


@pytest.mark.parametrize(("spots", "value"), [(3, 8.601976), (4, 10.569497), (5, 11.322572)])
def test_the_charging_optimum(spots, value):
    best = mk.solve(f"ev-charging:spots={spots}")
    assert best.lower - 5e-7 <= value <= best.upper + 5e-7 and best.states == 3 * 12**spots


@pytest.mark.parametrize(
    ("name", "value"),
    [("ev-charging", 8.931961), ("non-indexable", 7.7630129), ("whittle-gap", 1.2380017)],
)
def test_the_constant_bounds(name, value):
    assert mk.bound(name, method="lagrangian-constant").value == pytest.approx(value, abs=5e-7)


@pytest.mark.thorough
def test_the_other_gallery_models():
    greedy = mk.bound("ad-matching", method="lagrangian-exogenous")
    assert 97.344703 <= greedy.value < 97.8
    assert 95 < mk.simulate("ad-matching", greedy.policy, steps=128).value < 97.344703 + 0.4
    stock = mk.load("inventory")
    # Product 5 has 2.00 in stock, makes 12 * 0.9 / 6.971, and meets no demand.
    row = (2 * 1501 + 700) * 4 + 1
    assert stock.components[4].transitions[row, 855] == pytest.approx(np.exp(-1.4))
    assert stock.relax(3.0).value > -186.1


@pytest.mark.parametrize("seed", SEEDS)
def test_the_joint_optimum_is_that_of_the_listed_mdp(seed):
    problem, criterion = case(seed)
    truth, found = mk.solve(listed(problem), criterion, tol=1e-10), mk.solve(problem, criterion)
    assert found.lower <= truth.value + 1e-9 and truth.value - 1e-9 <= found.upper
    assert found.values == pytest.approx(truth.values, rel=2e-6, abs=1e-7)
    assert list(map(tuple, found.state_names.tolist())) == list(truth.state_names)
    assert mk.solve(problem.to_mdp(), criterion).value == pytest.approx(
        truth.value, rel=2e-6, abs=1e-7
    )
    # As a plain function the policy is not known to be symmetric.
    for policy in (found.policy, lambda state: found.policy(state)):
        assert mk.evaluate(problem, policy, criterion).value == pytest.approx(
            truth.value, rel=3e-6, abs=1e-7
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_the_bounds_are_optimal_and_in_order(seed):
    problem, criterion = case(seed)
    slack, values = 1e-6, {}
    for name, flags in [
        ("constant", (0, 0)),
        ("exogenous", (0, 1)),
        ("period", (1, 0)),
        ("", (1, 1)),
    ]:
        values[name] = mk.bound(problem, criterion, method=f"lagrangian-{name}".strip("-")).value
        if isinstance(criterion, mk.Horizon) or not flags[0]:
            assert values[name] == pytest.approx(relaxed(problem, criterion, *flags), abs=slack)
    best, alp = mk.solve(problem, criterion), mk.bound(problem, criterion, method="alp").value
    assert best.lower <= alp <= values["constant"] + slack
    assert best.lower <= values[""] <= min(values.values()) + 1e-5


@pytest.mark.parametrize("criterion", [mk.Discounted(0.95), mk.Average()], ids=str)
def test_a_large_component_is_solved_as_well_as_a_small_one(criterion):
    rng = np.random.default_rng(0)
    parts = [arm(rng, size, 0.05) for size in (stationary_values.DENSE_STATES + 9, 4)]
    parts = [
        mk.Component(p.transitions, p.rewards, p.usage[..., None], np.eye(len(p.rewards))[0])
        for p in parts
    ]
    problem = mk.WeaklyCoupled(parts, 1, True)
    found = mk.bound(problem, criterion, method="lagrangian-constant")
    assert found.value == pytest.approx(relaxed(problem, criterion, 0, 0), rel=1e-6)


@pytest.mark.parametrize("seed", range(0, 18, 3))
def test_the_decomposition(seed):
    problem, criterion = case(seed)
    stack, mdp, rng = problem.stack, listed(problem), np.random.default_rng(seed)
    best = mk.solve(mdp, criterion, tol=1e-10).values
    states, actions = np.array(mdp.state_names)[mdp.states], np.array(mdp.action_names)[mdp.actions]
    for shape in (stack.budget.shape, stack.equal.shape):
        prices = 2 * rng.random(shape) - stack.equal
        found = problem.relax(prices, criterion)
        assert (found(mdp.state_names) >= best - 1e-8).all()
        assert (
            found.q(states, actions) >= mdp.rewards + 0.85 * mdp.transitions @ best - 1e-8
        ).all()
    total = (found.budgets @ prices)[states[:, -1]]
    for i, (moves, rewards, usage) in enumerate(spread(problem)):
        q = found.component_q(i)
        backed = np.einsum("wxay,wv,vy->wxa", moves, stack.exogenous, q.max(axis=2))
        assert q == pytest.approx(rewards - usage @ prices + 0.85 * backed)
        total += q[states[:, -1], states[:, i], actions[:, i]]
    assert found.q(states, actions) == pytest.approx(total)


@settings(max_examples=300)
@given(st.integers(0, 10**6))
def test_the_knapsack_is_exact(seed):
    rng = np.random.default_rng(seed)
    count, width, constraints = rng.integers(1, 7), rng.integers(1, 4), rng.integers(1, 4)
    scores = rng.integers(-3, 4, (count, width)) + rng.choice([0, 1]) * rng.random((count, width))
    scores[:, 1:][rng.random((count, width - 1)) < 0.15] = -np.inf
    usage = rng.integers(-1, 4, (count * width, constraints)) + rng.choice([0, 1]) * rng.random(
        (count * width, 1)
    )
    rows, scores = width * np.arange(count), scores * 10.0 ** rng.integers(-6, 7)
    most = usage[rows + rng.integers(width, size=count)].sum(axis=0) + 1e-9 - (rng.random() < 0.2)
    least = np.where(rng.random(constraints) < 0.3, most - 2e-9, -np.inf)
    every = np.array(list(product(range(width), repeat=count)))
    used, totals = usage[rows + every].sum(axis=1), scores[np.arange(count), every].sum(axis=1)
    totals[((used > most) | (used < least)).any(axis=1)] = -np.inf
    action, found = knapsack.best_actions(scores[None], rows[None], usage, least[None], most[None])
    assert found[0] == (totals.max() > -np.inf)
    if found[0]:
        own = totals[(every == action).all(axis=1)][0]
        assert own >= totals.max() - 1e-6 * np.abs(scores[scores > -np.inf]).max()


def test_a_hard_knapsack_is_still_feasible():
    rng, rows = np.random.default_rng(0), 3 * np.arange(300)
    usage, most = rng.random((900, 4)), np.full((1, 4), 120.0)
    scores = (usage.sum(axis=1) + 0.1 * rng.random(900)).reshape(1, 300, 3)
    action, found = knapsack.best_actions(scores, rows[None], usage, most - np.inf, most)
    assert found[0] and (usage[rows + action[0]].sum(axis=0) <= 120).all()
    assert scores[0, np.arange(300), action[0]].sum() > 480


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize("rule", ["greedy", "lp-update", "myopic"])
def test_a_rule_has_one_value_however_it_is_found(rule, seed):
    problem, criterion = case(seed)
    policy, mdp = problem.policy(rule, criterion), listed(problem)
    periods = range(getattr(criterion, "periods", 1))
    chosen = [policy([(*state, t) for state in mdp.state_names]).tolist() for t in periods]
    table = np.array([[mdp.action_names.index(tuple(a)) for a in row] for row in chosen])
    truth = mk.evaluate(mdp, table if len(table) > 1 else table[0], criterion, tol=1e-9).value
    assert mk.evaluate(problem, policy, criterion).value == pytest.approx(truth, rel=2e-6, abs=1e-7)
    found = mk.simulate(
        problem, policy, criterion, steps=300, control_variate=seed % 2 == 1, paths=64
    )
    assert abs(found.value - truth) <= 2 * (found.upper - found.value) + 1e-4
    if isinstance(criterion, mk.Horizon):
        from mdpkit.core.settings import Settings
        from mdpkit.coupled.joint.joint_matrix import follow

        assert follow(policy, criterion, Settings(), 10**6).value == pytest.approx(truth)


def test_information_and_repricing_narrow_the_gap(monkeypatch):
    monkeypatch.setattr(information_relaxation, "MOST_PATHS", 128)
    found = mk.bound(EV, method="information", seconds=np.inf)
    assert not found.proved and 8.601976 < found.value < 8.85 and "not proved" in repr(found)
    assert 8.55 < mk.evaluate(EV, "reprice").value <= 8.601977


@pytest.mark.parametrize("seed", range(12))
def test_whittle_indices_are_where_the_best_action_changes(seed):
    rng = np.random.default_rng(seed)
    given, criterion = arm(rng, [3, 7, 110][seed % 3]), [mk.Average(), mk.Discounted(0.9)][seed % 2]
    found, size = mk.whittle_indices(given, criterion), len(given.rewards)
    pairs = (
        np.repeat(np.arange(size), 2),
        np.tile([0, 1], size),
        given.transitions.reshape(-1, size),
    )
    for price in (found[:4, None] + [-1e-6, 1e-6]).ravel():
        mdp = mk.MDP.from_pairs(*pairs, rewards=(given.rewards - [0, price]).ravel())
        assert list(mk.solve(mdp, criterion, tol=1e-11).policy) == list(found > price)


def test_the_two_restless_arms():
    indices = mk.whittle_indices(mk.load("whittle-gap").components[0])
    assert indices == pytest.approx([0.374016, 0.181994, -0.021157], abs=1e-6)
    with pytest.raises(mk.NotIndexable, match="component 0: the arm is not indexable"):
        mk.evaluate("non-indexable", "whittle")
    many = mk.load("whittle-gap:arms=2000")
    brief = {"paths": 8, "steps": 256, "challengers": []}
    gaps = [mk.verify(many, rule, **brief) for rule in ("whittle", "lp-update")]
    assert gaps[0].gap == pytest.approx(0.078, abs=0.008) and gaps[1].gap < 0.02
    assert gaps[0].verdict == "undecided" and gaps[0].evidence == "simulated"


def test_verify_blames_and_reports(tmp_path):
    report = mk.verify(EV, "myopic")
    assert report.verdict == "fail" and report.evidence == "proved"
    assert report.losses.total == pytest.approx(report.loss, rel=1e-4)
    mk.plots.write_report(report, tmp_path / "small.html")
    large = mk.verify("ev-charging:spots=20", "greedy", max_gap=0.5, paths=64, steps=64)
    assert large.best.lower == -np.inf and large.optimum == large.best.upper
    mk.plots.write_report(large, tmp_path / "large.html")


def test_the_pictures():
    line, least = mk.plots.dual_function(mk.load("non-indexable")).axes[0].lines
    assert min(line.get_ydata()) == pytest.approx(least.get_ydata()[0])
    sizes = (mk.load(f"non-indexable:arms={n}") for n in (2, 20))
    few, many = mk.plots.gap_by_size(sizes, seconds=np.inf).axes[0].lines[0].get_ydata()
    assert few > many > 0


@pytest.mark.parametrize("seed", range(6))
def test_problems_and_policies_survive_a_file(seed, tmp_path):
    problem, criterion = case(seed)
    problem.criterion = criterion
    mk.save(problem, tmp_path / "model")
    again = mk.load(tmp_path / "model")
    assert again.criterion == criterion and again.fingerprint == problem.fingerprint
    rules = ["greedy", "myopic", *["reprice"] * (not isinstance(criterion, mk.Average))]
    for policy in (mk.solve(problem).policy, *rules):
        mk.save_policy(problem, policy, tmp_path / "policy")
        value = mk.evaluate(again, tmp_path / "policy").value
        assert value == pytest.approx(mk.evaluate(problem, policy).value, rel=1e-5, abs=1e-6)
    (tmp_path / "cut").write_bytes((tmp_path / "model").read_bytes()[:-90])
    with pytest.raises(mk.ModelError, match="cut off or damaged"):
        mk.load(tmp_path / "cut")


def test_the_environment():
    check_env(mk.environment(EV), skip_render_check=True)
    env, total = mk.environment("ad-matching", copies=3), 0.0
    states, _ = env.reset(seed=0)
    for _ in range(30):  # only the first of the advertisers gets its way
        states, rewards, ended, _, _ = env.step(np.ones((3, 6), int))
        total += rewards
    assert ended.all() and (states[:, :6] == [0, 11, 12, 10, 14, 9]).all()
    assert (total >= 12.6).all() and (total <= 30.9).all()


def test_an_agent_is_judged_as_the_environment_runs_it():
    torch = pytest.importorskip("torch")
    eager = torch.nn.Linear(5, 6)
    with torch.no_grad():
        eager.weight[:], eager.bias[:] = 0, torch.tensor([0.0, 30] * 3)
    first = mk.evaluate(EV, lambda state: [1, state[3] < 2, state[3] < 1]).value
    report = mk.verify(EV, eager, precision=0.01)
    assert report.argmax.value == pytest.approx(first) and report.value == pytest.approx(
        first, rel=0.03
    )


GOOD = {
    "transitions": np.full((2, 2, 2), 0.5),
    "rewards": np.ones((2, 2)),
    "usage": [[0, 1], [0, 1]],
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"transitions": [[[1, 0], [1, 0]], [[0.5, 0.3], [1, 0]]]},
            "state 1, action 0: .* sum to 0.8",
        ),
        ({"transitions": [[[2, -1], [1, 0]]] * 2}, "state 0, action 0: a probability is -1"),
        ({"transitions": np.ones((2, 3, 2)) / 2}, r"transitions has the shape \(2, 3, 2\)"),
        ({"transitions": csr_array(np.eye(2))}, r"not \(4, 2\)"),
        ({"rewards": [[1, np.nan], [1, 1]]}, "state 0, action 1: the reward is nan"),
        ({"rewards": [[1, 1], [-np.inf, -np.inf]]}, "state 1.*every action is unavailable"),
        ({"usage": np.ones((2, 2, 3))}, r"usage has the shape \(2, 2, 3\)"),
        ({"start": [0.5, 0.6]}, "start: probabilities sum to 1.1"),
        ({"start": 2}, "start has the value 2"),
        ({"usage": [[0, 1], [2, 3]]}, "in state 1"),
    ],
)
def test_a_bad_component_is_named(change, message):
    parts = [mk.Component(**GOOD), mk.Component(**GOOD | change, name="pump")]
    with pytest.raises(mk.ModelError, match=rf"component 1 \('pump'\).*{message}"):
        mk.WeaklyCoupled(parts, 1)


def test_other_bad_input():
    odd = mk.Component(**GOOD | {"usage": [[0, 1], [0, 2]]})
    for call, message in [
        (
            lambda: mk.WeaklyCoupled([odd] * 2, 1, True),
            "component 0 in state 1, component 1 in state 1",
        ),
        (lambda: mk.WeaklyCoupled([odd], [[1], [2]]), "budget has the shape"),
        (lambda: mk.WeaklyCoupled([odd], 1, exogenous=[[1, 0], [0.5, 0.2]]), "exogenous, row 1"),
        (lambda: mk.WeaklyCoupled([], 1), "from 1 to"),
        (lambda: EV.relax(-1), "from 0 up"),
        (lambda: mk.evaluate(EV, lambda state: [1, 1, 1]), r"breaks the budget \[[12].0\]"),
        (lambda: mk.evaluate(EV, "gready"), "Did you mean 'greedy'"),
        (lambda: mk.solve("inventory"), r"about 10\^34 states.*`bound`"),
        (lambda: mk.solve("ev-charging:spots=16"), "39,113,685 states.*`bound`"),
        (lambda: mk.load("ev-charging:spots=7").to_mdp(), "the limit is"),
        (lambda: mk.solve("n-queue", mk.Horizon(3)), "not a horizon"),
    ]:
        with pytest.raises(mk.ModelError, match=message):
            call()


def machines(count, **more):
    moves = np.stack([[[0.7, 0.3, 0], [0, 0.6, 0.4], [0, 0, 1]], [[1, 0, 0]] * 3], 1)
    part = mk.Component(moves, [[10, -2], [7, -2], [0, -2]], more.pop("usage", [[0, 1]] * 3), 2)
    return mk.WeaklyCoupled([part] * count, **{"budget": 1, "criterion": mk.Discounted(0.9)} | more)


def test_with_no_horizon_simulation_judges_the_same_policy():
    moves = np.eye(4)[[[3, 2], [2, 1], [1, 0], [0, 0]]]
    parts = [
        mk.Component(moves, [[1, 8], [6, 9], [5, 6], [9, 7]], [[0, 1]] * 4, x) for x in (0, 0, 1)
    ]
    certain = mk.WeaklyCoupled(parts, 1, criterion=mk.Discounted(0.9))
    exact = mk.evaluate(certain, "greedy").value
    assert mk.simulate(certain, "greedy", steps=100).value == pytest.approx(exact, rel=1e-5)
    ahead = mk.solve(shop := machines(3), mk.Horizon(3)).policy
    for criterion in (mk.Discounted(0.9), mk.Average()):
        found = mk.simulate(shop, ahead, criterion, steps=500)
        assert found.value == pytest.approx(mk.evaluate(shop, ahead, criterion).value, rel=0.02)


@pytest.mark.parametrize(
    ("criterion", "truth"), [(mk.Horizon(20), 4.5), (mk.Discounted(0.9), 5 * 0.9**11)]
)
def test_a_function_that_draws_only_late_is_simulated(criterion, truth):
    moves = np.eye(12)[np.minimum(np.arange(1, 13), 11)][:, None].repeat(2, 1)
    line = mk.WeaklyCoupled(
        [mk.Component(moves, np.outer(np.arange(12) == 11, [0, 1]), [[0, 1]] * 12)], 1
    )
    rng = np.random.default_rng(0)
    found = mk.verify(line, lambda s: [s[0] == 11 and rng.random() < 0.5], criterion, steps=64)
    assert found.evidence == "simulated" and found.value == pytest.approx(truth, rel=0.1)


@pytest.mark.parametrize("action", [[0, 0, -1], [0, 0, 2], [0, 0, 0.5], [0, 0]])
def test_bounds_on_q_check_their_actions(action):
    with pytest.raises(mk.ModelError, match="actions: "):
        machines(3).relax(1.5).q([[0, 1, 2]], [action])
    with pytest.raises(mk.ModelError, match="actions: "):
        mk.train(machines(3), "wcql", steps=100).learned.bound((2, 2, 2), action)


def test_usage_by_exogenous_state_needs_no_axis_for_its_one_constraint():
    usage, more = np.array([[[0, 1]] * 3, [[0, 2]] * 3]), {"exogenous": [[0.5, 0.5]] * 2}
    assert machines(2, usage=usage, **more) == machines(2, usage=usage[..., None], **more)
    with pytest.raises(mk.ModelError, match="give a column"):
        machines(2, budget=[2, 1], **more)


def test_a_gain_that_differs_by_joint_state():
    """An arm earns 1 while it is played. At rest in state 1 it earns 3, but it can never return."""
    moves = [[[1, 0], [1, 0]], [[0, 1], [1, 0]]]
    arms = [mk.Component(moves, [[0, 1], [3, 1]], [[0, 1]] * 2, start=x) for x in (0, 1, 1)]
    problem = mk.WeaklyCoupled(arms, [1], criterion=mk.Average())
    best = mk.solve(problem)
    resting = np.array(best.state_names)[:, :3].sum(axis=1)
    assert best.values == pytest.approx(3 * resting + (resting < 3))
    assert best.lower <= 7 <= best.upper
    assert mk.evaluate(problem, best.policy).values == pytest.approx(best.values)
    report = mk.verify(problem, lambda state: [0, 0, 0])
    assert (report.estimate.evidence, report.estimate.value) == ("proved", pytest.approx(6))


@pytest.mark.parametrize("criterion", [mk.Average(), mk.Discounted(0.9999)])
def test_a_slow_problem_takes_few_backups(criterion):
    rng = np.random.default_rng(0)
    moves = 0.9999 * np.eye(3)[:, None] + 0.0001 * rng.dirichlet(np.ones(3), (3, 2))
    arm = mk.Component(moves, rng.random((3, 2)), [[0, 1]] * 3)
    problem = mk.WeaklyCoupled([arm] * 3, [1], criterion=criterion)
    best = mk.solve(problem)
    assert best.iterations < 600
    assert best.values == pytest.approx(mk.solve(problem.to_mdp(), criterion).values, rel=2e-6)
