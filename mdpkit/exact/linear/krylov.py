"""Solving one policy's chain after another by GMRES, with the cheapest preconditioner that works.

The solver starts low on the ladder of `Preconditioning` and climbs when GMRES makes too little
headway. It keeps its rung, and its aggregates, for the next chain.
"""

from collections.abc import Callable, Sequence
from enum import Enum

from mdpkit.core.arrays import Floats
from mdpkit.exact.linear.aggregation import Aggregates
from mdpkit.exact.linear.chain import Chain
from mdpkit.exact.linear.factored import EFFORTS, factored
from mdpkit.exact.linear.gmres import Preconditioner, Solved, gmres
from mdpkit.exact.linear.incomplete_lu import Smoother
from mdpkit.exact.linear.multigrid import Multigrid
from mdpkit.exact.linear.plain_cycles import plain_cycles

# A solve that shrinks the residual to this share is worth keeping, though it aimed further.
ENOUGH = 0.3
ENOUGH_IF_STAGNANT = 0.1  # on a bare matrix, where the next solve gets fresh aggregates
# So many steps at this rate, or a slower one, call for better weights and for fresh aggregates.
SLOW_STEPS = 8
SLOW_RATE = 0.72
# A larger model has a short Krylov basis, which cannot make up for poor weights.
ALWAYS_REWEIGHTED = 1_200_000
# Where an elimination is not cheap, the setbacks of the multigrid before more effort is spent on
# one, and before it is tried again on another policy's chain, which may be simpler.
SETBACKS_BEFORE_LU = 2
SETBACKS_BEFORE_ANOTHER_LU = 6


class Preconditioning(Enum):
    """The ladder of preconditioners, from the cheapest."""

    MULTIGRID = "multigrid"  # with weights from one sweep
    REWEIGHTED = "reweighted-multigrid"  # with the occupation measure as its weights
    ADAPTIVE = "adaptive-multigrid"  # also with aggregates that follow each policy's rates
    SPARSE_LU = "sparse-lu"  # for a chain with no geometry, where elimination is cheap


_NEXT_RUNG = {
    Preconditioning.MULTIGRID: Preconditioning.REWEIGHTED,
    Preconditioning.REWEIGHTED: Preconditioning.ADAPTIVE,
}


class KrylovSolver:
    """`route` names the preconditioners that it has used, and `steps` counts those of GMRES."""

    def __init__(
        self,
        size: int,
        geometric: Sequence[Aggregates],
        tick: Callable[[], None],
        rung: Preconditioning = Preconditioning.MULTIGRID,
    ) -> None:
        """`geometric` has the aggregates that the states' geometry gives, if they have one.

        On the rung of the sparse LU, it spends its greatest effort on that from the start.
        """
        if size > ALWAYS_REWEIGHTED and rung is Preconditioning.MULTIGRID:
            rung = Preconditioning.REWEIGHTED
        eliminating = rung is Preconditioning.SPARSE_LU
        self.rung = Preconditioning.MULTIGRID if eliminating else rung
        self.tick = tick
        self.steps = 0
        self.route: list[str] = []
        self.exact = False  # whether the last chain was eliminated
        self._geometric = geometric
        self._aggregates = geometric
        self._occupation: Floats | None = None
        self._setbacks_before_lu = 0
        self._failed_lus = len(EFFORTS) - 1 if eliminating else 0
        self._cycling = False

    def solve(self, chain: Chain, shift: float, rhs: Floats, reduction: float) -> Solved:
        """Solve (shift + L) x + g = rhs, until the residual has shrunk by `reduction`."""
        while True:
            solved = self._attempt(chain, shift, rhs, reduction)
            self.steps += solved.steps
            if solved.reduction <= max(reduction, ENOUGH) or not self.climb():
                break
        if solved.steps >= SLOW_STEPS and solved.reduction > SLOW_RATE**solved.steps:
            if self.rung is Preconditioning.MULTIGRID:
                self.rung = Preconditioning.REWEIGHTED
            self._note_setback()
        return solved

    def climb(self) -> bool:
        """Go up to the next multigrid. Returns False if there is none."""
        if self.rung not in _NEXT_RUNG:
            return False
        self.rung = _NEXT_RUNG[self.rung]
        self._note_setback()
        return True

    def preconditioner(self, chain: Chain, shift: float) -> Preconditioner:
        top = Smoother(chain, shift)
        direct = None if self._geometric else self._direct(top)
        self.exact = direct is not None
        if direct is not None:
            self._record(Preconditioning.SPARSE_LU)
            return direct
        self._record(self.rung)
        given = () if self.rung is Preconditioning.ADAPTIVE else self._aggregates
        reweighted = self.rung is not Preconditioning.MULTIGRID
        grid = Multigrid(top, given, reweighted, self._occupation)
        self._occupation = grid.occupation
        self._aggregates = [level.aggregates for level in grid.levels]
        return grid

    def _direct(self, top: Smoother) -> Preconditioner | None:
        """An effort that was enough is tried again at once, and a greater one after setbacks.

        A chain that only just outgrows the least effort, as one does after a simpler policy's,
        waits for none.
        """
        if self._setbacks_before_lu > 0:
            return None
        direct = factored(top, EFFORTS[min(self._failed_lus, len(EFFORTS) - 1)])
        if direct is None and self.exact and not self._failed_lus:
            self._failed_lus = 1
            direct = factored(top, EFFORTS[1])
        if direct is None:
            waits = SETBACKS_BEFORE_ANOTHER_LU if self._failed_lus else SETBACKS_BEFORE_LU
            self._setbacks_before_lu = waits
            self._failed_lus += 1
        return direct

    def _attempt(self, chain: Chain, shift: float, rhs: Floats, reduction: float) -> Solved:
        """Plain cycles get a turn where GMRES stagnates, and go first for as long as they win."""
        problem = (self.preconditioner(chain, shift), rhs, reduction, self.tick)
        if self._cycling:
            cycled = plain_cycles(*problem)
            if cycled.reduction <= max(reduction, ENOUGH):
                return cycled
        solved = gmres(*problem, enough=0.0 if self._geometric else ENOUGH_IF_STAGNANT)
        if self._cycling or solved.reduction <= max(reduction, ENOUGH):
            self._cycling = False
            return solved
        cycled = plain_cycles(*problem)
        self._cycling = cycled.reduction <= reduction
        return cycled if self._cycling else solved

    def _note_setback(self) -> None:
        """Forget the aggregates that followed an earlier policy's rates."""
        self._aggregates = self._geometric
        self._setbacks_before_lu -= 1

    def _record(self, used: Preconditioning) -> None:
        if used.value not in self.route:
            self.route.append(used.value)
