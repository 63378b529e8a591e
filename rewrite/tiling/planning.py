"""The planner's entry points, with tiling. The solver changes no graph, so they live here."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from typing import Any, TypeVar

from factfold.ir import FactfoldError, FileError, Graph, PathLike, UsageError, read_json
from factfold.solver import (
    BudgetError,
    Frontier,
    MemoryModel,
    Plan,
    Tiling,
    as_model,
    check_plan,
    frontier_budgets,
    frontier_of,
    with_wishes_listed,
)
from factfold.solver import frontier as untiled_frontier
from factfold.solver import load_plan as load_untiled_plan
from factfold.solver import plan as untiled_plan

from .search import plan_tiled
from .tiler import TileableModel, Tiler

Function = TypeVar("Function", bound=Callable[..., Any])


def _extending(base: Callable[..., Any]) -> Callable[[Function], Function]:
    """Show a wrapper with the options and the text of the function that it adds ``tile`` to."""

    def extend(function: Function) -> Function:
        signature = inspect.signature(base)
        parameters = [
            *signature.parameters.values(),
            inspect.signature(function).parameters["tile"],
        ]
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        prose = inspect.cleandoc(base.__doc__ or "").partition(">>>")[0].rstrip()
        function.__doc__ = f"{prose}\n\n{inspect.cleandoc(function.__doc__ or '')}"
        return function

    return extend


def may_tile(tile: object) -> bool:
    if not isinstance(tile, bool | None):
        raise UsageError(f"tile must be True, False or None (as a last resort), not {tile!r}")
    return tile is not False


@_extending(untiled_plan)
def plan(
    graph: Graph | MemoryModel,
    budget: int | str | None = None,
    *,
    tile: bool | None = False,
    **options: Any,
) -> Plan:
    """With ``tile``, large tensors are also split into tiles wherever that is cheaper; with None,
    only if no plan is found otherwise. The plan's ``graph`` is then the tiled one, whose results
    are equal as real numbers, and its ``tiling`` says what was tiled and why. ``work_limit`` holds
    for the untiled and the tiled search alike.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> scores = b.input("x", [1000, 4]) @ b.input("w", [4, 500])
    >>> found = plan(b.build(scores.exp().sum()), "20%", tile=True, work_limit=0)
    >>> found.tiling.regions[0].count, found.peak
    (8, 500004)
    """
    if not may_tile(tile):
        return untiled_plan(graph, budget, **options)
    inspect.signature(untiled_plan).bind(graph, budget, **options)
    model = as_model(graph, options.pop("parts", None))
    return plan_tiled(Tiler.of(model), budget, tile, **options)


@_extending(untiled_frontier)
def frontier(
    graph: Graph | MemoryModel,
    budgets: Iterable[int | str] | None = None,
    *,
    tile: bool | None = False,
    **options: Any,
) -> Frontier:
    """With ``tile``, each budget also gets the tiling that suits it."""
    if not may_tile(tile):
        return untiled_frontier(graph, budgets, **options)
    inspect.signature(untiled_frontier).bind(graph, budgets, **options)
    model = as_model(graph, options.pop("parts", None))
    return _tiled_frontier(Tiler.of(model), budgets, tile=tile, **with_wishes_listed(options))


def _tiled_frontier(
    tiler: Tiler,
    budgets: Iterable[int | str] | None = None,
    *,
    points: int = 8,
    executor: Executor | None = None,
    **options: Any,
) -> Frontier:
    found: list[Plan] = []

    def smallest_peak() -> int:
        found.append(replace(plan_tiled(tiler, None, **options), peak_bound=None))
        return found[0].peak

    top = check_plan(tiler.model, shape=options.get("shape")).peak
    limits = frontier_budgets(budgets, points, smallest_peak, top)
    waiting = limits[len(found) :] if all(p.stop_reason != "interrupted" for p in found) else []
    failure = None
    try:
        with closing(_plan_each(tiler, waiting, executor, options)) as answers:  # type: ignore[type-var]
            for answer in answers:
                if isinstance(answer, BudgetError):
                    failure = answer
                    continue
                found.append(answer)
                if answer.stop_reason == "interrupted":
                    break
    except KeyboardInterrupt:
        if not found:
            raise
    if not found and failure is not None:
        raise failure
    return frontier_of(found, limits)


def _plan_each(
    tiler: Tiler, budgets: Iterable[int], executor: Executor | None, options: Mapping[str, Any]
) -> Iterator[Plan | BudgetError]:
    if executor is None or type(tiler) is not Tiler:  # A subclass may need this process's state.
        yield from (_answer(tiler, budget, options) for budget in budgets)
        return
    quiet = {**options, "progress": False}
    tilers = ((Tiler(tiler.model), budget) for budget in budgets)
    futures = [executor.submit(_answer, *pair, quiet) for pair in tilers]
    try:
        yield from (future.result() for future in futures)
    finally:
        for future in futures:
            future.cancel()


def _answer(tiler: Tiler, budget: int, options: Mapping[str, Any]) -> Plan | BudgetError:
    try:
        return plan_tiled(tiler, budget, **options)
    except BudgetError as error:
        return error


def load_plan(path: PathLike, graph: Graph | MemoryModel) -> Plan:
    """Read a plan that was saved for ``graph``, and check its schedule, budget and arena again.

    For a tiled plan, pass either the untiled graph, which is tiled again as recorded, or the
    plan's own. Peak and overhead are measured anew. The bounds are as recorded, and are dropped if
    they, or the question that they answer, have been edited. Any fault raises FileError.
    """
    return load_untiled_plan(path, _tiled_as_saved(path, graph))


def _tiled_as_saved(path: PathLike, graph: Graph | MemoryModel) -> Graph | MemoryModel:
    """Return the graph under the tiling in a file, if that was made from this very graph."""
    source, document = graph.graph if isinstance(graph, MemoryModel) else graph, read_json(path)
    try:
        tiling = Tiling.decode(document) if isinstance(document, dict) else None
        if tiling is None or not tiling.rewritten or not isinstance(source, Graph):
            return graph
        if tiling.source != source.fingerprint:
            return graph
        is_own = isinstance(graph, TileableModel)
        model = as_model(graph if is_own else source, None if is_own else document.get("parts"))
        return Tiler.of(model).restore(tiling).model
    except FactfoldError as error:
        raise FileError(f"{path}: {error}") from error
