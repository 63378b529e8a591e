"""Ctrl-C never leaves a solver running behind the caller's back."""

import threading

import pytest

from factfold.solver.interrupt import run_interruptibly


def test_ctrl_c_while_the_worker_starts_stops_the_solver(monkeypatch):
    began, stopped = threading.Event(), threading.Event()
    start = threading.Thread.start

    def solve():
        began.set()
        stopped.wait(5)

    def interrupted_start(thread):
        start(thread)
        began.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted_start)
    with pytest.raises(KeyboardInterrupt):
        run_interruptibly(solve, stopped.set)
    assert stopped.is_set()


def test_the_solvers_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_interruptibly(lambda: 1 / 0, pytest.fail)
