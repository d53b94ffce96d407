"""The public calls. Each reads its arguments, opens a budget, and hands over to `verbs`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from mdpkit import arguments, gallery, verbs
from mdpkit.arguments import ModelLike
from mdpkit.core.arrays import Floats
from mdpkit.core.bound import Bound, BoundSettings
from mdpkit.core.criteria import Average, Criterion
from mdpkit.core.errors import ModelError
from mdpkit.core.estimate import Estimate
from mdpkit.core.keywords import spell_checked
from mdpkit.core.plan import SIMULATION_SECONDS, Plan
from mdpkit.core.results import Solution
from mdpkit.core.settings import Settings
from mdpkit.core.spending import Reporter, spending
from mdpkit.coupled.model.component import Component
from mdpkit.formats import files
from mdpkit.learn.challenger import learner_for
from mdpkit.learn.common.run import Run
from mdpkit.learn.common.schedule import Schedule, allowed_seconds
from mdpkit.primitives.measures import MeasureKey, UserMeasures
from mdpkit.primitives.model import Model
from mdpkit.primitives.policy import Policy
from mdpkit.queueing.network import Network
from mdpkit.storage.atomic import PathLike
from mdpkit.storage.policies import write_policy
from mdpkit.verification.report import Comparison, Report
from mdpkit.verification.verify import Verifier

if TYPE_CHECKING:
    import pandas as pd

MEASURE_PRECISION = 0.01


def load(source: PathLike, **options: object) -> Any:
    """A model from a file's path, from a Python file, or from the gallery by name.

    source: "shop.py:shop" runs that file, and takes the model of that name, or calls the function
        of that name for it. No other kind of file is executed.
    options: those of the gallery's model, of the function, or of the file's format. They may also
        follow in the text, as in "gambler:goal=64" or "robot.drn:goal=home".

    Returns an `MDP`, a `Network`, a `WeaklyCoupled`, a `Process` or a model of your own kind.

        gambler = mk.load("gambler", goal=64)
    """
    return arguments.named_model(source, options)


@spell_checked
def save(given: Model | Solution, path: PathLike) -> None:
    """Write a model or a solution to a file.

    given: an MDP or a weakly coupled problem, which is written in mdpkit's own format, a
        network, which is written as TOML, or the solution of an MDP, which is written as CSV.
    path: if it ends in .drn, an MDP is written in Storm's format.

        mk.save(mk.load("gambler"), "gambler.drn")
    """
    files.write(given, path)


def models() -> dict[str, str]:
    """The gallery's names, each with a line about it."""
    return gallery.summaries()


@spell_checked
def solve(
    model: ModelLike,
    criterion: Criterion | None = None,
    *,
    cap: object = None,
    tol: float | None = None,
    method: str = "auto",
    seconds: float | None = None,
    gigabytes: float | None = None,
    max_iterations: int | None = None,
    progress: Reporter = None,
    limits: Mapping[MeasureKey, float] | Sequence[tuple[ArrayLike, float]] | None = None,
    distributed: bool = False,
    checkpoint: PathLike | None = None,
) -> Solution:
    """The optimal value inside a proved bracket, and a policy that achieves it.

    criterion: `Average()`, `Discounted(d)`, `Total()` or `Horizon(periods)`. By default it is
        the model's own, or else the average.
    cap: for a network, the most jobs in a class: one number, one for each class, or a `Cap`.
        Without it, the bracket is on the network itself, with its unlimited queues.
    tol: the bracket's relative width: by default 1e-6 in every state of a finite model,
        and 1e-4 at the start of an uncapped network.
    method: "auto", "value-iteration", "modified-policy-iteration", "policy-iteration" or "lp".
    seconds, gigabytes, max_iterations: budgets. An uncapped network has 600 seconds and half
        of the free memory by default.
    progress: True for a line on standard error, or a function to call with each `Progress`.
    limits: on an MDP, pairs (costs, most) that bound further costs under the same criterion.
        On a network, the most that some measures may be, such as {("abandoned", "gold"): 0.02}.
    distributed: share the states among the ranks of an MPI job, each of which makes this call.
    checkpoint: a file that is rewritten now and then. If it exists, the solve resumes from it.

    Returns a `Solution`. Raises `NotConverged`, which carries the best bracket so far, if it
    misses the tolerance.

        best = mk.solve("series-fast-first", cap=40)
        best.value, best.lower, best.upper, best.policy
    """
    with spending(seconds, gigabytes, progress) as budget:
        settings = Settings(tol, method, max_iterations, limits, budget)
        model = arguments.model_of(model)
        criterion = arguments.criterion_of(model, criterion)
        if checkpoint is not None:
            kept = verbs.solve_checkpoint(model, criterion, cap, checkpoint)
            settings = replace(settings, checkpoint=kept)
        if distributed:
            return _distributed().solve_spread(model, criterion, settings, cap)
        return verbs.solve(model, criterion, settings, cap)


