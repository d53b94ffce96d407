"""A bracket as it narrows."""

from typing import TYPE_CHECKING

import numpy as np

from mdpkit.core.results import Solution
from mdpkit.plots.canvas import COLOURS, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def bracket(solution: Solution) -> "Figure":
    """Both bounds and their relative width, against the truncation's size if that grew."""
    backups, _, lower, upper, states = np.array(solution.history).T
    grew = states[-1] > states[0]
    steps, label = (states, "states in the truncation") if grew else (backups, "backups")
    figure = new_figure(8.4, 3.4)
    bounds, width = figure.subplots(1, 2, sharex=True)
    bounds.plot(steps, upper, ".-", color=COLOURS[1], label="upper bound")
    bounds.plot(steps, lower, ".-", color=COLOURS[0], label="lower bound")
    bounds.set(xlabel=label, ylabel=f"optimal {solution.criterion} value")
    bounds.set_xscale("log" if grew else "linear")
    bounds.legend()
    with np.errstate(invalid="ignore"):  # the value may be infinite
        gaps = (upper - lower) / (abs(solution.value) or 1)
    shown = np.isfinite(gaps) & (gaps > 0)
    width.semilogy(steps[shown], gaps[shown], ".-", color=COLOURS[2])
    width.set(xlabel=label, ylabel="relative width")
    return figure
