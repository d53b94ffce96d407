"""Budgets, the machine's limits, the cache of kernels, and mistyped keywords."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mdpkit as mk
from mdpkit.core import kernel_cache, machine
from mdpkit.core.budget import Budget, OutOfTime
from mdpkit.lattice.stencils import stencil


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def write(own, files):
        (tmp_path / "own").write_text(own)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    machine._memory_meter.cache_clear()
    yield write
    machine._memory_meter.cache_clear()


def test_a_limit_between_the_process_and_the_root_counts(cgroups):
    files = {
        "memory.max": "max",
        "job/memory.max": "5000000",
        "job/memory.current": "3000000",
        "job/memory.stat": "anon 2000000\ninactive_file 1000000",
        "job/cpu.max": "50000 100000",
        "job/step/memory.max": "max",
        "job/step/cpu.max": "max 100000",
    }
    cgroups("0::/job/step\n", files)
    assert machine.usable_bytes() == machine.USABLE_SHARE * 3e6
    assert machine.usable_cores.__wrapped__() == 1


def test_the_first_version_of_cgroups(cgroups):
    files = {
        "memory/job/memory.limit_in_bytes": "5000000",
        "memory/job/memory.usage_in_bytes": "1000000",
        "cpu,cpuacct/cpu.cfs_quota_us": "-1",
        "cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
        "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
    }
    cgroups("4:memory:/job\n2:cpu,cpuacct:/job\n", files)
    assert machine.usable_bytes() == machine.USABLE_SHARE * 4e6
    assert machine.usable_cores.__wrapped__() == 1


def test_a_kept_reading_follows_what_the_process_takes_and_releases(cgroups, monkeypatch):
    cgroups("0::/\n", {"memory.max": "500000000", "memory.current": "0"})
    monkeypatch.setattr(machine, "READING_SECONDS", 1e9)
    before = machine.usable_bytes()
    taken = np.ones(100_000_000, np.uint8)
    assert before - machine.usable_bytes() == pytest.approx(0.85 * taken.nbytes, rel=0.1)
    del taken
    assert machine.usable_bytes() == pytest.approx(before, rel=0.02)


def test_what_other_processes_take_counts_once_the_reading_is_old(cgroups, monkeypatch):
    cgroups("0::/\n", {"memory.max": "500000000", "memory.current": "0"})
    monkeypatch.setattr(machine, "READING_SECONDS", 1e9)
    before = machine.usable_bytes()
    cgroups("0::/\n", {"memory.current": "400000000"})
    assert machine.usable_bytes() == pytest.approx(before, rel=0.02)
    monkeypatch.setattr(machine, "READING_SECONDS", -1)
    assert machine.usable_bytes() == machine.USABLE_SHARE * 1e8


@pytest.mark.skipif(sys.platform != "linux", reason="others do not enforce it")
def test_a_limit_on_the_address_space_refuses_a_solve():
    program = """
import resource, psutil, mdpkit as mk
room = psutil.Process().memory_info().vms + 10**9
resource.setrlimit(resource.RLIMIT_AS, (room, room))
try:
    mk.solve("criss-cross-bh", cap=300)
except mk.ModelError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "27,270,901 states need" in done.stdout


def test_a_part_never_outlasts_the_whole():
    whole = Budget(1000)
    assert whole.within(5000).left() <= 1000 and whole.share(0.1).within(500).left() <= 100
    assert Budget().share(0.5).left() == float("inf")
    with pytest.raises(OutOfTime):
        whole.within(0).check()


def test_kernels_are_kept_outside_the_package():
    mk.solve("n-queue", cap=3)
    assert not kernel_cache.cache_folder().is_relative_to(Path(mk.__file__).parent)
    assert any(kernel_cache.cache_folder().glob("backup-*"))


def test_a_kernel_is_known_by_all_that_it_calls(monkeypatch):
    def recipe():
        return repr(list(kernel_cache.ingredients(stencil.backup, set())))

    before = recipe()
    assert "line_at" in before and " at 0x" not in before
    monkeypatch.setattr(stencil, "EPS", 0.0)
    assert recipe() != before


@pytest.mark.parametrize(
    ("verb", "arguments"),
    [(mk.solve, ()), (mk.bound, ()), (mk.train, ())]
    + [(verb, ("c-mu",)) for verb in (mk.evaluate, mk.verify, mk.compare, mk.simulate)],
)
def test_a_mistyped_keyword_gets_its_near_miss(verb, arguments):
    with pytest.raises(mk.ModelError, match="Did you mean 'seconds'"):
        verb("n-queue", *arguments, second=1)
