"""Exact planning and verification in Markov decision processes, with proved bounds."""

from mdpkit import plots
from mdpkit.api import bound, evaluate, load, load_policy, models, save_policy, solve
from mdpkit.core.bound import Bound
from mdpkit.core.criteria import Average, Discounted
from mdpkit.core.errors import Interrupted, MDPKitError, ModelError, NotConverged
from mdpkit.core.mdp import MDP
from mdpkit.core.protocols import Model, Policy
from mdpkit.core.results import Progress, Solution
from mdpkit.queueing.network import Network
from mdpkit.queueing.region import Cap

__version__ = "0.1.0"

__all__ = [
    "MDP",
    "Average",
    "Bound",
    "Cap",
    "Discounted",
    "Interrupted",
    "MDPKitError",
    "Model",
    "ModelError",
    "Network",
    "NotConverged",
    "Policy",
    "Progress",
    "Solution",
    "bound",
    "evaluate",
    "load",
    "load_policy",
    "models",
    "plots",
    "save_policy",
    "solve",
]
