"""Two MPI ranks against one, and a sweep on two workers against one. The first part needs PETSc."""

import json
import os
import resource
import subprocess
import sys
from functools import partial
from pathlib import Path

from common import Table, run, timed

import mdpkit as mk

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from launching import LOOPBACK, launch

CAP = 271  # 20,123,648 states
ONE_THREAD = dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def one_rank():
    from mpi4py import MPI

    from mdpkit.distributed.spread_operators import SpreadNetwork
    from mdpkit.lattice.stencils.lattice_operator import LatticeOperator

    def peak():
        return MPI.COMM_WORLD.allreduce(
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, MPI.MAX
        )

    net = mk.load("criss-cross-bh")
    mk.solve(net, cap=40, distributed=True)  # loads all the code
    idle, found = peak(), mk.solve(net, cap=CAP, tol=5e-3, distributed=True)
    ghosts = len(SpreadNetwork(LatticeOperator(net.events, net.region(CAP))).halo.ghosts)
    facts = [
        found.lower,
        found.upper,
        found.seconds,
        found.states,
        found.stats.krylov_steps,
        idle,
        peak(),
        ghosts,
    ]
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(facts))


def ranks():
    header = (
        "Ranks",
        "Proved bracket",
        "Solve",
        "Krylov steps",
        "Peak memory of a rank",
        "Less its idle memory",
        "Received in a sweep",
    )
    with Table("scale-ranks", *header) as table:
        for count in (1, 2):
            line = [*launch(count), __file__, "--rank"]
            output = subprocess.check_output(line, env=os.environ | ONE_THREAD | LOOPBACK)
            lower, upper, seconds, states, steps, idle, peak, ghosts = json.loads(output)
            own = (
                f"{(peak - idle) / 1e6:.0f} MB, {(peak - idle) * count / states:.0f} bytes a state"
            )
            cells = (
                f"{seconds:.1f} s",
                steps,
                f"{peak / 1e6:.0f} MB",
                own,
                f"{4 * ghosts / 1e3:.0f} kB",
            )
            table.row(count, f"[{lower:.6f}, {upper:.6f}]", *cells)


def workers():
    """Every run has one thread, so that the workers are all that differs."""
    grid = {"model": ["criss-cross-bh", "criss-cross-ih"], "cap": range(46, 66)}
    with Table("scale-sweep", "Workers", "40 solves, with the workers' start") as table:
        for count in (1, 2):
            program = (
                f"import mdpkit as mk; assert mk.sweep(mk.solve, {grid}, "
                f"workers={count}).error.isna().all()"
            )
            job = partial(
                subprocess.check_call, [sys.executable, "-c", program], env=os.environ | ONE_THREAD
            )
            table.row(count, f"{timed(job)[1]:.1f} s")


if __name__ == "__main__":
    one_rank() if "--rank" in sys.argv else run(ranks, workers)
