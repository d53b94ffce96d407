"""Networks at extreme scales and sizes: closed forms, budgets, and data that stay put."""

import math
import pickle

import numpy as np
import pytest
from truth import at_load, inside, network, random_words, single_queue, words

import mdpkit as mk
from mdpkit.core.budget import Budget
from mdpkit.lattice.stencils import lattice_operator
from mdpkit.lattice.stencils.region_shape import Shape
from mdpkit.queueing.bounds.no_wait import no_wait_bound
from mdpkit.queueing.bounds.relaxed_network import RelaxedNetwork


def narrow_around(truth, solution):
    return inside(truth, solution, 1e-12) and solution.upper - solution.lower <= 1e-4 * truth


@pytest.mark.parametrize(
    ("cost", "load", "unit"),
    [
        (1e4, 0.4, 1), (1e12, 0.4, 1), (1e12, 0, 1), (1e12, 1e-12, 1), (2, 0.4, 1e-6),
        (1e4, 0.4, 1e6),
    ],
)  # fmt: skip
def test_two_classes_with_costs_far_apart(cost, load, unit):
    arrivals, rows = [(load * unit, "a"), (0.4 * unit, "b")], [("s", q, unit) for q in "ab"]
    first, both = load / (1 - load), (load + 0.4) / (0.6 - load)  # the c-mu rule is optimal
    solution = mk.solve(network({"a": cost, "b": 1}, arrivals, rows))
    assert narrow_around(cost * first + both - first, solution)


@pytest.mark.parametrize(("arrival", "first", "second"), [(0.6, 1e6, 1), (1e-9, 1, 1)])
def test_a_line_with_rates_far_apart(arrival, first, second):
    rows = [("s", "a", first, "b"), ("t", "b", second)]
    solution = mk.solve(network({"a": 1, "b": 1}, [(arrival, "a")], rows))
    assert narrow_around(sum(arrival / (rate - arrival) for rate in (first, second)), solution)


def test_a_rare_dear_class_adds_no_slack_under_a_discount():
    rows = [("s", "a", 1), ("t", "b", 1)]
    net = network({"a": 1e12, "b": 1}, [(1e-12, "a"), (0.4, "b")], rows)
    rate, truth = -math.log(0.9), 0.0
    for cost, load in ((1e12, 1e-12), (1, 0.4)):
        # From empty, each discounted queue is geometric with this ratio.
        total = 1 + load + rate
        ratio = 2 * load / (total + math.sqrt(total**2 - 4 * load))
        truth += cost * ratio / (1 - ratio) / rate
    assert narrow_around(truth, mk.solve(net, mk.Discounted(0.9)))


def test_a_cheap_class_that_feeds_a_dear_one_gets_a_long_limit():
    rows = [("s", "a", 1, "b"), ("t", "b", 1)]
    net = network({"a": 1, "b": 100}, [(0.6, "a")], rows)
    solution = mk.solve(net)
    assert inside(mk.solve(net, cap=[400, 12]).value, solution, 1e-6)
    assert solution.cap.each[0] > 3 * solution.cap.each[1] and solution.states < 5000


@pytest.mark.parametrize("criterion", [mk.Average(), mk.Discounted(0.9)])
def test_a_network_that_costs_nothing(criterion):
    rows = [("s", "dear", 1), ("s", "free", 1)]
    routed = network({"dear": 5, "free": 0}, [(3, ["dear", "free"])], rows)
    for net in (network({"q": 0}, [(0.5, "q")], [("s", "q", 1)]), single_queue(0), routed):
        solution = mk.solve(net, criterion)
        assert solution.lower == solution.value == solution.upper == 0
    assert routed.describe(solution.policy([0, 70]))["arrival 1"] == "free"


def test_a_policy_keeps_an_unreached_class_empty():
    rows = [("s", "a", 1), ("t", "free", 1, "b"), ("u", "b", 1)]
    net = network({"a": 1, "free": 0, "b": 1}, [(0.5, "a"), (0.5, "free")], rows)
    solution = mk.solve(net)
    assert narrow_around(1, solution)
    for state in ([1, 5, 0], [10**6, 5, 0]):
        assert net.describe(solution.policy(state)) == {"s": "a", "t": "idle", "u": "idle"}
    assert net.describe(solution.policy([0, 0, 3]))["u"] == "b"


