"""The commands and a sweep, on a process in the user's own file."""

import json
from pathlib import Path

import pandas as pd
import pytest
from test_cli import run  # noqa: F401

import mdpkit as mk
from mdpkit.core.budget import OutOfTime
from mdpkit.process.solve.process_details import ProcessDetails

# ruff: noqa: F811
# Replacing at wear 2 is best: a cycle has 2 periods at wear 0, 2 at wear 1, and 1 at wear 2.
PLANT = """\
import mdpkit as mk
import wearing

def build(price=5):
    def step(state, action, shock):
        if action.replace:
            return (0,), price
        return (wearing.worn(state.wear, shock.damage),), state.wear

    return mk.Process({"wear": range(4)}, {"replace": range(2)}, {"damage": [0.5, 0.5]}, step)

def late(state):
    return state.wear == 3
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own").mkdir()
    Path("own/plant.py").write_text(PLANT)
    Path("own/wearing.py").write_text("def worn(wear, damage):\n    return min(wear + damage, 3)\n")


def test_a_solve_with_every_output_and_then_its_policy(run):
    outputs = "--out best --table t.csv --plot p.png --checkpoint kept"
    status, out, _ = run(f"solve own/plant.py:build --json {outputs}")
    answer = json.loads(out)
    assert status == 0 and answer["lower"] <= 7 / 5 <= answer["upper"]
    assert answer["range_ends"]["wear"] == pytest.approx([2 / 5, 0], abs=1e-3)
    assert list(pd.read_csv("t.csv")["replace"]) == [0, 0, 1, 1]
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")

    status, out, _ = run("solve own/plant.py:build --checkpoint kept")
    assert status == 0 and " 1 backup," in out and "ends of wear  40% at the first" in out

    status, out, _ = run("compare own/plant.py:build best own/plant.py:late --json")
    values = [report["value"] for report in json.loads(out).values()]
    assert values == pytest.approx([7 / 5, 11 / 7], rel=1e-5)

    Path("own/wearing.py").write_text("def worn(wear, damage):\n    return min(wear + 1, 3)\n")
    for line in ("verify own/plant.py:build best", "solve own/plant.py:build --checkpoint kept"):
        status, _, err = run(line)
        assert status == 2 and "fingerprint" in err


def test_the_answer_survives_range_ends_that_take_too_long(run, monkeypatch):
    def too_slow(self):
        raise OutOfTime

    monkeypatch.setattr(ProcessDetails, "range_ends", too_slow)
    status, out, err = run("solve own/plant.py:build --json --out best")
    assert status == 0 and "range_ends" not in json.loads(out) and "left out" in err
    assert Path("best").exists()


def test_a_checkpoint_is_no_other_file_of_the_command(run):
    for options in ("--checkpoint own/plant.py", "--checkpoint same --out same"):
        status, _, err = run(f"solve own/plant.py:build {options}")
        assert status == 2 and "a name of its own" in err


def test_a_process_is_not_saved_but_its_matrix_is():
    plant = mk.load("own/plant.py:build")
    with pytest.raises(mk.ModelError, match=r"Python file .* to_mdp\(\)"):
        mk.save(plant, "plant.model")
    mk.save(plant.to_mdp(), "plant.model")
    assert mk.solve("plant.model").value == pytest.approx(7 / 5, rel=1e-5)


@pytest.mark.thorough
def test_a_sweep_sends_processes_to_its_workers_and_keeps_their_runs():
    def table(workers):
        plants = [mk.load("own/plant.py:build", price=price) for price in (5, 2)]
        return mk.sweep(mk.solve, {"model": plants}, keep="runs", workers=workers)

    first = table(2)
    assert list(first.value) == pytest.approx([7 / 5, 2 / 3], rel=1e-5)
    assert list(table(1).seconds) == list(first.seconds)
