"""A sparse LU in multigrid's place, for a chain that no cells suit."""

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from mdpkit.core.arrays import Floats
from mdpkit.exact.chain import Chain
from mdpkit.exact.multigrid import Multigrid
from mdpkit.exact.smoother import Smoother


def cheap_to_factor(chain: Chain) -> bool:
    """Whether even a banded elimination takes under a second, or no more than a slow solve."""
    links = chain.matrix()
    links = csr_array(links + links.T + diags_array(np.ones(chain.size)))
    place = np.argsort(reverse_cuthill_mckee(links, symmetric_mode=True))
    widths = place - np.minimum.reduceat(place[links.indices], links.indptr[:-1]) + 0.0
    return bool(widths @ widths <= 2e9 + 1000 * links.nnz)


class Factored(Multigrid):
    """The whole chain is the coarsest level, with the same border."""

    def __init__(self, chain: Chain, shift: float) -> None:
        self.top = Smoother(chain, shift)
        slowest = csr_array(np.eye(1, chain.size, int(self.top.diagonal.argmin())))
        system = diags_array(self.top.diagonal) - chain.matrix()
        bordered = [[system, csr_array(np.ones((chain.size, 1)))], [slowest, None]]
        # Pivots on the diagonal keep the dense border from filling the factors.
        self.factors = splu(block_array(bordered, format="csc"), diag_pivot_thresh=0.01)

    def law(self) -> Floats:
        size = self.top.chain.size
        return np.asarray(self.factors.solve(np.eye(1, size + 1, size)[0], "T")[:-1])

    def cycle(self, rhs: Floats, adjoint: bool = False, depth: int = 0) -> tuple[Floats, float]:
        solution = self.factors.solve(np.append(rhs, 0.0), "T" if adjoint else "N")
        return solution[:-1], 0.0 if adjoint else float(solution[-1])
