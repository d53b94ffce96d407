"""An aggregation multigrid for A x + g = r with A = shift + L, and for its adjoint.

With the smoother M of `incomplete_lu.py`, one cycle on a level is

    x = M^-1 r                              smooth
    A_c x_c + g = R (r - A x)               restrict, and solve the level below by a cycle
    x = x + P x_c                           prolong
    x = x + M^-1 (r - A x - g)              smooth

P copies an aggregate's value to its states. The unknown constant g is carried through the levels
and found on the coarsest, so the nearly singular direction costs nothing.

R averages over an aggregate by where the chain spends its time. With even weights, a coarse chain
slides along a boundary or a switching curve at the wrong speed, or the wrong way, and the cycle can
diverge. One adjoint sweep on each level usually gives good enough weights. A `reweighted` grid pays
for the chain's occupation measure, which it finds by the multilevel aggregation of Horton et al.
("A multi-level solution algorithm for steady-state Markov chains").
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mdpkit.core.arrays import Floats
from mdpkit.exact.linear.aggregation import Aggregates, pairwise_aggregates
from mdpkit.exact.linear.incomplete_lu import Smoother

DENSE_STATES = 90  # so few are solved directly
MOST_REWEIGHINGS = 8
SETTLED = 0.3  # the mean change in the occupation's logarithm at which reweighing ends
# The level below is visited twice, as in a W-cycle, if it is this many times cheaper. It must also
# have so many states or rates, or else a second visit costs more in calls than it saves.
W_CYCLE_SHRINKAGE = 2.5
W_CYCLE_STATES = 5000
W_CYCLE_RATES = 50_000


@dataclass
class Level:
    """A chain's smoother, and the way to the level below."""

    smoother: Smoother
    aggregates: Aggregates
    shares: Floats  # each state's weight within its aggregate
    sizes: Floats  # how many states of the top level each state stands for
    twice: bool  # whether the level below is visited twice

    def share_out(self, coarse: Floats) -> Floats:
        """Each aggregate's amount, divided among its states. This is the adjoint of R."""
        fine = np.zeros(len(self.shares))
        self.aggregates.add_prolonged(coarse, fine)
        return np.multiply(fine, self.shares, out=fine)


