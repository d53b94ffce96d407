"""What policy iteration does about steps that make no headway.

Rough steps can go round in circles. While they make no headway they become more exact, and rarer,
so the method tends to value iteration, which always converges.
"""

import math

# A bracket has made headway when it has shrunk to this share.
HEADWAY = 0.8
# A stall after an exact solve is the policy's doing. After rough ones, so many stalls are.
ROUGH_STALLS = 8
FIRST_STALLS = 3  # fewer may be chance
FIRST_ESCAPE = 2  # the stalls before a way out of traps is first sought


class Stalls:
    """The steps since the last headway. `exact` says that the last linear solve was."""

    def __init__(self) -> None:
        self._count = 0
        self._narrowest = math.inf
        self._next_escape = FIRST_ESCAPE

    def note(self, width: float, excused: bool) -> None:
        """Count a step that left the bracket this wide, unless it is `excused`."""
        if width < HEADWAY * self._narrowest:
            self._narrowest = width
            self._count = 0
        elif not excused:
            self._count += 1

    def tightened(self, reduction: float) -> float:
        """What a linear solve should aim at, in place of this reduction of its residual."""
        return max(reduction / 2.0 ** min(self._count // 4, 10), min(reduction, 1e-4))

    def acceptable(self) -> float:
        """The reduction that a linear solve must reach for its step to be taken."""
        return 0.5 if self._count < ROUGH_STALLS else 0.1

    @property
    def stalled(self) -> bool:
        return self._count >= FIRST_STALLS

    def extra_backups(self, exact: bool) -> int:
        return self._count**2 // (60 if exact else 6)

    def blame_policy(self, exact: bool) -> bool:
        return self._count >= (1 if exact else ROUGH_STALLS)

    def take_escape(self, exact: bool) -> bool:
        """Whether to seek a way out of traps now. Each try makes the next wait longer."""
        if not exact or self._count < self._next_escape:
            return False
        self._next_escape = 3 * self._count // 2 + 1
        return True
