"""Independent answers: exact fractions, and networks built state by state from their words."""

from fractions import Fraction
from itertools import combinations_with_replacement, product

import numpy as np

import mdpkit as mk


def solve_exactly(matrix, rhs):
    rows = [[*map(Fraction, row), Fraction(b)] for row, b in zip(matrix, rhs, strict=True)]
    for i in range(len(rows)):
        pivot = next(k for k in range(i, len(rows)) if rows[k][i])
        rows[i], rows[pivot] = rows[pivot], rows[i]
        rows[i] = [x / rows[i][i] for x in rows[i]]
        for k, row in enumerate(rows):
            if k != i:
                rows[k] = [x - row[i] * y for x, y in zip(row, rows[i], strict=True)]
    return [row[-1] for row in rows]


def exact_values(choices, discount=None):
    """One (cost, probabilities) per state. Without a discount the chain must be unichain."""
    size = len(choices)
    matrix = [
        [(i == j) - (1 if discount is None else Fraction(discount)) * p for j, p in enumerate(row)]
        for i, (_, row) in enumerate(choices)
    ]
    costs = [cost for cost, _ in choices]
    if discount is not None:
        return solve_exactly(matrix, costs)
    return [solve_exactly([[1, *row[1:]] for row in matrix], costs)[0]] * size


def exact_optimum(table, discount=None, best=min):
    """By trying every policy."""
    everything = [exact_values(choices, discount) for choices in product(*table)]
    return [best(values) for values in zip(*everything, strict=True)]


def random_table(rng, scale=1):
    """Up to 4 states and 3 actions, with ties. Every row reaches state 0, so all is unichain."""
    size = rng.integers(1, 5)
    table = []
    for _ in range(size):
        table.append([])
        for _ in range(rng.integers(1, 4)):
            weights = (
                rng.integers(0, 3, size) * rng.integers(0, 9, size) + np.eye(size, dtype=int)[0]
            )
            probabilities = [Fraction(int(weight), int(weights.sum())) for weight in weights]
            table[-1].append((Fraction(float(rng.integers(-3, 6) * scale)), probabilities))
    return table


def as_mdp(table, payoff="costs", **more):
    rows = [(s, a, *choice) for s, choices in enumerate(table) for a, choice in enumerate(choices)]
    states, actions, amounts, probabilities = zip(*rows, strict=True)
    payoffs = {payoff: np.array(amounts, float)}
    return mk.MDP.from_pairs(states, actions, np.array(probabilities, float), **payoffs, **more)


def words(costs, arrivals, activities, **extras):
    """A network's words from tuples: (rate, to) or (rate, [choices]); (server, class, rate, to)."""
    return {
        "classes": {name: {"holding_cost": c, **extras.get(name, {})} for name, c in costs.items()},
        "arrivals": [
            {"rate": rate, "choose" if isinstance(to, list) else "to": to} for rate, to in arrivals
        ],
        "activities": [
            dict(zip(("server", "class", "rate", "to"), row, strict=False)) for row in activities
        ],
    }


def network(*args, **extras):
    return mk.Network(**words(*args, **extras))


def single_queue(arrival, service=1.0, servers=1, **extras):
    activities = [(f"s{k}", "q", service) for k in range(servers)]
    return network({"q": 1}, [(arrival, "q")], activities, q=extras)


def random_words(rng, finite=False, most=3):
    """Flexible servers, feedback, probabilistic and controlled routing, and perhaps buffers."""
    names = [f"q{j}" for j in range(rng.integers(1, most + 1))]
    activities = []
    for j, name in enumerate(names):
        for server in rng.permutation(3)[: rng.integers(1, 4) if rng.random() < 0.4 else 1]:
            to = {other: round(rng.uniform(0, 0.28), 2) for other in names if rng.random() < 0.3}
            if j + 1 < len(names) and rng.random() < 0.4:
                to = names[j + 1]
            activities.append((f"s{server}", name, round(rng.uniform(0.5, 3), 2), to))
    arrivals = [(round(rng.uniform(0.2, 1), 2), names[0])]
    arrivals.append((round(rng.uniform(0.1, 1), 2), names if rng.random() < 0.5 else names[-1]))
    extras = {
        name: {"capacity": int(rng.integers(1, 5)), "loss_cost": int(rng.integers(0, 9))}
        for name in names
        if finite and rng.random() < 0.5
    }
    return words({name: int(rng.integers(1, 5)) for name in names}, arrivals, activities, **extras)


