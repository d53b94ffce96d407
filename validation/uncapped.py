"""Proved brackets on the uncapped networks.

python validation/uncapped.py [gallery] [six_class] [rybko_stolyar] [--write]

The last two use 20 GB, and budgets of 60 and 30 minutes.
"""

import json

from common import Table, command, run

import mdpkit as mk
from mdpkit.core.results import bracket_text

HEADER = ("Network", "Proved bracket", "Width", "States", "Whole command", "Peak memory", "Target")
SECONDS = {
    "criss-cross-bh": 4,
    "criss-cross-ih": 60,
    "three-class-reentrant": 60,
    "rybko-stolyar-light": 60,
    "n-queue-heavy": 15,
}


def row(table, name, target, *options):
    output, seconds, peak = command("solve", name, "--json", *options)
    answer = json.loads(output)
    lower, upper = answer["lower"], answer["upper"]
    bracket = (bracket_text(lower, upper), f"{upper / lower - 1:.1e}", f"{answer['states']:,}")
    table.row(f"`{name}`", *bracket, f"{seconds:.1f} s", f"{peak / 1000:.1f} GB", target)


def gallery():
    mk.solve("criss-cross-bm")  # compiles
    with Table("uncapped", *HEADER) as table:
        for name in mk.models():
            is_small = "six" not in name and name not in ("rybko-stolyar", "hospital")
            if is_small and isinstance(mk.load(name), mk.Network):
                limit = SECONDS.get(name, 3)
                row(table, name, f"1e-4 in {limit} s")
        row(table, "six-class-medium", "1e-3 in 300 s", "--tol", 1e-3)


def six_class():
    with Table("six-class", *HEADER) as table:
        row(table, "six-class", "12.8 in 3,600 s", "--seconds", 3600, "--gigabytes", 20)


def rybko_stolyar():
    with Table("rybko-stolyar", *HEADER) as table:
        budget = ("--seconds", 1800, "--gigabytes", 20)
        row(table, "rybko-stolyar", "1e-2 in 1,800 s", "--tol", 1e-2, *budget)


if __name__ == "__main__":
    run(gallery, six_class, rybko_stolyar)
