"""Verdicts on policies that are built to mislead. Each right value is a closed form."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from truth import inside, network, single_queue, solve_exactly

import mdpkit as mk
from mdpkit.core.budget import Budget
from mdpkit.core.estimate import Estimate
from mdpkit.exact.linear.state_reduction import BandedChain
from mdpkit.queueing.assessment.stability import check_stability
from mdpkit.verification.gaps import Optimum

UNIT = {"holding_cost": 1}
QUEUE = single_queue(0.3)  # its optimum is 3/7
LINE = network({"a": 1, "b": 1}, [(0.3, "a")], [("s", "a", 0.6, "b"), ("t", "b", 1.2)])


@pytest.fixture(scope="module")
def best():
    return {QUEUE: mk.solve(QUEUE), LINE: mk.solve(LINE)}


def side_by_side(first, second):
    return mk.Network(
        classes={"a": first, "b": second},
        arrivals=[{"rate": 0.4, "to": "a"}, {"rate": 0.4, "to": "b"}],
        activities=[
            {"server": "s", "class": "a", "rate": 1},
            {"server": "t", "class": "b", "rate": 1},
        ],
    )


def one_at_a_time(down):
    """The mean of a birth-and-death chain on 0 to len(down), with births at rate 3/10."""
    weights = [Fraction(1)]
    for rate in down:
        weights.append(weights[-1] * Fraction(3, 10) / rate)
    return sum(k * weight for k, weight in enumerate(weights)) / sum(weights)


@pytest.mark.parametrize(
    ("policy", "stock"),
    [
        (lambda q: int(q[0] not in (0, 20)), 20),
        (lambda q: int(0 < q[0] < 20 or q[0] > 150), 150),
        (lambda q: int(q[0] not in (0, 1500)), 1500),
        (lambda q: int(q[0] not in (0, 30_000)), 30_000),
    ],
)
def test_a_trap_that_is_seldom_reached_fails_with_its_cost(best, policy, stock):
    report = mk.verify(QUEUE, policy, optimum=best[QUEUE])
    assert report.verdict == "fail" and inside(stock + 3 / 7, report.estimate)
    assert report.losses.worst[0].state == f"q={stock}"


@settings(max_examples=3)
@given(start=st.integers(25, 60), width=st.integers(100, 170))
def test_a_well_with_a_way_out_is_weighed_exactly(start, width):
    def policy(q):
        return [{"q": 0.1, "idle": 0.9}] if start <= q[0] < start + width else int(q[0] > 0)

    down = [Fraction(1, 10) if start <= k < start + width else 1 for k in range(1, 400)]
    assert inside(float(one_at_a_time(down)), mk.evaluate(QUEUE, policy), 1e-9)


def test_a_queue_with_no_drift_far_out_has_no_cost_to_report():
    def policy(q):
        return [{"q": 0.3, "idle": 0.7}] if q[0] >= 20 else int(q[0] > 0)

    with pytest.raises(mk.NotConverged, match="had not come back") as caught:
        mk.evaluate(QUEUE, policy, gigabytes=0.1)
    assert caught.value.lower > 1.5 * 3 / 7 and caught.value.upper == math.inf


@settings(max_examples=3)
@given(level=st.integers(15, 240), trapped=st.integers(0, 1))
@pytest.mark.thorough
def test_a_planted_trap_in_a_line_never_passes(best, level, trapped):
    def policy(q):
        return [int(jobs > 0 and (j, jobs) != (trapped, level)) for j, jobs in enumerate(q)]

    report = mk.verify(LINE, policy, optimum=best[LINE])
    assert report.verdict == "fail" and inside(level + 4 / 3, report.estimate)


@pytest.mark.parametrize("level", [25, 900])
def test_a_trap_downstream_is_unstable(level):
    assert mk.evaluate(LINE, lambda q: [int(q[0] > 0), int(0 < q[1] < level)]).unstable


def test_a_trap_that_needs_two_long_queues_is_found():
    net = side_by_side(UNIT, UNIT)
    found = mk.evaluate(net, lambda q: [0, 0] if q.min() >= 40 else np.sign(q))
    assert found.unstable


def test_a_trap_in_a_cheap_class_is_not_hidden_by_a_dear_one():
    net = side_by_side({"holding_cost": 100}, {"holding_cost": 0.1})
    found = mk.evaluate(net, lambda q: [int(q[0] > 0), int(q[1] not in (0, 70))])
    assert inside(100 * 2 / 3 + 0.1 * (70 + 2 / 3), found)


def test_a_finite_network_is_judged_whole():
    net = side_by_side(*[UNIT | {"capacity": 150}] * 2)
    report = mk.verify(net, lambda q: [int(0 < q[0] < 120), int(q[1] > 0)])
    assert (report.verdict, report.evidence) == ("fail", "proved")
    assert inside(150 + 2 / 3, report.estimate) and "every state" in report.estimate.checked


def test_two_traps_share_the_long_run_by_their_chances():
    net = side_by_side(*[UNIT | {"capacity": 1}] * 2)
    frozen = mk.Network(
        classes={"a": {"holding_cost": 1, "capacity": 1}, "b": {"holding_cost": 5, "capacity": 1}},
        arrivals=[{"rate": 1, "choose": ["a", "b"]}],
        activities=net.declared.model_dump(by_alias=True)["activities"],
    )

    def policy(q):  # the first job stays, and all later ones are sent to its full buffer
        return [0, 0, "a" if q[0] else "b" if q[1] else {"a": 0.25, "b": 0.75}]

    report = mk.verify(frozen, policy)
    assert report.evidence == "proved" and inside(0.25 + 0.75 * 5, report.estimate)


def test_one_class_may_climb_while_another_drains():
    net = network({"a": 250, "b": 1}, [(0.95, "a"), (4, "b")], [("s", "a", 1), ("s", "b", 200)])
    found = check_stability(net._chains("c-mu", mk.Average()), 0, Budget())
    assert not (found.growth or found.away or found.unfinished)


def test_a_long_but_bounded_queue_is_not_unstable():
    net = mk.Network(
        classes={
            "q": {"holding_cost": 1e-6},
            "out": {"holding_cost": 0, "capacity": 1, "loss_cost": 10},
        },
        arrivals=[{"rate": 1, "choose": ["q", "out"]}],
        activities=[
            {"server": "s", "class": "q", "rate": 0.5},
            {"server": "s", "class": "out", "rate": 0.25},
        ],
    )
    found = mk.evaluate(net, lambda x: ["q" if x[0] else "idle", "q" if x[0] < 5000 else "out"])
    assert found.evidence == "proved" and inside(5 + 4999e-6, found, 1e-9)


def test_a_stock_too_large_to_reach_is_not_unstable():
    with pytest.raises(mk.NotConverged, match="acts otherwise in larger states"):
        mk.evaluate(QUEUE, lambda q: int(q[0] > 10**8), gigabytes=0.01)


def test_a_table_that_ends_too_soon_is_undecided(best):
    table = np.sign(np.arange(20_000))
    report = mk.verify(QUEUE, lambda q: table[q[0]], optimum=best[QUEUE])
    assert report.verdict == "undecided" and "(20000,) it raised IndexError" in report.reason


def test_no_time_is_no_pass(best):
    for model, policy in ((QUEUE, "c-mu"), (LINE, best[LINE].policy)):
        report = mk.verify(model, policy, seconds=1e-9, optimum=best[model])
        assert report.verdict == "undecided" and report.reason


def test_ctrl_c_leaves_an_undecided_report(best):
    def stop(progress):
        raise KeyboardInterrupt

    with pytest.raises(mk.Interrupted) as caught:
        mk.verify(QUEUE, "c-mu", progress=stop, optimum=best[QUEUE])
    assert caught.value.result.verdict == "undecided"


@pytest.mark.parametrize("discount", [None, 0.9])
def test_a_random_policy_has_both_readings(discount):
    """Drawn at each event, idling lasts until an arrival, so it takes more of the time."""
    net, rate = single_queue(0.1), -math.log(discount or 1)
    criterion = mk.Discounted(discount) if discount else mk.Average()
    serving, idling = 0.99 / (1.1 + rate), 0.01 / (0.1 + rate)
    speeds = 0.99, serving / (serving + idling)
    report = mk.verify(
        net, lambda q: [{"q": 0.99, "idle": 0.01}] if q[0] else 0, criterion, max_gap=0.02
    )
    for speed, found in zip(speeds, (report.estimate, report.per_event), strict=True):
        slower = network({"q": 1}, [(0.1, "q")], [("s", "q", speed)])
        assert found.value == pytest.approx(mk.solve(slower, criterion).value, rel=2e-4)
    assert report.gap < 0.02 and report.verdict == "fail"
    assert report.reason.startswith("drawn once at each event")


def test_rival_servers_are_held_together():
    """Whichever of two servers draws first takes the one job; the pair's rate is what counts."""
    net = mk.Network(
        classes={"q": UNIT | {"capacity": 1}},
        arrivals=[{"rate": 1, "to": "q"}],
        activities=[{"server": s, "class": "q", "rate": r} for s, r in (("s", 1), ("t", 4))],
    )
    mdp = net.truncate()
    table = np.zeros((2, mdp.n_actions))
    table[0, 0] = 1
    table[1, mdp.actions[mdp.states == 1][1:]] = 0.5
    report = mk.verify(net, mk.extend(net, None, table))
    held = (1 / 2 + 4 / 5) / (1 / 2 + 1 / 5)  # a lost arrival is an event too
    assert inside(1 / 3.5, report.estimate) and inside(1 / (1 + held), report.per_event)


