"""The parts of a result that are computed on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.results import Details
from mdpkit.exact.certificate import Start
from mdpkit.exact.occupation import occupation
from mdpkit.exact.operator import Operator


@dataclass
class ChainDetails(Details):
    operator: Operator
    actions: Array
    start: Start
    names: Callable[[], Any]

    def stationary(self) -> Floats:
        chain = self.operator.chain(self.actions)
        return occupation(self.operator, chain, self.start.dense(chain.size))

    def state_names(self) -> Any:
        return self.names()
