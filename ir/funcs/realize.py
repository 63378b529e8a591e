"""Evaluating Funcs over a domain with NumPy."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import EvaluationError, LimitError, UsageError
from ..terms import Term, evaluate_array, var
from .definition import Stage
from .func import Func
from .pipeline import as_pipeline

Array = NDArray[Any]
Box = list[range]

MAX_POINTS = 1 << 28
_MAX_GROWTHS = 1000


def realize(
    func: Func,
    domain: Sequence[int | range],
    values: Mapping[str, Any],
    funcs: Mapping[str, Func] | Iterable[Func],
) -> Array | tuple[Array, ...]:
    """Return the values of ``func`` over ``domain``; see ``Func.realize``."""
    _ = func.definition
    if not isinstance(domain, list | tuple) or len(domain) != len(func.variables):
        raise UsageError(f"{func.name} needs a list of {len(func.variables)} extents or ranges")
    box = [_as_range(extent) for extent in domain]
    pipeline = as_pipeline([*(f for f in as_pipeline(funcs).values() if f.name != func.name), func])
    run = _Run(pipeline, values)
    results = run.read(func, _grid(box))
    return tuple(results) if len(results) > 1 else results[0]


def _as_range(extent: Any) -> range:
    if isinstance(extent, range):
        return extent
    if not isinstance(extent, int | np.integer) or extent < 0:
        raise UsageError(f"an extent must be a range or a whole number from 0 up, not {extent!r}")
    return range(extent)


def _grid(box: Box) -> list[Array]:
    if math.prod(map(len, box)) > MAX_POINTS:
        raise LimitError(f"the region {box} has more than the limit of {MAX_POINTS} points")
    return list(np.meshgrid(*(np.arange(r.start, r.stop, r.step) for r in box), indexing="ij"))


def _read_input(name: str, array: Array, *indices: Array) -> Any:
    if len(indices) != array.ndim:
        raise EvaluationError(
            f"{name} has {array.ndim} dimensions, but is read with {len(indices)}"
        )
    for axis, (index, extent) in enumerate(zip(indices, array.shape, strict=True)):
        index = np.asarray(index)
        if index.dtype.kind not in "iu":
            raise EvaluationError(f"{name} is read with a {index.dtype} index: cast it")
        if (outside := index[(index < 0) | (index >= extent)]).size:
            raise EvaluationError(
                f"{name} is read at {outside[0]} along axis {axis}, outside its extent {extent}"
            )
    return array[indices]


class _Run:
    """One evaluation of a pipeline, with every branch chosen before any value is computed."""

    def __init__(self, pipeline: Mapping[str, Func], values: Mapping[str, Any]) -> None:
        self.values = values
        self.functions: dict[str, Callable[..., Any]] = {
            name: value if callable(value) else partial(_read_input, name, np.asarray(value))
            for name, value in values.items()
        }
        self.stages: dict[str, list[Stage]] = {}
        for func in pipeline.values():
            on_scalars = {name: partial(self._call_on_scalars, name) for name in self.functions}
            self.stages[func.name] = [s.dispatch(values, functions=on_scalars) for s in func.stages]
            for index, name in enumerate(func.outputs if func.stages else ()):
                self.functions[name] = partial(self._read_value, func, index)

    def evaluate(self, term: Term, at: Mapping[str, Any], own: Mapping[str, Any]) -> Array:
        return evaluate_array(term, {**self.values, **at}, functions={**self.functions, **own})

    def read(self, func: Func, points: Sequence[Array]) -> list[Array]:
        """Return every value of ``func`` at the points."""
        points = np.broadcast_arrays(*points)
        if len(func.stages) == 1 or not all(axis.size for axis in points):
            return self.pure_values(func, points)
        box = [range(int(axis.min()), int(axis.max()) + 1) for axis in points]
        # Updates may touch points outside the box; it grows until a run stays inside it.
        for _ in range(_MAX_GROWTHS):
            buffer = _Buffer(self, func, box)
            try:
                for stage in self.stages[func.name][1:]:
                    buffer.update(stage)
            except EvaluationError:
                if buffer.touched == box:
                    raise
            if buffer.touched == box:
                return [
                    np.asarray(buffer.load(index, *points)) for index in range(len(buffer.arrays))
                ]
            box = buffer.touched
        raise LimitError(f"the region that the updates of {func.name} touch keeps growing")

    def pure_values(self, func: Func, points: Sequence[Array]) -> list[Array]:
        at = dict(zip(func.variables, points, strict=True))
        shape = points[0].shape if points else ()
        values = self.stages[func.name][0].values
        if 0 in shape:
            return [np.empty(shape, value.sort.value) for value in values]
        return [np.broadcast_to(self.evaluate(value, at, {}), shape).copy() for value in values]

    def _read_value(self, func: Func, index: int, *points: Array) -> Array:
        return self.read(func, points)[index]

    def _call_on_scalars(self, name: str, *args: Any) -> Any:
        return np.asarray(self.functions[name](*map(np.asarray, args))).item()


class _Buffer:
    """A Func's values over a box, and the box that its updates would have needed."""

    def __init__(self, run: _Run, func: Func, box: Box) -> None:
        self.run, self.func, self.box, self.touched = run, func, box, list(box)
        self.arrays = run.pure_values(func, _grid(box))
        self.own = {name: partial(self.load, index) for index, name in enumerate(func.outputs)}

    def load(self, index: int, *points: Array) -> Any:
        return self.arrays[index][self._positions(points)]

    def update(self, stage: Stage) -> None:
        dimensions = zip(self.func.variables, stage.args, self.box, strict=True)
        pure = {name: extent for name, arg, extent in dimensions if arg is var(name)}
        grid = dict(zip(pure, (axis.ravel() for axis in _grid(list(pure.values()))), strict=True))
        outermost_first = stage.schedule.reduction[::-1]
        steps = []
        for r in outermost_first:
            start, extent = (int(self.run.evaluate(limit, {}, {})) for limit in (r.min, r.extent))
            steps.append(range(start, start + extent))
        for step in itertools.product(*steps):
            self._store(
                stage, grid, {r.name: at for r, at in zip(outermost_first, step, strict=True)}
            )

    def _store(self, stage: Stage, grid: dict[str, Array], step: dict[str, int]) -> None:
        active = self.run.evaluate(stage.predicate, {**grid, **step}, self.own)
        if not active.any():
            return
        at = {
            **{name: axis[active] if active.ndim else axis for name, axis in grid.items()},
            **step,
        }
        positions = self._positions([self.run.evaluate(arg, at, self.own) for arg in stage.args])
        values = [self.run.evaluate(value, at, self.own).copy() for value in stage.values]
        for array, value in zip(self.arrays, values, strict=True):
            array[positions] = value

    def _positions(self, points: Sequence[Array]) -> tuple[Array, ...]:
        for axis, index in enumerate(points):
            known = self.touched[axis]
            low, high = min(known.start, int(index.min())), max(known.stop, int(index.max()) + 1)
            self.touched[axis] = range(low, high)
        return tuple(
            np.clip(index.astype(np.int64) - extent.start, 0, len(extent) - 1)
            for index, extent in zip(points, self.box, strict=True)
        )
