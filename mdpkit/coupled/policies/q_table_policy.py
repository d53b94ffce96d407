"""Learned Q-tables, which hold only the states that were met.

One hash table, with linear probing, leads from a component's state to its *row*. A row has the
subproblem's value for each action and multiplier, and a term of the additive Q for each action. The
budget is one more component, whose single action uses minus the budget, so its row holds
lambda . B(w). If the joint actions are listed, the hash table also leads from a joint state to its
run of *slots*, one for each feasible joint action.

The additive Q of a joint action is the sum of its components' scores and the budget's. A score is
the row's term, plus the subproblem's value at the state's tightest multiplier with the price of the
action given back. That multiplier is all that a score sees of the other components.
"""

from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.threads import loose_kernel, loose_part, run_blocks, split
from mdpkit.tabular.policies.state_view import View

JOINT = -1  # The joint state's key comes last among a state's keys.
MIXER = np.uint64(0x9E3779B97F4A7C15)  # This is 2^64 divided by the golden ratio.
FIRST_KEYS = 64
KEYS, SLOTS, ROWS = range(3)  # The entries of `Tables.filled`.
# The arrays whose first axis counts each of those.
BY_KEY = ("keys", "places")
BY_SLOT = ("q", "visits", "moves")
BY_ROW = ("sub", "sub_visits", "terms")


class Scored(NamedTuple):
    """The additive Q in a batch of states."""

    scores: Floats  # [batch, components, actions]
    levels: Floats  # [batch]: the budget's score
    tightest: Array  # [batch]: the number of the multiplier with the least bound


class Tables(NamedTuple):
    """The fields' names are those of the saved arrays."""

    keys: Array  # [keys]: 0 where it is empty; the length is a power of 2
    places: Array  # [keys, 2]: a joint state's first slot and its count of them, or a row and 0
    q: Floats  # [slots, 2]: the value, and then the second table's, or the last value, or 0
    visits: Array  # [slots, 2]: how often each of those was updated
    moves: Array  # [slots, components]: each slot's joint action
    sub: Floats  # [rows, actions, multipliers]: row 0 stands for the states that were not met
    sub_visits: Array  # [rows, actions]
    multipliers: Floats  # [k, multipliers]
    filled: Array  # [3]: how many keys, slots and rows are in use
    blend: Floats  # [2]: the weights of two columns in a slot's value, or in a term's
    terms: Floats  # [rows, actions, 2]: of the additive Q; the second is the second table's
    gains: Floats  # [components + 1, multipliers]: the subproblems'; no rows but under the average
    doubt: Floats  # [1]: over a slot's visits, the square of the error that its value may have

    @property
    def kind(self) -> str:
        return "tables"

    def additive(self, view: View) -> Scored:
        batch = len(view.period)
        scored = Scored(np.zeros(view.usage.shape[:3]), np.zeros(batch), np.zeros(batch, np.int64))
        if self.filled[ROWS] > 1:
            work = scored.scores.size * (10 + self.sub.shape[2] / 4)
            run_blocks(_score, split(batch, work), self, view, scored)
        return scored

    def scores(self, view: View) -> tuple[Floats, Floats]:
        """Those of the additive Q, unless the state's slots know better."""
        scores, levels, _ = self.additive(view)
        if self.filled[SLOTS]:
            _choose_slots(self, view, scores, levels)
        return scores, levels

    def arrays(self) -> dict[str, Array]:
        _, slots, rows = self.filled
        ends = dict.fromkeys(BY_SLOT, slots) | dict.fromkeys(BY_ROW, rows)
        return {name: array[: ends.get(name)].copy() for name, array in self._asdict().items()}

    @classmethod
    def empty(
        cls, components: int, width: int, multipliers: Floats, blend: Floats, average: bool
    ) -> "Tables":
        return cls(
            keys=np.zeros(FIRST_KEYS, np.uint64),
            places=np.zeros((FIRST_KEYS, 2), np.int64),
            q=np.zeros((0, 2)),
            visits=np.zeros((0, 2), np.int64),
            moves=np.zeros((0, components), np.int16),
            sub=np.zeros((1, width, len(multipliers))),
            sub_visits=np.zeros((1, width), np.int64),
            multipliers=np.array(multipliers.T, np.float64, order="C"),
            filled=np.array([0, 0, 1]),
            blend=blend,
            terms=np.zeros((1, width, 2)),
            gains=np.zeros((components + 1 if average else 0, len(multipliers))),
            doubt=np.zeros(1),
        )

    @classmethod
    def of(cls, arrays: dict[str, Array], shape: tuple[int, ...]) -> "Tables":
        """The saved tables, for usage of the shape (components, actions, constraints).

        It raises `ValueError` if the arrays do not fit, since the kernels check nothing.
        """
        components, width, constraints = shape
        multipliers = np.zeros((arrays["multipliers"].shape[-1], constraints))
        average = len(arrays.get("gains", ())) > 0
        pattern = cls.empty(components, width, multipliers, np.zeros(2), average)
        if "terms" not in arrays:  # Release 0.2.0 had no additive Q, and never doubted a slot.
            terms = np.zeros((len(arrays["sub"]), width, 2))
            arrays = arrays | {"terms": terms, "gains": pattern.gains, "doubt": pattern.doubt}
        fields = pattern._asdict().items()
        tables = cls(*(np.array(arrays[name], like.dtype, order="C") for name, like in fields))
        if not (tables._shaped_like(pattern) and tables._in_range(width)):
            raise ValueError("tables that do not fit the problem")
        return tables

    def _shaped_like(self, pattern: "Tables") -> bool:
        _, slots, rows = self.filled
        lengths = (
            dict.fromkeys(BY_KEY, len(self.keys))
            | dict.fromkeys(BY_SLOT, slots)
            | dict.fromkeys(BY_ROW, rows)
        )
        return all(
            array.shape == (lengths.get(name, len(like)), *like.shape[1:])
            for name, array, like in zip(self._fields, self, pattern, strict=True)
        )

    def _in_range(self, width: int) -> bool:
        _, slots, rows = self.filled
        firsts, counts = self.places.T
        return bool(
            len(self.keys).bit_count() == 1
            and not self.keys.all()  # A probe ends only at an empty key.
            and self.places.min() >= 0
            and np.where(counts > 0, firsts + counts <= slots, firsts < rows).all()
            and ((self.moves >= 0) & (self.moves < width)).all()
        )


