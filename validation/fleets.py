"""A fleet of unlike machines that share their repair crews, as a model and as a simulator."""

import numpy as np

import mdpkit as mk

STATES = 6


def fleet(machines, criterion, seed=0, crews=0.12):
    """A machine earns less as it wears, and may fail at once. A repair mostly makes it new."""
    rng = np.random.default_rng(seed)
    wear = np.arange(STATES)
    parts = []
    for _ in range(machines):
        wearing, failing, mending = rng.uniform([0.1, 0.0, 0.7], [0.5, 0.06, 1.0])
        run = np.diag(np.full(STATES, 1 - wearing - failing))
        run[wear, np.minimum(wear + 1, STATES - 1)] += wearing
        run[:, -1] += failing
        repair = (1 - mending) * np.eye(STATES)
        repair[:, 0] += mending
        earning = rng.uniform(5, 15) * (1 - (wear / (STATES - 1)) ** rng.uniform(1, 3))
        rewards = np.column_stack([earning, np.full(STATES, -rng.uniform(1, 5))])
        parts.append(mk.Component(np.stack([run, repair], axis=1), rewards, [[0, 1]] * STATES))
    return mk.WeaklyCoupled(parts, max(round(crews * machines), 1), criterion=criterion)
