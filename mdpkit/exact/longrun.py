"""A chain with several recurrent classes, by sparse LU. Computed, not certified."""

import numpy as np
from scipy.sparse import csc_array, csr_array, diags_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from mdpkit.core.arrays import Floats


class LongRun:
    """One state of each recurrent class is an *anchor*. The chain that ends there is transient."""

    def __init__(self, rates: csr_array) -> None:
        count, self.labels = connected_components(rates, connection="strong")
        sources, targets = (self.labels[end] for end in rates.nonzero())
        closed = np.ones(count, bool)
        closed[sources[sources != targets]] = False
        self.recurrent, self.anchor = closed[self.labels], np.zeros(len(self.labels), bool)
        self.anchor[np.unique(self.labels, return_index=True)[1][closed]] = True
        moving = diags_array(~self.anchor * 1.0)
        leaving = diags_array(rates.sum(axis=1)) - rates
        self.factors = splu(csc_array(moving @ leaving + diags_array(self.anchor * 1.0)))
        # Between two visits to its anchor, a class spends its time as it does in the long run.
        spent = np.where(
            self.anchor, 1.0, self.factors.solve(self.anchor @ rates, "T") * self.recurrent
        )
        self.laws = spent / np.maximum(np.bincount(self.labels, spent), 1e-300)[self.labels]

    def bias(self, excess: Floats) -> Floats:
        """The expected sum of `excess`, which has mean 0 in every class."""
        until = self.factors.solve(excess * ~self.anchor)
        means = np.bincount(self.labels, self.laws * until)[self.labels]
        return np.asarray(until - self.factors.solve(means * self.anchor))

    def weights(self, start: Floats) -> Floats:
        """The expected visits to each transient state, and the long-run share of each recurrent
        one."""
        visits = self.factors.solve(start, "T")
        ending = np.bincount(self.labels, visits * self.anchor)[self.labels]
        return np.asarray(np.where(self.recurrent, ending * self.laws, visits))
