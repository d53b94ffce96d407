"""Other solvers, each given a ready model and its best settings; only the solve is timed."""

import mdpsolver
import numpy as np
import quantecon
import stormpy
from common import timed
from scipy.sparse import csr_matrix

TOL = 1e-6


def storm_model(mdp, goal=()):
    entries = mdp.transitions.tocoo()
    builder = stormpy.datastructures.SparseMatrixBuilder[float](
        rows=entries.shape[0],
        columns=entries.shape[1],
        entries=entries.nnz,
        has_custom_row_grouping=True,
        row_groups=mdp.n_states,
    )
    builder.add_next_values(
        entries.row.tolist(), entries.col.tolist(), entries.data.tolist(), mdp.offsets[:-1].tolist()
    )
    labels = stormpy.models.StateLabeling(mdp.n_states)
    labels.add_label("init")
    labels.add_label_to_state("init", 0)
    labels.add_label("goal")
    for state in goal:
        labels.add_label_to_state("goal", int(state))
    costs = stormpy.models.SparseRewardModel[float](None, mdp.costs.tolist())
    parts = stormpy.models.SparseModelComponents[float](builder.build(), labels, {"cost": costs})
    return stormpy.models.SparseMdp[float](parts)


def storm_average(mdp, sound):
    return storm_check(storm_model(mdp), "Rmin=? [LRA]", sound)


def storm_check(model, text, sound):
    query = stormpy.parse_property(text)
    environment = stormpy.environments.sound() if sound else stormpy.Environment()
    result, seconds = timed(
        lambda: stormpy.model_checking(
            model, query, only_initial_states=True, environment=environment
        )
    )
    return float(result.get_value(0)), seconds


def storm_is_faster_sound(small):
    """Storm's two modes, tried on a small copy, since a large run takes minutes."""
    return storm_average(small, True)[1] < storm_average(small, False)[1]


def quantecon_discounted(mdp, discount, smallest_value, sweeps, repeats):
    problem = quantecon.markov.DiscreteDP(
        mdp.rewards, csr_matrix(mdp.transitions), discount, mdp.states, mdp.actions
    )
    problem.solve("mpi", k=1, max_iter=2)  # compiles
    runs = [
        timed(
            lambda k=k: problem.solve("mpi", epsilon=TOL * smallest_value, k=k, max_iter=10**7),
            repeats,
        )
        for k in sweeps
    ]
    result, seconds = min(runs, key=lambda run: run[1])
    return -result.v[0], seconds


def mdpsolver_discounted(mdp, discount, smallest_value):
    def nested(entries):
        rows = [row.tolist() for row in np.split(entries, mdp.transitions.indptr[1:-1])]
        return [rows[lo:hi] for lo, hi in zip(mdp.offsets, mdp.offsets[1:], strict=False)]

    model = mdpsolver.model()
    model.mdp(
        discount=discount,
        rewards=[part.tolist() for part in np.split(mdp.rewards, mdp.offsets[1:-1])],
        tranMatProbs=nested(mdp.transitions.data),
        tranMatColumns=nested(mdp.transitions.indices),
    )
    _, seconds = timed(lambda: model.solve(tolerance=TOL * smallest_value, parIterLim=5))
    return -model.getValue(0), seconds


def scipy_average(mdp, sweeps):
    """Modified policy iteration as one would write it with SciPy."""
    matrix, costs, starts, states = mdp.transitions, mdp.costs, mdp.offsets[:-1], mdp.states

    def solve(count):
        h = np.zeros(mdp.n_states)
        while True:
            q = costs + matrix @ h
            best = np.minimum.reduceat(q, starts)
            low, high = (best - h).min(), (best - h).max()
            if high - low <= TOL * low:
                return (low + high) / 2
            rows = np.maximum.reduceat(np.where(q == best[states], np.arange(len(q)), 0), starts)
            chain, cost, h = matrix[rows], costs[rows], best
            for _ in range(count):
                h = cost + chain @ h
            h -= h[0]

    return min((timed(lambda k=k: solve(k)) for k in sweeps), key=lambda run: run[1])
