"""How much worse each row of an MDP is than its state's best, with ties counted as no worse."""

import numpy as np

from mdpkit.core.arrays import EPS, Array, Floats
from mdpkit.core.mdp import SparseMDP


def relative_q_values(
    mdp: SparseMDP, costs: Floats, values: Floats, doubts: Floats, rounding: Floats | float
) -> tuple[Floats, Floats]:
    """By row, costs + P values less the state's own value if that is finite, and its error.

    The error comes from the `doubts` in the values, and from `rounding` as a share of the terms. A
    self-loop adds to neither, so a row that seldom moves is judged on its own small scale.
    """
    moves = mdp.transitions.tocoo()
    possible = moves.data > 0  # an entry of probability 0 must not meet an infinite value
    rows = moves.row[possible]
    sources = mdp.states[rows]
    targets = moves.col[possible]
    probabilities = moves.data[possible]

    def mean(amounts: Floats) -> Floats:
        return np.asarray(np.bincount(rows, probabilities * amounts, len(costs)), np.float64)

    def at_both_ends(amounts: Floats) -> Floats:
        return mean(np.where(targets == sources, 0.0, amounts[targets] + amounts[sources]))

    finite_values = np.where(np.isfinite(values), values, 0.0)
    sizes = np.abs(costs) + at_both_ends(np.abs(finite_values))
    q_values = costs + mean(values[targets] - finite_values[sources])
    return q_values, at_both_ends(doubts) + rounding * sizes


def row_excesses(
    mdp: SparseMDP, costs: Floats, values: Floats, doubts: Floats, best: Array, tie: float = 0.0
) -> Floats:
    """By row, costs + P values, less the same for the state's row in `best`.

    An excess counts as 0 if `tie`, the rounding of the two rows, and the `doubts` in the values
    that they lead to can together account for it.
    """
    rounding = (np.diff(mdp.transitions.indptr) + 4) * EPS
    q_values, errors = relative_q_values(mdp, costs, values, doubts, rounding)
    rivals = best[mdp.states]
    excess = q_values - q_values[rivals]
    return np.where(excess > errors + errors[rivals] + tie, excess, 0.0)