@spell_checked
def evaluate(
    model: ModelLike,
    policy: object,
    criterion: Criterion | None = None,
    *,
    cap: object = None,
    tol: float | None = None,
    method: str = "auto",
    max_iterations: int | None = None,
    seconds: float | None = None,
    gigabytes: float | None = None,
    progress: Reporter = None,
) -> Solution | Estimate:
    """One policy's value. The policy is as for `verify`, and the keywords are those of `solve`.

    On a finite or capped model it is a `Solution`, with a proved bracket. On a network with
    unlimited queues it is an `Estimate`, which names its evidence, and is infinite if unstable.
    It is an `Estimate` too wherever a model is too large for the exact value.

        mk.evaluate("series-fast-first", "max-pressure", cap=40).value
    """
    with spending(seconds, gigabytes, progress) as budget:
        settings = Settings(tol, method, max_iterations, budget=budget)
        model = arguments.model_of(model)
        policy = arguments.policy_of(model, policy)
        criterion = arguments.criterion_of(model, criterion)
        return verbs.evaluate(model, policy, criterion, settings, cap)


@spell_checked
def verify(
    model: ModelLike,
    policy: object,
    criterion: Criterion | None = None,
    *,
    max_gap: float = 0.01,
    optimum: Solution | Bound | None = None,
    challengers: Mapping[str, object] | Sequence[object] | None = None,
    seconds: float | None = None,
    gigabytes: float | None = None,
    progress: Reporter = None,
    seed: int = Plan.seed,
    steps: int | None = None,
    precision: float = Plan.precision,
    paths: int = Plan.paths,
    interval: str = Plan.interval,
    control_variate: bool = False,
    common: bool = False,
) -> Report:
    """How far a policy is from optimal, a verdict, and the states to blame.

    policy: a saved policy's path, a rule's name, a table, a `QTable`, a function, a torch
        module, a Stable-Baselines3 model or an `Agent`.
    max_gap: the largest gap that passes, as a fraction of the optimum.
    optimum: an earlier result of `solve` or `bound` on this model, to save finding it again. On a
        network, a solve under a cap counts as a lower bound.
    challengers: a list of other policies, or a dict by name. The policy fails if one is better by
        more than `max_gap`. By default they are sought where the optimum leaves the verdict open.
    seconds, gigabytes, progress: as for `solve`; by default 120 seconds.

    The other keywords are those of `simulate`, for where exact evaluation does not fit.
    Returns a `Report`, whose verdict is "undecided" if the time ran out first.

        report = mk.verify("series-fast-first", "max-pressure", max_gap=0.05)
        report.verdict, report.gap, report.losses.worst
    """
    plan = Plan(seed, steps, precision, paths, interval, control_variate, common)
    with spending(seconds, gigabytes, progress) as budget:
        model = arguments.model_of(model)
        criterion = arguments.criterion_of(model, criterion)
        rivals = (
            None
            if challengers is None
            else arguments.named_policies(model, challengers, "challengers")
        )
        verifier = Verifier(
            model=model,
            criterion=criterion,
            max_gap=max_gap,
            known=optimum,
            challengers=rivals,
            learner=partial(learner_for, model, criterion),
        )
        return verifier.verify(arguments.policy_of(model, policy), plan, budget)


