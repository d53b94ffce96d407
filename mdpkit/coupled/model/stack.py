"""A whole problem as flat arrays, for the kernels. Everything else is derived from it.

Components with the same dynamics are of one *kind*. The last kind is not a component but the
budget. It has one state and one action, which uses minus the budget, so that a relaxation prices it
like any other. A *row* is an action in a state of some kind, in an exogenous state w. A joint state
is (x_1, ..., x_N, w, t), where t is the period.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.errors import ModelError
from mdpkit.core.numbers import floats
from mdpkit.core.readonly import owned, sealed
from mdpkit.core.threads import kernel
from mdpkit.coupled.model.component import Component
from mdpkit.coupled.model.component_rows import Part, checked_part, distribution
from mdpkit.coupled.model.usage_limits import FAR, limits_of

MOST_COMPONENTS = 1_000_000


class Stack(NamedTuple):
    kinds: Array  # [components]: each component's kind
    sizes: Array  # [kinds]: how many states each kind has
    widths: Array  # [kinds]: how many actions each kind has
    first_state: Array  # [kinds + 1]: where each kind begins among the states of all kinds
    first_row: Array  # [kinds + 1]: where each kind's rows begin; they run over w, x and a
    exogenous_stride: Array  # [kinds]: the rows for each w, or 0 if nothing depends on w
    indptr: Array  # [rows + 1]: where each row's entries begin
    targets: Array  # [entries]: the next state, within its kind
    probabilities: Floats  # [entries]
    rewards: Floats  # [rows]: -inf where the action is unavailable
    usage: Floats  # [rows, constraints]
    starts: Floats  # the components' start distributions, end to end
    first_start: Array  # [components + 1]: where each of those begins
    exogenous: Floats  # [w, w']: the exogenous state's transition probabilities
    exogenous_start: Floats  # [w]
    budget: Floats  # [w, constraints], as the user gave it
    equal: Array  # [constraints]: whether the budget must be met exactly
    most: Floats  # [w, constraints]: the most that a joint action may use, allowing for rounding
    least: Floats  # [w, constraints]: the least that it may use; -inf unless `equal`

    def __reduce__(self) -> tuple[Callable[..., "Stack"], tuple[Array, ...]]:
        return _restored, tuple(self)

    @property
    def components(self) -> int:
        return len(self.kinds)

    @property
    def component_kinds(self) -> int:
        """How many kinds there are, without the budget's."""
        return len(self.sizes) - 1

    @property
    def exogenous_states(self) -> int:
        return len(self.exogenous)

    @property
    def constraints(self) -> int:
        return len(self.equal)

    @property
    def usage_shape(self) -> tuple[int, int, int]:
        """That of one joint state's usages: components, actions and constraints."""
        return self.components, int(self.widths.max()), self.constraints

    @property
    def available(self) -> Array:
        """[rows]: whether the action may be taken."""
        return self.rewards > -np.inf

    @property
    def component_rows(self) -> slice:
        """All the rows but the budget's."""
        return slice(self.first_row[-2])

    @property
    def state_kinds(self) -> Array:
        """The kind of each of the states of all kinds."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def part(self, kind: int) -> Part:
        """One kind's own rows."""
        lo, hi = self.first_row[kind : kind + 2]
        entries = slice(self.indptr[lo], self.indptr[hi])
        rewards = self.rewards[lo:hi].reshape(-1, self.sizes[kind], self.widths[kind])
        return Part(
            rewards=rewards,
            usage=self.usage[lo:hi].reshape(*rewards.shape, -1),
            counts=np.diff(self.indptr[lo : hi + 1]).reshape(rewards.shape),
            targets=self.targets[entries],
            probabilities=self.probabilities[entries],
        )

    def start(self, component: int) -> Floats:
        return self.starts[self.first_start[component] : self.first_start[component + 1]]

    def start_counts(self) -> Floats:
        """For each state of all kinds, how many components start in it on average."""
        offsets = self.first_state[self.kinds] - self.first_start[:-1]
        numbers = np.arange(len(self.starts)) + np.repeat(offsets, self.sizes[self.kinds])
        return np.append(np.bincount(numbers, self.starts), 1.0)

    def state_numbers(self, states: Array) -> Array:
        """[batch, components]: each component's state, among the states of all kinds."""
        return np.asarray(self.first_state[self.kinds] + states[:, : self.components])

    def row(self, kind: Array | int, w: Array | int, state: Array | int) -> Array:
        """The row of a state's first action. Kernels use `row_of`."""
        first = self.first_row[kind] + w * self.exogenous_stride[kind]
        return np.asarray(first + state * self.widths[kind])

    def first_rows(self, states: Array) -> Array:
        """[batch, components]: the row of each component's first action."""
        count = self.components
        return self.row(self.kinds, states[:, count, None], states[:, :count])

    def rows(self, states: Array, actions: Array) -> Array:
        """[batch, components]: the row that each component takes."""
        return np.asarray(self.first_rows(states) + actions)

    def within_reach(self) -> Array:
        """For each row, whether it is available and its usage is not prohibitive.

        An action that can never fit, by a factor of a million, would only spoil a program's scale.
        """
        usage = self.usage[self.component_rows]
        smallest = np.abs(usage).min(axis=0, where=usage != 0, initial=np.inf)
        room = np.abs(self.budget).max(axis=0) - self.components * usage.min(axis=0, initial=0.0)
        fitting = (self.usage <= FAR * (room + smallest)).all(axis=1)
        return np.asarray(fitting & self.available)

    def reward_ranges(self, rows: Array | None = None) -> tuple[Floats, Floats]:
        """Each kind's least and greatest reward in these rows, by default those within reach."""
        counted = self.within_reach() if rows is None else rows
        firsts = self.first_row[:-1]
        least = np.minimum.reduceat(np.where(counted, self.rewards, np.inf), firsts)
        greatest = np.maximum.reduceat(np.where(counted, self.rewards, -np.inf), firsts)
        return least, greatest

    def feasible(self, states: Array, actions: Array) -> Array:
        """Whether each joint action is available, and meets the budget."""
        rows = self.rows(states, actions)
        w = states[:, self.components]
        used = self.usage[rows].sum(axis=1)
        within = ((self.least[w] <= used) & (used <= self.most[w])).all(axis=1)
        return np.asarray(within & (self.rewards[rows] > -np.inf).all(axis=1))


