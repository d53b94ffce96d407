"""The verifier: values against closed forms, verdicts, instability, and where a policy loses."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from truth import (
    as_mdp,
    at_load,
    exact_optimum,
    exact_values,
    inside,
    network,
    random_table,
    random_words,
    single_queue,
)

import mdpkit as mk
from mdpkit.core.budget import Budget
from mdpkit.queueing.assessment.probes import ProbeOutcome
from mdpkit.queueing.assessment.stability import check_stability
from mdpkit.queueing.policies.named_rules import NAMES, WITH_ARGUMENT

seeds = st.integers(0, 10**6)
PLAIN_RULES = [name for name in NAMES if name not in (*WITH_ARGUMENT, "exhaustive")]
TWO = network({"a": 1, "b": 3}, [(0.6, "a"), (0.3, "b")], [("s", "a", 2), ("s", "b", 1)])
WORK = (0.6 / 4 + 0.3 / 1) / (1 - 0.6)  # its mean unfinished work under any rule that never idles
B_FIRST, A_FIRST = 3 * 3 / 7 + 2 * (WORK - 3 / 7), 3 / 7 + 3 * (WORK - 3 / 14)
SWING = mk.MDP.from_pairs([0, 0, 1], [0, 1, 0], [[1, 0], [0, 1], [1, 0]], rewards=[0, 0, 7])


def test_priorities_against_their_closed_forms():
    good, bad = mk.verify(TWO, "c-mu"), mk.verify(TWO, "priority:a,b")
    assert (good.verdict, good.evidence, good.losses.worst) == ("pass", "capped", ())
    assert inside(B_FIRST, good.estimate) and inside(A_FIRST, bad.estimate)
    assert bad.verdict == "fail" and bad.gap_range[0] <= A_FIRST / B_FIRST - 1 <= bad.gap_range[1]
    assert bad.losses.worst[0][:3] == ("a=1, b=1", "s: a", "s: b")
    assert bad.losses.by_state.sum() == pytest.approx(A_FIRST - B_FIRST, rel=0.01)
    assert bad.losses.total == pytest.approx(bad.loss, rel=0.01)
    assert A_FIRST <= bad.proved_cost <= 1.01 * A_FIRST


def test_never_idling_in_series_costs_exactly_10():
    report = mk.verify("series-fast-first", "max-weight", max_gap=0.08)
    assert inside(10, report.estimate) and report.verdict == "pass"
    assert "s1: idle" in report.losses.worst[0].best


def test_a_gap_inside_the_range_is_undecided():
    report = mk.verify(TWO, "priority:a,b", max_gap=A_FIRST / B_FIRST - 1)
    assert (report.verdict, report.time_could_help) == ("undecided", False)
    assert dict(report.facts())["more time"] == "would not help"


@pytest.mark.parametrize("discount", [None, 0.9])
def test_the_solvers_own_policy_passes(discount, tmp_path):
    criterion = mk.Discounted(discount) if discount else mk.Average()
    best = mk.solve("n-queue", criterion)
    mk.save_policy("n-queue", best.policy, tmp_path / "p")
    report = mk.verify("n-queue", str(tmp_path / "p"), criterion, max_gap=1e-3, optimum=best)
    assert report.verdict == "pass" and inside(report.value, best, 2e-6)


def test_an_optimum_of_another_problem_is_refused():
    for other in (
        mk.solve("n-queue", cap=5),
        mk.solve("n-queue"),
        mk.solve(TWO, mk.Discounted(0.5)),
    ):
        with pytest.raises(mk.ModelError, match="optimum:"):
            mk.verify(TWO, "c-mu", optimum=other)


def test_the_rybko_stolyar_priorities_are_unstable():
    policy = "priority:q2,q4,q1,q3"
    assert mk.evaluate("rybko-stolyar-light", policy, cap=8).value < 20  # the flattery
    report = mk.verify("rybko-stolyar-light", policy)
    assert (report.verdict, report.value, report.gap) == ("unstable", math.inf, math.inf)
    assert "grows in proportion to time" in report.estimate.basis


def test_a_policy_that_fails_only_in_states_that_are_hardly_ever_seen_is_unstable():
    assert mk.evaluate(single_queue(0.5), lambda x: int(0 < x[0] < 80)).unstable


def test_never_helping_an_overloaded_server_is_unstable():
    activities = [("s", "a", 0.5), ("t", "a", 2), ("t", "b", 1)]
    net = network({"a": 1, "b": 1}, [(1, "a"), (0.3, "b")], activities)
    assert mk.evaluate(net, lambda x: [int(x[0] > 0), 2 * int(x[1] > 0)]).unstable


@pytest.mark.parametrize("load", [0.95, 0.99, 0.998])
def test_heavy_traffic_is_not_accused(load):
    assert inside(load / (1 - load), mk.evaluate(single_queue(load), "c-mu"))


def test_a_policy_that_keeps_a_large_stock_is_not_accused():
    assert inside(301, mk.evaluate(single_queue(0.5), lambda x: int(x[0] > 300)))


def test_long_climbs_behind_slow_jobs_are_not_accused():
    net = network({"a": 1, "b": 1}, [(0.0005, "a"), (0.3, "b")], [("s", "a", 0.001), ("s", "b", 1)])
    found = check_stability(net._chains("priority:a,b", mk.Average()), 0, Budget())
    assert found.near.outcome is ProbeOutcome.BACK and not (found.growth or found.unfinished)


@pytest.mark.parametrize(
    ("rule", "state", "server"),
    [
        ("priority:q3,q1", (5, 0, 1), "q3"),
        ("Last-Buffer-First", (5, 0, 1), "q3"),
        ("longest-queue", (5, 9, 4), "q1"),
        ("MaxWeight", (3, 9, 4), "q3"),
        ("max-pressure", (5, 4, 2), "q3"),
        ("max-pressure", (5, 6, 0), "idle"),
        ("threshold:q1=4", (3, 0, 9), "q3"),
        ("threshold:q1=4", (4, 0, 9), "q1"),
        ("c-mu", (0, 3, 0), "idle"),
    ],
)
def test_rules_choose_as_their_names_say(rule, state, server):
    net = mk.load("criss-cross-bm")
    assert net.describe(net.policy(rule)(state))["s1"] == server


def test_random_rules_and_routing():
    net, state = mk.load("criss-cross-bm"), np.array([[3, 0, 1]])
    assert net.policy("proportional").effort(state)[0] == pytest.approx([0, 0.75, 0.25, 1, 0])
    assert net.policy("random").effort(state)[0] == pytest.approx([0, 0.5, 0.5, 1, 0])
    assert inside(3 * 1 / 0.3, mk.evaluate("arrival-routing", "random"))  # two M/M/1 queues
    assert mk.load("arrival-routing").policy("jsq")([[4, 2], [1, 2]])[:, 2].tolist() == [1, 0]


@given(seed=seeds, rule=st.sampled_from(PLAIN_RULES))
def test_a_rules_samples_probabilities_and_effort_agree_and_are_feasible(seed, rule):
    rng = np.random.default_rng(seed)
    net = mk.Network(**random_words(rng, finite=True))
    policy, events = net.policy(rule), net.events
    states = np.tile(np.minimum(rng.integers(0, 3, events.coordinates), events.capacity), (3000, 1))
    actions = policy.act(states, rng)
    needs = events.needs[actions + events.first[:-1]]
    assert ((needs[:, :, None] == np.arange(events.coordinates)).sum(axis=1) <= states).all()
    seen = np.bincount((actions + events.first[:-1]).ravel(), minlength=events.options) / 3000
    assert seen == pytest.approx(policy.effort(states[:1])[0], abs=0.05)
    share = (actions == actions[0]).all(axis=1).mean()
    assert policy.probability(states[:1], actions[:1])[0] == pytest.approx(share, abs=0.05)


@pytest.mark.thorough
@settings(max_examples=12)
@given(seed=seeds, rule=st.sampled_from(["max-pressure", "random", "proportional"]))
def test_simulation_agrees_with_exact_evaluation(seed, rule):
    net = mk.Network(**at_load(random_words(np.random.default_rng(seed), finite=True), 0.3))
    exact, further = (mk.evaluate(net, rule, cap=mk.Cap(total=total)).value for total in (30, 36))
    assume(further - exact <= 1e-3 * exact)  # or the rule is too near instability for a known cost
    found = mk.simulate(net, rule, steps=4096, paths=128, seed=seed, control_variate=seed % 2)
    assert abs(found.value - exact) <= 2.5 * (found.upper - found.value) + 2e-3 * exact


@pytest.mark.thorough
def test_beyond_exact_size_the_gap_is_a_range():
    model = "extended-six-class:servers=3,load=0.5"
    with pytest.raises(mk.NotConverged) as rough:
        mk.solve(model, gigabytes=0.01)
    known = {"optimum": rough.value.result, "challengers": []}
    report = mk.verify(model, "last-buffer-first", steps=2**14, gigabytes=0.01, **known)
    assert report.evidence == "simulated" and report.verdict == "undecided"
    assert report.gap_range[0] < report.gap < report.gap_range[1]


def test_compare():
    table = mk.compare(TWO, {"good": "c-mu", "bad": "priority:a,b", "idle": lambda x: 0})
    assert [report.verdict for report in table.reports.values()] == ["pass", "fail", "unstable"]
    change, half = table.differences["bad"]
    assert abs(change - (A_FIRST - B_FIRST)) <= half and "unstable" in repr(table)


@pytest.mark.parametrize("discount", [None, 0.9])
@given(seed=seeds, maximize=st.booleans())
def test_the_parts_add_up_to_the_exact_loss(discount, seed, maximize):
    rng = np.random.default_rng(seed)
    table = random_table(rng)
    policy = [rng.integers(len(own)) for own in table]
    own = exact_values([choices[a] for choices, a in zip(table, policy, strict=True)], discount)[0]
    loss = abs(own - exact_optimum(table, discount, max if maximize else min)[0])
    criterion = mk.Discounted(discount) if discount else mk.Average()
    report = mk.verify(as_mdp(table, "rewards" if maximize else "costs"), policy, criterion)
    assert Fraction(report.estimate.lower) <= own <= Fraction(report.estimate.upper)
    assert report.losses.by_state.sum() == pytest.approx(float(loss), abs=1e-6)
    assert bool(report.losses.worst) == (loss > 0)
    optimum = abs(exact_optimum(table, discount, max if maximize else min)[0])
    assert report.verdict == ("fail" if loss > Fraction(1, 100) * (optimum or 1) else "pass")


def test_the_sampled_and_the_argmax_policy_are_both_reported():
    report = mk.verify(SWING, [[0.6, 0.4], [1, 0]])
    assert (report.value, report.argmax.value, report.optimum) == pytest.approx(
        (2, 0, 3.5), abs=1e-5
    )
    assert (report.verdict, report.evidence) == ("fail", "proved")
    assert report.gap == pytest.approx(1.5 / 3.5, rel=1e-5)
    assert report.losses.worst[0][:3] == ("0", "0 60%, 1 40%", "1")


def test_a_policy_with_several_recurrent_classes():
    matrix = [
        [0, 0.25, 0.75, 0],
        [0, 1, 0, 0],
        [1, 0, 0, 0],
        [0, 0, 0, 1],
        [0, 0, 1, 0],
        [1, 0, 0, 0],
    ]
    mdp = mk.MDP.from_pairs(
        [0, 1, 1, 2, 3, 3], [0, 0, 1, 0, 0, 1], matrix, costs=[9, 8, 0, 1, 3, 5]
    )
    report = mk.verify(mdp, [0, 0, 0, 0])
    assert inside(0.25 * 8 + 0.75 * 2, report.estimate) and report.verdict == "fail"
    assert report.estimate.upper - report.estimate.lower < 1e-5
    assert report.losses.by_state.sum() == pytest.approx(1.5)


@pytest.mark.parametrize(
    "policy",
    [
        mk.QTable([[0, 1], [2, 99]]),
        mk.QTable([[1, 0], [2, -99]], maximize=False),
        lambda state: 1 - state,
        lambda state: [state, 1 - state],
        lambda state: {1 - state: 1.0},
        {0: 1, 1: 0},
    ],
)
def test_other_forms_of_a_table(policy):
    assert mk.testing.assert_near_optimal(SWING, policy).value == pytest.approx(3.5)


def test_the_assertion_helper_fails_with_the_findings():
    with pytest.raises(AssertionError, match=r"(?s)fail, on capped.*a=1, b=1"):
        mk.testing.assert_near_optimal(TWO, "priority:a,b")


@pytest.mark.parametrize(
    ("model", "policy", "message"),
    [
        (SWING, mk.QTable([[0, np.nan], [0, 0]]), "state 0 it has a NaN"),
        (SWING, mk.QTable([0, 1]), "shape"),
        (SWING, lambda state: 1, "state 1, action 1 is not available"),
        (SWING, lambda state: "left", "state 0 it gave 'left'"),
        (SWING, "c-mu", "rules are for networks"),
        (TWO, "max-presure", "Did you mean 'max-pressure'"),
        (TWO, "priority:a,c", "class 'c' is unknown"),
        (TWO, "priority:a,a", "listed twice"),
        (TWO, "priority", "priority:a,b"),
        (TWO, "threshold:a=x", "not a whole number"),
        (TWO, lambda x: "a", r"state \(0, 0\).*class 'a', which has 0 jobs"),
        (TWO, lambda x: "z", r"state \(0, 0\), 's' has no option 'z'"),
        (TWO, lambda x: [0, 0], "one choice for each"),
        (TWO, lambda x: [{"idle": np.nan}], "not probabilities"),
        (TWO, np.zeros(9), "does not cover"),
    ],
)
def test_bad_policies_are_refused(model, policy, message):
    with pytest.raises(mk.ModelError, match=message):
        mk.verify(model, policy)


def test_a_report_is_one_page_with_its_names_escaped(tmp_path):
    name = "<script>$x^{$"
    net = network({name: 1, "b": 3}, [(0.6, name), (0.3, "b")], [(name, name, 2), (name, "b", 1)])
    mdp = mk.MDP.from_pairs([name] * 2, [name, "b"], [[1], [1]], costs=[2, 1], state_names=[name])
    for report in (mk.verify(net, "longest-queue"), mk.verify(mdp, [name])):
        mk.plots.write_report(report, tmp_path / "r.html")
        page = (tmp_path / "r.html").read_text()
        assert (
            "<script" not in page
            and "&lt;script&gt;" in page
            and "http" not in page.replace("data:", " ").split("<img")[0]
        )
        assert page.count("<img") == page.count('src="data:image/png') >= 2


@pytest.mark.thorough
def test_a_table_for_the_capped_mdp_extends_to_the_network():
    mdp, states = TWO.truncate(cap=25), np.array([[2, 1], [0, 0], [40, 3]])
    assert mk.verify(TWO, mk.extend(TWO, 25, mk.solve(mdp).policy)).verdict == "pass"
    busy = np.zeros((mdp.n_states, mdp.n_actions))
    busy[mdp.states, mdp.actions] = (mdp.actions > 0) | (mdp.states == 0)
    policy = mk.extend(TWO, 25, busy / busy.sum(axis=1, keepdims=True))
    report = mk.verify(TWO, policy)
    assert report.value == pytest.approx(mk.evaluate(TWO, "random").value, rel=1e-3)
    assert report.argmax.value == pytest.approx(A_FIRST, rel=1e-3)
    assert policy.probability(states, policy.act(states)).tolist() == [0.5, 1, 1]


@pytest.mark.thorough
def test_a_random_function_has_an_argmax_version():
    report = mk.verify(
        TWO, lambda x: [{"a": 0.3, "b": 0.7} if x.all() else 2 if x[1] else int(x[0] > 0)]
    )
    assert inside(B_FIRST, report.argmax) and B_FIRST < report.value < A_FIRST


def test_a_function_that_draws_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(mk.ModelError, match="in state 2 it gave different answers"):
        mk.evaluate("forest", lambda s: int(s == 2 and rng.random() < 0.5))
    with pytest.raises(mk.ModelError, match="gave different answers"):
        mk.verify("n-queue", lambda x: [0, int(x.min() > 2 and rng.random() < 0.5)])


def test_a_gallery_name_takes_its_own_optimum():
    best = mk.solve("gambler")
    assert mk.verify("gambler", best.policy, optimum=best).verdict == "pass"
    elsewhere = replace(mk.load("gambler"), start=np.roll(mk.load("gambler").start, 1))
    with pytest.raises(mk.ModelError, match="optimum:"):
        mk.verify(elsewhere, best.policy, optimum=best)


def test_buffers_too_large_to_solve_whole_still_get_a_verdict():
    queues = {name: {"holding_cost": 1, "capacity": 200} for name in "abc"}
    net = mk.Network(
        classes=queues,
        arrivals=[{"rate": 0.3, "to": name} for name in queues],
        activities=[{"server": name.upper(), "class": name, "rate": 1} for name in queues],
    )
    report = mk.verify(net, "c-mu", gigabytes=0.2)
    assert report.verdict == "pass" and report.best.lower == pytest.approx(9 / 7, rel=1e-3)
