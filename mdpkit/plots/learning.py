"""Learning curves, against what is proved about the optimum."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from mdpkit.core.arrays import Floats
from mdpkit.core.bound import BoundSettings
from mdpkit.core.budget import Budget
from mdpkit.core.criteria import Criterion
from mdpkit.core.errors import ModelError
from mdpkit.core.results import Solution
from mdpkit.learn.common.capabilities import Decomposable
from mdpkit.learn.common.run import Run
from mdpkit.plots.canvas import COLOURS, new_figure, plain
from mdpkit.primitives.capabilities import Bounded, offers
from mdpkit.primitives.model import Model
from mdpkit.verification.gaps import WIDE, Optimum
from mdpkit.verification.optimum_search import find_optimum

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

OPTIMUM_SECONDS = 20.0
WIDTH = 6.4
HEIGHT = 3.8
ERROR_PANEL_WIDTH = 4.0


def learning_curve(
    runs: Run | Mapping[str, Run], optimum: Solution | None = None, against: str = "steps"
) -> "Figure":
    """Draw each run's value with its interval, and the optimum as a dashed line.

    runs: one result of `train`, or several on one model, by their labels.
    optimum: an earlier result of `solve`. Where its bracket is wide, the bound alone is drawn.
    against: "steps" or "seconds".

    Returns a Matplotlib figure. It has a second panel if the learned values' error is known.

        run = mk.train("ev-charging", "wcql", steps=100_000)
        mk.plots.save(mk.plots.learning_curve(run), "curve.png")
    """
    labelled = {runs.algorithm: runs} if isinstance(runs, Run) else runs
    if against not in ("steps", "seconds") or not labelled:
        raise ModelError(f"give at least one run, against 'steps' or 'seconds', not {against!r}.")
    first = next(iter(labelled.values()))
    model = first.model
    best = _checked_optimum(model, first.criterion, optimum)

    has_errors = any(np.isfinite(_column(run, "error")).any() for run in labelled.values())
    figure = new_figure(WIDTH + ERROR_PANEL_WIDTH if has_errors else WIDTH, HEIGHT)
    panels = figure.subplots(1, 2 if has_errors else 1, squeeze=False)[0]
    for number, (label, run) in enumerate(labelled.items()):
        colour = COLOURS[number % len(COLOURS)]
        _draw_values(panels[0], run, against, plain(label), colour)
        if has_errors:
            panels[1].semilogy(_column(run, against), _column(run, "error"), ".-", color=colour)
            panels[1].set(xlabel=against, ylabel="relative error of the learned values")
    _draw_optimum(panels[0], model, first.criterion, best)
    panels[0].set(xlabel=against, ylabel=f"the policy's {first.criterion} value")
    panels[0].legend()
    return figure


def _checked_optimum(
    model: Model, criterion: Criterion, given: Solution | None
) -> Optimum | Solution:
    if given is None:
        return find_optimum(model, criterion, Budget(OPTIMUM_SECONDS))
    if not isinstance(given, Solution) or given.model != model or given.criterion != criterion:
        raise ModelError("optimum: give the result of solve on the runs' model, with no cap.")
    return given


def _column(run: Run, field: str) -> Floats:
    return np.array([getattr(point, field) for point in run.curve], float)


def _draw_values(axes: "Axes", run: Run, against: str, label: str, colour: str) -> None:
    """A point whose evidence is "none" has the value NaN, which Matplotlib leaves out."""
    spent = _column(run, against)
    lower = _column(run, "lower")
    upper = _column(run, "upper")
    has_interval = np.isfinite(lower) & np.isfinite(upper)
    axes.plot(spent, _column(run, "value"), ".-", color=colour, label=label)
    axes.fill_between(
        spent, lower, upper, has_interval.tolist(), color=colour, alpha=0.2, linewidth=0
    )


def _draw_optimum(
    axes: "Axes", model: Model, criterion: Criterion, optimum: Optimum | Solution
) -> None:
    width = optimum.upper - optimum.lower
    if not (math.isfinite(width) and width <= WIDE * abs(optimum.value)):
        bound = optimum.upper if model.maximize else optimum.lower
        if math.isfinite(bound):
            label = "proved bound on the optimum"
            axes.axhline(bound, color="black", linestyle="--", linewidth=1, label=label)
        return
    axes.axhline(optimum.value, color="black", linestyle="--", linewidth=1, label="proved optimum")
    if offers(model, Decomposable) and offers(model, Bounded):
        bound = model.bound(
            criterion, BoundSettings("lagrangian", budget=Budget(OPTIMUM_SECONDS))
        ).value
        axes.axhline(bound, color="grey", linestyle=":", linewidth=1, label="Lagrangian bound")
