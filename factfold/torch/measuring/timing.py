"""Costs from measured times, on request."""

import time
from collections.abc import Callable, Container
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from factfold.ir import FactfoldError, check_format, read_json, write_json

from ..programs import runtime
from ..programs.program import Program
from .standins import probing

_FORMAT, _VERSION = "operator-times", 1
_RUNS = 3

_nanoseconds: dict[str, int] = {}


def measure_costs(program: Program, names: Container[str], path: Path | None) -> dict[str, int]:
    """The nanoseconds that each of the named calls takes, measured once for equal calls.

    Times kept at ``path`` are reused, so that the plans saved beside them still apply.
    """
    calls = [c for c in program.calls if c.name in names and c.target is not runtime.marker]
    known = _nanoseconds if path is None else _read_times(path)
    count = len(known)
    with probing(_duration, known) as measure:
        costs = {call.name: measure(call, program.layouts) for call in calls}
    if path is not None and len(known) > count:
        write_json(path, _FORMAT, _VERSION, {"nanoseconds": known})
    return costs


def _read_times(path: Path) -> dict[str, int]:
    with suppress(FactfoldError):
        document = read_json(path)
        check_format(document, _FORMAT, _VERSION, path)
        if isinstance(times := document.get("nanoseconds"), dict):
            return {key: ns for key, ns in times.items() if type(ns) is int and 0 <= ns < 2**53}
    return {}


def _duration(run: Callable[[], Any], device: torch.device) -> int:
    module = torch.get_device_module(device)
    times = []
    for _ in range(_RUNS):
        module.synchronize(device)
        start = time.perf_counter_ns()
        run()
        module.synchronize(device)
        times.append(time.perf_counter_ns() - start)
    return min(times)
