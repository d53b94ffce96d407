"""Exact planning and verification in Markov decision processes, with proved bounds."""

from mdpkit import plots, testing
from mdpkit.api import (
    bound,
    compare,
    environment,
    evaluate,
    extend,
    load,
    load_policy,
    models,
    save_policy,
    simulate,
    solve,
    train,
    verify,
)
from mdpkit.core.bound import Bound
from mdpkit.core.criteria import Average, Discounted
from mdpkit.core.errors import Interrupted, MDPKitError, ModelError, NotConverged
from mdpkit.core.estimate import Estimate
from mdpkit.core.learned import Agent, QTable
from mdpkit.core.mdp import MDP
from mdpkit.core.protocols import Model, Policy
from mdpkit.core.results import Progress, Solution
from mdpkit.learn.run import Run
from mdpkit.queueing.network import Network
from mdpkit.queueing.region import Cap
from mdpkit.verification.report import Comparison, Report

__version__ = "0.1.0"

__all__ = [
    "MDP",
    "Agent",
    "Average",
    "Bound",
    "Cap",
    "Comparison",
    "Discounted",
    "Estimate",
    "Interrupted",
    "MDPKitError",
    "Model",
    "ModelError",
    "Network",
    "NotConverged",
    "Policy",
    "Progress",
    "QTable",
    "Report",
    "Run",
    "Solution",
    "bound",
    "compare",
    "environment",
    "evaluate",
    "extend",
    "load",
    "load_policy",
    "models",
    "plots",
    "save_policy",
    "simulate",
    "solve",
    "testing",
    "train",
    "verify",
]
