"""What Newton's method asks of a linear solver, and the one that stores each policy's chain."""

from collections.abc import Callable
from typing import Protocol

from mdpkit.core.arrays import Array, Floats
from mdpkit.exact.linear.chain import Chain
from mdpkit.exact.linear.gmres import Solved
from mdpkit.exact.linear.krylov import KrylovSolver, Preconditioning


class PolicySolver(Protocol):
    @property
    def exact(self) -> bool:
        """Whether the last chain was eliminated."""

    @property
    def steps(self) -> int:
        """Those of the Krylov method, so far."""

    @property
    def route(self) -> list[str]:
        """The names of the preconditioners that it has used."""

    @property
    def rung(self) -> Preconditioning: ...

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

    @property
    def exact(self) -> bool:
        return self.krylov.exact

    @property
    def steps(self) -> int:
        return self.krylov.steps

    @property
    def route(self) -> list[str]:
        return self.krylov.route

    @property
    def rung(self) -> Preconditioning:
        return self.krylov.rung

    def solve(self, actions: Array, shift: float, rhs: Floats, reduction: float) -> Solved:
        return self.krylov.solve(self.chain_of(actions), shift, rhs, reduction)

    def relax(self, actions: Array, shift: float, residual: Floats) -> None:
        """Storing a chain for one sweep would not pay."""
