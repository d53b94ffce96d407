"""PRISM's explicit files: NAME.tra, and beside it any of .srew, .trew, .lab and .sta."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.errors import ModelError
from mdpkit.core.numbers import row_means
from mdpkit.formats.text import Checked, lines_of, number

LARGEST = 2**31 - 1


def read_prism(path: Path) -> Checked:
    counts, keys, chances, verbs = _entries(path, None)
    size, width = counts[0], keys.shape[1]
    # Only what the file really holds is ever allocated.
    if len(states := np.unique(keys[:, 0])) != size or keys[:, [0, -1]].max(initial=0) >= size:
        raise ModelError(
            f"its header says {size:,} states, but {len(states):,} have transitions, and the "
            f"highest named is {keys[:, [0, -1]].max(initial=0)}. Give each state a row."
        )
    pairs, first, rows = np.unique(_pair_keys(keys), return_index=True, return_inverse=True)
    owners, moves = keys[first, 0], csr_array((chances, (rows, keys[:, -1])), (len(pairs), size))
    beside = {file.suffix.lower(): file for file in path.parent.iterdir() if file.stem == path.stem}
    payoffs = np.zeros(len(pairs))
    if file := beside.get(".srew"):
        _, at, amounts, _ = _entries(file, 1)
        _check(file, at[:, 0] < size, at)
        payoffs += np.bincount(at[:, 0], amounts, size)[owners]
    if file := beside.get(".trew"):
        _, at, amounts, _ = _entries(file, width)
        rows = np.minimum(np.searchsorted(pairs, _pair_keys(at)), len(pairs) - 1)
        _check(file, (pairs[rows] == _pair_keys(at)) & (at[:, -1] < size), at)
        if len(at):
            by_move = csr_array((amounts, (rows, at[:, -1])), moves.shape)
            payoffs += row_means(moves.indptr, moves.data, by_move[moves.tocoo().coords])
    rewards = {"": payoffs} if beside.keys() & {".srew", ".trew"} else {}
    labels = _labels(beside[".lab"], size) if ".lab" in beside else {}
    names = _state_names(beside[".sta"], size) if ".sta" in beside else None
    return Checked(owners, moves, rewards, labels, [verbs[entry] for entry in first], names)


def _pair_keys(keys: Array) -> Array:
    return np.asarray(keys[:, 0] * LARGEST + keys[:, 1] * (keys.shape[1] == 3))


@contextmanager
def _rows(path: Path) -> Iterator[Iterator[str]]:
    """A file's lines. A ValueError among them is reported with the line."""
    at = [0, ""]

    def followed() -> Iterator[str]:
        for at[:] in lines_of(path):
            yield str(at[1])

    try:
        yield followed()
    except UnicodeDecodeError:
        raise
    except (ValueError, IndexError, KeyError, StopIteration) as error:
        raise ModelError(
            f"{path.suffix} line {at[0]}: {str(at[1])[:60]!r} cannot be read ({error})."
        ) from None


def _entries(path: Path, width: int | None) -> tuple[list[int], Array, Floats, list[str]]:
    """The header's counts; and each line's indices, its number, and any action's name."""
    keys, amounts, verbs = [], [], []
    with _rows(path) as lines:
        if (header := next(lines, None)) is None:
            raise ValueError("the file is empty; export the model again")
        counts = list(map(int, header.split()))
        if len(counts) not in (2, 3):
            raise ValueError("the header has 2 counts, or for an MDP 3")
        width = width or len(counts)
        for line in lines:
            parts = line.split()
            keys.append(list(map(int, parts[:width])))
            amounts.append(number(parts[width]))
            verbs.append("".join(parts[width + 1 : width + 2]))
            if not 0 <= min(keys[-1]) <= max(keys[-1]) < LARGEST:
                raise ValueError("an index is out of range")
    if counts[-1] != len(keys) or counts[0] < 1:
        raise ModelError(
            f"{path.suffix}: its header says {counts[-1]:,} entries, but it has "
            f"{len(keys):,}. Is it cut off?"
        )
    return counts, np.array(keys, np.int64).reshape(-1, width), np.array(amounts), verbs


def _check(path: Path, valid: Array, keys: Array) -> None:
    if not valid.all():
        raise ModelError(
            f"{path.suffix}: the entry {keys[valid.argmin()].tolist()} is not in the model."
        )


def _labels(path: Path, size: int) -> dict[str, list[int]]:
    with _rows(path) as lines:
        names = dict(re.findall(r'(\d+)="([^"]*)"', next(lines)))
        labels = defaultdict[str, list[int]](list, {name: [] for name in names.values()})
        for line in lines:
            state, own = line.split(":")
            for label in own.split():
                labels[names[label]].append(range(size).index(int(state)))
    return dict(labels)


def _state_names(path: Path, size: int) -> list[Any]:
    names: list[Any] = list(range(size))
    with _rows(path) as lines:
        next(lines)
        for line in lines:
            state, values = line.split(":")
            parts = (part.strip() for part in values.strip(" ()").split(","))
            name = tuple(int(p) if re.fullmatch(r"-?\d+", p) else p for p in parts)
            names[range(size).index(int(state))] = name
    return names
