"""Evaluating Funcs over a domain with NumPy.

Bounds inference first finds, from the output inward, the exact points at which each Func is read.
Each is then computed once and stored. Points that depend on other Funcs' values follow on demand.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from ..errors import EvaluationError, LimitError
from ..terms import Op, Term, evaluate_array, fold, inline_lets, postorder, rebuild, var
from ..terms.arrays import Array
from .definition import Stage, as_box, own_reads

if TYPE_CHECKING:
    from .func import Func

_DENSE_SHARE = 16  # A set that fills this much of its box is deduplicated by a mask, not a sort.

Box = list[range]
Result = TypeVar("Result")
# Yields a Func and points, and is sent its values there, so that depth costs no Python stack.
Reading: TypeAlias = Generator[tuple["Func", Sequence[Array]], list[Array], Result]

MAX_POINTS = 1 << 28
MAX_REDUCTION_STEPS = 1 << 24
_MAX_GROWTHS = 1000
_MAX_INFERRED = 1 << 22  # The reads of a larger update are made step by step.


class PointSet:
    """The distinct points of some groups, each of which is one coordinate array for each axis."""

    def __init__(self, groups: Sequence[Sequence[Array]]) -> None:
        self.box = [
            range(min(int(a.min()) for a in axis), max(int(a.max()) for a in axis) + 1)
            for axis in zip(*groups, strict=True)
        ]
        self._volume = math.prod(r.stop - r.start for r in self.box)
        keys = [self._keys_of(group).ravel() for group in groups]
        if self._volume <= _DENSE_SHARE * sum(map(len, keys)):
            mask = np.zeros(self._volume, np.bool_)
            for each in keys:
                mask[each] = True
            self._keys: Array = np.flatnonzero(mask)
        else:
            self._keys = np.unique(np.concatenate(keys))

    def __len__(self) -> int:
        return len(self._keys)

    def coordinates(self) -> list[Array]:
        """Return the points, in the order in which ``find`` numbers them."""
        axes, rest = [], self._keys
        for r in reversed(self.box):
            axes.append((rest % (r.stop - r.start) + r.start).astype(np.int64))
            rest = rest // (r.stop - r.start)
        return axes[::-1]

    def find(self, points: Sequence[Array]) -> tuple[Array, Array]:
        """Return each point's number, and whether it is in the set at all."""
        pairs = zip(points, self.box, strict=True)
        inside = np.asarray(np.all([(a >= r.start) & (a < r.stop) for a, r in pairs], axis=0))
        keys = np.where(inside, self._keys_of(points), 0)
        if len(self) == self._volume:
            return keys, inside
        numbers = np.minimum(np.searchsorted(self._keys, keys), len(self) - 1)
        return numbers, inside & (self._keys[numbers] == keys)

    def _keys_of(self, points: Sequence[Array]) -> Array:
        """Number the points of the box in row-major order."""
        keys: Array = np.zeros((), np.int64 if self._volume < 1 << 62 else object)
        for axis, r in zip(points, self.box, strict=True):
            offsets = axis.astype(keys.dtype) - r.start
            keys = np.asarray(keys * (r.stop - r.start) + offsets, keys.dtype)
        return keys


def realize(
    func: Func,
    domain: Sequence[int | range],
    values: Mapping[str, Any],
    pipeline: Mapping[str, Func],
) -> Array | tuple[Array, ...]:
    """Return the values of ``func`` over ``domain``; see ``Func.realize``."""
    box = as_box(func.name, len(func.variables), domain)
    run, points = _Run(pipeline, values), _grid(box)
    run.infer_bounds(func, points)
    results = run.finish(run.compute(func, points))
    return tuple(results) if len(results) > 1 else results[0]


def _grid(box: Box) -> list[Array]:
    if any(abs(end) > 1 << 62 for r in box for end in (r.start, r.stop, r.step)):
        raise LimitError(f"the region {box} reaches beyond the limit of 2**62")
    if max([math.prod(map(len, box)), *map(len, box)]) > MAX_POINTS:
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


def _bounding_box(points: Sequence[Array]) -> Box:
    return [range(int(axis.min()), int(axis.max()) + 1) for axis in points]


