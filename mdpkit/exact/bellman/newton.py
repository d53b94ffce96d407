"""Newton's step on rho(h) = g, which solves (shift + L) x + g = rho under the greedy policy.

That policy may well have a trap or several recurrent classes, where L alone is singular. The shift
keeps x to the size of h while the residual is large, and fades with it.
"""

import math

import numpy as np

from mdpkit.core.arrays import EPS, Floats
from mdpkit.exact.bellman.operator import Backup, Operator
from mdpkit.exact.bellman.policy_solver import PolicySolver
from mdpkit.exact.linear.incomplete_lu import Smoother
from mdpkit.exact.linear.multigrid import DENSE_STATES

UNMOVED = 0.15  # the share by which a bracket may change, and still count as the same
SLOW_SHARE = 1e-4  # the greatest shift of an exact step, beside the slowest rate


class Newton:
    """`shift` is that of the last step, and `last_width` is the bracket's before that step."""

    def __init__(self, operator: Operator, solver: PolicySolver) -> None:
        self.operator = operator
        self.solver = solver
        self.shift = operator.clock
        self.last_width = math.inf
        self._haste = 1.0  # by which the shift is divided
        # The shift is that of a residual of at least this share of the largest cost.
        self._shift_floor = 0.0 if operator.size <= DENSE_STATES else 0.01

    @property
    def held_back(self) -> bool:
        """Whether the last step did little but swell h, since its shift was too large."""
        return self._haste > 1

    def step(self, h: Floats, backup: Backup, reduction: float, acceptable: float) -> Floats:
        """The next h. The linear solve aims at `reduction`, and must reach `acceptable`.

        It takes the backup's residual for its own, to save memory.
        """
        operator = self.operator
        unmoved = math.isclose(backup.width, self.last_width, rel_tol=UNMOVED)
        self.last_width = backup.width
        rhs = backup.residual
        rhs -= rhs.mean()
        h_span = float(h.max() - h.min())
        residual_size = max(float(np.abs(rhs).mean()), self._shift_floor * backup.cost_scale)
        shift = residual_size / h_span / self._haste
        if self.solver.exact:
            # A stiff model's residuals are those of its fast moves, and would freeze the slow ones.
            shift = min(shift, SLOW_SHARE * operator.slowest_rate)
        self.shift = self._allowed(shift)
        # A larger shift always makes the system easier, at the price of a shorter step.
        while True:
            solved = self.solver.solve(backup.actions, self.shift, rhs, reduction)
            if solved.reduction <= acceptable or not self.shift < operator.clock:
                break
            self.shift *= 10
        span = float(solved.x.max() - solved.x.min())
        if (self.shift - operator.discount_rate) * span > 0.1 * backup.width:
            self._shift_floor /= 10  # the shift, not the solver, held this step back
        # Where h only swells, the chain's slow modes lie far below the shift.
        self._haste = 4 * self._haste if unmoved and span > 2 * h_span else 1.0
        return np.add(solved.x, h, out=solved.x)

    def out_of_traps(self, last_h: Floats, backup: Backup, h: Floats) -> Floats | None:
        """The values of a policy that heads for the cheapest state, if they are better than h.

        Policy iteration alone would empty a long trap a few states at a time. The last step went
        from `last_h` and its backup to h.
        """
        operator = self.operator
        best = self._cheapest_state(last_h, backup)
        heading = operator.heading_for(best, h, backup.actions)
        if heading is None:
            return None
        actions, residual = heading
        # This policy has no trap, so it needs hardly any shift.
        slight = self._allowed(self.shift / 1000)
        x = self.solver.solve(actions, slight, residual - residual.mean(), 1e-3).x
        escaped = h + (x - x[best])
        before = operator.backup(h)
        after = operator.backup(escaped)
        return escaped if after.high < before.high or after.width < before.width / 2 else None

    def _cheapest_state(self, h: Floats, backup: Backup) -> int:
        """The state whose costs ahead are least, under the greedy policy of this backup of h.

        The least h will not do, since rough solves leave pits in it.
        """
        chain = self.operator.chain(backup.actions)
        system = Smoother(chain, self.operator.discount_rate)
        # The residual of h is the costs less (discount rate + L) h.
        costs = system.residual(backup.residual, -h, 0.0, adjoint=False)
        solved = self.solver.solve(backup.actions, self.shift, costs - costs.mean(), 1e-3)
        return int(solved.x.argmin())

    def _allowed(self, shift: float) -> float:
        operator = self.operator
        return min(max(shift, operator.discount_rate, 16 * EPS * operator.clock), operator.clock)
