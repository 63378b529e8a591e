"""Telling the caller how a long search is going."""

import math
import sys
import time
from collections.abc import Callable
from typing import Any

from factfold.ir import format_bytes

from .results import SearchProgress

Progress = bool | Callable[[SearchProgress], object] | None

_QUIET_SECONDS = 1.0


class Reporter:
    """Passes progress to a callback, or draws a bar once the search has run for a second."""

    def __init__(self, progress: Progress, base_cost: float) -> None:
        if progress is None:
            progress = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self.progress, self.base_cost = progress, base_cost
        self.shown_from = time.monotonic() + _QUIET_SECONDS
        self.bar: Any = None

    def report(self, state: SearchProgress) -> None:
        if callable(self.progress):
            self.progress(state)
        elif self.progress and time.monotonic() >= self.shown_from:
            self._draw(state)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def _draw(self, state: SearchProgress) -> None:
        if self.bar is None:
            from tqdm import tqdm

            layout = "planning {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
            self.bar = tqdm(total=100, bar_format=layout, leave=False, miniters=0)
        if state.extra is None:
            text = f"smallest peak {format_bytes(state.peak)}"
        else:
            base = self.base_cost or math.inf
            text = f"overhead {state.extra / base:.3%}, bound {state.bound / base:.3%}"
        self.bar.set_postfix_str(text, refresh=False)
        self.bar.update(int(100 * state.fraction) - self.bar.n)