def test_a_policy_moved_to_a_variant_network():
    def variant(cost):
        return mk.Network(
            classes={
                "f": {"holding_cost": 0},
                "g": {"holding_cost": cost},
                "k": UNIT | {"capacity": 5},
            },
            arrivals=[{"rate": 0.1, "to": "f"}, {"rate": 0.3, "to": "g"}],
            activities=[
                {"server": "s0", "class": "f", "rate": 1},
                {"server": "s1", "class": "g", "rate": 1, "to": {"k": 0.5}},
                {"server": "s2", "class": "k", "rate": 0.5},
            ],
        )

    policy = mk.solve(variant(1)).policy
    assert mk.verify(
        variant(0), policy, steps=2**13, seconds=10, challengers=[]
    ).value == pytest.approx(0.4249, rel=0.03)


@pytest.mark.parametrize(
    ("optimum", "own", "ends"),
    [
        ((2, 4, False), (5, 6), (0.25, 2)),
        ((-10, -1, False), (5, 5), (1.5, 6)),
        ((0, 1e-7, False), (1e-3, 1e-3), (1e4 - 1, math.inf)),
        ((-1e-16, 1e-16, True), (0, 0), (0, 1e-16)),
        ((-1e-16, 1e-16, True), (1e-3, 1e-3), (1e-3, math.inf)),
        ((0, 0, True), (1e-3, 1e-3), (1e-3, 1e-3)),
        ((-math.inf, math.inf, False), (3, 3), (0, math.inf)),
    ],
)
def test_a_gap_allows_for_every_optimum_in_the_bracket(optimum, own, ends):
    lower, upper, converged = optimum
    best = Optimum(value=lower, lower=lower, upper=upper, maximize=False, converged=converged)
    assert best.gap_range(
        Estimate(value=own[0], lower=own[0], upper=own[1], evidence="proved", basis="")
    ) == pytest.approx(ends, rel=1e-9)


@given(seed=st.integers(0, 10**6))
def test_state_reduction_holds_the_exact_mean_within_its_error(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(2, 9))
    rates = 10.0 ** rng.integers(-15, 15, (size, size)) * (rng.random((size, size)) < 0.4)
    rates[np.arange(size), np.arange(1, size + 1) % size] += 10.0 ** rng.integers(-15, 15, size)
    np.fill_diagonal(rates, 0)
    costs = 10.0 ** rng.integers(-15, 15, size)
    exact = [[Fraction(rate) for rate in row] for row in rates]
    balance = [
        [exact[i][j] - (i == j) * sum(exact[i]) for i in range(size)] for j in range(size - 1)
    ]
    law = solve_exactly(
        [*balance, [Fraction(1)] * size], [Fraction(0)] * (size - 1) + [Fraction(1)]
    )
    truth = sum(share * Fraction(cost) for share, cost in zip(law, costs, strict=True))
    amounts = np.column_stack([np.ones(size), costs])
    found = BandedChain(csr_array(rates)).reduce(amounts, None, 0, lambda: None)
    assert abs(Fraction(found.amounts[1] / found.amounts[0]) / truth - 1) <= found.error < 1e-12
