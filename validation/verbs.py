"""Every verb through the API and the command line, on models that are in no gallery or test."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import Table, command, run, timed
from scipy.sparse import csr_array, kron
from scipy.stats import poisson

import mdpkit as mk

STEPS, SECONDS = 50_000, 20


def line(classes, servers):
    """A re-entrant line with rework, at load 0.75."""
    rates = 1 + np.random.default_rng(classes).random(classes)
    work = np.bincount(np.arange(classes) % servers, 1 / rates).max() / 0.9
    text = (
        f'kind = "queueing"\narrivals = [{{ rate = {0.75 / work}, to = "q0" }}]\nactivities = [\n'
    )
    for k, rate in enumerate(rates):
        onward = f", q{k + 1} = 0.9" * (k + 1 < classes)
        place = f'server = "s{k % servers}", class = "q{k}", rate = {rate}'
        text += f"{{ {place}, to = {{ q{k} = 0.1{onward} }} }},\n"
    costs = (f"q{k} = {{ holding_cost = {1 + k % 2} }}\n" for k in range(classes))
    return text + "]\n[classes]\n" + "".join(costs)


def stock(most, items):
    """Lost sales. One item at a time may be reordered, by a batch."""
    levels, demand = np.arange(most + 1), poisson(1.5).pmf(np.arange(6))
    left = np.maximum(levels[:, None] - np.arange(6), 0)
    entries = np.tile(demand / demand.sum(), most + 1), (levels.repeat(6), left.ravel())
    waiting = csr_array(entries, (most + 1, most + 1))
    ordering = waiting[np.minimum(levels + 8, most)]
    cost = 0.05 * levels + 6 * np.maximum(np.arange(6) - levels[:, None], 0) @ demand
    moves = [waiting, ordering]
    if items == 2:
        moves = [kron(waiting, waiting), kron(ordering, waiting), kron(waiting, ordering)]
        cost = np.add.outer(cost, cost).ravel()
    return mk.MDP.from_arrays(moves, costs=cost[:, None] + 3 * (np.arange(len(moves)) > 0))


def fleet(count):
    """Different machines that wear, with two kinds of repair under two budgets."""
    rng, parts = np.random.default_rng(count), []
    for _ in range(count):
        wear, states = rng.uniform(0.1, 0.4), np.arange(6)
        running = (1 - wear) * np.eye(6) + wear * np.eye(6)[np.minimum(states + 1, 5)]
        moves = np.stack([running, np.eye(6)[np.maximum(states - 2, 0)], np.eye(6)[0 * states]], 1)
        rewards = np.column_stack([rng.uniform(5, 10) * (1 - states / 5), *[[-1] * 6, [-3] * 6]])
        parts.append(mk.Component(moves, rewards, [[[0, 0], [1, 0], [2, 1]]] * 6))
    budget = np.ceil(np.outer([1, 0.5], [count / 6, count / 20]))
    weather = [[0.8, 0.2], [0.4, 0.6]]
    return mk.WeaklyCoupled(parts, budget, exogenous=weather, criterion=mk.Discounted(0.95))


def seconds(job):
    def attempt():
        try:
            job()
        except mk.NotConverged:
            return ", a wide bracket"
        except mk.TooLarge:
            return ", refused"
        return ""

    outcome, spent = timed(attempt)
    return f"{min(spent, timed(attempt)[1]) if spent < 10 else spent:.2g}{outcome}"


def verbs():
    header = ("Model", "From", "solve", "bound", "evaluate", "simulate", "verify", "train")
    with tempfile.TemporaryDirectory() as folder, Table("verbs", *header) as table:
        path, saved = Path(folder) / "own", Path(folder) / "policy"
        for name, model, policy in [
            ("A line of 3 classes", line(3, 2), "c-mu"),
            ("A line of 10 classes", line(10, 4), "c-mu"),
            ("Stock, 41 states", stock(40, 1), saved),
            ("Stock, 160,801 states", stock(400, 2), saved),
            ("4 machines", fleet(4), "greedy"),
            ("400 machines", fleet(400), "greedy"),
        ]:
            path.write_text(model) if isinstance(model, str) else mk.save(model, path)
            if plain := isinstance(model, mk.MDP):
                mk.save_policy(model, mk.solve(model, mk.Discounted(0.5)).policy, saved)
            algorithm = "lagrangian" if name == "400 machines" else None
            jobs = [
                partial(mk.solve, path, seconds=SECONDS),
                None if plain else partial(mk.bound, path, seconds=SECONDS),
                partial(mk.evaluate, path, policy, seconds=SECONDS),
                None if plain else partial(mk.simulate, path, policy),
                partial(mk.verify, path, policy, seconds=SECONDS),
                partial(mk.train, path, algorithm, steps=STEPS),
            ]
            table.row(name, "Python", *(seconds(job) if job else "" for job in jobs))
            limit, learner = ("--seconds", SECONDS), ("--algorithm", algorithm) * bool(algorithm)
            lines = [
                ("solve", path, *limit),
                None if plain else ("bound", path, *limit),
                None,
                None,
                ("verify", path, policy, *limit),
                ("train", path, "--steps", STEPS, "--out", Path(folder) / f"{name}.out", *learner),
            ]
            table.row("", "command", *(f"{command(*own)[1]:.2g}" if own else "" for own in lines))


if __name__ == "__main__":
    run(verbs)
