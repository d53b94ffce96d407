"""What Newton's method asks of a linear solver, and the one that stores each policy's chain."""

from collections.abc import Callable
from typing import Protocol

from mdpkit.core.arrays import Array, Floats
from mdpkit.exact.linear.chain import Chain
from mdpkit.exact.linear.gmres import Solved
from mdpkit.exact.linear.krylov import KrylovSolver, Preconditioning


class PolicySolver(Protocol):
    exact: bool  # whether the last chain was eliminated
    steps: int  # of the Krylov method, so far
    route: list[str]  # the names of the preconditioners that it has used
    rung: Preconditioning

    def solve(self, actions: Array, shift: float, rhs: Floats, reduction: float) -> Solved:
        """Solve (shift + L) x + g = rhs under these actions, to this reduction of the residual.

        `rhs` may come back rounded to single precision.
        """

    def relax(self, actions: Array, shift: float, residual: Floats) -> Floats | None:
        """A cheap correction to h that is worth several backups, if it has one.

        It takes the place of the residual.
        """


class ChainSolver:
    def __init__(self, chain_of: Callable[[Array], Chain], krylov: KrylovSolver) -> None:
        self.chain_of = chain_of
        self.krylov = krylov
        self.exact = False
        self.steps = 0
        self.route = krylov.route
        self.rung = krylov.rung

    def solve(self, actions: Array, shift: float, rhs: Floats, reduction: float) -> Solved:
        krylov = self.krylov
        solved = krylov.solve(self.chain_of(actions), shift, rhs, reduction)
        self.exact = krylov.exact
        self.steps = krylov.steps
        self.rung = krylov.rung
        return solved

    def relax(self, actions: Array, shift: float, residual: Floats) -> None:
        """Storing a chain for one sweep would not pay."""
