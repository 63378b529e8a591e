import gc
import signal
import threading
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from benchmarks.tables import third_party_data

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), derandomize=False, max_examples=2000
)
settings.load_profile("quick")

# A background job starts with Ctrl-C ignored, and the tests of interruption would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data():
    """The folder of third-party data; tests that need it skip where none is named."""
    if (folder := third_party_data()) is None:
        pytest.skip("FACTFOLD_DATA names no folder of third-party data: see docs/benchmarks.md")
    return folder


@pytest.fixture
def contexts():
    """Contexts entered on it last until the end of the test."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def ctrl_c_after():
    """Call it with a number of seconds, and Ctrl-C is pressed then."""
    timers = []

    def press(seconds):
        timers.append(threading.Timer(seconds, signal.raise_signal, [signal.SIGINT]))
        timers[-1].start()

    gc.disable()  # Hypothesis hooks the collector, and Python discards a Ctrl-C in such a hook.
    yield press
    for timer in timers:
        timer.cancel()
    gc.enable()
