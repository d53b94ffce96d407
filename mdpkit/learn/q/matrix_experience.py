"""Experience from a model with an explicit matrix, whose paths can be put into any state.

Every other path roams: it restarts often, and anywhere. These exploring starts find a reward
that random actions from the start would not.

Each pair's draws of the next state step round the unit interval by the golden ratio, so its
outcomes come in nearly their true proportions. Independent draws would be noisier, and a maximum
over noisy values is too high. Under a discount near 1, it is high enough to prefer a loop that
earns nothing.
"""

import numpy as np

from mdpkit.core.arrays import Array, Floats, Rng
from mdpkit.core.budget import Budget
from mdpkit.core.criteria import Average
from mdpkit.core.mdp import SparseMDP
from mdpkit.core.threads import kernel
from mdpkit.coupled.choice.coupled_dynamics import pick
from mdpkit.coupled.simulator.simulator_paths import Response
from mdpkit.learn.common.learner import Learned, State, copy_into
from mdpkit.learn.common.matrix_model import MatrixModel
from mdpkit.learn.q.experience import RewardScale, Step
from mdpkit.learn.q.numbered_experience import NumberedSource
from mdpkit.tabular.policies.state_view import Scorer, View

ROAMING = 0.25  # The probability in each step that a roaming path restarts.
GOLDEN = (5**0.5 - 1) / 2
MOST_SEQUENCES = 1_000_000  # More entries than this are each drawn too seldom to gain by order.


class MatrixSource(NumberedSource):
    def __init__(self, matrix: MatrixModel, paths: int, budget: Budget, rng: Rng) -> None:
        mdp = matrix.mdp
        super().__init__(
            matrix.model,
            matrix.criterion,
            paths,
            budget,
            state_count=mdp.n_states,
            action_count=mdp.n_actions,
        )
        self.policy_of = matrix.policy_of
        self.mdp = mdp
        self.rewards = mdp.rewards
        self.rows = np.full((mdp.n_states, mdp.n_actions), -1)  # An unavailable action keeps -1.
        self.rows[mdp.states, mdp.actions] = np.arange(len(mdp.actions))
        self.entries = len(mdp.actions) * (self.horizon or 1)
        self.absorbing = _absorbing_states(mdp)
        self.final = self._final_states()
        self.roaming = np.arange(paths) % 2 == 1
        self.start_states, start_probabilities = mdp.support
        self.start_cumulative = np.cumsum(start_probabilities)[:-1]
        self.last_draws = rng.random(self.entries if self.entries <= MOST_SEQUENCES else 0)
        self.view = self.restart(np.ones(paths, bool), rng)

    def masks(self, numbers: Array) -> Array:
        return self.rows[numbers] >= 0

    def restart(self, which: Array, rng: Rng) -> View:
        chosen = np.searchsorted(self.start_cumulative, rng.random(which.sum()))
        self.states[which, 0] = self.start_states[chosen]
        self.states[which, 1] = 0
        anywhere = which & self.roaming
        self.states[anywhere] = rng.integers(self.sizes, size=(anywhere.sum(), 2))
        return self.arrive()

    def cut_short(self, before: View, rng: Rng) -> Array:
        """One step in an absorbing state shows all that it has, unless the period matters."""
        cut = self.roaming & (rng.random(self.paths) < ROAMING)
        if not self.horizon:
            cut |= self.absorbing[before.observed[:, 0, 0].astype(int)]
        return cut | super().cut_short(before, rng)

    def advance(self, actions: Array, rng: Rng) -> Response:
        transitions = self.mdp.transitions
        numbers, periods = self.states.T
        rows = self.rows[numbers, actions[:, 0]]
        if len(self.last_draws):
            draws = _next_draws(self.last_draws, rows + periods * transitions.shape[0])
        else:
            draws = rng.random(self.paths)
        targets = transitions.indices[_outcomes(transitions.indptr, transitions.data, rows, draws)]
        rewards = self.move_to(targets, self.rewards[rows])
        return Response(self.arrive(), rewards, self.final[targets])

    def reward_scale(self, pilot: Step) -> RewardScale:
        """A pilot may miss a sparse reward, so the spread is that of all the rewards."""
        return RewardScale(self.usual_reward(pilot), float(self.rewards.std()) or 1.0)

    def policy(self, scorer: Scorer) -> Learned:
        return self.policy_of(self.greedy_actions(scorer))

    def view_of(self, state: object) -> View:
        """A state is its number, or under a horizon its number and the period."""
        return self.view_of_rows(np.append(np.asarray(state), 0)[None, :2])

    def solved_states(self) -> Array:
        return self.first_period()

    def state(self) -> State:
        return super().state() | {"draws": self.last_draws.copy()}

    def restore(self, state: State) -> None:
        super().restore(state)
        if "draws" in state:  # A checkpoint of version 1 has none.
            copy_into({"draws": self.last_draws}, state)

    def _final_states(self) -> Array:
        """Those from which nothing more is earned. Under the average, no episode ever ends."""
        if isinstance(self.criterion, Average):
            return np.zeros(self.state_count, bool)
        earning = np.logical_or.reduceat(self.rewards != 0, self.mdp.offsets[:-1])
        return self.absorbing & ~earning & (self.terminal_rewards == 0)


def _absorbing_states(mdp: SparseMDP) -> Array:
    transitions = mdp.transitions
    certain = np.diff(transitions.indptr) == 1
    stays = certain & (transitions.indices[transitions.indptr[:-1]] == mdp.states)
    return np.logical_and.reduceat(stays, mdp.offsets[:-1])


@kernel()
def _next_draws(last_draws: Floats, entries: Array) -> Floats:
    """Advance the sequence of each entry. One that is listed twice gets two draws."""
    draws = np.empty(len(entries))
    for path, entry in enumerate(entries):
        last_draws[entry] = (last_draws[entry] + GOLDEN) % 1.0
        draws[path] = last_draws[entry]
    return draws


@kernel()
def _outcomes(indptr: Array, probabilities: Floats, rows: Array, draws: Floats) -> Array:
    """Where each row's draw falls among the entries of the sparse matrix."""
    entries = np.empty(len(rows), np.int64)
    for path, row in enumerate(rows):
        entries[path] = pick(probabilities, int(indptr[row]), int(indptr[row + 1]), draws[path])
    return entries
