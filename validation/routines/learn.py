"""The learners' hand-written routines, each beside the library call that could replace it."""

import numpy as np
import torch
from mdpkit.learn.q.q_update import MainUpdate
from scipy.sparse import csr_array
from timing import compare

import mdpkit as mk
from mdpkit.core.budget import Budget
from mdpkit.learn.common.torch_tools import Perceptron, training_mode
from mdpkit.learn.ppo.compiled_perceptron import CompiledPerceptron
from mdpkit.learn.q.component_experience import ComponentSource
from mdpkit.learn.q.matrix_experience import _outcomes
from mdpkit.learn.q.tabular_q import TabularQ


def hash_table():
    """A whole Q-learning update in the compiled table, against only its look-ups in a dict."""
    problem = mk.load("ev-charging:spots=4")
    rng = np.random.default_rng(0)
    source = ComponentSource(problem, problem.stack, problem.criterion, 20_000, rng)
    step = source.step(np.zeros(source.view.usage.shape[:3]), 1.0, rng)
    learner = TabularQ(source, MainUpdate.PLAIN, np.zeros((0, 1)))
    numbers = {}

    def look_up():
        for view in (step.before, step.after):
            for state in np.column_stack([view.observed[..., 0], view.exogenous]):
                numbers.setdefault(state.tobytes(), len(numbers))

    compare("hash table", lambda: learner.learn(step, rng, Budget()), look_up)


def next_states():
    """Drawing from the rows of a sparse matrix, against a search of its cumulative sum."""
    rng = np.random.default_rng(0)
    count = 1_000_000
    width = 4
    targets = rng.integers(count, size=count * width)
    indptr = np.arange(0, count * width + 1, width)
    matrix = csr_array((np.full(count * width, 1 / width), targets, indptr), (count, count))
    cumulative = np.cumsum(matrix.data)
    rows = rng.integers(count, size=50_000)
    draws = rng.random(len(rows))
    compare(
        "next states",
        lambda: _outcomes(matrix.indptr, matrix.data, rows, draws),
        lambda: np.searchsorted(cumulative, rows + draws),
    )


def critic_layers():
    """The critic of 21 classes, forward and back on one batch, against torch's layers."""
    critic = CompiledPerceptron(63, 64, 22, True, np.random.default_rng(0))
    inputs = torch.randn(63, 9000).T

    def gradients(layers):
        return torch.autograd.grad(layers(critic, inputs).sum(), list(critic.parameters()))

    with training_mode():
        compare(
            "critic's layers",
            lambda: gradients(CompiledPerceptron.forward),
            lambda: gradients(Perceptron.forward),
        )


if __name__ == "__main__":
    hash_table()
    next_states()
    critic_layers()
