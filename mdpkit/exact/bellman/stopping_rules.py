"""When the Bellman loop ends. A rule sees every backup, and also watches the budget."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from mdpkit.core.arrays import EPS, Floats
from mdpkit.core.results import Progress
from mdpkit.core.settings import FINITE_TOLERANCE, Settings
from mdpkit.exact.bellman.certificate import Certificate, Start
from mdpkit.exact.bellman.methods import ROUGH
from mdpkit.exact.bellman.operator import Backup, Operator
from mdpkit.exact.bellman.outcome import Stop
from mdpkit.exact.bellman.stalls import HEADWAY
from mdpkit.exact.linear.multichain import classes

# After so many fruitless backups at the level of rounding, a narrower bracket is not to be had.
ROUNDING_TRIES = 60
# A bracket on a gain that is all rounding, and still so many times too wide, gets a few more tries.
HOPELESS_EXCESS = 100
HOPELESS_TRIES = 3
# The backups before the first test for gains that differ. The wait then doubles.
FIRST_GAINS_TEST = 128
# The tolerance of a coarse model, and the most backups that one may take.
COARSE_TOLERANCE = 0.02
COARSE_BACKUPS = 120
# A local search aims at this share of the tolerance, and ends after so many fruitless backups.
LOCAL_MARGIN = 0.5
LOCAL_PATIENCE = 20
# On more states no earlier h is kept beside the latest, since it would take a fifth more memory.
MOST_KEPT_STATES = 5_000_000


class StoppingRule(Protocol):
    needed: float  # the factor by which the last backup's residuals must still shrink

    def stop(self, h: Floats, backup: Backup) -> Stop | None:
        """Why the loop should end at this backup of h, or None. It may raise one of `STOPS`."""


class NarrowBracket:
    """Stop when the certificate meets the tolerance. The narrowest so far is kept in `best`."""

    def __init__(self, operator: Operator, settings: Settings, start: Start) -> None:
        self.operator = operator
        self.settings = settings
        self.start = start
        self.tol = settings.tol or FINITE_TOLERANCE
        self.needed = 0.0
        self.best: Certificate | None = None
        self.history: list[Progress] = []
        self._keeps_latest = operator.size > MOST_KEPT_STATES
        self._next_gains_test = FIRST_GAINS_TEST
        self._hopeless = 0
        # The last width that was headway, the backups since then, and how many were all rounding.
        self._milestone = math.inf
        self._waited = 0
        self._at_rounding = 0

    def stop(self, h: Floats, backup: Backup) -> Stop | None:
        # The kernels' min and max pass over a NaN, but the sum does not.
        with np.errstate(over="ignore", invalid="ignore"):
            finite = math.isfinite(backup.width + backup.residual.sum())
        if not finite:
            return Stop.OVERFLOW
        certificate = self._certificate(h, backup)
        narrow = certificate.excess <= 1
        if self.best is None or narrow or self._keeps_latest or certificate.width < self.best.width:
            self.best = certificate
        self._report(self.best)
        if narrow:
            return Stop.CONVERGED
        stuck = self._stuck(certificate, self.best.width)
        if stuck or len(self.history) == self._next_gains_test:
            self._next_gains_test *= 2
            if _gains_differ(self.operator, backup, self.tol):
                return Stop.GAINS_DIFFER
        if stuck:
            return Stop.ROUNDING if self._at_rounding else Stop.STALLED
        if len(self.history) >= (self.settings.max_iterations or math.inf):
            return Stop.ITERATIONS
        self.settings.budget.check()
        self.needed = 1 / certificate.excess
        return None

    def _certificate(self, h: Floats, backup: Backup) -> Certificate:
        """A lower bound on the gain holds whichever h proved it, so the best so far is taken."""
        if not self.operator.discount_rate:
            earlier = self.best.lower if self.best and self._keeps_latest else -math.inf
            backup = backup._replace(low=max(self.operator.least_gain(backup), earlier))
        return Certificate.of(self.operator, h, backup, self.start, self.tol)

    def _report(self, best: Certificate) -> None:
        budget = self.settings.budget
        count = len(self.history) + 1
        progress = Progress(count, budget.elapsed(), best.lower, best.upper, self.operator.size)
        self.history.append(progress)
        budget.report(progress)

    def _stuck(self, latest: Certificate, narrowest: float) -> bool:
        if narrowest < (1 - 1e-9) * self._milestone:
            self._milestone = narrowest
            self._waited = self._at_rounding = 0
        self._waited += 1
        if latest.at_rounding:
            self._at_rounding += 1
            if latest.excess > HOPELESS_EXCESS:
                self._hopeless += 1
        hopeless_tries = 0 if self.operator.discount_rate else HOPELESS_TRIES
        if self._at_rounding > ROUNDING_TRIES or self._hopeless > hopeless_tries:
            return True
        # News travels one state a backup, so the bracket may rest as long as a path is.
        return self._waited > 1000 + 2 * self.operator.size


class RoughBracket:
    """Stop when a coarse model's h is good enough to be a guess."""

    needed = ROUGH

    def __init__(self, check: Callable[[], None]) -> None:
        self.check = check
        self._backups = 0

    def stop(self, h: Floats, backup: Backup) -> Stop | None:
        self.check()
        self._backups += 1
        if backup.width <= COARSE_TOLERANCE * abs(backup.low) + 8 * backup.rounding:
            return Stop.CONVERGED
        return Stop.ITERATIONS if self._backups > COARSE_BACKUPS else None


