"""The best joint action for separable scores: a multiple-choice knapsack, with several constraints.

Prices on the constraints give each action a *regret* against its component's favourite. A joint
action falls short of the Lagrangian bound by its regrets plus the price of what it leaves unused.
So only components with a regret below the shortfall of the best answer so far need searching. That
is a dynamic program over what they use. It is exact at any prices, and short at good ones.
"""

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import loose_kernel, run_blocks, split
from mdpkit.coupled.pricing import favourites, price_change

EXACT, FEASIBLE, UNKNOWN, INFEASIBLE = range(4)
NODES = 50_000  # after which the search settles for the best answer so far
MILP_SECONDS = 10.0


def best_actions(
    scores: Floats, rows: Array, usage: Floats, least: Floats, most: Floats
) -> tuple[Array, Array]:
    """Actions [batch, components], and whether there were any [batch].

    scores: [batch, components, actions], -inf where there is no such action.
    rows: [batch, components]; action a uses usage[row + a].
    least, most: [batch, constraints].
    """
    actions, status = np.zeros(rows.shape, np.int64), np.zeros(len(rows), np.int64)
    data = (np.ascontiguousarray(scores, np.float64), rows, usage, least, most, actions, status)
    run_blocks(_choose_all, split(len(rows), 30 * scores.size), *data)
    for b in np.flatnonzero(status == UNKNOWN):
        status[b] = _by_milp(scores[b], rows[b], usage, least[b], most[b], actions[b])
    return actions, status <= FEASIBLE


def _by_milp(
    scores: Floats, rows: Array, usage: Floats, least: Floats, most: Floats, out: Array
) -> int:
    from scipy.optimize import milp
    from scipy.sparse import csr_array

    owner, action = np.nonzero(scores > -np.inf)
    once = csr_array((np.ones(len(owner)), (owner, np.arange(len(owner)))))
    limits = [(once, 1, 1), (usage[rows[owner] + action].T, least, most)]
    answer = milp(
        -scores[owner, action], integrality=1, bounds=(0, 1), constraints=limits,
        options={"time_limit": MILP_SECONDS},
    )  # fmt: skip
    if answer.x is None:
        return INFEASIBLE
    out[owner[answer.x > 0.5]] = action[answer.x > 0.5]
    used = usage[rows + out].sum(axis=0)
    return FEASIBLE if ((least <= used) & (used <= most)).all() else INFEASIBLE


@loose_kernel()
def _choose_all(
    lo: int, hi: int, scores: Floats, rows: Array, usage: Floats, least: Floats, most: Floats,
    actions: Array, status: Array,
) -> None:  # fmt: skip
    nodes = workspace(usage.shape[1])
    for b in range(lo, hi):
        status[b] = choose(scores[b], rows[b], usage, least[b], most[b], actions[b], nodes)


@loose_kernel()
def workspace(constraints: int) -> tuple[Floats, Array]:
    """For each node: what it uses, then its regret; and its parent, component and action."""
    return np.empty((NODES, constraints + 1)), np.empty((NODES, 3), np.int32)


@loose_kernel()
def choose(
    scores: Floats, rows: Array, usage: Floats, least: Floats, most: Floats, out: Array,
    nodes: tuple[Floats, Array],
) -> int:  # fmt: skip
    count, width = scores.shape
    prices, used, regrets = np.zeros(len(most)), np.zeros(len(most)), scores.copy()
    favourites(regrets, rows, usage, 0, 0.0, out, used)
    if _excess(used, least, most) == 0:
        return EXACT
    for turn in range(1 if len(most) == 1 else 3 * len(most)):
        k = turn % len(most)
        change = price_change(regrets, rows, usage, k, prices[k], least[k], most[k], out, used)
        prices[k] += change
        for i in range(count):
            for a in range(width):
                if regrets[i, a] > -np.inf:
                    regrets[i, a] -= change * usage[rows[i] + a, k]
    favourites(regrets, rows, usage, 0, 0.0, out, used)
    nearest, tie = np.full(count, np.inf), 0.0
    for i in range(count):
        best = regrets[i, out[i]]
        tie += 1e-13 * (abs(best) + abs(scores[i, out[i]]))
        for a in range(width):
            regrets[i, a] = best - regrets[i, a]
            nearest[i] = nearest[i] if a == out[i] else min(nearest[i], regrets[i, a])
    # Ties are spent on meeting every priced constraint exactly, which often ends the matter.
    tight, order, margin = least.copy(), _order(nearest), 0.0
    for k in range(len(most)):
        tight[k] = most[k] - 2e-9 * abs(most[k]) if prices[k] > 0 else least[k]
        margin += 2e-9 * abs(prices[k] * most[k])
    _mend(regrets, rows, usage, order, tie / count, tight, most, out, used)
    base = out.copy()
    for k in range(len(most) + 1):
        nodes[0][0, k] = used[k] if k < len(most) else 0.0
    spent = _mend(regrets, rows, usage, order, 1e300, least, most, out, used)
    loss = spent + _unused(used, prices, least, most) if _excess(used, least, most) == 0 else np.inf
    tie += margin
    return _search(regrets, rows, usage, order, prices, least, most, base, loss, tie, out, nodes)


