"""Many runs over a grid of parameters, on joblib, into one table."""

import inspect
import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from math import prod
from numbers import Real
from pathlib import Path
from types import CodeType
from typing import Any

from mdpkit.core.errors import ModelError, TooLarge
from mdpkit.formats.files import ENDINGS, files_of
from mdpkit.learn.run import Run
from mdpkit.storage.archive import is_archive
from mdpkit.storage.atomic import PathLike, replacing
from mdpkit.storage.policies import write_policy

FORMAT, VERSION, MOST_RUNS = "mdpkit-sweep", 1, 1_000_000
FIELDS = (
    "value",
    "lower",
    "upper",
    "optimum",
    "gap",
    "verdict",
    "evidence",
    "proved",
    "states",
    "steps",
)
Row = dict[str, Any]
Outcome = tuple[
    int, Row, Any
]  # the run's number, its row, and its model and policy if it learned one


def sweep(
    job: Callable[..., Any], grid: Mapping[str, Iterable[Any]], *, keep: PathLike | None = None,
    workers: int | None = -1,
) -> Any:  # fmt: skip
    """Call `job` with every combination of the grid's values. Returns a pandas table.

    job: a verb such as `solve`, or a function that returns a verb's result, a number or a dict.
    keep: a folder for the finished runs, which a later sweep with the same job does not repeat.
    workers: joblib's n_jobs; by default one for each core, or a Dask cluster's own.

    A run that fails has its message in the column `error`, and is tried again the next time.
    """
    import joblib
    import pandas as pd

    if not callable(job) or not isinstance(grid, Mapping):
        raise ModelError("sweep: give a function, and a dict from its arguments to their values.")
    axes = [
        list(v) if isinstance(v, Iterable) and not isinstance(v, str | Mapping) else [v]
        for v in grid.values()
    ]
    if (count := prod(map(len, axes))) > MOST_RUNS:
        raise TooLarge(f"grid: it has {count:,} runs, and the limit is {MOST_RUNS:,}.")
    points = [dict(zip(grid, values, strict=True)) for values in product(*axes)]
    paths: list[Path] = []
    if keep is not None:
        folder, identity = Path(keep).expanduser(), _identity(job)
        try:
            folder.mkdir(exist_ok=True)
        except OSError as error:
            raise ModelError(f"keep: {keep} cannot be made a folder: {error.strerror}.") from None
        keys = (joblib.hash([identity, {k: _identity(v) for k, v in p.items()}]) for p in points)
        paths = [folder / f"{key}.json" for key in keys]
    rows = {number: row for number, path in enumerate(paths) if (row := _read(path)) is not None}
    waiting = {number: point for number, point in enumerate(points) if number not in rows}
    for number, row, learned in _outcomes(job, waiting, workers, bool(paths)):
        rows[number] = row
        if paths and row["error"] is None:
            if learned:
                row["policy"] = str(paths[number].with_suffix(".policy"))
                write_policy(learned[0], learned[1], row["policy"])
            with replacing(paths[number]) as file:
                file.write(json.dumps({"format": FORMAT, "version": VERSION, "row": row}).encode())
    # A result must not hide a parameter of the same name.
    results = (
        {f"{k} (result)" if k in grid else k: v for k, v in rows[n].items()} for n in range(count)
    )
    return pd.DataFrame([point | row for point, row in zip(points, results, strict=True)])


def _outcomes(
    job: Callable[..., Any], waiting: dict[int, Row], workers: int | None, learned: bool
) -> Iterator[Outcome]:
    """If a worker dies, the runs that are left go one by one, which finds the run to blame."""
    from joblib import Parallel, delayed
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    run = Parallel(workers, return_as="generator_unordered")
    with suppress(TerminatedWorkerError):
        for outcome in run([delayed(_run)(job, *item, learned) for item in waiting.items()]):
            del waiting[outcome[0]]
            yield outcome
    for number, point in waiting.items():
        try:
            yield from run([delayed(_run)(job, number, point, learned)])
        except TerminatedWorkerError:
            yield number, {"error": "its process died, perhaps for want of memory"}, None


def _run(job: Callable[..., Any], number: int, point: Row, learned: bool) -> Outcome:
    began, result = time.perf_counter(), None
    try:
        row = _row(result := job(**point)) | {"error": None}
    except Exception as error:
        row = {"error": f"{type(error).__name__}: {error}"}
    trained = (result.model, result.policy) if learned and isinstance(result, Run) else None
    return number, {"seconds": time.perf_counter() - began} | row, trained


def _row(result: Any) -> Row:
    if isinstance(result, Real):
        result = {"value": result}
    elif not isinstance(result, Mapping):
        parts = [result, getattr(result, "estimate", None), *getattr(result, "curve", ())[-1:]]
        found = {
            key: getattr(part, key) for part in parts[::-1] for key in FIELDS if hasattr(part, key)
        }
        if not found:
            raise TypeError(
                f"the job returned a {type(result).__name__}, not a result, a number or a dict"
            )
        result = found
    return dict(json.loads(json.dumps(dict(result), default=lambda value: value.tolist())))


def _identity(value: Any, depth: int = 3) -> Any:
    """What a kept run depends on. For a function: its code, and the values that it names."""
    if isinstance(value, partial):
        parts = [value.func, *value.args, *(x for pair in value.keywords.items() for x in pair)]
        return [_identity(part, depth) for part in parts]
    if inspect.isfunction(value):
        if value.__module__.partition(".")[0] == "mdpkit" or not depth:
            return value.__qualname__
        named = {k: value.__globals__[k] for k in _names(value.__code__) if k in value.__globals__}
        named |= inspect.getclosurevars(value).nonlocals
        used = _identity([named, value.__defaults__, value.__kwdefaults__], depth - 1)
        return _identity(value.__code__), used
    if isinstance(value, list | tuple | dict):
        parts = list(value.items() if isinstance(value, dict) else value)
        return [_identity(part, depth) for part in parts]
    if inspect.iscode(value):
        # Of the files that the code spells out, only models count: a log changes by itself.
        own = [c for c in value.co_consts if inspect.iscode(c) or _names_a_model(c)]
        plain = [c for c in value.co_consts if not inspect.iscode(c)]
        return value.co_code, value.co_names, plain, _identity(own)
    if hasattr(value, "fingerprint") and not isinstance(value, type):
        stack = getattr(value, "stack", None)
        starts = (stack.starts, stack.exogenous_start) if stack else getattr(value, "start", None)
        return value.fingerprint, value.criterion, starts
    if isinstance(value, str | Path):  # a model's files may change
        return str(value), [(f.stat().st_size, f.stat().st_mtime_ns) for f in files_of(value)]
    return value.__name__ if inspect.ismodule(value) else value


def _names_a_model(text: Any) -> bool:
    files = files_of(text) if isinstance(text, str) else []
    return any(file.suffix.lower() in ENDINGS or is_archive(file) for file in files)


def _names(code: CodeType) -> Iterator[str]:
    """Comprehensions and inner functions have names of their own."""
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner)


def _read(path: Path) -> Row | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        saved = json.loads(path.read_bytes())
        if (saved["format"], saved["version"]) == (FORMAT, VERSION):
            return dict(saved["row"])
    return None
