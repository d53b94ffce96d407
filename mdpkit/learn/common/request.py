"""A call of `train`, once its arguments are checked."""

from dataclasses import dataclass
from typing import Any

from mdpkit.core.criteria import Criterion
from mdpkit.learn.common.capabilities import Capability
from mdpkit.learn.common.matrix_model import MatrixModel
from mdpkit.learn.common.options import LearnerOptions
from mdpkit.learn.common.schedule import Schedule
from mdpkit.primitives.model import Model
from mdpkit.primitives.policy import BasePolicy


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    model: Model
    capability: Capability  # The one through which the algorithm sees the model.
    criterion: Criterion
    algorithm: str
    options: LearnerOptions
    option_names: tuple[str, ...]  # Those of the options that the algorithm reads.
    schedule: Schedule
    device: Any  # A torch device, or its name.
    start: BasePolicy | None = None  # The user's policy to begin from, and to do no worse than.

    @property
    def identity(self) -> dict[str, object]:
        """What a checkpoint must agree in, beside its model, to belong to this run."""
        options = {name: getattr(self.options, name) for name in self.option_names}
        return {
            "algorithm": self.algorithm,
            "criterion": str(self.criterion),
            "seed": self.schedule.seed,
            "start": None if self.start is None else "given",
            **options,
        }

    def matrix(self) -> MatrixModel:
        matrix = MatrixModel.of(self.model, self.criterion)
        assert matrix, "the capability is MATRIX"
        return matrix
