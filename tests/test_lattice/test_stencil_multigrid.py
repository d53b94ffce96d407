"""The chain with no matrix, against the stored one, and its solves against dense algebra."""

import tracemalloc

import numpy as np
import pytest
from rich_truth import random_rich_words
from scipy.sparse import csr_array
from truth import brute_force, inside, network, random_words

import mdpkit as mk
from mdpkit.core import threads
from mdpkit.exact.bellman import stopping_rules
from mdpkit.exact.linear.krylov import Preconditioning
from mdpkit.lattice.multigrid import stencil_solver
from mdpkit.lattice.multigrid.grid import Grid
from mdpkit.lattice.multigrid.stencil_chain import StencilChain
from mdpkit.lattice.stencils.boundary import Boundary
from mdpkit.lattice.stencils.lattice_operator import LatticeOperator
from mdpkit.lattice.stencils.policy_words import EventMoves, fill_words
from mdpkit.lattice.truncation import region_memory
from mdpkit.lattice.truncation.region_memory import solving_bytes

SHIFT = 0.01


def random_operator(seed):
    """Pools, impatience, buffers and routing, in a simplex or a box, with either boundary."""
    rng = np.random.default_rng(seed)
    while True:
        words = random_rich_words if seed % 2 else random_words
        net = mk.Network(**words(rng, finite=rng.random() < 0.4, most=4))
        count = net.events.coordinates
        each = [*rng.integers(0, 5, count - 1).tolist(), int(rng.integers(10, 40))]
        weights = [*rng.integers(0, 9, count - 1).tolist(), 1]
        region = net.region(mk.Cap(each, 35, weights) if rng.random() < 0.6 else each)
        if count > 1 and region.lines > 1:
            boundary = Boundary.dropping(count)._replace(restart=bool(rng.random() < 0.5))
            return LatticeOperator(net.events, region, 0.0, boundary), rng


def both_chains(seed):
    operator, rng = random_operator(seed)
    actions = operator.backup(100 * rng.standard_normal(operator.size)).actions
    made = EventMoves.of(
        operator.events, operator.region, operator.boundary.restart, operator.clock
    )
    grid = Grid(operator.region, made.moves)
    words = grid.no_rates()
    operator._pass(fill_words, made, actions, words)
    rates = operator.chain(actions).matrix().toarray() / operator.clock
    return StencilChain(grid, words, SHIFT), rates, rng


def system_of(rates):
    return np.diag(SHIFT + rates.sum(axis=1)) - rates


def singles(rng, size):
    return rng.random(size, np.float32)


