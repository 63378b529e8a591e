"""The inverse question: how large may one symbol be?"""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from factfold.ir import (
    Displayable,
    Given,
    Graph,
    Sort,
    Term,
    UsageError,
    Value,
    as_size,
    parse_bytes,
    var,
)
from factfold.solver import BudgetError, MemoryModel, Plan, ShapeRange, as_model, shape_range

from .branches import RangeError, shape_text
from .searches import Searches

_LARGEST_TRIED = 1 << 40
_SHARE_OF_TIME = 0.12


@dataclass(frozen=True)
class LargestFit(Displayable):
    """The largest ``value`` of ``symbol`` for which a ``plan`` was found.

    ``limit`` says what stops the next value. ``proved`` says that no plan for it exists within
    the budget and the overhead, or that the facts allow none.
    """

    symbol: str
    value: int
    plan: Plan
    limit: str
    proved: bool

    def __str__(self) -> str:
        return (
            f"{self.symbol} = {self.value} fits with {self.plan.overhead:.2%} extra compute; "
            f"{self.limit}{'' if self.proved else ' (not proved)'}"
        )


def largest_fit(
    graph: Graph | MemoryModel,
    symbol: str,
    budget: int | str,
    *,
    overhead: float = 0.0,
    shape: Mapping[str, int] | None = None,
    given: Given = (),
    parts: Sequence[Sequence[str | Value]] | None = None,
    time_limit: float | None = None,
    work_limit: int | None = None,
    seed: int = 0,
    tile: bool | None = False,
) -> LargestFit:
    """Return the largest value of ``symbol``, from 1 up, that fits ``budget`` with at most
    ``overhead`` extra compute (a fraction, or ``math.inf``).

    ``shape`` fixes the other symbols, and ``given`` may restrict this one, as in ``"n % 8 == 0"``.
    The search doubles and then bisects, so it assumes that a larger value never fits more easily.
    The limits are those of ``plan_tree``, and ``tile`` is as in ``plan``.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> y = b.apply("exp", b.input("x", ["n"]))
    >>> graph = b.build(b.apply("sum", y * b.apply("sum", b.apply("exp", b.apply("exp", y)))))
    >>> largest_fit(graph, "n", 1000).value, largest_fit(graph, "n", 1000, overhead=0.5).value
    (83, 124)
    """
    if not (isinstance(overhead, numbers.Real) and overhead >= 0):
        raise UsageError(f"overhead must be a fraction from 0 up, such as 0.1, not {overhead!r}")
    model = as_model(graph, parts)
    searches = Searches(model, time_limit, work_limit, seed, tile)
    size, line = _line_of_shapes(model, symbol, shape or {}, given)
    trial = _Trial(searches, parse_bytes(budget), overhead)
    best: Plan | None = None
    low, high = 0, math.inf  # The largest value that fits, and the least that is ruled out.
    while not (best and searches.spent):
        goal = 2 * low + 1 if high == math.inf else (low + int(high)) // 2
        # The allowed value nearest below the goal, or else the first above it.
        untried = line.assume(size > low, size < int(min(high, _LARGEST_TRIED)))
        point = untried.assume(size <= goal).highest(size).shape or untried.highest(-size).shape
        if point is None:
            break
        if (found := trial.attempt(point, best)) is None:
            high = point[symbol]
        else:
            best, low = found, point[symbol]
    else:
        return LargestFit(symbol, low, best, "the search was stopped", proved=False)
    if best is None:
        raise RangeError(f"no value of {symbol!r} fits: {trial.limit}", trial.shape, trial.proved)
    if high == math.inf and 2 * low > _most_tried(model.graph.symbols[symbol]):
        return LargestFit(symbol, low, best, "no larger value is tried", proved=False)
    return LargestFit(symbol, low, best, trial.limit, trial.proved)


def _most_tried(sort: Sort) -> int:
    return min(_LARGEST_TRIED, sort.max >> 2)


def _line_of_shapes(
    model: MemoryModel, symbol: str, shape: Mapping[str, int], given: Given
) -> tuple[Term, ShapeRange]:
    """Return the symbol as a size, and the range in which only it varies."""
    sorts = model.graph.symbols
    for name in (symbol, *shape):
        if name not in sorts:
            raise UsageError(f"{name!r} is not among the graph's symbols, {sorted(sorts)}")
    size = as_size(var(symbol, sorts[symbol]))
    fixed = [var(name, sorts[name]) == value for name, value in shape.items() if name != symbol]
    most = _most_tried(sorts[symbol])
    stated = ShapeRange.read(given, sorts)
    line = shape_range(model, [*stated, *fixed, size >= 1, size <= most])
    for name in line.symbols:
        if name != symbol and (name in line.unbounded or len(set(line.extent(name))) > 1):
            raise UsageError(
                f"the sizes also depend on {name!r}: fix it, as in shape={{{name!r}: 8}}"
            )
    return size, line


class _Trial:
    """Tries shapes, and remembers why the latest failure failed."""

    def __init__(self, searches: Searches, budget: int, overhead: float) -> None:
        self._searches, self._budget, self._overhead = searches, budget, overhead
        self.limit, self.proved = "the facts allow no more", True
        self.shape: dict[str, int] | None = None

    def attempt(self, shape: dict[str, int], start: Plan | None) -> Plan | None:
        try:
            found = self._searches.at(shape, self._budget, _SHARE_OF_TIME, start)
        except BudgetError as error:
            why, self.proved = (
                f"the smallest peak found is {error.smallest_peak} bytes",
                error.proved,
            )
        else:
            if found.overhead <= self._overhead:
                return found
            why = f"the least extra compute found is {found.overhead:.2%}"
            # The bound covers one tiling only.
            self.proved = self._searches.tile is False and found.lower_bound > self._overhead
        self.limit, self.shape = f"at {shape_text(shape)} {why}", shape
        return None
