"""The approximate LPs on the gallery: python validation/bounds.py [--write]"""

from functools import partial

import common

import mdpkit as mk

# Optimal average costs, from solvers that share no code with mdpkit. For criss-cross-bh this is
# the top of a bracket; for the three after it, a lower bound that had settled as the cap grew.
OPTIMA = {
    "series-fast-first": 9.307468,
    "series-slow-first": 7.989926,
    "arrival-routing": 5.542820,
    "n-queue": 11.321767,
    "n-queue-heavy": 46.16497,
    "criss-cross-il": 0.670623,
    "criss-cross-bl": 0.843212,
    "criss-cross-im": 2.083550,
    "criss-cross-bm": 2.828829,
    "criss-cross-bh": 15.09517,
    "criss-cross-ih": 9.97203,
    "three-class-reentrant": 12.08817,
    "rybko-stolyar-light": 3.42965,
}
UNKNOWN = ("rybko-stolyar", "six-class-medium", "six-class", "extended-six-class:servers=7")


def alp():
    mk.bound("n-queue")  # imports and compiles
    header = ("Network", "`quadratic`", "Seconds", "`alp`", "Seconds", "Share of the optimum")
    with common.Table("alp", *header) as table:
        for name in (*OPTIMA, *UNKNOWN):
            cells = []
            for method in ("quadratic", "alp"):
                found, seconds = common.timed(partial(mk.bound, name, method=method))
                cells += [f"{found.value:.5f}", f"{seconds:.2f}"]
            share = f"{found.value / OPTIMA[name]:.1%}" if name in OPTIMA else "unknown"
            table.row(f"`{name}`", *cells, share)


if __name__ == "__main__":
    common.run(alp)