class Multigrid:
    """A hierarchy that is set up once for a chain, and can then `cycle` as often as needed."""

    def __init__(
        self,
        top: Smoother,
        aggregates: Sequence[Aggregates] = (),
        reweighted: bool = False,
        occupation: Floats | None = None,
    ) -> None:
        """`aggregates` serve the first levels. `occupation` is that of an earlier grid."""
        self.top = top
        self.shift = top.shift
        self.occupation = occupation
        self._build(aggregates)
        if reweighted and self.levels:
            self._reweigh()

    def distribution(self) -> Floats:
        """A rough stationary distribution."""
        distribution = self._coarsest_visits / self._coarsest_visits.sum()
        for level in reversed(self.levels):
            distribution = level.share_out(distribution)
        return distribution

    def visits(self) -> Floats:
        """Roughly, the y with y A = 1."""
        visits = self._coarsest_visits
        for level in reversed(self.levels):
            visits = smooth_occupation(level.smoother, level.sizes, level.share_out(visits))
        return visits

    def cycle(self, rhs: Floats, adjoint: bool = False, depth: int = 0) -> tuple[Floats, float]:
        """An approximate x and g. The adjoint takes a zero-sum `rhs`, and its g is 0."""
        if depth == len(self.levels):
            return self._solve_coarsest(rhs, adjoint)
        level = self.levels[depth]
        x = level.smoother.solve(rhs, adjoint)
        weights = np.ones(len(x)) if adjoint else level.shares
        restricted = level.aggregates.restrict(
            level.smoother.residual(rhs, x, 0.0, adjoint), weights
        )
        correction, gain = self._solve_below(restricted, adjoint, depth)
        if adjoint:
            x += level.share_out(correction)
        else:
            level.aggregates.add_prolonged(correction, x)
        return level.smoother.smooth(rhs, x, gain, adjoint), gain

    def __repr__(self) -> str:
        """The levels, and the complexities: the sizes of all levels over that of the top."""
        chains = [level.smoother.chain for level in self.levels] + [self._coarsest.chain]
        states = [chain.size for chain in chains]
        nonzeros = [chain.size + chain.entry_count() for chain in chains]
        cycles = ["W" if level.twice else "V" for level in self.levels] + ["direct"]
        lines = [
            f"Multigrid of {len(chains)} levels",
            f"Operator complexity: {sum(nonzeros) / nonzeros[0]:.3f}",
            f"Grid complexity:     {sum(states) / states[0]:.3f}",
            f"{'level':>5} {'states':>12} {'nonzeros':>12}  cycle",
        ]
        for depth, cycle in enumerate(cycles):
            lines.append(f"{depth:5} {states[depth]:12,} {nonzeros[depth]:12,}  {cycle}")
        return "\n".join(lines)

    def _solve_below(self, rhs: Floats, adjoint: bool, depth: int) -> tuple[Floats, float]:
        x, gain = self.cycle(rhs, adjoint, depth + 1)
        level = self.levels[depth]
        if not level.twice or depth + 1 == len(self.levels):
            return x, gain
        residual = self.levels[depth + 1].smoother.residual(rhs, x, gain, adjoint)
        more, more_gain = self.cycle(residual, adjoint, depth + 1)
        # Repeating a cycle that diverges would square its error on every level.
        level.twice = more.max() - more.min() <= 1.5 * (x.max() - x.min())
        return (x + more, gain + more_gain) if level.twice else (x, gain)

    def _solve_coarsest(self, rhs: Floats, adjoint: bool) -> tuple[Floats, float]:
        if adjoint:
            return rhs @ self._inverse[:-1, :-1], 0.0
        solution = self._inverse[:, :-1] @ rhs
        return solution[:-1], float(solution[-1])

    def _build(self, given: Sequence[Aggregates]) -> None:
        self.levels: list[Level] = []
        smoother = self.top
        sizes = np.ones(smoother.chain.size)
        occupation = self.occupation
        while smoother.chain.size > DENSE_STATES:
            chain = smoother.chain
            mass = rough_occupation(smoother, sizes, occupation)
            depth = len(self.levels)
            aggregates = given[depth] if depth < len(given) else pairwise_aggregates(chain, mass)
            coarse = aggregates.merge(chain, mass)
            cheap = W_CYCLE_SHRINKAGE * coarse.chain.work < chain.work
            large = aggregates.size > W_CYCLE_STATES or len(coarse.chain.rates) > W_CYCLE_RATES
            twice = cheap and large
            self.levels.append(Level(smoother, aggregates, coarse.shares, sizes, twice))
            sizes = aggregates.restrict(sizes, np.ones(chain.size))
            smoother = Smoother(coarse.chain, self.shift)
            occupation = None if occupation is None else coarse.mass
        self._coarsest = smoother
        self._inverse = _bordered_inverse(smoother)
        # The last row of the inverse is the stationary distribution, up to the shift.
        transient = sizes @ self._inverse[:-1, :-1]
        visits = transient + sizes.sum() / self.shift * self._inverse[-1, :-1]
        self._coarsest_visits = np.maximum(visits, sizes / smoother.diagonal)

    def _reweigh(self) -> None:
        """Solve y A = 1 by multilevel aggregation, which leaves the levels weighted by y."""
        for _ in range(MOST_REWEIGHINGS):
            last = self.occupation
            self.occupation = self.visits()
            if last is not None and _change(last, self.occupation) < SETTLED:
                break
            self._build([level.aggregates for level in self.levels])


def rough_occupation(smoother: Smoother, source: Floats, earlier: Floats | None) -> Floats:
    """One sweep on y A = source, from an earlier y if there is one."""
    if earlier is None:
        return smoother.solve(source, adjoint=True)
    return smooth_occupation(smoother, source, earlier)


def smooth_occupation(smoother: Smoother, source: Floats, occupation: Floats) -> Floats:
    """One sweep on y A = source. Only rounding could take y below source / diagonal."""
    smoothed = smoother.smooth(source, occupation, 0.0, adjoint=True)
    return np.maximum(smoothed, source / smoother.diagonal, out=smoothed)


def _change(before: Floats, after: Floats) -> float:
    """The mean change in the logarithm, over a sample of the states."""
    stride = 1 + len(before) // 5000
    return float(np.abs(np.log(after[::stride] / before[::stride])).mean())


def _bordered_inverse(smoother: Smoother) -> Floats:
    """The inverse of [[A, 1], [e, 0]], where e picks the state that is slowest to leave."""
    size = smoother.chain.size
    rows, columns, rates = smoother.chain.entries()
    dense = np.diag(np.append(smoother.diagonal, 0.0))
    np.subtract.at(dense, (rows, columns), rates)
    dense[:size, size] = 1.0
    dense[size, smoother.diagonal.argmin()] = 1.0
    return np.asarray(np.linalg.inv(dense), np.float64)
