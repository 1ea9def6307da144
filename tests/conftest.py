import collections
import gc
import hashlib
import math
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


# The share of a test's slow cases that a sample has, unless its `sweep` marker says otherwise.
SHARE = 1 / 4


def pytest_addoption(parser):
    parser.addoption("--sample", metavar="COMMIT", help="Run a share of each test's slow cases, chosen by this text.")


def pytest_report_header(config):
    if sample := config.getoption("sample"):
        return f"A sample of the slow cases. To repeat it, pass SAMPLE={sample} to make."


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """A sweep's first case runs in `make test`, and its other cases are slow."""
    seen = set()
    for item in items:
        if item.get_closest_marker("sweep"):
            if item.function in seen:
                item.add_marker(pytest.mark.slow)
            seen.add(item.function)
    yield  # `-m` selects here.
    if sample := config.getoption("sample"):
        left_out = not_in_the_sample(items, sample)
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


def not_in_the_sample(items, sample):
    slow_cases = collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("slow"):
            slow_cases[item.function].append(item)
    left_out = set()
    for cases in slow_cases.values():
        share = getattr(cases[0].get_closest_marker("sweep"), "kwargs", {}).get("share", SHARE)
        cases.sort(key=lambda item: hashlib.sha256(f"{sample} {item.nodeid}".encode()).digest())
        left_out.update(cases[math.ceil(len(cases) * share) :])
    return left_out


@pytest.fixture(scope="session")
def runners():
    """Equal tokenizers share their kernels and traces, as those made from one checkpoint at one time do."""
    from tensorpiece.tokenizer.runner import runner_for

    latest = collections.deque(maxlen=12)

    def shared(spec):
        runner = next((each for each in latest if each.spec == spec), None) or runner_for(spec)
        if runner not in latest and len(spec.tokens) < 1000:
            latest.append(runner)
        return runner

    return shared


@pytest.fixture(autouse=True)
def shared_tokenizers(request, runners):
    """For the tests of what comes after tokenizing, which load the same few tiny tokenizers many times."""
    with pytest.MonkeyPatch.context() as patch:
        if {"tasks", "model", "encoder", "networks", "checkpoints", "padding"} & {*request.path.parts[-3:-1]}:
            patch.setattr("tensorpiece.tokenizer.spec_layer.runner_for", runners)
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("keras_hub"):
        pytest.importorskip("keras_hub", reason="`make test-compat` runs this in an environment that has keras-hub")
