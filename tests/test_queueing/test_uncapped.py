"""The uncapped network: the truth lies inside the bracket, and the proofs' inequalities hold."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mode_truth import STICKY_MERGE
from truth import at_load, inside, network, options_in, random_words, single_queue

import mdpkit as mk
from mdpkit.core.settings import Settings
from mdpkit.exact.bellman.certificate import Start
from mdpkit.exact.iteration import iterate
from mdpkit.lattice.stencils.lattice_operator import LatticeOperator
from mdpkit.queueing.solve import boundary_cost

seeds = st.integers(0, 10**6)


def best_effort(*args, **options):
    try:
        return mk.solve(*args, **options)
    except mk.NotConverged as error:
        return error.result


@pytest.mark.parametrize("load", [0.01, 0.5, 0.95, 0.999])
def test_a_single_queue(load):
    solution = mk.solve(single_queue(load))
    assert inside(load / (1 - load), solution, 1e-13)
    assert solution.upper - solution.lower <= 1e-4 * solution.lower


@pytest.mark.parametrize("servers", [2, 5])
def test_a_pool_of_servers(servers):
    offered = 0.8 * servers
    weights = np.cumprod([1, *(offered / min(n, servers) for n in range(1, 400))])
    mean = np.average(range(400), weights=weights)
    assert inside(mean, mk.solve(single_queue(offered, servers=servers)), 1e-13)


def test_a_jackson_network_with_feedback():
    activities = [("s", "a", 2, {"b": 0.5}), ("t", "b", 1, {"a": 0.4, "b": 0.2})]
    flow = np.linalg.solve([[1, -0.4], [-0.5, 0.8]], [1, 0])
    solution = mk.solve(network({"a": 1, "b": 1}, [(1, "a")], activities))
    assert inside((flow / ([2, 1] - flow)).sum(), solution, 1e-13)


def test_light_classes_get_short_limits():
    loads, names = np.array([0.9, 0.1, 0.05]), "abc"
    arrivals, activities = zip(loads, names, strict=True), [(n, n, 1) for n in names]
    solution = mk.solve(network(dict.fromkeys(names, 1), arrivals, activities))
    assert inside((loads / (1 - loads)).sum(), solution, 1e-13)
    assert 3 * max(solution.cap.each[1:]) < solution.cap.total


@pytest.mark.parametrize(
    ("name", "optimum"),
    [
        ("series-fast-first", 9.307468),
        ("series-slow-first", 7.989926),
        ("arrival-routing", 5.542820),
        ("n-queue", 11.321767),
        ("n-queue-heavy", 46.16497),
        ("criss-cross-il", 0.670623),
        ("criss-cross-bl", 0.843212),
        ("criss-cross-im", 2.083550),
        ("criss-cross-bm", 2.828829),
    ],
)
def test_reference_optima(name, optimum):
    solution = mk.solve(name)
    assert solution.lower - 1e-6 <= optimum <= solution.upper + 1e-6
    assert solution.upper - solution.lower <= 1e-4 * optimum


@pytest.mark.parametrize("load", [0.5, 1.0, 2.0])
@pytest.mark.parametrize("discount", [0.5, 0.95])
def test_a_discounted_queue_at_any_load(load, discount):
    rate = -math.log(discount)
    # From empty, the discounted queue is geometric, with the ratio that solves this quadratic.
    ratio = np.roots([1, -(1 + load + rate), load]).min()
    solution = mk.solve(single_queue(load), mk.Discounted(discount))
    assert inside(ratio / (1 - ratio) / rate, solution, 1e-12)
    far = mk.solve(single_queue(load), mk.Discounted(discount), cap=3000, tol=1e-10)
    truth = far.values[: solution.states]
    assert (solution.lower_values <= truth * (1 + 1e-9)).all()
    assert (truth <= solution.upper_values * (1 + 1e-9)).all()


@pytest.mark.thorough
@settings(max_examples=20)
@given(seed=seeds, discount=st.sampled_from([None, None, 0.9]), finite=st.booleans())
def test_every_lower_bound_is_below_every_upper_bound(seed, discount, finite):
    rng = np.random.default_rng(seed)
    net = mk.Network(**at_load(random_words(rng, finite), rng.uniform(0.3, 0.6)))
    criterion = mk.Discounted(discount) if discount else mk.Average()
    solution = best_effort(net, criterion, gigabytes=0.05)
    capped = mk.solve(net, criterion, cap=mk.Cap(total=60), tol=1e-8)
    assert capped.lower <= min(step.upper for step in solution.history) * (1 + 1e-12)
    # At these loads, so large a cap loses less than this.
    assert max(step.lower for step in solution.history) <= capped.upper * (1 + 1e-4)
    own = mk.evaluate(net, solution.policy, criterion, cap=mk.Cap(total=60))
    assert own.lower <= solution.upper * (1 + 1e-6)


@pytest.mark.parametrize("seed", range(16))
def test_the_upper_bounds_inequality_holds_inside_at_and_far_beyond_the_boundary(seed):
    rng, discount_rate = np.random.default_rng(seed), [0.0, 0.0, 0.02, 0.5][seed % 4]
    words = random_words(rng, finite=seed >= 8)
    # The average cost's proof covers finite buffers that no unlimited queue drains through.
    finite = {name for name, job in words["classes"].items() if "capacity" in job}
    for activity in words["activities"]:
        to = activity["to"]
        if not discount_rate and activity["class"] not in finite and finite & {*to, str(to)}:
            activity["to"] = None
    words["classes"]["spare"] = {"holding_cost": 1}  # so that some queue is unlimited
    words["activities"].append({"server": "s0", "class": "spare", "rate": 3.0})
    words = at_load(words, rng.uniform(0.3, 0.5))
    net, total, charge = mk.Network(**words), 4, None
    events = net.events
    while charge is None:
        total += 4
        assert total <= 64, "no boundary cost was found"
        region = net.region(mk.Cap(total=total, weights=~events.finite * 1))
        level = mk.solve(net, cap=mk.Cap(total=8)).lower
        charge = boundary_cost.boundary_cost_for(events, region, discount_rate, level)
    operator = LatticeOperator(events, region, discount_rate, charge.boundary)
    found = iterate(operator, Settings(), Start()).certificate
    outside = charge.ceiling + operator.clock * boundary_cost.overshoot(
        events, region, charge.boundary, found.h
    )
    ceiling = max(found.upper * (discount_rate or 1), outside)

    def value(state):
        number = region.locate(np.array([state]))[0]
        return found.h[number] if number >= 0 else charge.boundary.cost(np.array([state]))[0]

    for scale in (total // 2, total, 2 * total, 10_000):
        shape = (15, events.coordinates)
        states = rng.integers(0, scale + 2, shape) // rng.choice([1, scale // 2, 10**6], shape)
        for state in map(tuple, np.minimum(states, events.capacity)):
            here, options = value(state), options_in(words, state)
            best = min(c + sum(r * (value(y) - here) for r, y in moves) for c, moves in options)
            assert best - discount_rate * here <= ceiling + 1e-9 * abs(here)


def test_a_class_that_costs_nothing_is_never_served():
    activities = [("s", "a", 1.5, "b"), ("t", "b", 0.5)]
    parked = mk.solve(network({"a": 0, "b": 2}, [(1, "a")], activities))
    assert parked.lower <= 0 <= parked.upper < 1e-9
    assert parked.policy([7, 0])[0] == 0
    # The second server is overloaded, but its queue is free.
    spilled = mk.solve(network({"a": 1, "b": 0}, [(1, "a")], activities))
    assert inside(2, spilled, 1e-13) and spilled.policy([1, 10**6])[0] == 1


def test_a_finite_buffer_that_sheds_the_excess_is_solved():
    activities = [("s", "a", 1, "b"), ("t", "b", 2)]
    net = network({"a": 1, "b": 1}, [(3, "a")], activities, a={"capacity": 4, "loss_cost": 2})
    assert inside(mk.solve(net, cap=80, tol=1e-10).value, mk.solve(net), 1e-9)


def test_a_queue_that_drains_through_a_finite_buffer_has_both_bounds():
    activities = [("s", "a", 2, "b"), ("t", "b", 2)]
    net = network({"a": 1, "b": 1}, [(1, "a")], activities, b={"capacity": 3})
    solution = mk.solve(net)
    assert solution.evidence == "proved"
    assert inside(mk.solve(net, cap=400, tol=1e-10).value, solution, 1e-9)


def test_a_network_with_no_upper_proof_gets_its_lower_bound_and_says_so():
    net = mk.Network(**STICKY_MERGE)
    solution = mk.solve(net)
    assert (solution.upper, solution.evidence) == (math.inf, "capped")
    assert "from below only" in solution.scope and "(capped)" in repr(solution)
    assert solution.lower == solution.value == solution.values[0]
    assert solution.lower == pytest.approx(mk.solve(net, cap=20).value, rel=1e-4)
    with pytest.raises(mk.NotConverged, match="only the lower bound is proved"):
        mk.solve(net, max_iterations=1)
    best = mk.verify(net, solution.policy, seconds=3).best
    assert best.upper == math.inf and not best.converged


@pytest.mark.parametrize("rate", [2.0, 3.0])
def test_overload_is_refused_by_server(rate):
    net = network({"a": 1, "b": 1}, [(rate, "a")], [("s", "a", 9, "b"), ("t", "b", 2)])
    for verb in (mk.solve, mk.bound):
        with pytest.raises(mk.ModelError, match=f"server 't' has load {rate / 2:g} "):
            verb(net)


@pytest.mark.parametrize("budget", [{"seconds": 1e-9}, {"gigabytes": 0.02}, {"max_iterations": 2}])
def test_a_spent_budget_carries_the_bracket_and_a_policy_that_meets_it(budget):
    with pytest.raises(mk.NotConverged) as caught:
        mk.solve("criss-cross-bh", **budget)
    error = caught.value
    assert error.lower < 15.09502 and 15.09517 < error.upper < 60
    assert mk.evaluate("criss-cross-bh", error.policy, cap=mk.Cap(total=70)).lower <= error.upper


def test_many_classes_fall_back_on_the_quadratic_bound():
    net = mk.load("extended-six-class:servers=3")
    solution = best_effort(net, gigabytes=0.01)
    assert mk.bound(net, method="quadratic").value <= solution.lower * (1 + 1e-9)
    assert solution.lower < 21.27 < solution.upper < math.inf  # a published policy's cost


def test_an_interrupt_carries_the_bracket():
    def press(progress):
        if progress.states > 3000:
            raise KeyboardInterrupt

    with pytest.raises(mk.Interrupted) as caught:
        mk.solve("criss-cross-bh", progress=press)
    assert 5 < caught.value.lower < 15.095 < caught.value.upper
