import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import pytest
from hypothesis import HealthCheck, settings

# Traced graphs are millions of objects that live long. At Python's default thresholds, the garbage collector
# spends a sixth of the tests' time on walking them.
gc.set_threshold(100_000, 20, 20)

# The first example of a property traces a graph, so deadlines would only measure that.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "25")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    """A sweep's first case runs in `make test`, and its other cases are slow."""
    seen = set()
    for item in items:
        if item.get_closest_marker("sweep"):
            if item.function in seen:
                item.add_marker(pytest.mark.slow)
            seen.add(item.function)


def pytest_runtest_setup(item):
    if item.get_closest_marker("keras_hub"):
        pytest.importorskip("keras_hub", reason="`make test-compat` runs this in an environment that has keras-hub")
