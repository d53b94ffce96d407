"""The solver with no matrix, on many states: python validation/many_states.py [PART] [--write]"""

import json
import resource
import subprocess
import sys

import numpy as np
from common import Table, chosen, run, timed

import mdpkit as mk
from mdpkit.core.threads import loose_kernel, run_blocks, split
from mdpkit.lattice.multigrid.grid import Grid
from mdpkit.lattice.multigrid.stencil_chain import StencilChain
from mdpkit.lattice.stencils.lattice_operator import LatticeOperator
from mdpkit.lattice.stencils.policy_words import EventMoves, fill_words

TOLERANCE = 5e-3


def one_solve(total):
    """In a process of its own, so that the peak memory is this solve's."""

    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    mk.solve("six-class", cap=mk.Cap(total=20), tol=0.1)  # loads all the code
    idle = peak()
    best = mk.solve("six-class", cap=mk.Cap(total=total), tol=TOLERANCE)
    steps = [best.iterations, best.stats.krylov_steps]
    print(json.dumps([best.states, best.lower, best.upper, best.seconds, peak() - idle, *steps]))


def six_class():
    header = ("Total cap", "States", "Proved bracket", "Backups", "Cycles", "Solve", "Per state")
    with Table("many-states", *header, "Bytes a state") as table:
        for total in chosen(["41", "47"]):
            output = subprocess.check_output([sys.executable, __file__, f"--total={total}"])
            states, lower, upper, seconds, size, *steps = json.loads(output)
            bracket = mk.core.results.bracket_text(lower, upper)
            times = f"{seconds:.0f} s", f"{seconds / states * 1e6:.1f} µs"
            table.row(total, f"{states:,}", bracket, *steps, *times, f"{size / states:.1f}")


@loose_kernel()
def triad(lo, hi, first, second, out):
    for i in range(np.uint64(lo), np.uint64(hi)):
        out[i] = first[i] + 2 * second[i]


def passes(name, total):
    """Each kernel as a job, with the bytes a state that it must read and write."""
    net = mk.load(name)
    operator = LatticeOperator(net.events, net.region(mk.Cap(total=total)))
    h = np.concatenate([(states**2.0).sum(axis=1) for _, states in operator.region.chunks()])
    actions = operator.backup(h).actions
    made = EventMoves.of(net.events, operator.region, False, operator.clock)
    grid = Grid(operator.region, made.moves)
    words = grid.no_rates()
    operator._pass(fill_words, made, actions, words)
    chain = StencilChain(grid, words, 1e-3)
    x, rhs, out = (grid.zeros() + 1 / 64 for _ in range(3))
    by_cube = grid.restrict(x)
    return grid.size, {
        "Triad": (lambda: run_blocks(triad, split(grid.size, grid.size), x, rhs, out), 12),
        "Backup": (lambda: operator.backup(h), 20),
        "Policy's words": (lambda: operator._pass(fill_words, made, actions, grid.no_rates()), 8),
        "Sweep": (lambda: chain.sweep(rhs, 0.0, x, True), 16),
        "Adjoint sweep": (lambda: chain.sweep(rhs, 0.0, x, True, adjoint=True), 16),
        "Residual": (lambda: chain.residual(rhs, 0.0, x), 16),
        "Restriction": (lambda: grid.restrict(x, rhs), 8),
        "Prolongation": (lambda: grid.prolong(by_cube, out), 8),
        "Coarse rates": (lambda: chain.merged(x), 8),
    }


def kernels():
    """Against the bandwidth of a triad over arrays of the same size, on the same threads."""
    columns = {}
    for name, total in (("six-class", 50), ("rybko-stolyar", 165)):
        size, jobs = passes(name, total)
        times = {kernel: timed(job, repeats=3)[1] / size for kernel, (job, _) in jobs.items()}
        speeds = {kernel: jobs[kernel][1] / time for kernel, time in times.items()}
        columns[f"`{name}`, {size / 1e6:.0f} million states"] = {
            kernel: f"{times[kernel] * 1e9:.2f} ns, {speed / 1e9:.1f} GB/s, "
            f"{speed / speeds['Triad']:.0%}"
            for kernel, speed in speeds.items()
        }
    with Table("bandwidth", "Kernel", *columns) as table:
        for kernel in jobs:
            table.row(kernel, *(column[kernel] for column in columns.values()))


if __name__ == "__main__":
    if sys.argv[-1].startswith("--total="):
        one_solve(int(sys.argv[-1].removeprefix("--total=")))
    else:
        run(six_class, kernels)
