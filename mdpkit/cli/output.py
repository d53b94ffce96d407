"""What the commands print. Answers go to standard output, and all else to standard error."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from mdpkit.core.results import Progress, bracket_text, table_text

FAILED, BAD_INPUT, NOT_CONVERGED = 1, 2, 3
# A solve shorter than this shows no progress; a log gets a line this often.
QUIET_SECONDS, LOG_SECONDS, TERMINAL_SECONDS = 1.0, 2.0, 0.1


def printable(text: str) -> str:
    """Names from a file must not be able to steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(text: str) -> None:
    print(printable(text))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def say_json(answer: Any) -> None:
    """JSON has no infinity, so an infinite number is null."""

    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(finite, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(finite(answer)))


def say_table(rows: Iterable[Sequence[str]]) -> None:
    say(table_text(rows))


class ProgressLine:
    """The narrowing bracket: rewritten in place on a terminal, and now and then in a log."""

    def __init__(self) -> None:
        self.due = QUIET_SECONDS
        self.status: Any = None

    def __call__(self, progress: Progress) -> None:
        if progress.seconds < self.due:
            return
        line = (
            f"{progress.seconds:6.1f} s  {progress.states:,} states  iteration "
            f"{progress.iteration}  {bracket_text(progress.lower, progress.upper)}"
        )
        if not sys.stderr.isatty():
            self.due = progress.seconds + LOG_SECONDS
            return note(line)
        if self.status is None:
            from rich.console import Console

            self.status = Console(stderr=True, markup=False, highlight=False).status("")
            self.status.start()
        self.due = progress.seconds + TERMINAL_SECONDS
        self.status.update(line.replace("[", "\\["))

    def __enter__(self) -> "ProgressLine":
        return self

    def __exit__(self, *error: object) -> None:
        if self.status is not None:
            self.status.stop()
