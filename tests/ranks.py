"""Run by test_distributed.py on every rank: distributed solves against those of one process."""

import os
import signal
import sys

import numpy as np
import pytest
from mpi4py import MPI

import mdpkit as mk
from mdpkit.distributed.spread_operators import SpreadNetwork

rank = MPI.COMM_WORLD.rank
if sys.argv[1] != "agree":
    backup = SpreadNetwork.backup

    def failing(self, h):
        if rank == 1 and np.asarray(h).any():
            if sys.argv[1] == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            raise ZeroDivisionError
        return backup(self, h)

    SpreadNetwork.backup = failing

WORK = [
    ("criss-cross-bh", None, 24),
    ("n-queue", mk.Discounted(0.99), (90, 70)),
    ("rybko-stolyar-light", None, mk.Cap(total=18)),
    ("call-centre", None, 130),
    ("criss-cross-bm", mk.Discounted(0.95), 17),
    ("series-fast-first", mk.Discounted(0.9999), 80),
    ("series-fast-first", None, 1),
    ("production-line", None, 5),
    ("slow-server", mk.Discounted(0.9), 41),
    (mk.load("criss-cross-bm").truncate(19), None, None),
    ("garnet:states=6000,actions=3,successors=3", None, None),
    ("car-rental:cars=5", None, None),
]
for model, criterion, cap in WORK:
    shared = mk.solve(model, criterion, cap=cap, distributed=True)
    alone = mk.solve(model, criterion, cap=cap, tol=1e-9)
    assert shared.lower <= alone.upper and alone.lower <= shared.upper, model
    assert shared.upper - shared.lower <= 1e-6 * abs(alone.value) and shared.states == alone.states
    if "stencil-multigrid" in shared.stats.route:
        assert shared.iterations < 2 * alone.iterations, model
    if shared.states > 16:
        assert len(shared.values) <= 0.51 * shared.states + 1
        assert np.allclose(shared.values, alone.values[shared.state_names], 2e-6)
    if rank == 0:
        own = mk.evaluate(model, shared.policy, criterion, cap=cap, tol=1e-9)
        assert shared.lower <= own.upper and own.lower <= shared.upper
# State k is worth 2^(k - 199), which one width for all states cannot resolve.
line = np.eye(200, k=1) + np.diag(np.arange(200) == 199)
far = mk.MDP.from_pairs(range(200), [0] * 200, line, costs=0.5 * (np.arange(200) == 199))
found = mk.solve(far, mk.Discounted(0.5), distributed=True)
assert abs(found.value / 2.0**-199 - 1) < 1e-6
with pytest.raises(mk.ModelError, match="checkpoint"):
    mk.solve("series-fast-first", cap=8, distributed=True, checkpoint="unwritten")
try:
    mk.solve("criss-cross-bh", cap=30, seconds=1e-9, distributed=True)
except mk.NotConverged as error:
    print("agreed", error.lower <= 13.47347 <= error.upper)
