"""Functions W that bound the cost from outside a region. docs/proofs.md has the proof.

The events here have their free classes made sinks. Each `Toll` comes with a `ceiling`: in
every state outside the region, the action that is greedy for W has c + A W - decay W <= ceiling.
"""

from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import EPS, Array, Floats
from mdpkit.core.threads import kernel, run_blocks, split
from mdpkit.queueing.events import Events
from mdpkit.queueing.operator import NetworkOperator
from mdpkit.queueing.policy import MaxPressure
from mdpkit.queueing.region import Index, Region, find_line
from mdpkit.queueing.stencil import Edge, toll_at

# Far more than the rounding in the few sums below, and far less than any tolerance.
SAFETY = 1e-10
# As the backlogs come to fill the region, the toll grows without limit.
FULLEST = 0.95
# The toll must also stay above the finite model's values at the edge, which takes this margin.
BOOST = 3.0


class Drift(NamedTuple):
    """Under fixed shares, V_j = x_j (x_j + 1) / (2 excess_j) has A V_j <= backlog_j - x_j.

    Both are 0 for the classes that it does not cover: the free and the finite ones.
    """

    excess: Floats
    backlog: Floats


class Toll(NamedTuple):
    edge: Edge
    ceiling: float
    rule: MaxPressure


def best_drift(events: Events, weights: Floats) -> Drift | None:
    """The shares with the least weights . backlog; None if no fixed shares drain every class.

    A service that can end in a finite buffer may be blocked, so it counts for nothing, and
    finite classes are not served at all.
    """
    from scipy.optimize import LinearConstraint, linprog, minimize

    covered = (events.holding > 0) & ~events.finite
    classes, is_finite = np.flatnonzero(covered), np.append(events.finite, False)
    inflow = events.by_option(events.rate[:, None] * (events.dest[:, None] == classes)).T
    reliable = events.rate * ~is_finite[events.dest]
    outflow = events.by_option(reliable[:, None] * (events.source[:, None] == classes)).T
    scale = np.maximum(inflow.max(axis=1), outflow.max(axis=1))
    if not classes.size or not scale.all():
        return None
    inflow, outflow = inflow / scale[:, None], outflow / scale[:, None]
    owner, allowed = events.owner(), np.append(covered, True)[events.needs]
    owns = (owner == np.arange(events.decisions)[:, None]) * 1.0
    # With m servers and fewer jobs, a class loses at most floor(m^2 / 4) / m times its outflow.
    rivals = np.array([len(set(owner[events.needs == j])) for j in classes])
    crowding = (rivals**2 // 4 / rivals)[:, None]
    net, held = outflow - inflow, inflow + crowding * outflow

    def verified(shares: Floats) -> Drift | None:
        shares = np.maximum(shares, 0) * allowed + 1e-300 * (events.needs < 0)
        full = np.append(shares / (owns @ shares)[owner], 1.0)
        excess = net @ full - SAFETY * (outflow + inflow) @ full
        if not (excess > 0).all():
            return None
        drift = Drift(np.zeros(events.classes), np.zeros(events.classes))
        drift.excess[classes] = excess * scale
        drift.backlog[classes] = held @ full / excess * (1 + SAFETY)
        return drift

    def cost(shares: Floats) -> tuple[float, Floats]:
        full = np.append(shares, 1.0)
        excess, worth = np.maximum(net @ full, 1e-12), weights[classes]
        total = worth @ (held @ full / excess) + 1e-9 * worth.sum()
        slope = (worth / excess) @ held - (worth * (held @ full) / excess**2) @ net
        return np.log(total), slope[:-1] / total

    # A linear program makes the least excess large; a local search then improves on that.
    bounds = [(0, int(free)) for free in allowed]
    margin = linprog(
        -np.eye(1, events.options + 1, events.options)[0],
        np.column_stack([-net[:, :-1], np.ones(len(classes))]), net[:, -1],
        np.pad(owns, ((0, 0), (0, 1))), np.ones(events.decisions), [*bounds, (None, None)],
    )  # fmt: skip
    if not margin.success or (first := verified(margin.x[:-1])) is None:
        return None
    limits = [
        LinearConstraint(owns, 1, 1),
        LinearConstraint(net[:, :-1], margin.x[-1] / 1000 - net[:, -1], np.inf),
    ]
    found = minimize(
        cost, margin.x[:-1], jac=True, method="SLSQP", bounds=bounds, constraints=limits
    )
    return min(filter(None, [first, verified(found.x)]), key=lambda drift: weights @ drift.backlog)


def rule_alone(events: Events, drift: Drift) -> Toll:
    """With no region at all: the ceiling is then the greedy rule's own proved average cost."""
    return _quadratic(events, drift, np.zeros(events.classes), 0.0)


def toll_for(
    events: Events, region: Region, decay: float, level: float, boost: float = BOOST
) -> Toll | None:
    """The cheapest toll on hand whose ceiling is about `level`; None if the region is too small."""
    tolls, reach = [], region.reach()
    complete = (np.array(region.limits) == events.capacity)[events.finite].all()
    drift = best_drift(events, 1 / reach) if complete else None
    if drift is not None and (filled := float(drift.backlog @ (1 / reach))) <= FULLEST:
        # Outside the region, sum of x_j / reach_j >= 1, so `steep` comes off the ceiling.
        steep = max(rule_alone(events, drift).ceiling - level, level) * max(1 / (1 - filled), boost)
        tolls.append(_quadratic(events, drift, steep / reach, steep))
    if decay:
        tolls.append(_linear(events, decay, level))
    corners = np.diag(reach)
    return min(tolls, key=lambda t: t.edge.toll(corners).max(), default=None)


def outside_bound(operator: NetworkOperator, toll: Toll, h: Floats) -> float:
    """What the states outside prove. The upper bound is the greater of it and the toll model's."""
    excess = operator.clock * overshoot(operator.events, operator.region, toll.edge, h)
    return (toll.ceiling + excess) / (operator.decay or 1.0) * (1 + 8 * EPS)


def overshoot(events: Events, region: Region, edge: Edge, h: Floats) -> float:
    """The most by which h exceeds the toll, on the states that can be entered from outside."""
    lines = len(region.index.line_counts)
    grows = np.where(events.free, 0, events.capacity)
    parts = run_blocks(_overshoot, split(lines, region.size), region.index, edge, grows, h)
    return max(parts)


def _quadratic(events: Events, drift: Drift, extra: Floats, saved: float) -> Toll:
    slopes, covered = events.holding + extra, drift.excess > 0
    weights = np.divide(slopes, 2 * drift.excess, out=np.zeros(events.classes), where=covered)
    finite = events.holding[events.finite] @ events.capacity[events.finite]
    ceiling = (slopes @ drift.backlog + finite + _loss_rate(events)) * (1 + SAFETY) - saved
    edge = Edge.restarting(np.diag(weights), weights, 0.0)
    return Toll(edge, float(ceiling), MaxPressure(events, edge.square, edge.linear))


def _linear(events: Events, decay: float, level: float) -> Toll:
    """Under a discount no job can cost more than staying for ever, whatever the policy."""
    price = events.holding.max() / decay * (1 + SAFETY)
    growth = (price * events.most(events.rate * (events.source < 0)) + _loss_rate(events)) * (
        1 + SAFETY
    )
    ceiling, kept = min(level, growth), ~events.free
    edge = Edge.restarting(
        np.zeros((events.classes,) * 2), price * kept, (growth - ceiling) / decay
    )
    rule = MaxPressure.by_cost(events)
    return Toll(edge, float(ceiling), MaxPressure(events, rule.square * kept, rule.linear))


def _loss_rate(events: Events) -> float:
    return events.most(events.rate * events.loss[events.dest] * (events.source < 0))


@kernel()
def _overshoot(lo: int, hi: int, index: Index, edge: Edge, grows: Array, h: Floats) -> float:
    children, starts, line_counts = index
    square, linear, constant = edge.square, edge.linear, edge.constant
    point, worst = np.zeros(len(grows), np.int64), 0.0
    for line in range(lo, hi):
        length = starts[line + 1] - starts[line]
        for j in range(len(point) - 1):
            point[j] = line_counts[line, j]
        # From this place on, one more job in some class takes the state out of the region.
        exposed = length - 1 if length <= grows[-1] else length
        for j in range(len(point) - 1):
            if point[j] < grows[j]:
                point[j] += 1
                exposed = min(exposed, find_line(children, point)[1])
                point[j] -= 1
        for t in range(exposed, length):
            point[-1] = t
            toll = toll_at(square, linear, constant, point)
            worst = max(worst, h[starts[line] + t] - toll * (1 - SAFETY))
    return worst