def _restored(*arrays: Array) -> Stack:
    """Pickling forgets that an array is read-only."""
    return Stack(*map(owned, arrays))


@kernel(inline=True)
def row_of(stack: Stack, kind: int, w: int, state: int) -> int:
    """The row of a state's first action."""
    return stack.first_row[kind] + w * stack.exogenous_stride[kind] + state * stack.widths[kind]


def stack_of(
    components: Sequence[Component],
    budget: ArrayLike,
    equal: ArrayLike | None,
    exogenous: ArrayLike | None,
    exogenous_start: ArrayLike | None,
) -> Stack:
    """Check the arguments of `WeaklyCoupled`, and lay them out."""
    chain = _checked_chain([[1.0]] if exogenous is None else exogenous)
    given_start = 0 if exogenous_start is None else exogenous_start
    chain_start = distribution(given_start, len(chain), "exogenous_start")
    amounts = _checked_budget(budget, len(chain))
    flags = _checked_equal(equal, amounts.shape[1])
    kinds, parts, starts = _sorted_into_kinds(components, len(chain), len(flags))
    parts.append(_budget_part(amounts))
    depths, sizes, widths = np.array([part.rewards.shape for part in parts]).T.copy()
    joined = Part(*(np.concatenate(field, axis=None) for field in zip(*parts, strict=True)))
    usage = joined.usage.reshape(-1, len(flags))
    most, least = limits_of(usage[: -len(chain)], amounts, flags, len(kinds))
    stack = Stack(
        kinds=kinds,
        sizes=sizes,
        widths=widths,
        first_state=offsets(sizes),
        first_row=offsets(depths * sizes * widths),
        exogenous_stride=np.where(depths > 1, sizes * widths, 0),
        indptr=offsets(joined.counts),
        targets=joined.targets,
        probabilities=joined.probabilities,
        rewards=joined.rewards,
        usage=usage,
        starts=np.concatenate(starts),
        first_start=offsets(sizes[kinds]),
        exogenous=chain,
        exogenous_start=chain_start,
        budget=amounts,
        equal=flags,
        most=most,
        least=least,
    )
    return Stack(*map(sealed, stack))


