"""The parts of policy iteration on a matrix, each against dense linear algebra or a closed form."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import mdpkit as mk
from mdpkit.exact.bellman import matrix_operator
from mdpkit.exact.bellman.matrix_operator import MatrixOperator
from mdpkit.exact.linear.chain import Chain
from mdpkit.exact.linear.elimination import substitute, substitute_adjoint
from mdpkit.exact.linear.factored import factors_of

SIZE = 200


def corridor(cost=1.0):
    """Each state may stay or step down at the same cost, but state 0 is free."""
    states, actions = np.divmod(np.arange(2 * SIZE), 2)
    moves = np.eye(SIZE)[np.maximum(states - actions, 0)]
    return mk.MDP.from_pairs(states, actions, csr_array(moves), costs=cost * (states > 0))


@pytest.mark.parametrize("blocks", [[0, SIZE], [0, 70, 150, SIZE]])
def test_sweeps_carry_a_switch_through_a_block_and_never_pass_the_optimum(monkeypatch, blocks):
    monkeypatch.setattr(MatrixOperator, "_equal_work", lambda _: blocks)
    operator = MatrixOperator(corridor(), mk.Discounted(0.99))
    staying = np.arange(0, 2 * SIZE, 2, dtype=np.int32)
    values = np.where(np.arange(SIZE) > 0, 100.0, 0.0)
    improved = operator.improved(values, staying, 0.01, stalled=False)
    excess = improved - 100 * (1 - 0.99 ** np.arange(SIZE))
    assert excess[: blocks[1]].max() < 1e-9
    assert excess.min() > -1e-9


def test_an_operator_searches_the_graph_that_it_is_given(monkeypatch):
    mdp = corridor()
    operator = MatrixOperator(mdp, mk.Average(), graph=matrix_operator.Graph(mdp))
    monkeypatch.delattr(matrix_operator, "Graph")
    staying = np.arange(0, 2 * SIZE, 2, dtype=np.int32)
    rows, _ = operator.heading_for(0, np.zeros(SIZE), staying)
    assert (mdp.actions[rows[1:]] == 1).all()


def test_an_elimination_solves_trees_that_lead_into_cycles():
    rng = np.random.default_rng(0)
    rates = np.zeros((SIZE, SIZE))
    rates[np.arange(SIZE), rng.integers(SIZE, size=SIZE)] = 1.0
    rates[np.arange(20), rng.integers(SIZE, size=20)] = 0.5
    leaks = 0.01 + rng.random(SIZE)
    system = np.diag(leaks + rates.sum(axis=1)) - rates
    factors = factors_of(Chain.of(csr_array(rates)), leaks)
    rhs = rng.random(SIZE)
    assert substitute(factors, rhs) == pytest.approx(np.linalg.solve(system, rhs))
    assert substitute_adjoint(factors, rhs) == pytest.approx(np.linalg.solve(system.T, rhs))


def test_an_elimination_sees_a_trap_at_the_end_of_a_line():
    assert factors_of(Chain.of(csr_array(np.eye(5, k=1))), np.zeros(5)) is None


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("cost", [1e-300, 1e120, 1e303])
def test_extreme_costs_are_solved_without_a_warning(cost):
    values = mk.solve(corridor(cost), mk.Discounted(0.99), method="pi").values
    assert values / cost == pytest.approx(100 * (1 - 0.99 ** np.arange(SIZE)), rel=1e-5)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("method", ["vi", "mpi", "pi"])
def test_an_overflow_is_an_error_and_no_warning(method):
    with pytest.raises((mk.NotConverged, mk.ModelError), match="overflow"):
        mk.solve(corridor(1e307), mk.Discounted(0.999), method=method)
