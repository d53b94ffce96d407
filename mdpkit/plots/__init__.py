"""Pictures. Each returns a Matplotlib figure, and none touches pyplot's global state."""

from mdpkit.plots.canvas import check_picture, save
from mdpkit.plots.convergence import bracket
from mdpkit.plots.coupled import dual_function, gap_by_size
from mdpkit.plots.learning import learning_curve
from mdpkit.plots.network import diagram
from mdpkit.plots.page import write_report
from mdpkit.plots.policy import switching_curves
from mdpkit.plots.table import sweep_curves

__all__ = [
    "bracket",
    "check_picture",
    "diagram",
    "dual_function",
    "gap_by_size",
    "learning_curve",
    "save",
    "sweep_curves",
    "switching_curves",
    "write_report",
]