@spell_checked
def compare(
    model: ModelLike,
    policies: Mapping[str, object] | Sequence[object],
    criterion: Criterion | None = None,
    *,
    max_gap: float = 0.01,
    optimum: Solution | Bound | None = None,
    seconds: float | None = None,
    gigabytes: float | None = None,
    progress: Reporter = None,
    seed: int = Plan.seed,
    steps: int | None = None,
    precision: float = Plan.precision,
    paths: int = Plan.paths,
    interval: str = Plan.interval,
    control_variate: bool = False,
    common: bool = False,
) -> Comparison:
    """Several policies in one table. They challenge each other. The keywords are as for `verify`.

    policies: a list of them, or a dict by name.
    seconds: for all the policies together; by default 120 for each.

    Returns a `Comparison`, which has a `Report` for each name.

        print(mk.compare("series-fast-first", ["c-mu", "max-pressure"]))
    """
    plan = Plan(seed, steps, precision, paths, interval, control_variate, common)
    with spending(seconds, gigabytes, progress) as budget:
        model = arguments.model_of(model)
        ready = arguments.named_policies(model, policies, "policies")
        criterion = arguments.criterion_of(model, criterion)
        verifier = Verifier(model=model, criterion=criterion, max_gap=max_gap, known=optimum)
        return verifier.compare(ready, plan, budget)


@spell_checked
def simulate(
    network: ModelLike,
    policy: object,
    criterion: Criterion | None = None,
    *,
    seconds: float | None = None,
    gigabytes: float | None = None,
    progress: Reporter = None,
    seed: int = Plan.seed,
    steps: int | None = None,
    precision: float = Plan.precision,
    paths: int = Plan.paths,
    interval: str = Plan.interval,
    control_variate: bool = False,
    common: bool = False,
) -> Estimate:
    """A policy's value by simulation, on any model, with a 95% interval.

    seconds, gigabytes, progress: as for `solve`; by default 30 seconds, unless `steps` is given.
    seed, paths: by default 0, and 256 independent paths.
    steps: for each path; the result then depends on the seed alone. Without it, the run goes on
        until the half-width is `precision` (0.002) times the value.
    interval: "batch-means" or "regenerative".
    control_variate: average c + A V in place of c, with V fitted on a pilot run or
        taken from the Lagrangian relaxation.
    common: give every policy the same arrivals and service draws for one seed; slower.

    Returns an `Estimate`. Raises `NotConverged` if the paths give no honest interval in time.

        estimate = mk.simulate("series-fast-first", "max-pressure", precision=0.01)
    """
    plan = Plan(seed, steps, precision, paths, interval, control_variate, common)
    with spending(seconds, gigabytes, progress) as budget:
        model = arguments.model_of(network)
        budget = budget if plan.steps else budget.with_default(SIMULATION_SECONDS)
        policy = arguments.policy_of(model, policy)
        criterion = arguments.criterion_of(model, criterion)
        return verbs.simulate(model, policy, criterion, plan, budget)


@spell_checked
def measure(
    model: ModelLike,
    policy: object,
    measures: UserMeasures | None = None,
    *,
    cap: object = None,
    seconds: float | None = None,
    gigabytes: float | None = None,
    progress: Reporter = None,
    seed: int = Plan.seed,
    steps: int | None = None,
    precision: float = MEASURE_PRECISION,
    paths: int = Plan.paths,
) -> "pd.DataFrame":
    """A policy's long-run measures: exact where its chain fits, and otherwise simulated.

    policy: as for `verify`.
    measures: a dict of functions by name, of the state or of the state and the action. Without
        it, a network has jobs, waiting, time, throughput, abandoned and lost by class, and
        utilization by server. On a model with a horizon, the means are over its periods.
    cap: as for `solve`. The measures are then those of the capped network.
    seconds, gigabytes, progress: as for `solve`; by default 120 seconds.

    The other keywords are those of `simulate`. Returns a data frame that is indexed by (measure,
    name), with the columns value, lower, upper and evidence. Its `attrs["basis"]` says what they
    rest on. Raises `NotConverged` if there is no honest answer in time.

        mk.measure("call-centre", "c-mu").loc["abandoned"]
    """
    plan = Plan(seed, steps, precision, paths)
    with spending(seconds, gigabytes, progress) as budget:
        model = arguments.model_of(model)
        return verbs.measure(model, arguments.policy_of(model, policy), measures, cap, plan, budget)


