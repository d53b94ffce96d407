"""A horizon on a matrix with runs of states that move alike."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import mdpkit as mk
from mdpkit.tabular.solve.repeated_rows import LONGEST_RUN, RunOperator

SIZE = 2 * LONGEST_RUN + 100


def broken_line(seed):
    """A line, in which a few states have other probabilities, successors or fewer actions.

    All its numbers are dyadic, so that a short induction has no rounding, and true ties.
    """
    rng = np.random.default_rng(seed)
    targets = np.clip(np.arange(SIZE)[:, None, None] + [[-1, 1], [0, 2], [-3, 1]], 0, SIZE - 1)
    probabilities = np.tile([0.25, 0.75], (SIZE, 3, 1))
    costs = rng.integers(-3, 4, (SIZE, 3)).astype(float)
    odd = rng.choice(SIZE // 3, (3, 5), replace=False)
    probabilities[odd[0], 2] = 0.5
    targets[odd[1], 2, 1] = 0
    costs[odd[2], 1] = np.inf
    rows = np.arange(3 * SIZE)
    moves = csr_array((probabilities.ravel(), (rows.repeat(2), targets.ravel())))
    return mk.MDP.from_pairs(*np.divmod(rows, 3), moves, costs=costs.ravel()), moves, costs


@pytest.mark.parametrize("seed", range(3))
def test_runs_give_the_exact_values_and_actions(seed):
    model, moves, costs = broken_line(seed)
    criterion = mk.Horizon(6, 0.5)
    assert np.diff(RunOperator(model, criterion)._runs).sum() > 0.8 * SIZE
    best = mk.solve(model, criterion)
    values = np.zeros(SIZE)
    for period in reversed(range(6)):
        q_values = costs + 0.5 * (moves @ values).reshape(SIZE, 3)
        values = q_values.min(axis=1)
        assert np.array_equal(best.policy[period], q_values.argmin(axis=1))
    assert ((best.lower_values <= values) & (values <= best.upper_values)).all()


def test_a_run_reports_its_largest_value_and_its_underflow():
    model, _, _ = broken_line(0)
    operator = RunOperator(model, mk.Horizon(1))
    values = np.zeros(SIZE)
    values[-50] = -1e9
    assert operator.step(values)[2] == 3e9 * operator.roundoff() and not operator.underflow
    values[-60] = 1e-310
    operator.step(values)
    assert operator.underflow
