"""Running native solver calls so that Ctrl-C stops them promptly."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

Answer = TypeVar("Answer")

_POLL_SECONDS = 0.05


def run_interruptibly(solve: Callable[[], Answer], stop: Callable[[], object]) -> Answer:
    """Run ``solve`` in a worker thread; on Ctrl-C, call ``stop`` until it ends, then re-raise.

    Python handles signals only between bytecodes of the main thread, so that thread must be
    waiting here and not inside native code. ``solve`` must release the GIL.
    """
    with ThreadPoolExecutor(max_workers=1) as worker:
        answer = worker.submit(solve)
        try:
            while not wait([answer], _POLL_SECONDS).done:
                pass
        finally:
            # A stop request made before the solver has started is lost, so repeat it.
            while not answer.done():
                stop()
                wait([answer], _POLL_SECONDS)
    return answer.result()