@spell_checked
def train(
    model: ModelLike,
    algorithm: str | None = None,
    criterion: Criterion | None = None,
    *,
    seconds: float | None = None,
    minutes: float | None = None,
    steps: float | None = None,
    seed: int = 0,
    device: Any = "cpu",
    checkpoint: PathLike | None = None,
    gigabytes: float | None = None,
    progress: Reporter = None,
    start: object = None,
    estimator: str | None = None,
    width: int | None = None,
    step_size: float | None = None,
    exploration: float | None = None,
    multipliers: ArrayLike | None = None,
    penalty: float | None = None,
    listed: bool | None = None,
) -> Run:
    """Learn a deterministic policy. docs/ppo.md and docs/q-learning.md describe the learners.

    algorithm: by default the first of "wcql", "ppo" and "q-learning" that the model can take.
    criterion: by default the model's own.
    seconds, minutes, steps: the run ends at whichever comes first, by default after a minute.
    seed: with `steps` as the only limit, it fixes the run.
    device: where torch keeps the neural networks.
    checkpoint: a file that is rewritten every few seconds. If it exists, the run resumes from it.
    gigabytes: the most memory for tables, networks and replay buffers.
    progress: True for a bar, or a function that is called with each `Status`.
    start: any policy of the model, from which "ppo" begins. By default it is the best standard
        rule. The start itself is returned if the learned policy does worse in the last check.
    estimator: how "ppo" estimates advantages. By default it takes the model's expectation.
    width: the units in each hidden layer of the networks of "ppo".
    step_size, exploration: factors on those of "ppo", by default 1.
    multipliers: the Lagrange multipliers of "wcql", "lagrangian" and "wcdqn": how many (100 by
        default), or an array [count, constraints].
    penalty: the weight that "wcdqn" gives to an excess over its bound, by default 1.
    listed: whether a Q-learner gives each joint action of several components a value of its own.
        By default only tables do, on small problems. Otherwise Q is a sum over the components.

    Returns a `Run`, with the policy and its learning curve. Raises `NotConverged` if the run
    keeps diverging, and `Interrupted` on Ctrl-C. Each carries the run so far.

        run = mk.train("series-fast-first", "ppo", steps=200_000)
        mk.verify("series-fast-first", run.policy)
    """
    from mdpkit.learn import algorithms
    from mdpkit.learn.common.progress_bar import ProgressBar

    given = {
        "estimator": estimator,
        "width": width,
        "step_size": step_size,
        "exploration": exploration,
        "multipliers": multipliers,
        "penalty": penalty,
        "listed": listed,
    }
    options = {name: value for name, value in given.items() if value is not None}
    seconds = allowed_seconds(seconds, minutes, steps)
    with (
        ProgressBar() as bar,
        spending(seconds, gigabytes, bar if progress is True else progress) as budget,
    ):
        ready = arguments.model_of(model)
        schedule = Schedule.checked(budget, steps, seed, checkpoint)
        criterion = arguments.criterion_of(ready, criterion)
        start = arguments.policy_of(ready, start)
        return algorithms.train(ready, algorithm, criterion, schedule, device, options, start)


