"""The optimal gain of every end component of a model."""

from dataclasses import replace

import numpy as np

from mdpkit.core.arrays import EPS, Array, Floats
from mdpkit.core.mdp import SparseMDP
from mdpkit.core.readonly import read_only_view
from mdpkit.core.settings import Settings
from mdpkit.exact.bellman.dense_iteration import MOST_STATES, small_guesses
from mdpkit.exact.bellman.outcome import Stop, relayed
from mdpkit.exact.bellman.residuals import row_residuals
from mdpkit.exact.graph.end_components import Graph
from mdpkit.exact.graph.quotient import submodel
from mdpkit.exact.links import Links
from mdpkit.exact.shortest_path.component_gain import Gain, component_gain, component_models
from mdpkit.exact.tolerance import too_wide


class ComponentGains:
    """Bounds by component. They hold also after a stop, which `stop` then names."""

    def __init__(
        self, graph: Graph, tol: float, settings: Settings, terms: int, stalled: Floats | None
    ) -> None:
        """stalled: as in `component_gain`. It serves a component that is the whole model."""
        self.graph = graph
        self.stop = Stop.CONVERGED
        self.route: tuple[str, ...] = ()
        labels, inside = graph.components
        costs = graph.mdp.costs
        sizes = np.bincount(labels + 1)[1:]
        self._start_from_costs(sizes > 1, terms)
        unsolved = sizes > 1
        small = unsolved & (sizes <= MOST_STATES)
        if np.count_nonzero(small) > 1:
            unsolved[self._narrow_small(small, tol, terms)] = False
        known = cost_range(costs[inside], terms)
        finer = replace(relayed(settings, len(labels), lambda *_: known), tol=tol)
        for label, part in component_models(graph, graph.components, unsolved):
            h = stalled if part.n_states == len(labels) else None
            self._narrow_large(label, part, component_gain(part, finer, terms, h))
            if not self.stop.imposed and settings.budget.expired():
                self.stop = Stop.TIME
            if self.stop.imposed:
                break

    def _start_from_costs(self, several_states: Array, terms: int) -> None:
        """A single state earns its cheapest loop. A larger component's gain is within its costs."""
        labels, inside = self.graph.components
        owner = self.graph.owner
        costs = self.graph.mdp.costs
        # Where several rows are written to one place, the last stays, and that is the cheapest.
        rows = np.flatnonzero(inside)[np.argsort(-costs[inside], kind="stable")]
        self.rows = np.zeros(len(labels), np.int64)  # each state's, if its component is stayed in
        self.rows[owner[rows]] = rows
        least = np.empty(len(several_states))
        least[labels[owner[rows]]] = costs[rows]
        self.as_good = inside & (costs == least[labels[owner]])  # the rows that are about as good
        most = least.copy()
        rows = rows[several_states[labels[owner[rows]]]]
        np.maximum.at(most, labels[owner[rows]], costs[rows])
        self.lower = least - terms * EPS * np.abs(least)
        self.upper = most + terms * EPS * np.abs(most)

    def _narrow_small(self, small: Array, tol: float, terms: int) -> Array:
        """Solve the small components all at once. Returns the labels of those now narrow."""
        labels, inside = self.graph.components
        owner = self.graph.owner
        rows = np.flatnonzero(inside & np.append(small, False)[labels[owner]])
        rows = rows[np.argsort(labels[owner[rows]], kind="stable")]
        parts = submodel(self.graph.mdp, rows, self.graph.mdp.costs[rows])
        numbers = np.flatnonzero(small)
        state_labels = labels[owner[rows[parts.offsets[:-1]]]]
        firsts = np.append(np.searchsorted(state_labels, numbers), parts.n_states)
        part_of = np.repeat(np.arange(len(numbers)), np.diff(firsts))
        links = Links.of(parts, parts.costs)
        own_numbers = (np.arange(parts.n_states) - firsts[part_of]).astype(np.int32)
        own_links = links._replace(indices=read_only_view(own_numbers[links.indices]))
        h = np.nan_to_num(small_guesses(own_links, firsts))
        residuals = row_residuals(parts, parts.costs, h, terms)
        policy = np.lexsort((residuals.most, parts.states))[parts.offsets[:-1]]
        lower = np.minimum.reduceat(residuals.least, parts.offsets[firsts[:-1]])
        upper = np.maximum.reduceat(residuals.most[policy], firsts[:-1])
        lower = np.fmax(lower, self.lower[numbers])
        self.lower[numbers] = lower
        self.upper[numbers] = upper = np.fmin(upper, self.upper[numbers])
        spans = np.maximum.reduceat(np.abs(h), firsts[:-1])
        ceilings = _as_good_ceiling(lower, upper, spans)[part_of[parts.states]]
        self._take(parts, policy, residuals.values <= ceilings)
        return numbers[~too_wide(lower, upper, tol)]

    def _narrow_large(self, label: int, part: SparseMDP, gain: Gain) -> None:
        self.lower[label] = max(gain.lower, self.lower[label])
        self.upper[label] = min(gain.upper, self.upper[label])
        residuals = part.costs + part.transitions @ gain.h - gain.h[part.states]
        ceiling = _as_good_ceiling(gain.lower, gain.upper, np.abs(gain.h).max())
        self._take(part, gain.rows, residuals <= ceiling)
        self.route = tuple(dict.fromkeys(self.route + gain.route))
        if gain.stop.failed:
            self.stop = gain.stop

    def _take(self, part: SparseMDP, policy: Array, as_good: Array) -> None:
        """Keep a part's policy, and the mask of its rows that are about as good."""
        rows = part.actions[policy]
        self.rows[self.graph.owner[rows]] = rows
        self.as_good[part.actions] = as_good
        self.as_good[rows] = True


def _as_good_ceiling(lower: Floats | float, upper: Floats | float, span: Floats) -> Floats:
    """The greatest residual of a row that the gain's bracket cannot tell from the best."""
    return upper + 10 * (upper - lower) + 1e-12 * span


def cost_range(costs: Floats, terms: int) -> tuple[float, float]:
    """Bounds on every gain, from the costs and the roundings that went into each."""
    least = float(costs.min())
    most = float(costs.max())
    return least - terms * EPS * abs(least), most + terms * EPS * abs(most)
