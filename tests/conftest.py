import os
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# The tests run in two processes, whose idle threads would otherwise spin against each other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

ROOT = Path(__file__).parents[1]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def allocated(call):
    """The peak bytes of a second call, when nothing is left to compile."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def pytest_collection_modifyitems(items):
    """Tests that compile from nothing are spread evenly, so that each process gets its share."""
    long = [item for item in items if item.get_closest_marker("cold")]
    rest = [item for item in items if item not in long]
    for at, item in enumerate(long):
        rest.insert(at * len(items) // len(long), item)
    items[:] = rest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def figures():
    """Draws off screen, and closes what the test opened."""
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture
def python():
    """Runs code in a new interpreter, and gives what it printed. None unsets a variable."""

    def run(code, cwd=ROOT, timeout=600, **variables):
        environment = {**os.environ, "PYTHONPATH": str(cwd), **variables}
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(code)],
            env={name: str(value) for name, value in environment.items() if value is not None},
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout.strip()

    return run
