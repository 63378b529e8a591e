"""Loading the heavy parts in the background, so that no time limit waits for them."""

import importlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

_POLL_SECONDS = 0.005


class Background:
    """A value that its own thread makes, once in a process, when it is first asked for."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self._future: Future[Any] = Future()
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        if hasattr(os, "register_at_fork"):
            # A child forked in mid-load would inherit locks that no thread will ever release.
            os.register_at_fork(before=self._finish)

    def ready(self) -> bool:
        """Start loading if need be, and say whether it has ended."""
        with self._lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._load, name="factfold-load")
                self._thread.start()
        return self._future.done()

    def get(self, stopped: Callable[[], bool]) -> Any:
        """Wait for the value; None if ``stopped`` comes first."""
        while not self.ready():
            if stopped():
                return None
            wait([self._future], _POLL_SECONDS)
        return self._future.result()

    def _load(self) -> None:
        try:
            self._future.set_result(self._make())
        except BaseException as error:
            self._future.set_exception(error)

    def _finish(self) -> None:
        if self._thread is not None and self._thread is not threading.current_thread():
            wait([self._future])


def _load_kernel() -> object:
    from .kernel import compile_sweeps

    return compile_sweeps()


KERNEL = Background(_load_kernel)
CP_SAT = Background(lambda: importlib.import_module("ortools.sat.python.cp_model"))
Z3 = Background(lambda: importlib.import_module("z3"))