def at_load(given, load):
    """The same words with the arrivals scaled to this load."""
    factor = load / max(mk.Network(**given).loads.values())
    return given | {"arrivals": [a | {"rate": a["rate"] * factor} for a in given["arrivals"]]}


def options_in(given, state, allowed=lambda state: True):
    """Every joint action as (cost rate, [(rate, next state)]), read straight off the words."""
    names = list(given["classes"])
    jobs = list(given["classes"].values())
    crews = []
    for server in dict.fromkeys(activity["server"] for activity in given["activities"]):
        work = [None, *(each for each in given["activities"] if each["server"] == server)]
        count = given.get("servers", {}).get(server, {}).get("count", 1)
        crews.append(list(combinations_with_replacement(work, count)))
    routes = [
        [*(arrival.get("choose") or [arrival["to"]]), *([None] * ("reject_cost" in arrival))]
        for arrival in given["arrivals"]
    ]

    def moved(source, dest):
        after = list(state)
        if source is not None:
            after[names.index(source)] -= 1
        dropped = tuple(after)
        if dest is not None:
            j = names.index(dest)
            if after[j] == jobs[j].get("capacity"):
                return None
            after[j] += 1
        return tuple(after) if allowed(after) else dropped

    for crew, targets in product(product(*crews), product(*routes)):
        busy = [activity for pool in crew for activity in pool if activity]
        waiting = [
            x - sum(a["class"] == name for a in busy) for name, x in zip(names, state, strict=True)
        ]
        if min(waiting) < 0:
            continue
        cost = sum(activity.get("cost", 0) for activity in busy)
        moves = []
        for name, job, x, idle in zip(names, jobs, state, waiting, strict=True):
            leaving = idle * job.get("abandon_rate", 0)
            cost += job.get("holding_cost", 0) * x + job.get("square_cost", 0) * x**2
            cost += job.get("waiting_cost", 0) * idle + job.get("abandon_cost", 0) * leaving
            moves.append((leaving, moved(name, None) if leaving else None))
        for arrival, target in zip(given["arrivals"], targets, strict=True):
            if target is None:
                cost += arrival["rate"] * arrival["reject_cost"]
                continue
            moves.append((arrival["rate"], moved(None, target)))
            if moves[-1][1] is None:
                cost += arrival["rate"] * given["classes"][target].get("loss_cost", 0)
        for activity in busy:
            to = activity.get("to") or {}
            to = {to: 1.0} if isinstance(to, str) else to
            for dest, probability in {**to, None: 1 - sum(to.values())}.items():
                moves.append((activity["rate"] * probability, moved(activity["class"], dest)))
        yield cost, [(rate, after) for rate, after in moves if after is not None]


def brute_force(given, cap, total=np.inf, rate=0.0):
    """The capped optimum from empty, by an exact linear program. `rate` is -ln(discount)."""
    from scipy.optimize import linprog

    limits = [min(cap, job.get("capacity", cap)) for job in given["classes"].values()]
    states = [x for x in product(*(range(limit + 1) for limit in limits)) if sum(x) <= total]
    index = {x: i for i, x in enumerate(states)}
    rows = []
    costs = []
    for state in states:
        for cost, moves in options_in(given, state, lambda x: tuple(x) in index):
            row = np.zeros(len(states))
            row[index[state]] = rate
            for speed, after in moves:
                row[index[state]] += speed
                row[index[after]] -= speed
            rows.append([1.0, *row[1:]])  # the value of the empty state is carried by the gain
            costs.append(cost)
    tight = {f"{side}_feasibility_tolerance": 1e-10 for side in ("primal", "dual")}
    gain = -linprog(-np.eye(len(states))[0], rows, costs, bounds=(None, None), options=tight).fun
    return gain / rate if rate else gain


def inside(truth, result, slack=0.0):
    margin = slack * abs(truth)
    return result.lower - margin <= truth <= result.upper + margin