@loose_kernel()
def keys_of(view: View) -> Array:
    """[batch, components + 2]: a hash of each component's state, the budget's and the joint one."""
    keys = np.empty((len(view.observed), view.observed.shape[1] + 2), np.uint64)
    for b in range(len(keys)):
        _write_keys(view.observed, view.exogenous, view.period, b, keys[b])
    return keys


@loose_kernel()
def _write_keys(observed: Floats, exogenous: Array, period: Array, b: int, keys: Array) -> None:
    _, count, numbers = observed.shape
    shared = _mixed(_mixed(MIXER, exogenous[b]), period[b])
    joint = shared
    for i in range(count + 1):
        key = _mixed(shared, i)
        if i < count:
            for j in range(numbers):
                key = _mixed(key, observed[b, i, j])
                joint = _mixed(joint, observed[b, i, j])
        # The lowest bit tells a joint state from a component's. The next keeps keys from 0.
        keys[i] = (key | np.uint64(3)) - np.uint64(1)
    keys[JOINT] = joint | np.uint64(3)


@loose_part
def _mixed(key: np.uint64, number: float) -> np.uint64:
    key = (key + np.uint64(np.int64(number))) * MIXER
    return (key ^ (key >> np.uint64(29))) * MIXER


@loose_kernel(inline=True)
def probe(keys: Array, key: int) -> np.int64:
    """The key's place, or the empty one where it belongs."""
    place = np.int64(key >> np.uint64(20)) & (len(keys) - 1)
    while keys[place] != key and keys[place] != 0:
        place = (place + 1) & (len(keys) - 1)
    return place


