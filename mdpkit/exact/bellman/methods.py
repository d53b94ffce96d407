"""The methods. Each proposes the next h, and none is trusted: the certificate judges them.

With the residual rho of h, and the chain L of its greedy policy, the next h is h + x, where

    value iteration               x = rho / clock
    modified policy iteration     x comes from some sweeps on (discount rate + L) x = rho
    policy iteration              (shift + L) x + g = rho

Puterman's "Markov decision processes" (1994) has all three. The second is due to Puterman and Shin
("Modified policy iteration algorithms for discounted Markov decision problems", 1978). That the
third is Newton's method was shown by Puterman and Brumelle ("On the convergence of policy iteration
in stationary dynamic programming", 1979).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from mdpkit.core.arrays import Floats
from mdpkit.core.settings import Settings
from mdpkit.exact.bellman.newton import Newton
from mdpkit.exact.bellman.operator import Backup, FixedOperator, Operator
from mdpkit.exact.bellman.stalls import Stalls
from mdpkit.exact.bellman.sweeps import sweep
from mdpkit.exact.linear.krylov import Preconditioning
from mdpkit.exact.linear.multigrid import DENSE_STATES

# How far a policy is evaluated while it is still changing.
ROUGH = 0.08
# A switching curve can move by only one state for each backup, and a backup is far cheaper
# than an evaluation, so each evaluation is followed by a few, unless the operator has sweeps.
BACKUPS_BETWEEN = 3
RELAXATION_WORTH = 2  # backups


class Method(ABC):
    @property
    @abstractmethod
    def name(self) -> str:
        """As the keyword `method` has it."""

    @abstractmethod
    def advance(self, h: Floats, backup: Backup, needed: float) -> Floats:
        """The next h. `needed` is the factor by which the bracket must still shrink."""

    @property
    def route(self) -> tuple[str, ...]:
        """The names of the strategies that it has used."""
        return (self.name,)

    @property
    def krylov_steps(self) -> int:
        return 0


class ValueIteration(Method):
    """Under the average criterion this is damped relative value iteration."""

    name = "value-iteration"

    def __init__(self, operator: Operator) -> None:
        self.operator = operator

    def advance(self, h: Floats, backup: Backup, needed: float) -> Floats:
        return h + self.operator.step_length() * backup.residual


class ModifiedPolicyIteration(Method):
    """Sweeps under the greedy policy. Unless it is `patient`, it gives up on slow ones."""

    name = "modified-policy-iteration"

    def __init__(self, operator: Operator, patient: bool = True) -> None:
        self.operator = operator
        self.patient = patient
        self.gave_up = False
        self._last_width = math.inf

    def advance(self, h: Floats, backup: Backup, needed: float) -> Floats:
        reduction = _reduction(backup.width, self._last_width, needed)
        self._last_width = backup.width
        sweeper = self.operator.sweeper(backup.actions)
        step = self.operator.step_length()
        swept = sweep(sweeper, step, backup.residual, reduction, self.patient)
        self.gave_up = swept.gave_up
        return h + swept.correction


class PolicyIteration(Method):
    """Newton's method with inexact linear solves, and cheaper steps between them."""

    name = "policy-iteration"

    def __init__(
        self,
        operator: Operator,
        settings: Settings,
        guessed: bool = False,
        rung: Preconditioning = Preconditioning.MULTIGRID,
    ) -> None:
        """A `guessed` h gets a few backups first. `rung` is the first preconditioner to try."""
        self.operator = operator
        self.solver = operator.linear_solver(settings.budget.check, rung)
        self._backups_due = BACKUPS_BETWEEN if guessed else 0
        self._newton = Newton(operator, self.solver)
        self._stalls = Stalls()

    @property
    def route(self) -> tuple[str, ...]:
        return (self.name, *self.solver.route)

    @property
    def krylov_steps(self) -> int:
        return self.solver.steps

    def advance(self, h: Floats, backup: Backup, needed: float) -> Floats:
        if self._backups_due or not h.any():
            return self._cheap_step(h, backup, needed)
        newton = self._newton
        stalls = self._stalls
        stalls.note(backup.width, excused=newton.held_back)
        reduction = stalls.tightened(_reduction(backup.width, newton.last_width, needed))
        stepped = newton.step(h, backup, reduction, stalls.acceptable())
        exact = self.solver.exact
        between = self._backups_between()
        self._backups_due = between + stalls.extra_backups(exact)
        escaped = newton.out_of_traps(h, backup, stepped) if stalls.take_escape(exact) else None
        if escaped is not None:
            return escaped
        stalled = stalls.blame_policy(exact)
        if between or stalled:
            improved = self.operator.improved(stepped, backup.actions, newton.shift, stalled)
            if improved is not None:
                self._backups_due -= between
                return improved
        return stepped

    def _cheap_step(self, h: Floats, backup: Backup, needed: float) -> Floats:
        """Only value iteration is sure to converge, so it alone is used after stalls."""
        may_relax = self._backups_due and not self._stalls.stalled
        rate = self.operator.discount_rate
        x = self.solver.relax(backup.actions, rate, backup.residual) if may_relax else None
        self._backups_due = max(self._backups_due - (1 if x is None else RELAXATION_WORTH), 0)
        if x is None:
            return ValueIteration(self.operator).advance(h, backup, needed)
        return np.add(x, h, out=x)

    def _backups_between(self) -> int:
        if self.operator.size <= DENSE_STATES or isinstance(self.operator, FixedOperator):
            return 0
        # A discount keeps the switching curves from travelling far.
        return 1 if self.operator.discount_rate else BACKUPS_BETWEEN


class Automatic(Method):
    """Modified policy iteration while its sweeps are quick, and policy iteration after."""

    def __init__(self, operator: Operator, policy_iteration: Callable[[], Method]) -> None:
        """`policy_iteration` makes that method, once it is needed."""
        self._sweeps = ModifiedPolicyIteration(operator, patient=False)
        self._most_rounds = 0 if operator.size <= DENSE_STATES else operator.sweeping_rounds
        self._rounds = 0
        self._policy_iteration = policy_iteration
        self._newton: Method | None = None

    @property
    def name(self) -> str:
        if self._newton is None and self._most_rounds:
            return ModifiedPolicyIteration.name
        return PolicyIteration.name

    @property
    def route(self) -> tuple[str, ...]:
        first = self._sweeps.route if self._rounds else ()
        return first + (self._newton.route if self._newton else ())

    @property
    def krylov_steps(self) -> int:
        return self._newton.krylov_steps if self._newton else 0

    def advance(self, h: Floats, backup: Backup, needed: float) -> Floats:
        if self._rounds < self._most_rounds and not self._sweeps.gave_up:
            self._rounds += 1
            return self._sweeps.advance(h, backup, needed)
        if self._newton is None:
            self._newton = self._policy_iteration()
        return self._newton.advance(h, backup, needed)


def _reduction(width: float, last_width: float, needed: float) -> float:
    """Evaluate more exactly as the policy converges, but no further than the tolerance needs."""
    wanted = min(ROUGH, (width / last_width) ** 1.5) if last_width < math.inf else ROUGH
    if needed > wanted / 10:  # finishing in this step is worth a little extra
        return min(ROUGH, 0.4 * needed)
    return max(wanted, 1e-5)
