import os
from functools import partial
from pathlib import Path

import joblib
import pytest

import mdpkit as mk


def queue_cost():
    def cost(load, cap):
        arrivals, activities = (
            [{"rate": load, "to": "q"}],
            [{"server": "s", "class": "q", "rate": 1}],
        )
        return mk.solve(mk.Network({"q": {"holding_cost": 1}}, arrivals, activities), cap=cap)

    return cost


def test_a_sweep_survives_failures_and_a_dead_worker():
    cost = queue_cost()

    def job(load, cap):
        return os._exit(1) if load == 0.7 else cost(load, cap)

    table = mk.sweep(job, {"load": [0.5, -1, 0.7, 0.75], "cap": 200}, workers=2)
    assert list(table.value[[0, 3]]) == pytest.approx([1, 3]) and list(table.cap) == [200] * 4
    assert "ModelError" in table.error[1] and "died" in table.error[2]
    line = mk.plots.sweep_curves(table, "load", by="cap").axes[0].lines[0]
    assert list(line.get_xdata()) == [0.5, 0.75]


def test_finished_runs_are_kept_and_a_changed_job_runs_again(tmp_path, monkeypatch):
    def job(x, factor):
        with open("calls", "a") as file:
            file.write(str(x))
        if x == 3 and Path("stop").exists():
            raise KeyboardInterrupt
        return {"y": factor * x}

    monkeypatch.chdir(tmp_path)
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt):
        mk.sweep(partial(job, factor=2), {"x": range(5)}, keep="runs", workers=1)
    Path("stop").unlink()
    for factor in (2, 2, 3):
        table = mk.sweep(partial(job, factor=factor), {"x": range(5)}, keep="runs", workers=1)
        assert list(table.y) == [factor * x for x in range(5)]
    assert Path("calls").read_text() == "0123" + "34" + "01234"


def test_trainings_keep_their_policies_for_verifying(tmp_path):
    grid = {"model": "forest", "algorithm": "q-learning", "steps": 20_000, "seed": range(2)}
    runs = mk.sweep(mk.train, grid, keep=tmp_path, workers=1)
    reports = mk.sweep(mk.verify, {"model": "forest", "policy": runs.policy}, workers=1)
    assert list(reports.verdict) == ["pass"] * 2 and list(reports.value) == pytest.approx(
        list(runs.value), rel=1e-4
    )


def test_it_runs_unchanged_on_a_dask_cluster():
    dask = pytest.importorskip("distributed")
    cost = queue_cost()

    def job(load):
        return {"value": cost(load, 200).value, "worker": dask.get_worker().address}

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        dask.LocalCluster(**options) as cluster,
        dask.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        table = mk.sweep(job, {"load": [0.2, 0.5, 0.75, 0.8]})
    assert list(table.value) == pytest.approx([0.25, 1, 3, 4]) and all(
        "127.0.0.1" in w for w in table.worker
    )


FACTOR = 1


def test_a_kept_run_is_repeated_when_what_it_names_changes(tmp_path, monkeypatch):
    def values(job, grid):
        return list(mk.sweep(job, grid, keep=tmp_path / "kept", workers=1).value)

    for factor in (1, 22):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        (path := tmp_path / "m.csv").write_text(f"state,action,next,p,cost\na,go,a,1,{factor}\n")
        assert values(lambda x: sum(FACTOR * x for _ in "1"), {"x": 1}) == [factor]
        assert values(mk.solve, {"model": f"{path}:start=a"}) == pytest.approx([factor])