def _pure_extents(func: Func, stage: Stage, box: Box) -> dict[str, range]:
    dimensions = zip(func.variables, stage.args, box, strict=True)
    return {name: extent for name, arg, extent in dimensions if arg is var(name)}


def _steers_itself(func: Func, stage: Stage) -> bool:
    """Whether the points that an update touches depend on the Func's own values."""
    indices = (index for read in own_reads(stage.values, func.outputs) for index in read)
    return bool(own_reads([stage.predicate, *stage.args, *indices], func.outputs))


class _Run:
    """One evaluation of a pipeline, with every branch chosen before any value is computed."""

    def __init__(self, pipeline: Mapping[str, Func], values: Mapping[str, Any]) -> None:
        self._pipeline, self._values = pipeline, values
        self._inputs: dict[str, Callable[..., Any]] = {
            name: value if callable(value) else partial(_read_input, name, np.asarray(value))
            for name, value in values.items()
        }
        self._producers: dict[str, tuple[Func, int]] = {}
        self._needed: dict[str, PointSet] = {}
        self._stored: dict[str, tuple[PointSet, list[Array]]] = {}
        self._lifted: dict[tuple[Term, str], tuple[list[Term], Term]] = {}
        self._stages: dict[str, list[Stage]] = {}
        on_scalars = {name: partial(self._call_on_scalars, name) for name in self._inputs}
        for func in pipeline.values():
            self._stages[func.name] = [
                s.dispatch(values, functions=on_scalars) for s in func.stages
            ]
            for index, name in enumerate(func.outputs if func.stages else ()):
                self._producers[name] = func, index
                on_scalars[name] = partial(self._call_on_scalars, name)

    def infer_bounds(self, output: Func, points: Sequence[Array]) -> None:
        """Find where each Func is read, as far as that does not depend on other Funcs' values."""
        reads: dict[str, list[Sequence[Array]]] = {output.name: [points]}
        for func in reversed(list(self._pipeline.values())):
            groups = [g for g in reads.pop(func.name, ()) if all(axis.size for axis in g)]
            if not groups or not self._stages[func.name]:
                continue
            self._needed[func.name] = needed = PointSet(groups)
            for terms, at in self._evaluations(func, needed):
                for read in postorder(*map(inline_lets, terms)):
                    if self._is_read(read, func) and not self._reads_funcs(*read.args):
                        indices = np.broadcast_arrays(*(self._plain(a, at) for a in read.args))
                        reads.setdefault(self._producers[read.payload][0].name, []).append(indices)

    def finish(self, reading: Reading[Result]) -> Result:
        """Run a computation to its end, serving its reads of other Funcs."""
        stack: list[Reading[Any]] = [reading]
        reply: Any = None
        while stack:
            try:
                is_failure = isinstance(reply, EvaluationError)
                request = stack[-1].throw(reply) if is_failure else stack[-1].send(reply)
            except (StopIteration, EvaluationError) as ending:
                stack.pop()
                reply = ending.value if isinstance(ending, StopIteration) else ending
            else:
                stack.append(self._read(*request))
                reply = None
        if isinstance(reply, EvaluationError):
            raise reply.with_traceback(None)
        result: Result = reply
        return result

    def compute(self, func: Func, points: Sequence[Array]) -> Reading[list[Array]]:
        """Return every value of ``func`` at the points."""
        stages = self._stages[func.name]
        if len(stages) == 1 or not all(axis.size for axis in points):
            return (yield from self._pure_values(func, points))
        try:
            return (yield from self._updated(func, points, is_cautious=False))
        except (EvaluationError, LimitError):
            if not any(_steers_itself(func, stage) for stage in stages[1:]):
                raise
            # Values from a box that was too small may have led to points that are never touched.
            with suppress(LimitError):
                return (yield from self._updated(func, points, is_cautious=True))
            raise

    def _updated(
        self, func: Func, points: Sequence[Array], *, is_cautious: bool
    ) -> Reading[list[Array]]:
        box = _bounding_box(points)
        # Updates may touch points outside the box; it grows until a run stays inside it.
        for _ in range(_MAX_GROWTHS):
            arrays = yield from self._pure_values(func, _grid(box))
            buffer = _Buffer(self, func, box, arrays, is_cautious)
            try:
                for stage in self._stages[func.name][1:]:
                    yield from buffer.update(stage)
            except EvaluationError:
                if buffer.touched == box:
                    raise
            if buffer.touched == box:
                return [np.asarray(buffer.load(i, *points)) for i in range(len(buffer.arrays))]
            box = buffer.touched
        raise LimitError(f"the region that the updates of {func.name} touch keeps growing")

    def evaluate(
        self, term: Term, at: Mapping[str, Any], func: Func, own: Mapping[str, Any]
    ) -> Reading[Array]:
        """Return a term of ``func`` at some points; ``own`` serves its reads of itself."""
        reads, rest = self._lift_reads(term, func)
        at = dict(at)
        for number, read in enumerate(reads):
            producer, index = self._producers[read.payload]
            points = np.broadcast_arrays(*(self._plain(arg, at, own) for arg in read.args))
            at[f"read {number}"] = (yield producer, points)[index]
        return self._plain(rest, at, own)

    def reduction(self, func: Func, stage: Stage) -> Reading[dict[str, range]]:
        """Return the range of each reduction variable, outermost first."""
        steps = {}
        for r in stage.schedule.reduction[::-1]:
            start = int((yield from self.evaluate(r.min, {}, func, {})))
            steps[r.name] = range(
                start, start + int((yield from self.evaluate(r.extent, {}, func, {})))
            )
        counts = [max(r.stop - r.start, 0) for r in steps.values()]
        if math.prod(counts) > MAX_REDUCTION_STEPS:
            raise LimitError(
                f"an update of {func.name} takes more than the limit of {MAX_REDUCTION_STEPS} steps"
            )
        return steps if all(counts) else dict.fromkeys(steps, range(0))

    def _evaluations(
        self, func: Func, needed: PointSet
    ) -> Iterator[tuple[Sequence[Term], dict[str, Array]]]:
        """Yield terms with points at which computing ``func`` is certain to evaluate them."""
        pure, *updates = self._stages[func.name]
        points = _grid(needed.box) if updates else needed.coordinates()
        yield pure.values, dict(zip(func.variables, points, strict=True))
        for stage in updates:
            limits = (limit for r in stage.schedule.reduction for limit in (r.min, r.extent))
            if self._reads_funcs(stage.predicate, *limits):
                continue
            extents = _pure_extents(func, stage, needed.box)
            extents |= self.finish(self.reduction(func, stage))
            if 0 < math.prod(map(len, extents.values())) <= _MAX_INFERRED:
                at = dict(zip(extents, _grid(list(extents.values())), strict=True))
                active = self._plain(stage.predicate, at)
                if active.any():
                    at = {name: axis[active] if active.ndim else axis for name, axis in at.items()}
                    yield (*stage.args, *stage.values), at

    def _read(self, func: Func, points: Sequence[Array]) -> Reading[list[Array]]:
        """Return stored values of ``func``, first computing them wherever they will be needed."""
        if not all(axis.size for axis in points):
            return (yield from self._pure_values(func, points))
        if func.name not in self._stored:
            needed = self._needed.pop(func.name, None) or PointSet([points])
            values = yield from self.compute(func, needed.coordinates())
            self._stored[func.name] = needed, [value.reshape(-1) for value in values]
        held, arrays = self._stored[func.name]
        numbers, found = held.find(points)
        if not found.all():
            missing = PointSet([[axis[~found] for axis in points]]).coordinates()
            fresh = yield from self.compute(func, missing)
            older, held = held.coordinates(), PointSet([held.coordinates(), missing])
            order = np.argsort(np.concatenate([held.find(each)[0] for each in (older, missing)]))
            arrays = [np.concatenate(pair)[order] for pair in zip(arrays, fresh, strict=True)]
            self._stored[func.name], numbers = (held, arrays), held.find(points)[0]
        return [np.asarray(array[numbers]) for array in arrays]

    def _pure_values(self, func: Func, points: Sequence[Array]) -> Reading[list[Array]]:
        at = dict(zip(func.variables, points, strict=True))
        shape, results = points[0].shape if points else (), []
        for term in self._stages[func.name][0].values:
            if 0 in shape:
                results.append(np.empty(shape, term.sort.value))
            else:
                value = yield from self.evaluate(term, at, func, {})
                results.append(np.broadcast_to(value, shape).copy())
        return results

    def _lift_reads(self, term: Term, func: Func) -> tuple[list[Term], Term]:
        """Return the reads of other Funcs, innermost first, and the term with names for them."""

        def visit(node: Term, args: list[Term]) -> Term:
            if not self._is_read(node, func):
                return rebuild(node, args)
            reads.append(rebuild(node, args))
            return var(f"read {len(reads) - 1}", node.sort)

        if (term, func.name) not in self._lifted:
            reads: list[Term] = []
            self._lifted[term, func.name] = reads, fold(inline_lets(term), visit)
        return self._lifted[term, func.name]

    def _is_read(self, term: Term, reader: Func) -> bool:
        return term.op is Op.CALL and self._producers.get(term.payload, [reader])[0] is not reader

    def _reads_funcs(self, *terms: Term) -> bool:
        return any(t.op is Op.CALL and t.payload in self._producers for t in postorder(*terms))

    def _plain(
        self, term: Term, at: Mapping[str, Any], own: Mapping[str, Any] | None = None
    ) -> Array:
        return evaluate_array(
            term, {**self._values, **at}, functions={**self._inputs, **(own or {})}
        )

    def _call_on_scalars(self, name: str, *args: Any) -> Any:
        points = [np.asarray(arg) for arg in args]
        if name not in self._producers:
            return np.asarray(self._inputs[name](*points)).item()
        func, index = self._producers[name]
        return self.finish(self._read(func, points))[index].item()