@loose_kernel()
def best_slot(q: Floats, first: int, count: int, weight: float, second_weight: float) -> int:
    """Of `count` slots from the first, the one whose two columns have the greatest weighted sum."""
    best = -np.inf
    winner = first
    for slot in range(first, first + count):
        value = weight * q[slot, 0] + second_weight * q[slot, 1]
        if value > best:
            best = value
            winner = slot
    return winner


@loose_part
def best_of_row(sub: Floats, row: int, usage: Floats, b: int, i: int, out: Floats) -> None:
    """For each multiplier, the greatest value of an action that component i has in state b."""
    is_budget = i == usage.shape[1]
    first = 0
    while not is_budget and usage[b, i, first, 0] == np.inf:
        first += 1
    for m in range(len(out)):
        out[m] = sub[row, first, m]
    for a in range(first + 1, 0 if is_budget else sub.shape[1]):
        if usage[b, i, a, 0] < np.inf:
            for m in range(len(out)):
                value = sub[row, a, m]
                best = out[m]
                out[m] = value if value > best else best


@loose_kernel()
def _score(lo: int, hi: int, tables: Tables, view: View, scored: Scored) -> None:
    keys = tables.keys
    places = tables.places
    sub = tables.sub
    terms = tables.terms
    multipliers = tables.multipliers
    usage = view.usage
    scores, levels, tightest = scored
    weight, second_weight = tables.blend
    _, count, width = scores.shape
    wanted = np.empty(count + 2, np.uint64)
    rows = np.zeros(count + 1, np.int64)
    best = np.empty(sub.shape[2])
    bounds = tables.gains.sum(axis=0)  # The Lagrangian bound at each multiplier.
    by_state = len(bounds) and not len(tables.gains)
    for b in range(lo, hi):
        _write_keys(view.observed, view.exogenous, view.period, b, wanted)
        for i in range(count + 1):
            place = probe(keys, wanted[i])
            rows[i] = 0 if places[place, 1] else places[place, 0]
        if by_state:
            bounds[:] = 0.0
            for i in range(count + 1):
                best_of_row(sub, rows[i], usage, b, i, best)
                for m in range(len(bounds)):
                    bounds[m] += best[m]
        m = tightest[b] = bounds.argmin() if len(bounds) else 0
        for i in range(count + 1):
            for a in range(width if i < count else 1):
                score = weight * terms[rows[i], a, 0] + second_weight * terms[rows[i], a, 1]
                if len(bounds):
                    score += sub[rows[i], a, m]
                    for k in range(len(multipliers)):
                        used = usage[b, i, a, k] if i < count else -view.budget[b, k]
                        score += multipliers[k, m] * used if used < np.inf else 0.0
                if i < count:
                    scores[b, i, a] = score
                else:
                    levels[b] = score


@loose_kernel()
def _choose_slots(tables: Tables, view: View, scores: Floats, levels: Floats) -> None:
    """Where a state has slots, score one of them alone.

    Of the slots that are not surely worse than the best, it is the one with the best additive Q.
    """
    q = tables.q
    moves = tables.moves
    visits = tables.visits
    weight, second_weight = tables.blend
    wanted = keys_of(view)
    for b in range(len(scores)):
        first, count = tables.places[probe(tables.keys, wanted[b, JOINT])]
        if not count:
            continue
        chosen = best = best_slot(q, first, count, weight, second_weight)
        levels[b] = weight * q[best, 0] + second_weight * q[best, 1]
        most = -np.inf
        for slot in range(first, first + count if tables.doubt[0] else first):
            doubt = tables.doubt[0] * (1 / (1 + visits[slot, 0]) + 1 / (1 + visits[best, 0]))
            total = 0.0
            for i in range(moves.shape[1]):
                total += scores[b, i, moves[slot, i]]
            behind = levels[b] - weight * q[slot, 0] - second_weight * q[slot, 1]
            if behind**2 < doubt and total > most:
                most = total
                chosen = slot
        scores[b] = -1.0
        for i in range(moves.shape[1]):
            scores[b, i, moves[chosen, i]] = 0.0