@pytest.mark.parametrize("seed", range(40))
def test_the_words_hold_the_stored_chain_and_its_cubes_follow_the_mean_rates(seed):
    chain, rates, rng = both_chains(seed)
    grid = chain.grid
    rhs, x = singles(rng, grid.size), singles(rng, grid.size)
    assert np.allclose(chain.stored().matrix().toarray(), rates, atol=1e-6)
    assert np.allclose(chain.residual(rhs, 0.3, x), rhs - system_of(rates) @ x - 0.3, atol=1e-5)

    cubes = grid.coarse.region.locate(grid.region.states() // 2)
    member = csr_array((np.ones(grid.size), (np.arange(grid.size), cubes))).toarray()
    assert np.allclose(grid.restrict(x, rhs), (x * rhs) @ member, atol=1e-5)
    by_cube = singles(rng, grid.coarse.size)
    assert np.allclose(grid.prolong(by_cube, x.copy()), x + by_cube[cubes])
    shares = (x / (x @ member)[cubes]).astype(np.float32)
    means = member.T @ (shares[:, None] * rates) @ member
    np.fill_diagonal(means, 0.0)
    assert np.allclose(chain.merged(shares).stored().matrix().toarray(), means, atol=1e-6)


@pytest.mark.parametrize("seed", range(24))
def test_a_sweep_is_gauss_seidel_within_each_threads_block(seed):
    chain, rates, rng = both_chains(seed)
    grid = chain.grid
    if grid.moves["restarts"].any():
        grid.moves = grid.moves[grid.moves["restarts"] == 0]
        rates = chain.stored().matrix().toarray()
    grid.blocks = [0, len(grid.lines) // 2, len(grid.lines)]
    block = np.arange(grid.size) >= grid.index.line_starts[grid.blocks[1]]
    rhs, x = singles(rng, grid.size), singles(rng, grid.size)
    for adjoint in (False, True):
        system = system_of(rates).T if adjoint else system_of(rates)
        for rising in (False, True):
            solved = (np.tril if rising else np.triu)(system) * (block[:, None] == block)
            expected = x + np.linalg.solve(solved, rhs - 0.3 - system @ x)
            swept = chain.sweep(rhs, 0.3, x, rising, adjoint)
            assert np.allclose(swept, expected, rtol=1e-4, atol=1e-4)


@pytest.fixture
def everywhere(monkeypatch):
    """Stencils on regions that brute force can check, and on two threads."""
    monkeypatch.setattr(region_memory, "FEWEST_STENCIL_STATES", 100)
    monkeypatch.setattr(threads, "GRAIN", 100)


@pytest.mark.parametrize("seed", range(12))
def test_a_solve_with_no_matrix_holds_the_optimum_of_brute_force(seed, everywhere):
    rng = np.random.default_rng(seed)
    given = random_words(rng)
    while len(given["classes"]) != 2:
        given = random_words(rng)
    rate = 0.05 * (seed % 2)
    criterion = mk.Discounted(np.exp(-rate)) if rate else mk.Average()
    best = mk.solve(mk.Network(**given), criterion, cap=mk.Cap(total=16))
    assert "stencil-multigrid" in best.stats.route
    assert inside(brute_force(given, 16, 16, rate), best, slack=1e-8)  # the LP's own accuracy


def test_heavy_traffic_takes_few_cycles():
    assert mk.solve("criss-cross-bh", cap=50).stats.krylov_steps < 60


def test_the_chain_is_stored_where_single_precision_fails(monkeypatch):
    exact = mk.solve("criss-cross-bm", cap=17)
    failed = lambda _, rhs, *__: stencil_solver.Solved(0 * rhs, 1.0, 1)  # noqa: E731
    monkeypatch.setattr(stencil_solver, "bicgstab", failed)
    stored = mk.solve("criss-cross-bm", cap=17)
    assert {"stencil-multigrid", "multigrid"} <= set(stored.stats.route)
    assert stored.lower <= exact.upper and exact.lower <= stored.upper


def test_a_costly_state_where_nothing_moves_does_not_swamp_the_correction():
    net = mk.load("rybko-stolyar")
    operator = LatticeOperator(net.events, net.region(mk.Cap(total=16)))
    states = operator.region.states()
    trap = operator.region.locate(np.array([[1, 2, 2, 11]]))[0]
    h = 40.0 * states.sum(axis=1) ** 2
    h[trap] = 0.0
    backup = operator.backup(h)
    rhs = np.eye(1, operator.size, trap)[0]
    solver = operator.linear_solver(lambda: None, Preconditioning.MULTIGRID)
    assert not backup.actions[trap].any()
    assert np.ptp(solver.solve(backup.actions, 1e-6, rhs, 0.01).x) < 100  # and not 1 / shift


@pytest.mark.parametrize(("name", "total"), [("six-class", 22), ("criss-cross-bm", 110)])
def test_a_solve_takes_the_memory_that_was_planned(name, total, monkeypatch):
    monkeypatch.setattr(stopping_rules, "MOST_KEPT_STATES", 0)
    monkeypatch.setattr(region_memory, "MOST_KEPT_STATES", 0)
    net = mk.load(name)
    mk.solve(net, cap=mk.Cap(total=total // 2), tol=0.1)
    tracemalloc.start()
    try:
        best = mk.solve(net, cap=mk.Cap(total=total), tol=0.01)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # The zeros that are only read are counted here, though they are never claimed.
    untouched = 4 * best.states
    planned = solving_bytes(net.events, net.region(mk.Cap(total=total)))
    assert 0.85 * planned < peak - untouched < 1.05 * planned
    lowers = [step.lower for step in best.stats.history]
    assert lowers == sorted(lowers)


@pytest.mark.parametrize("seed", range(20))
def test_the_margin_never_lifts_the_lower_bound_above_the_optimum(seed):
    rng = np.random.default_rng(seed)
    net = mk.Network(**(random_rich_words if seed % 2 else random_words)(rng))
    best = mk.solve(net, cap=4, tol=1e-9)
    operator = LatticeOperator(net.events, net.region(4))
    for noise in (1e-4, 1e-2, 1.0):
        backup = operator.backup(best.relative_values * (1 + noise * rng.random(operator.size)))
        assert backup.low <= operator.least_gain(backup) <= best.upper


def test_the_margin_undoes_an_error_in_scale():
    net = network({"a": 1, "b": 2}, [(0.5, "a")], [("s", "a", 1, "b"), ("t", "b", 1)])
    best = mk.solve(net, cap=30, tol=1e-9)
    operator = LatticeOperator(net.events, net.region(30))
    backup = operator.backup(1.01 * best.relative_values)
    assert backup.low < 0.8 * best.value < 0.998 * best.value < operator.least_gain(backup)


def test_rates_far_apart_take_few_backups():
    net = network({"a": 1, "b": 1}, [(0.4, "a"), (4000, "b")], [("s", "a", 1), ("s", "b", 1e4)])
    assert mk.solve(net, cap=mk.Cap(total=60)).iterations < 150


def test_a_long_tandem_needs_no_stored_chain():
    """Its residual grows for dozens of cycles before it falls."""
    net = network({"a": 1, "b": 2}, [(0.99, "a")], [("s", "a", 1.5, "b"), ("t", "b", 1)])
    best = mk.solve(net, cap=mk.Cap(total=1000), tol=1e-4)
    assert best.stats.route[-1] == "stencil-multigrid" and best.iterations < 40
