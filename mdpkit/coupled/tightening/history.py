"""An exogenous state that also holds its last few values, so that multipliers may depend on them.

See Brown and Zhang (SSRN 3728111) for why the present value alone can leave a gap.
"""

from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.coupled.model.stack import Stack


class Histories(NamedTuple):
    """Before the start, the exogenous state is taken to have stood still."""

    values: Array  # [histories, length]: the present one is last
    chain: Floats
    start: Floats

    @classmethod
    def of(cls, stack: Stack, length: int) -> "Histories":
        found = {(w,) * length for w in range(stack.exogenous_states)}
        successors = [np.flatnonzero(row).tolist() for row in stack.exogenous]
        for _ in range(length - 1):
            found |= {(*history[1:], w) for history in found for w in successors[history[-1]]}
        values = np.array(sorted(found))
        present = values[:, -1]
        follows = (values[:, None, 1:] == values[None, :, :-1]).all(axis=2)
        stood_still = (values == present[:, None]).all(axis=1)
        chain = follows * stack.exogenous[np.ix_(present, present)]
        return cls(values, chain, stood_still * stack.exogenous_start[present])

    @property
    def present(self) -> Array:
        return self.values[:, -1]

    def among(self, shorter: "Histories") -> Array:
        """The number of the shorter history with which each of these ends."""
        recent = self.values[:, None, -shorter.values.shape[1] :]
        return np.asarray((recent == shorter.values).all(axis=2).argmax(axis=1))


def history_count(stack: Stack, length: int) -> float:
    """About how many there are."""
    successors = np.count_nonzero(stack.exogenous) / stack.exogenous_states
    return float(stack.exogenous_states * successors ** (length - 1))