def one_server(count, cost=lambda j: 1, **extras):
    costs = {f"q{j}": cost(j) for j in range(count)}
    arrivals, rows = [(0.8 / count, name) for name in costs], [("s", name, 1) for name in costs]
    return network(costs, arrivals, rows, **dict.fromkeys(list(costs)[1:], extras))


def test_the_first_shape_is_small_for_any_classes():
    for net in (one_server(2000, capacity=2), one_server(2000, lambda j: 10.0 ** (j % 40))):
        assert Shape.first(net.events).region().size <= 2001


def test_hundreds_of_classes_get_a_bracket_with_no_time_at_all():
    with pytest.raises(mk.NotConverged) as caught:
        mk.solve(one_server(500), seconds=1e-9)
    assert 0.79 < caught.value.lower < 4 < caught.value.upper < math.inf


def test_a_first_backup_that_is_stopped_leaves_a_bracket(monkeypatch):
    monkeypatch.setattr(lattice_operator, "STINT_STEPS", 1)
    with pytest.raises(mk.NotConverged) as caught:
        mk.solve(single_queue(0.5), cap=500, seconds=1e-9)
    assert caught.value.lower == 0 and caught.value.upper == pytest.approx(500)


@pytest.mark.parametrize("servers", [30, 560])
def test_a_bound_too_large_for_its_program_counts_the_jobs_in_service(servers):
    found = mk.bound(f"extended-six-class:servers={servers}", gigabytes=1)
    assert found.proved and found.value == pytest.approx(0.9 * servers)


@pytest.mark.parametrize("seed", range(8))
def test_the_no_wait_bound_is_the_optimum_in_light_traffic(seed):
    net = mk.Network(**at_load(random_words(np.random.default_rng(seed)), 1e-4))
    relaxed, optimum = RelaxedNetwork.of(net.events), mk.solve(net).upper
    assert (
        0.99 * optimum < no_wait_bound(relaxed.events, Budget())[0] * relaxed.cost_unit <= optimum
    )


@pytest.mark.parametrize("net", [single_queue(0.9), single_queue(0.9, capacity=400)])
def test_a_bound_reports_and_survives_an_interrupt(net):
    seen = []

    def press(progress):
        seen.append(progress.lower)
        if progress.lower > 1:
            raise KeyboardInterrupt

    with pytest.raises(mk.Interrupted) as caught:
        mk.bound(net, progress=press, seconds=1e6)
    assert seen == sorted(seen) and 1 < caught.value.result.value == seen[-1] <= 9


def test_truncate_keeps_to_its_budget():
    with pytest.raises(mk.ModelError, match=r"0\.001 GB"):
        single_queue(0.5).truncate(10**6, gigabytes=0.001)
    with pytest.raises(mk.NotConverged, match="not built"):
        single_queue(0.5).truncate(10, seconds=1e-9)


def test_a_network_cannot_be_edited():
    given = words({"q": 1}, [(0.5, {"q": 1.0})], [("s", "q", 1)])
    net = mk.Network(**given)
    given["classes"]["q"]["holding_cost"] = 7
    given["arrivals"][0]["to"]["q"] = 0.1
    net.loads["s"] = 2.0
    assert net == single_queue(0.5) and net.loads == {"s": 0.5}
    assert net.declared.arrivals[0].to == {"q": 1.0}
    for copy in (net, pickle.loads(pickle.dumps(net)), pickle.loads(pickle.dumps(net, 2))):
        arrays = [column for column in copy.events if isinstance(column, np.ndarray)]
        assert arrays and not any(array.flags.writeable for array in arrays)


def test_the_fingerprint_is_that_of_saved_files():
    assert mk.load("n-queue").fingerprint.startswith("65f230152bbaf4e31499fbae")


def test_mistyped_keywords_get_the_near_miss():
    calls = {
        "classes": lambda: mk.Network(clases={}),
        "total": lambda: mk.Cap(totl=3),
        "cap": lambda: single_queue(0.5).truncate(caps=3),
    }
    for word, call in calls.items():
        with pytest.raises(mk.ModelError, match=f"Did you mean '{word}'"):
            call()
