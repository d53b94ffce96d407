"""The uncapped search: why it stops, and a case that needs each of its strategies."""

import math

import numpy as np
import pytest
from mode_truth import STICKY_MERGE
from truth import inside, network, single_queue

import mdpkit as mk
from mdpkit.core.budget import Budget
from mdpkit.core.settings import Settings
from mdpkit.exact.bellman.outcome import Stop
from mdpkit.queueing.solve import drift, uncapped
from mdpkit.queueing.solve.region_planner import RegionPlanner, SolvedRound
from mdpkit.queueing.solve.search_stop import SearchStop
from mdpkit.queueing.solve.uncapped import UncappedSearch

NO_UPPER_PROOF = mk.Network(**STICKY_MERGE)
CHOKED_LINE = network(
    {"a": 1, "b": 1}, [(0.6, "a")], [("s", "a", 1, "b"), ("t", "b", 1)], b={"capacity": 1}
)
LARGE_BUFFERS = network(
    dict.fromkeys("abc", 1),
    [(0.3, name) for name in "abc"],
    [(f"s{name}", name, 1) for name in "abc"],
    **{name: {"capacity": 200} for name in "abc"},
)


def search_of(net, gigabytes=None, **settings):
    """The budget is made here, since its clock starts at once."""
    budget = Budget(gigabytes=gigabytes)
    return UncappedSearch(net.events, mk.Average(), Settings(budget=budget, **settings))


@pytest.mark.parametrize(
    ("net", "settings", "stop"),
    [
        (single_queue(0.5), {}, Stop.CONVERGED),
        (mk.load("n-queue"), {"max_iterations": 1}, Stop.ITERATIONS),
        (mk.load("criss-cross-bh"), {"gigabytes": 0.01}, SearchStop.NEXT_TOO_LARGE),
        (NO_UPPER_PROOF, {}, SearchStop.SETTLED_BELOW),
        (NO_UPPER_PROOF, {"max_iterations": 1}, SearchStop.NO_UPPER_PROOF),
        (CHOKED_LINE, {}, SearchStop.KEEPS_GROWING),
        (LARGE_BUFFERS, {}, SearchStop.UPPER_PROOF_TOO_LARGE),
    ],
)
def test_the_search_says_why_it_stopped(net, settings, stop):
    assert search_of(net, **settings).run() is stop


def test_a_round_that_took_longer_than_the_time_left_is_the_last():
    planner = RegionPlanner(mk.load("n-queue").events, None, Budget(seconds=1e6))
    planner.shape = planner.shape.grown(50_000)
    slow = SolvedRound(50_000, math.inf, 1.0, lower_seconds=1e7)
    assert planner.advance([slow], 0.0) is SearchStop.NEXT_TOO_SLOW
    assert planner.advance([slow._replace(lower_seconds=1.0)], 0.0) is None
    assert planner.shape.region().size > 100_000


def test_the_first_upper_model_is_no_guide_to_how_fast_the_bracket_closes():
    planner = RegionPlanner(mk.load("rybko-stolyar").events, None, Budget())
    before = SolvedRound(9_000_000, 300.0, 27.0, 25.0)
    now = SolvedRound(56_000_000, 5.0, 30.0, 150.0, upper_states=56_000_000, rise=10.0)
    assert planner._forecast_growth([before, now]) == 6
    assert planner._forecast_growth([before._replace(upper_states=1), now]) < 3


def test_the_upper_model_gets_the_states_that_it_has_time_for():
    planner = RegionPlanner(mk.load("n-queue").events, None, Budget(seconds=1e6))
    planner.shape = planner.shape.grown(400_000)
    last = SolvedRound(50_000, 9.0, 1.0, 1.0, upper_seconds=1.0, upper_states=50_000)
    assert planner.upper_states([last], 1.0) == planner.shape.region().size
    fewer = planner.upper_states([last._replace(upper_seconds=2e5)], 1.0)
    assert 100_000 < planner.region_of(fewer).size <= fewer < 200_000
    assert planner.upper_states([last._replace(upper_seconds=1e6)], 1.0) == 0


@pytest.mark.parametrize("rate", [0.0, 0.02])
def test_the_two_models_may_have_regions_of_different_sizes(monkeypatch, tmp_path, rate):
    net = network({"a": 2, "b": 1}, [(0.3, "a"), (0.4, "b")], [("s", q, 1) for q in "ab"])
    criterion = mk.Discounted(math.exp(-rate)) if rate else mk.Average()
    truth = mk.solve(net, criterion, cap=90).value if rate else 3 / 7 + 7 / 3
    half = lambda planner, *_: planner.shape.region().size // 2  # noqa: E731
    monkeypatch.setattr(RegionPlanner, "upper_states", half)
    for _ in range(2):  # the second resumes
        best = mk.solve(net, criterion, checkpoint=tmp_path / "search")
        assert inside(truth, best) and best.states < best.stats.history[-1].states


def test_an_earlier_upper_model_is_refined_where_that_closes_the_bracket(monkeypatch):
    monkeypatch.setattr(UncappedSearch, "_model_tolerance", lambda *_: 1e-9)
    search = search_of(mk.load("n-queue"), tol=1e-6)
    assert search.run() is Stop.CONVERGED
    above = search.bracket.above
    assert not search._needs_only_refining(above)
    rough = search._solve(above.operator, Settings(tol=0.5), 1.01 * above.run.certificate.h)
    assert not search._needs_only_refining(above._replace(run=rough, bound=math.inf))
    assert search._needs_only_refining(above._replace(run=rough, bound=rough.certificate.upper))


def test_large_finite_buffers_get_their_lower_bound_from_a_small_region():
    search = search_of(LARGE_BUFFERS)
    search.run()
    assert 9 / 7 * (1 - 1e-4) < search.bracket.lower <= 9 / 7
    assert search.rounds[-1].states < 100_000


def test_costs_far_apart_need_rescaling(monkeypatch):
    net = network({"a": 1e12, "b": 1}, [(1e-12, "a"), (0.4, "b")], [("s", q, 1) for q in "ab"])
    solution = mk.solve(net)
    assert inside(1 + 2 / 3, solution, 1e-9) and "rescaling" in solution.stats.route
    monkeypatch.setattr(uncapped, "rescaled", lambda run, *_, **__: run)
    assert search_of(net).run() is Stop.ROUNDING


def test_rounding_in_a_small_upper_model_does_not_end_the_search():
    search = search_of(mk.load("n-queue"), tol=1e-11, gigabytes=0.015)
    search.run()
    assert search.bracket.width < 1e-8


def test_the_local_search_finds_shorter_backlogs_where_servers_are_flexible(monkeypatch):
    events = mk.load("n-queue").events
    weights = np.array([1.0, 10.0])
    searched = drift.best_drift(events, weights).backlog @ weights
    monkeypatch.setattr(drift, "MOST_SEARCHED_OPTIONS", 0)
    assert searched < drift.best_drift(events, weights).backlog @ weights


def test_regions_give_way_to_an_approximate_lp_that_they_cannot_beat():
    search = search_of(mk.load("extended-six-class:servers=4"), gigabytes=0.3)
    assert search.run() is SearchStop.OUTRUN
    assert search.bracket.lower == search.bracket.by_programs > search.rounds[-1].dropping_bound
    assert search.rounds[-1].states < 100_000 and not search.bracket.solution().stats.rising
