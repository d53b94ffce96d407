"""WCQL, WCDQN and their baselines, all at their defaults.

python validation/q_learning.py [equal_samples] [fleets] [inventory] [speed] [--write]

All parts take about 20 minutes.
"""

import numpy as np
from common import Table, run
from fleets import fleet
from joblib import Parallel, delayed

import mdpkit as mk
from mdpkit.simulation.intervals import batch_means

LEARNERS = ("wcql", "q-learning", "wcdqn", "dqn", "lagrangian")
SEEDS = 10
UNSEEN = 1000  # the seed of the simulations that judge a policy
CRITERIA = {"discounted (0.95)": mk.Discounted(0.95), "average": mk.Average()}


def text(estimate, digits):
    half = estimate.width / 2
    return f"{estimate.value:,.{digits}f} ± {half:.{digits}f}"


def learned_value(name, algorithm, steps, seed):
    policy = mk.train(name, algorithm, steps=steps, seed=seed).policy
    if name == "ev-charging":
        return mk.evaluate(name, policy).value
    return mk.simulate(name, policy, seed=UNSEEN, paths=512, steps=64).value


def equal_samples():
    """No time is measured here, so two runs go on at once."""
    with Table("q-samples", "Problem", "Steps", *LEARNERS) as table, Parallel(2) as parallel:
        for name, digits in (("ev-charging", 3), ("ad-matching", 2), ("inventory", 0)):
            for steps in (1500, 15_000):
                cells = []
                for algorithm in LEARNERS:
                    jobs = (delayed(learned_value)(name, algorithm, steps, s) for s in range(SEEDS))
                    mean, half = batch_means(np.array(parallel(jobs)))
                    cells.append(f"{mean:.{digits}f} ± {half:.{digits}f}")
                table.row(f"`{name}`", f"{steps:,}", *cells)


def fleets():
    """All the policies of one fleet are simulated on the same draws."""
    seconds = {"wcql": 20, "wcdqn": 60}
    learners = (f"{algorithm}, {limit} s" for algorithm, limit in seconds.items())
    with Table("q-fleets", "Machines", "Criterion", "Planner's greedy", *learners) as table:
        for machines in (50, 500):
            for label, criterion in CRITERIA.items():
                problem = fleet(machines, criterion, seed=machines + 1)
                plan = {"steps": 1000, "paths": 16, "seed": UNSEEN, "control_variate": True}
                greedy = mk.simulate(problem, "greedy", **plan)
                cells = []
                for algorithm, limit in seconds.items():
                    policy = mk.train(problem, algorithm, seconds=limit).policy
                    estimate = mk.simulate(problem, policy, **plan)
                    cells.append(f"{text(estimate, 1)} ({estimate.value / greedy.value - 1:+.2%})")
                table.row(machines, label, text(greedy, 1), *cells)


def inventory():
    with Table("q-inventory", "Learner", "Minutes", "Steps", "Value on `inventory`") as table:
        training = mk.train("inventory", "wcdqn", minutes=5)
        estimate = mk.simulate("inventory", training.policy, seed=UNSEEN, precision=0.004)
        table.row("wcdqn", 5, f"{training.steps:,}", text(estimate, 1))


def speed():
    with Table("q-speed", "Learner", "Problem", "Steps", "Time") as table:
        work = [
            ("lagrangian", "400 machines", fleet(400, mk.Discounted(0.95)), 50_000),
            ("wcql", "400 machines", fleet(400, mk.Discounted(0.95)), 50_000),
            ("wcql", "`ev-charging`", mk.load("ev-charging"), 1_000_000),
        ]
        for algorithm, label, problem, steps in work:
            mk.train(problem, algorithm, steps=600)  # compiles
            table.row(
                algorithm,
                label,
                f"{steps:,}",
                f"{mk.train(problem, algorithm, steps=steps).seconds:.1f} s",
            )


if __name__ == "__main__":
    run(equal_samples, fleets, inventory, speed)