@loose_kernel()
def _excess(used: Floats, least: Floats, most: Floats) -> float:
    total = 0.0
    for k in range(len(most)):
        total += max(used[k] - most[k], least[k] - used[k], 0.0)
    return total


@loose_kernel()
def _unused(used: Floats, prices: Floats, least: Floats, most: Floats) -> float:
    total = 0.0
    for k in range(len(most)):
        total += prices[k] * (most[k] - used[k]) if least[k] == -np.inf else 0.0
    return total


@loose_kernel()
def _mend(
    regrets: Floats, rows: Array, usage: Floats, order: Array, allowed: float, least: Floats,
    most: Floats, out: Array, used: Floats,
) -> float:  # fmt: skip
    """Switch, in this order, to whatever brings `used` nearer its range. The regret of that."""
    spent, excess, trial = 0.0, _excess(used, least, most), used.copy()
    for i in order:
        for a in range(regrets.shape[1] if excess else 0):
            if regrets[i, a] <= allowed:
                for k in range(len(used)):
                    trial[k] = used[k] + usage[rows[i] + a, k] - usage[rows[i] + out[i], k]
                left = _excess(trial, least, most)
                if left < excess:
                    spent += regrets[i, a] - regrets[i, out[i]]
                    excess, out[i] = left, a
                    for k in range(len(used)):
                        used[k] = trial[k]
    return spent


@loose_kernel()
def _search(
    regrets: Floats, rows: Array, usage: Floats, order: Array, prices: Floats, least: Floats,
    most: Floats, base: Array, loss: float, tie: float, out: Array, nodes: tuple[Floats, Array],
) -> int:  # fmt: skip
    """Node 0 is `base`. Each other node changes one component's action in its parent."""
    amounts, links = nodes
    size, made, winner, status = len(most), 1, -1, EXACT
    live = np.zeros(1, np.int64)
    for i in order:
        first = made
        for a in range(regrets.shape[1]):
            for node in live[: len(live) if a != base[i] and regrets[i, a] < loss - tie else 0]:
                regret = amounts[node, size] + regrets[i, a]
                if regret >= loss - tie:
                    continue
                if made == NODES:
                    status = FEASIBLE
                    break
                own = amounts[made]
                for k in range(size):
                    own[k] = amounts[node, k] + usage[rows[i] + a, k] - usage[rows[i] + base[i], k]
                own[size], links[made, 0], links[made, 1], links[made, 2] = regret, node, i, a
                short = regret + _unused(own, prices, least, most)
                if short < loss and _excess(own, least, most) == 0:
                    loss, winner = short, made
                made += 1
        if made == first or status != EXACT:
            break  # the later components have greater regrets still
        live = _distinct(amounts, live, first, made, loss - tie)
    for i in range(len(out) if winner >= 0 else 0):
        out[i] = base[i]
    while winner > 0:
        out[links[winner, 1]], winner = links[winner, 2], links[winner, 0]
    return status if loss < np.inf else INFEASIBLE if status == EXACT else UNKNOWN


@loose_kernel()
def _distinct(amounts: Floats, old: Array, first: int, made: int, loss: float) -> Array:
    """Of the nodes that use the same, the one with the least regret, if that is below `loss`."""
    live = np.zeros(len(old) + made - first, np.int64)
    size, keys = amounts.shape[1] - 1, np.zeros(len(live))
    for n in range(len(live)):
        live[n] = old[n] if n < len(old) else first + n - len(old)
        for k in range(size):
            keys[n] = keys[n] * np.pi + amounts[live[n], k]
    kept, count = live.copy(), 0
    for n in _order(keys):
        node, same = live[n], count > 0
        if amounts[node, size] < loss:
            for k in range(size if same else 0):
                own = amounts[node, k]
                same &= abs(own - amounts[kept[count - 1], k]) <= 1e-13 * abs(own)
            if not same or amounts[node, size] < amounts[kept[count - 1], size]:
                count += not same
                kept[count - 1] = node
    return kept[:count]


@loose_kernel()
def _order(keys: Floats) -> Array:
    """A Shell sort's argsort. On a few keys NumPy's is slower, and it takes seconds to compile."""
    order, gap = np.zeros(len(keys), np.int64), 1
    for i in range(len(keys)):
        order[i], gap = i, 3 * gap + 1 if 9 * gap < i else gap
    while gap:
        for i in range(gap, len(keys)):
            own, j = order[i], i
            while j >= gap and keys[order[j - gap]] > keys[own]:
                order[j], j = order[j - gap], j - gap
            order[j] = own
        gap //= 3
    return order
