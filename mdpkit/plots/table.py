"""A sweep's results against one of its parameters."""

from typing import TYPE_CHECKING, Any

from mdpkit.core.errors import ModelError, suggest
from mdpkit.plots.canvas import COLOURS, new_figure, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def sweep_curves(table: Any, x: str, y: str = "value", by: str | None = None) -> "Figure":
    """A line for each value of `by`. Runs that share an x, such as seeds, show their mean and
    range."""
    for name in filter(None, (x, y, by)):
        if name not in table.columns:
            raise ModelError(f"column {name!r} is not in the table. {suggest(name, table.columns)}")
    figure, finished = new_figure(6.0, 3.6), table.dropna(subset=[y])
    axes = figure.subplots()
    for k, (name, rows) in enumerate(
        finished.groupby(finished[by].map(str)) if by else [("", finished)]
    ):
        spread, colour = rows.groupby(x)[y].agg(["mean", "min", "max"]), COLOURS[k % len(COLOURS)]
        places = [plain(at) if isinstance(at, str) else at for at in spread.index]
        axes.plot(places, spread["mean"], "o-", color=colour, label=plain(name))
        axes.fill_between(
            places, spread["min"], spread["max"], color=colour, alpha=0.2, linewidth=0
        )
    axes.set(xlabel=plain(x), ylabel=plain(y))
    if by:
        axes.legend(title=plain(by))
    return figure
