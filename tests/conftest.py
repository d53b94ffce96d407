import os
import signal

import pytest
from hypothesis import settings

# The tests run in two processes, and the threads of BLAS and torch spin while they wait for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A job in the background starts with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the long checks")


def pytest_runtest_setup(item):
    if item.get_closest_marker("thorough") and not item.config.getoption("--thorough"):
        pytest.skip("it runs with --thorough")


@pytest.fixture
def no_topological_route(monkeypatch):
    """As on a model whose components are too slow to sweep and too dense to eliminate."""
    for module in ("reduction", "strategies"):
        name = f"mdpkit.exact.shortest_path.{module}.topological_bounds"
        monkeypatch.setattr(name, lambda *_: None)
