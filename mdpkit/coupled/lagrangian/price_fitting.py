"""Improving the greedy policy by fitting a forecast of the prices that it meets.

A policy is simulated, a forecast is fitted to its knapsacks' prices, and the components plan
against that. This is repeated, much as Krusell and Smith (1998) seek an economy's law of motion.
All the simulations share their draws, and the best policy among them is kept, which may be the
greedy one.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.budget import Budget, OutOfTime, paced
from mdpkit.core.criteria import Criterion, periods_of
from mdpkit.coupled.choice.coupled_dynamics import CoupledDynamics
from mdpkit.coupled.choice.knapsack import solve_knapsacks
from mdpkit.coupled.choice.scores import no_action, scores_of
from mdpkit.coupled.lagrangian.price_forecast import Forecast, PriceForecast, slope_of
from mdpkit.coupled.lagrangian.relaxation import Relaxation, Separable
from mdpkit.coupled.model.stack import Stack
from mdpkit.coupled.policies.coupled_policy import CoupledPolicy
from mdpkit.simulation.replications import fading_steps

LEVELS = 8
DRAWS = 4  # of the price, at each level
MOST_ROUNDS = 30
PATIENCE = 3  # rounds that each gain less than this share of all that is gained:
LEAST_GAIN = 0.02
MOVES = 1_500_000  # of all the components, in one simulation
FEWEST_PATHS = 16
MOST_PATHS = 5000
MOST_PERIODS = 200  # of a simulation with no horizon
FADED = 0.01
SEED = 2**44  # A user's own simulation is then unlikely to have the same draws.


class Trial(NamedTuple):
    """What a policy met, as [periods, paths]."""

    value: float
    exogenous: Array
    slopes: Floats
    prices: Floats  # with a last axis for the constraints


def fitted_policy(guide: Relaxation, budget: Budget) -> CoupledPolicy:
    """The best so far when the time is up."""
    stack = guide.stack
    criterion = guide.criterion
    numbers = (periods_of(criterion) + 6) * LEVELS * stack.exogenous_states * stack.first_state[-1]
    budget.require(16 * numbers, "policy 'price-forecast'", "Use the policy 'greedy'.")
    best: CoupledPolicy = guide.policy
    with paced(budget), suppress(OutOfTime):
        slope = slope_of(stack, criterion, guide.multipliers)
        greedy = guide.policy.future
        trial = _tried(
            lambda states: scores_of(stack, states, stack.rewards, greedy), guide, slope, budget
        )
        best_value = greedy_value = trial.value
        waited = 0
        for _ in range(MOST_ROUNDS):
            forecast = _fitted(trial, stack, criterion)
            policy = PriceForecast(stack, criterion, guide.multipliers, forecast, slope)
            trial = _tried(policy.scores, guide, slope, budget)
            gain = trial.value - best_value
            if gain > 0:
                best = policy
                best_value = trial.value
            waited = 0 if gain > LEAST_GAIN * (best_value - greedy_value) else waited + 1
            if waited == PATIENCE:
                break
    return best


def _tried(
    scores: Callable[[Array], Floats], guide: Relaxation, slope: Separable, budget: Budget
) -> Trial:
    """The relaxation's values take out most of the luck, as they do in `Walker`."""
    stack = guide.stack
    discount = guide.criterion.discount
    horizon = periods_of(guide.criterion)
    periods = horizon or min(fading_steps(min(discount, 0.999), FADED) + 1, MOST_PERIODS)
    paths = min(max(MOVES // (periods * stack.components), FEWEST_PATHS), MOST_PATHS)
    dynamics = CoupledDynamics(stack)
    rng = np.random.default_rng(SEED)
    states = dynamics.first(paths, rng)
    value = float(guide.at(states).mean())
    met = []
    for period in range(periods):
        budget.check()
        w = states[:, -2].copy()
        limits = (stack.usage, stack.least[w], stack.most[w])
        knapsacks = solve_knapsacks(scores(states), stack.first_rows(states), *limits, priced=True)
        if not knapsacks.feasible.all():
            raise no_action(states[knapsacks.feasible.argmin()])
        met.append((w, slope.at(states), knapsacks.prices))
        timed = np.column_stack([states[:, :-1], np.full(paths, period)])
        regrets = guide.at(timed) - guide.backed(timed, knapsacks.actions)
        value -= discount**period * float(regrets.mean())
        dynamics.advance(states, knapsacks.actions, rng)
        states[:, -1] *= horizon > 0  # With no horizon, a policy sees period 0.
    return Trial(value, *map(np.array, zip(*met, strict=True)))


def _fitted(trial: Trial, stack: Stack, criterion: Criterion) -> Forecast:
    """A level that was never met stays as it is, and has the prices of the whole period."""
    periods = periods_of(criterion) or 1
    shape = (periods, stack.exogenous_states)
    edges = np.zeros((*shape, LEVELS - 1))
    prices = np.empty((*shape, DRAWS, stack.constraints, LEVELS))
    levels = np.empty(trial.slopes.shape, np.int64)
    for period in range(periods):
        now = slice(period, period + 1) if periods_of(criterion) else slice(None)
        usual = _typical_prices(trial.prices[now].reshape(-1, stack.constraints))
        prices[period] = usual[..., None]
        for w in np.unique(trial.exogenous[now]):
            here = trial.exogenous[now] == w
            slopes = trial.slopes[now][here]
            edges[period, w] = np.quantile(slopes, np.arange(1, LEVELS) / LEVELS)
            levels[now][here] = found = np.searchsorted(edges[period, w], slopes)
            paid = trial.prices[now][here]
            for level in np.unique(found):
                prices[period, w, ..., level] = _typical_prices(paid[found == level])
    moves = np.zeros((*shape, LEVELS, LEVELS)) + 1e-3 * np.eye(LEVELS)
    when = np.minimum(np.arange(len(levels) - 1), periods - 1)[:, None]
    np.add.at(moves, (when, trial.exogenous[:-1], levels[:-1], levels[1:]), 1.0)
    return Forecast(edges, moves / moves.sum(axis=3, keepdims=True), prices)


def _typical_prices(prices: Floats) -> Floats:
    """[draws, k]: the means of equal parts of these, from the cheapest to the dearest."""
    ordered = prices[np.argsort(prices.sum(axis=1))]
    return np.asarray(ordered.repeat(DRAWS, axis=0).reshape(DRAWS, len(prices), -1).mean(axis=1))
