"""Which update a learner's tables get, and how long its steps are."""

from enum import IntEnum
from typing import NamedTuple

from mdpkit.core.criteria import Average, Criterion
from mdpkit.core.threads import loose_part
from mdpkit.coupled.lagrangian.relaxation import total_weight

AVERAGE_MEMORY = 20.0
GAIN_STEP = 0.01


class MainUpdate(IntEnum):
    NONE = 0  # Only the subproblems are learned.
    PLAIN = 1
    DOUBLE = 2
    SPEEDY = 3


class UpdateRule(NamedTuple):
    main: int  # A `MainUpdate`. Numba takes a plain number much faster than an enum.
    discount: float
    memory: float  # The n-th step has the size (memory + 1) / (memory + n).
    largest_step_size: float  # That of a slot.
    gain_step: float  # Under the average criterion, how fast the gain follows the errors.


def update_rule(criterion: Criterion, main: MainUpdate, largest_step_size: float) -> UpdateRule:
    """The step sizes (H + 1) / (H + n) are from Jin et al., "Is Q-learning Provably Efficient?".

    Here H is half the effective horizon.
    """
    if isinstance(criterion, Average):
        memory = AVERAGE_MEMORY
        gain_step = GAIN_STEP
    else:
        memory = total_weight(criterion) / 2
        gain_step = 0.0
    if main is MainUpdate.SPEEDY:
        # Its momentum does the memory's job, and at full strength needs short steps.
        memory *= 1 - largest_step_size
    return UpdateRule(main.value, criterion.discount, memory, largest_step_size, gain_step)


@loose_part
def step_size(rule: UpdateRule, visits: int) -> float:
    return (rule.memory + 1) / (rule.memory + visits)