class _Buffer:
    """A Func's values over a box, and the box that its updates would have needed.

    A cautious one stops at the first point outside the box.
    """

    def __init__(
        self, run: _Run, func: Func, box: Box, arrays: list[Array], is_cautious: bool
    ) -> None:
        self.run, self.func, self.box, self.touched = run, func, box, list(box)
        self.arrays, self.is_cautious = arrays, is_cautious
        self.own = {name: partial(self.load, index) for index, name in enumerate(func.outputs)}

    def load(self, index: int, *points: Array) -> Any:
        return self.arrays[index][self._positions(points)]

    def update(self, stage: Stage) -> Reading[None]:
        pure = _pure_extents(self.func, stage, self.box)
        grid = dict(zip(pure, (axis.ravel() for axis in _grid(list(pure.values()))), strict=True))
        steps = yield from self.run.reduction(self.func, stage)
        for step in itertools.product(*steps.values()):
            yield from self._store(stage, grid, dict(zip(steps, step, strict=True)))

    def _store(self, stage: Stage, grid: dict[str, Array], step: dict[str, int]) -> Reading[None]:
        (active,) = yield from self._evaluate([stage.predicate], {**grid, **step})
        if not active.any():
            return
        at = {name: axis[active] if active.ndim else axis for name, axis in grid.items()} | step
        positions = self._positions((yield from self._evaluate(stage.args, at)))
        values = yield from self._evaluate(stage.values, at)
        for array, value in zip(self.arrays, values, strict=True):
            array[positions] = value

    def _evaluate(self, terms: Sequence[Term], at: Mapping[str, Any]) -> Reading[list[Array]]:
        results = []
        for term in terms:
            results.append((yield from self.run.evaluate(term, at, self.func, self.own)).copy())
        return results

    def _positions(self, points: Sequence[Array]) -> tuple[Array, ...]:
        for axis, index in enumerate(points):
            known = self.touched[axis]
            low, high = min(known.start, int(index.min())), max(known.stop, int(index.max()) + 1)
            self.touched[axis] = range(low, high)
        if self.is_cautious and self.touched != self.box:
            raise EvaluationError(f"{self.func.name} is needed outside {self.box}")
        return tuple(
            np.clip(index.astype(np.int64) - extent.start, 0, len(extent) - 1)
            for index, extent in zip(points, self.box, strict=True)
        )
