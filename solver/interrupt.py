"""Running native solver calls so that Ctrl-C stops them promptly."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

Answer = TypeVar("Answer")

_POLL_SECONDS = 0.05


def run_interruptibly(solve: Callable[[], Answer], stop: Callable[[], object]) -> Answer:
    """Run ``solve`` in a worker thread; on Ctrl-C, call ``stop`` until it ends, then re-raise.

    Python handles signals only between bytecodes of the main thread, so that thread must be
    waiting here and not inside native code. ``solve`` must release the GIL. It must also make and
    drop the solver's objects itself, since Python discards a Ctrl-C that lands in a finalizer.
    """
    # An executor would not do: Ctrl-C inside ``submit`` leaves a job that nobody can stop.
    answer: Future[Answer] = Future()

    def work() -> None:
        if answer.set_running_or_notify_cancel():
            try:
                answer.set_result(solve())
            except BaseException as error:
                answer.set_exception(error)

    worker = Thread(target=work)
    try:
        worker.start()
        while worker.is_alive():
            worker.join(_POLL_SECONDS)
    finally:
        # A stop request made before the solver has started is lost, so repeat it.
        while not (answer.cancel() or answer.done()):
            stop()
            time.sleep(_POLL_SECONDS)
    return answer.result()