def label(components: Sequence[Component], number: int) -> str:
    """How an error names a component."""
    name = components[number].name
    return f"component {number} ({name!r})" if name else f"component {number}"


def offsets(counts: ArrayLike) -> Array:
    """Where each of several runs of these lengths begins, and where the last one ends."""
    return np.append(0, np.cumsum(counts, dtype=np.int64))


def _sorted_into_kinds(
    components: Sequence[Component], exogenous_states: int, constraints: int
) -> tuple[Array, list[Part], list[Floats]]:
    """Each component's kind, each kind's rows, and each component's start distribution."""
    parts: list[Part] = []
    kind_by_rows: dict[tuple[object, ...], int] = {}
    kinds: dict[Component, int] = {}
    starts: dict[Component, Floats] = {}
    for number, component in enumerate(components):
        if not isinstance(component, Component):
            given = type(component).__name__
            raise ModelError(f"component {number}: a {given} is not a Component.")
        if component in kinds:
            continue
        try:
            part = checked_part(component, exogenous_states, constraints)
            starts[component] = distribution(component.start, part.rewards.shape[1], "start")
        except ModelError as error:
            raise ModelError(f"{label(components, number)}: {error}") from None
        kinds[component] = kind_by_rows.setdefault(part.key(), len(parts))
        if kinds[component] == len(parts):
            parts.append(part)
    return np.array([kinds[c] for c in components]), parts, [starts[c] for c in components]


def _budget_part(budget: Floats) -> Part:
    count = len(budget)
    return Part(
        rewards=np.zeros((count, 1, 1)),
        usage=-budget[:, None, None],
        counts=np.ones((count, 1, 1), int),
        targets=np.zeros(count, np.int32),
        probabilities=np.ones(count),
    )


def _checked_chain(given: ArrayLike) -> Floats:
    chain = floats(given, "exogenous")
    if chain.ndim != 2 or chain.shape[0] != chain.shape[1] or not chain.size:
        raise ModelError(f"exogenous has the shape {chain.shape}. Give a square matrix [w, w'].")
    rows = [distribution(row, len(chain), f"exogenous, row {w}") for w, row in enumerate(chain)]
    return np.array(rows)


def _checked_budget(given: ArrayLike, exogenous_states: int) -> Floats:
    budget = np.atleast_1d(floats(given, "budget"))
    if budget.shape[:-1] not in ((), (1,), (exogenous_states,)) or not budget.size:
        raise ModelError(
            f"budget has the shape {budget.shape}. Give (constraints,) or "
            f"({exogenous_states}, constraints)."
        )
    if not np.isfinite(budget).all():
        raise ModelError(f"budget: {budget.tolist()} is not finite. Leave out a free constraint.")
    return budget + np.zeros((exogenous_states, 1))


def _checked_equal(given: ArrayLike | None, constraints: int) -> Array:
    flags = np.asarray(False if given is None else given)
    if flags.shape not in ((), (constraints,)) or not np.isin(flags, (False, True)).all():
        raise ModelError(f"equal: {given!r} is not True, False, or {constraints} of them.")
    return np.full(constraints, flags, bool)
