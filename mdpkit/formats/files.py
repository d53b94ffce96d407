"""Which reader or writer a file gets."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from mdpkit.core.errors import ModelError, suggest
from mdpkit.core.mdp import MDP
from mdpkit.core.results import Solution
from mdpkit.formats.model_file import read_model, write_model
from mdpkit.formats.network_file import read_network
from mdpkit.formats.text import reading
from mdpkit.storage.archive import is_archive
from mdpkit.storage.atomic import PathLike

TABLES, CHECKERS = (".csv", ".tsv"), (".drn", ".tra")
ENDINGS = (*TABLES, *CHECKERS, ".toml")


def with_options(source: PathLike) -> tuple[str, dict[str, str]]:
    """A model's name, and the options that follow it after a colon."""
    name = os.path.expanduser(source)
    if isinstance(source, str) and not os.path.isfile(name) and not name.lower().endswith(ENDINGS):
        head, _, tail = name.rpartition(":")
        if head and not tail.startswith(("/", "\\")):
            parts = (part.partition("=") for part in filter(None, tail.split(",")))
            return head, {key.strip(): value.strip() for key, _, value in parts}
    return name, {}


def files_of(source: PathLike) -> list[Path]:
    """Those that a model of this name is read from."""
    if not os.path.isfile(path := Path(with_options(source)[0])):
        return []
    beside = path.parent.iterdir() if path.suffix.lower() == ".tra" else [path]
    return sorted(file for file in beside if file.stem == path.stem)


def read(path: Path, options: dict[str, Any]) -> Any:
    ending = path.suffix.lower()
    known = (
        ("start",)
        if ending in TABLES
        else ("reward", "goal", "sense")
        if ending in CHECKERS
        else ()
    )
    for name in options.keys() - set(known):
        raise ModelError(
            f"{path}: the option {name!r} is unknown. "
            f"{suggest(name, known) if known else 'It takes none.'}"
        )
    if ending in (".xlsx", ".xls", ".ods"):
        raise ModelError(
            f"{path}: save the sheet as CSV, or read it with pandas for MDP.from_frame."
        )
    if is_archive(path):
        return read_model(path)
    if not known:
        return read_network(path)
    with reading(path):
        if ending in TABLES:
            from mdpkit.formats.table_file import read_table

            return replace(read_table(path, options.get("start")), name=path.stem)
        from mdpkit.formats import drn, prism

        checked = drn.read_drn(path) if ending == ".drn" else prism.read_prism(path)
        return replace(checked.mdp(*map(options.get, known)), name=path.stem)


def write(given: Any, path: PathLike) -> None:
    ending = Path(path).suffix.lower()
    if isinstance(given, Solution):
        from mdpkit.formats.table_file import write_solution

        return write_solution(given, path)
    if ending == ".drn" and isinstance(given, MDP):
        from mdpkit.formats.drn import write_drn

        return write_drn(given, path)
    if ending in ENDINGS:
        raise ModelError(
            f"{path}: this model is not written as {ending}. End its name with .model."
        )
    return write_model(given, path)
