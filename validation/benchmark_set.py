"""Reading and solving other people's models, beside Storm's sound mode.

    python validation/benchmark_set.py FOLDER [--only=NAME,NAME] [--write]

The folder holds models of the Quantitative Verification Benchmark Set as NAME.prism, and a
cases.json that gives each name its constants, query, sense, reward and published value. A query's
target is the label "goal".
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import stormpy
from common import Table, chosen, timed
from peers import storm_check

import mdpkit as mk

REPEATS = 3
SECONDS = 20
LONG_SECONDS = 10  # a longer solve is timed once
UNTIMED_IN_STORM = "haddad"  # a chain that was made to defeat iteration


def exported(source, case, path):
    program = stormpy.parse_prism_program(source, prism_compatibility=True)
    query = stormpy.parse_properties(case["query"], program)
    model = stormpy.build_model(*stormpy.instantiate_constants(program, case["constants"], query))
    stormpy.io.export_to_drn(model, str(path))
    return model


def options(case):
    goal = "goal" if "goal" in case["query"] else None
    given = {"goal": goal, "reward": case["reward"], "sense": case["sense"]}
    return {name: value for name, value in given.items() if value}


def solving(name, case, model, mdp):
    """The cells of mdpkit's time and of the ratio."""
    try:
        best, ours = timed(partial(mk.solve, mdp, seconds=SECONDS), REPEATS)
    except mk.NotConverged:
        return "not converged", ""
    assert abs(best.value - case["value"]) <= 1e-5 * abs(case["value"]), (name, best)
    if name.startswith(UNTIMED_IN_STORM):
        return f"{ours:.3g} s", ""
    times = [storm_check(model, case["query"], sound=True)[1]]
    while len(times) < REPEATS and times[0] < LONG_SECONDS:
        times.append(storm_check(model, case["query"], sound=True)[1])
    theirs = min(times)
    return f"{ours:.3g} s", f"{theirs / ours:.3g}x"


def main():
    folder = Path(sys.argv[1])
    cases = json.loads((folder / "cases.json").read_text())
    header = ("Model", "States", "Read", "Speed over Storm's", "Solve", "Speed over Storm's")
    with tempfile.TemporaryDirectory() as scratch, Table("benchmark set", *header) as table:
        for name in chosen(cases):
            case, path = cases[name], Path(scratch) / f"{name}.drn"
            model = exported(folder / f"{name}.prism", case, path)
            theirs = timed(partial(stormpy.build_model_from_drn, path), REPEATS)[1]
            mdp, ours = timed(partial(mk.load, path, **options(case)), REPEATS)
            reading = f"{ours:.3g} s", f"{theirs / ours:.3g}x"
            table.row(
                f"`{name}`", f"{model.nr_states:,}", *reading, *solving(name, case, model, mdp)
            )


if __name__ == "__main__":
    main()
