"""A chain on a region, held as a few bits a state, with no columns.

Each *move* takes a unit from one count to another, where either may be outside. So its target lies
at a fixed offset along a whole line. Its rate in a state is a whole multiple of the move's unit,
and that multiple is a field of bits in one of the state's words.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mdpkit.core.arrays import Array
from mdpkit.core.threads import kernel_part
from mdpkit.lattice.events import OUTSIDE
from mdpkit.lattice.simd import Lanes, load_bits, splat

WORD_BITS = 31  # a word is a signed integer, which converts to a float in one instruction
RESTART = (OUTSIDE, OUTSIDE)  # the source and the destination of the move to the first state

# One record for each move, so that a kernel's inner loop needs only one pointer for them all.
MOVE = np.dtype(
    [
        ("source", np.int64),
        ("dest", np.int64),
        ("restarts", np.int64),
        ("along", np.int64),  # the change in the last coordinate
        ("in_line", np.int64),  # the same if no other changes, and otherwise 0
        # Its rate in state i is unit * (words.flat[word + i] & bits).
        ("word", np.int64),
        ("bits", np.int32),
        ("unit", np.float32),
        # A kernel keeps these in its own copy. They describe the plane at the move's other end.
        ("gap", np.int64),  # from a line's number to that of the other line
        ("first_line", np.int64),
        ("end_line", np.int64),
    ],
    align=True,
)
Move = Any  # in annotations


def pack_moves(
    ends: Sequence[tuple[int, int]],
    units: Sequence[float],
    most: Sequence[int],
    coordinates: int,
    states: int,
) -> Array:
    """Moves with these sources and destinations, each with room for so many of its unit."""
    moves = np.zeros(len(ends), MOVE)
    word = 0
    used = 0
    for move, (source, dest), unit, multiple in zip(moves, ends, units, most, strict=True):
        width = int(multiple).bit_length()
        if used + width > WORD_BITS:
            word += 1
            used = 0
        move["source"] = source
        move["dest"] = dest
        move["restarts"] = (source, dest) == RESTART
        move["along"] = int(dest == coordinates - 1) - int(source == coordinates - 1)
        move["in_line"] = move["along"] if OUTSIDE in (source, dest) else 0
        move["word"] = word * states
        move["bits"] = (2**width - 1) << used
        move["unit"] = unit / 2**used
        used += width
    return moves


@kernel_part
def rates_of(move: Move, words: Array, state: int, first: int, end: int) -> Lanes:
    """The move's rate from state + lane, in the lanes from `first` to `end`."""
    return splat(move.unit) * load_bits(words, move.word + state, first, end, move.bits)