@spell_checked
def extend(network: Network, cap: object, policy: object) -> Policy:
    """A policy for the whole network, which follows max-pressure beyond the cap.

    policy: any policy for `network.truncate(cap)`, such as a table.

        table = mk.solve(network.truncate(30)).policy
        mk.verify(network, mk.extend(network, 30, table))
    """
    from scipy.sparse import csr_array

    from mdpkit.lattice.policies.extended_table import ExtendedPolicy
    from mdpkit.lattice.stencils.explicit_matrix import joint_actions

    mdp = network.truncate(cap)
    weights = mdp.policy(policy, Average()).weights_at(0)
    probabilities = csr_array((weights, mdp.actions, mdp.offsets), (mdp.n_states, mdp.n_actions))
    return ExtendedPolicy(
        network.events, network.region(cap), joint_actions(network.events), probabilities
    )


@spell_checked
def environment(model: ModelLike, copies: int | None = None, max_steps: int | None = 1000) -> Any:
    """The model as a Gymnasium environment.

    copies: for a vectorized environment, the number of its paths.
    max_steps: after which an episode is cut short; None for no limit.

        observation, info = mk.environment("series-fast-first").reset(seed=0)
    """
    from mdpkit.environments import make

    return make(arguments.model_of(model), copies, max_steps)


@spell_checked
def bound(
    model: ModelLike,
    criterion: Criterion | None = None,
    *,
    method: str | None = None,
    basis: object = None,
    samples: int | None = None,
    seed: int = 0,
    seconds: float | None = None,
    gigabytes: float | None = None,
    progress: Reporter = None,
) -> Bound:
    """A proved bound on the optimum without solving for it: below a cost, above a reward.

    method: "alp", the default. A network also has "quadratic", and "best", which adds truncation
        and is the default with pools, impatience, richer costs or modes. On a weakly coupled
        problem the default is "lagrangian", and docs/coupled.md has the others.
    basis: for an MDP, the features [states, features], dense or sparse. A process also takes a
        list of functions of the named state, or one that returns several numbers.
    samples, seed: on those two, impose only this many random constraints. That gives NO bound.
    seconds: when to stop with the best bound so far, by default 25.
    gigabytes, progress: as for `solve`.

    Returns a `Bound`, with a value function and its greedy policy.

        mk.bound("series-fast-first", method="quadratic").value
    """
    with spending(seconds, gigabytes, progress) as budget:
        settings = BoundSettings(method, basis, samples, seed, budget)
        model = arguments.model_of(model)
        return verbs.bound(model, arguments.criterion_of(model, criterion), settings)


@spell_checked
def whittle_indices(arm: Component, criterion: Criterion | None = None) -> Floats:
    """For each state of an arm, the price of activity at which both actions are equally good.

    arm: a component whose actions are passive (0) and active (1).
    criterion: by default the average.

    Returns an array by state. Raises `NotIndexable` if there are no such prices.

        indices = mk.whittle_indices(problem.components[0], mk.Discounted(0.9))
    """
    from mdpkit.coupled.policies.whittle import checked_indices

    return checked_indices(arm, criterion or Average())


@spell_checked
def save_policy(model: ModelLike, policy: object, path: PathLike) -> None:
    """Write a policy, with the model's fingerprint, to exactly this path.

    mk.save_policy(model, mk.solve(model).policy, "best.policy")
    """
    owner = arguments.model_of(model)
    policy = arguments.policy_of(owner, policy)
    structure = arguments.structure_of(owner)
    notes = {"structure": structure} if structure else {}
    write_policy(path, owner.fingerprint, owner.policy(policy).pack(), notes)


@spell_checked
def load_policy(model: ModelLike, path: PathLike, *, other_rates: bool = False) -> Any:
    """Read a policy that was saved for this model. Nothing in the file is executed.

    other_rates: also take one that was saved for the same network with other rates or costs.

    Returns it in the model's own form, which for a deterministic policy on an MDP is an array.

        policy = mk.load_policy(model, "best.policy")
    """
    return arguments.saved_policy(model, path, other_rates)


def _distributed() -> ModuleType:
    try:
        from mdpkit.distributed import spread_solve
    except ImportError as error:
        raise ModelError(
            f"distributed: it needs PETSc and MPI ({error}). Install mdpkit into an environment "
            "from: conda create -n mdpkit -c conda-forge python petsc4py mpi4py mpich"
        ) from None
    return spread_solve