class LocalOptimum:
    """Stop when a local search is well within the tolerance, or gets no further.

    It leaves half of the time, so that a full backup can still prove what it has found.
    """

    def __init__(self, operator: Operator, settings: Settings) -> None:
        self.operator = operator
        self.tol = LOCAL_MARGIN * (settings.tol or FINITE_TOLERANCE)
        self.budget = settings.budget.share(0.5)
        self.needed = 0.0
        self._narrowest = math.inf
        self._waited = 0

    def stop(self, h: Floats, backup: Backup) -> Stop | None:
        certificate = Certificate.of(self.operator, h, backup, Start(), self.tol)
        if certificate.excess <= 1 or certificate.at_rounding:
            return Stop.CONVERGED
        self._waited += 1
        if certificate.width < HEADWAY * self._narrowest:
            self._narrowest = certificate.width
            self._waited = 0
        if self._waited > LOCAL_PATIENCE:
            return Stop.STALLED
        self.needed = 1 / certificate.excess
        return Stop.TIME if self.budget.expired() else None


class SmallResiduals:
    """Stop when no residual exceeds absolute + relative * max |h|, or when all are rounding.

    This suits a shortest-path problem, whose residuals vanish at the optimum.
    """

    def __init__(self, relative: float, absolute: float, tick: Callable[[Floats], None]) -> None:
        """`tick` is given each h that the loop goes on from."""
        self.relative = relative
        self.absolute = absolute
        self.tick = tick
        self.needed = 0.0
        self._least = math.inf
        self._waited = 0

    def stop(self, h: Floats, backup: Backup) -> Stop | None:
        scale = float(np.abs(h).max())
        worst = float(np.abs(backup.residual).max())
        if not math.isfinite(worst):
            return Stop.OVERFLOW
        goal = max(self.absolute + self.relative * scale, backup.rounding + 2 * EPS * scale)
        if worst <= goal:
            return Stop.CONVERGED
        if worst < 0.99 * self._least:
            self._least = worst
            self._waited = 0
        else:
            self._waited += 1
        near_rounding = worst <= 1e4 * EPS * scale
        if near_rounding and self._waited > ROUNDING_TRIES:
            return Stop.ROUNDING
        if self._waited > ROUNDING_TRIES + 2 * len(h):
            return Stop.STALLED
        self.tick(h)
        self.needed = goal / worst
        return None


def _gains_differ(operator: Operator, backup: Backup, tol: float) -> bool:
    """Whether the backup proves that no one bracket can be narrow for every state.

    No policy leaves a closed class of the moves, so the least residual there is below its
    gain; the greedy policy's greatest residual on a recurrent class is above that one's.
    """
    moves = None if operator.discount_rate else operator.moves()
    if moves is None:
        return False
    worst = _worst_class(moves, backup.residual)
    best = -_worst_class(operator.chain(backup.actions).matrix(), -backup.residual)
    return worst - best > tol * abs(best) + 2 * backup.rounding


def _worst_class(moves: csr_array, residual: Floats) -> float:
    """The greatest, over the graph's closed classes, of the least residual in the class."""
    labels, closed = classes(moves > 0)
    least = np.full(len(closed), np.inf)
    np.minimum.at(least, labels, residual)
    return float(least[closed].max())
