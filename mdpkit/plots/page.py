"""A report as one self-contained HTML page."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from mdpkit.plots.canvas import COLOURS, new_figure, plain
from mdpkit.plots.policy import MOST_PANELS, choose_plane, draw_decision
from mdpkit.queueing.network import Network
from mdpkit.storage.atomic import PathLike, replacing
from mdpkit.verification.report import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
table { border-collapse: collapse; } img { max-width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .2rem 1.2rem .2rem 0; }
tr { border-bottom: 1px solid #ddd; }
h1 span { color: white; background: #a33; border-radius: .3rem; padding: 0 .5rem; }
h1 .pass { background: #176b45; } h1 .undecided { background: #8a6200; }
"""


def write_report(report: Report, path: PathLike) -> None:
    name, losses = escape(getattr(report.model, "name", "MDP")), report.losses
    parts = [f'<h1>{name}: <span class="{report.verdict}">{report.verdict}</span></h1>']
    parts.append(_table(report.facts(), header=False))
    if np.isfinite(report.value + report.optimum):
        parts.append(_picture(_ranges(report), "The policy's range beside the optimum's"))
    if isinstance(report.model, Network):
        parts += [
            "<h2>The policy beside the best one found</h2>",
            _picture(_policies(report), "Decisions"),
        ]
    if losses is not None:
        parts.append("<h2>Where it loses</h2>")
        parts.append(
            f"<p>On {escape(losses.scope)}, the loss is {losses.total:.5g}, of which "
            f"{losses.remainder:.2g} is not blamed on any state.</p>"
        )
        parts.append(_picture(_losses(report), "The loss and the mass by state"))
        parts.append(_table(report.mistakes(), header=True))
    page = (
        f'<!doctype html><html lang="en"><meta charset="utf-8">'
        f"<title>{name}: {report.verdict}</title>"
        f'<meta name="viewport" content="width=device-width"><style>{STYLE}</style>'
    )
    with replacing(path) as file:
        file.write("\n".join([page, *parts, "</html>"]).encode())


def _table(rows: Iterable[Sequence[str]], header: bool) -> str:
    lines = []
    for r, row in enumerate(rows):
        tags = ("th" if (r if header else c) == 0 else "td" for c in range(len(row)))
        cells = (f"<{tag}>{escape(cell)}</{tag}>" for tag, cell in zip(tags, row, strict=True))
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return f"<table>{''.join(lines)}</table>"


def _picture(figure: "Figure", text: str) -> str:
    figure.savefig(content := io.BytesIO(), format="png", dpi=110)
    data = base64.b64encode(content.getvalue()).decode()
    return f'<p><img alt="{escape(text)}" src="data:image/png;base64,{data}"></p>'


def _ranges(report: Report) -> "Figure":
    figure = new_figure(8.5, 1.4)
    axes, own, best = figure.add_subplot(), report.estimate, report.best
    for height, (lower, upper) in enumerate([(best.lower, best.upper), (own.lower, own.upper)]):
        # A bound far from everything else would squeeze the rest into a dot.
        reach = 2 * abs(own.value - best.value)
        upper = min(upper, max(own.value, best.value) + reach)
        lower = max(lower, min(own.value, best.value) - reach)
        axes.plot(
            [lower, upper],
            [height] * 2,
            color=COLOURS[height],
            linewidth=6,
            marker="|",
            markersize=14,
        )
    axes.set_yticks([0, 1], ["optimum (proved)", f"policy ({own.evidence})"])
    axes.set_ylim(-0.6, 1.6)
    return figure


def _policies(report: Report) -> "Figure":
    network = report.model
    plane = choose_plane(network, report.best.policy, size=15)
    count = min(len(network.decisions), MOST_PANELS // 2)
    figure = new_figure(8.5, 3.3 * count)
    grid = figure.subplots(count, 2, squeeze=False)
    for column, (title, policy) in enumerate(
        [("this policy", report.policy), ("best", report.best.policy)]
    ):
        effort = policy.effort(plane.states())
        for d in range(count):
            note = draw_decision(grid[d, column], network, d, plane, effort)
            grid[d, column].set_title(
                f"{plain(network.decisions[d].name)}, {title}" + f" ({note})" * bool(note)
            )
    return figure


def _losses(report: Report) -> "Figure":
    losses, figure = report.losses, new_figure(8.5, 3.4)
    assert losses is not None
    left, right = figure.subplots(1, 2)
    if not isinstance(report.model, Network):
        left.plot(losses.by_state, ".", color=COLOURS[5])
        left.set(xlabel="state number", title="loss")
        right.plot(losses.weights, ".", color=COLOURS[0])
        right.set(xlabel="state number", title="weight")
        return figure
    states, plane = losses.state_names, choose_plane(report.model, report.best.policy, size=15)
    rows = states[:, plane.up] if plane.up is not None else 0 * states[:, 0]
    heat = np.zeros((rows.max() + 1, states[:, plane.across].max() + 1))
    np.add.at(heat, (rows, states[:, plane.across]), losses.by_state)
    # Show the corner that holds nearly all of the loss.
    height, width = (
        max(8, 1 + int(np.searchsorted(heat.sum(axis=axis).cumsum(), 0.98 * heat.sum())))
        for axis in (1, 0)
    )
    image = left.imshow(
        heat[:height, :width], origin="lower", aspect="auto", cmap="Oranges", vmin=0
    )
    plane.label(left, report.model.classes)
    left.set_title("loss, summed over the other queues")
    figure.colorbar(image)
    mass = np.bincount(states.sum(axis=1), losses.weights / losses.weights.sum())
    right.semilogy(np.maximum(mass, 1e-14), color=COLOURS[0])
    right.set(xlabel="jobs in the network, up to the cap", title="share of the time")
    return figure
