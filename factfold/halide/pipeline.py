"""A pipeline of Funcs in Halide: its objects, its statement, and running its machine code."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import halide as hl
import numpy as np

from factfold.ir import (
    EvaluationError,
    Func,
    Sort,
    UsageError,
    as_box,
    as_pipeline,
    checked_value,
    evaluate_array,
    look_up,
    var,
)

from .errors import compiling, running
from .exporter import halide_type
from .lowering import Lowering


def to_pipeline(
    func: Func,
    funcs: Mapping[str, Func] | Iterable[Func] = (),
    *,
    target: str | hl.Target = "host",
    real_algebra: bool = False,
) -> "Pipeline":
    """Convert ``func`` and the ``funcs`` that it calls, with their specializations and schedules.

    A schedule that may race, or that Halide refuses, is a ``UsageError``. Floats are strict unless
    ``real_algebra``, which lets Halide reorder and fuse their operations, as it does by default.

    >>> f = Func("f", ["x"], "x*p").vectorize("x", 4)
    >>> to_pipeline(f).realize([6], {"p": 2}).tolist()
    [0, 2, 4, 6, 8, 10]
    """
    if not isinstance(func, Func):
        raise UsageError(f"to_pipeline takes the output Func first, not {type(func).__name__}")
    _ = func.definition
    others = (other for other in as_pipeline(funcs).values() if other.name != func.name)
    everything, needed = as_pipeline([*others, func]), set(func.outputs)
    for each in reversed(everything.values()):
        needed |= each.calls.keys() if needed & each.outputs.keys() else set()
    used = {name: each for name, each in everything.items() if needed & each.outputs.keys()}
    with compiling(f"the target {target!r}"):
        target = hl.Target(target) if isinstance(target, str) else target
    return Pipeline(func, Lowering(used, target, real_algebra), target)


class Pipeline:
    """Funcs as Halide's. Machine code is compiled at the first ``realize``.

    ``output`` is the last of the ``funcs``, and ``arguments`` has each ``Param`` and
    ``ImageParam``. They are Halide's own objects, by our names, for scheduling further or compiling
    ahead of time.
    """

    def __init__(self, func: Func, lowered: Lowering, target: hl.Target) -> None:
        self.funcs: dict[str, hl.Func] = lowered.funcs
        self.output: hl.Func = lowered.funcs[func.name]
        self._arguments = [*lowered.parameters.items(), *lowered.inputs.items()]
        self.arguments: dict[str, Any] = {name: built for name, (_, built) in self._arguments}
        self._name, self._sorts, self._target = func.name, list(func.outputs.values()), target

    def realize(
        self, domain: Sequence[int | range], values: Mapping[str, Any] | None = None
    ) -> Any:
        """Do what ``Func.realize`` does, in machine code. An input must be an array.

        Arrays are indexed in the order of the variables. The first is the dense one, so an input in
        Fortran's order, such as ``image.T``, is not copied.
        """
        box = as_box(self._name, self.output.dimensions(), domain)
        arguments = [_argument(name, *typed, values or {}) for name, typed in self._arguments]
        if all(box):
            results = self._run(box, arguments)
        else:
            results = [np.empty([*map(len, box)], sort.value) for sort in self._sorts]
        return tuple(results) if len(results) > 1 else results[0]

    def statement(self) -> str:
        """Return the lowered statement as text, which ``check_statement`` takes."""
        with tempfile.TemporaryDirectory() as folder, compiling(self._name):
            path = Path(folder, "lowered.stmt")
            self.output.compile_to_lowered_stmt(str(path), self._built(), target=self._target)
            return path.read_text(encoding="utf-8")

    def __repr__(self) -> str:
        return f"<Pipeline {self._name}({', '.join(self.arguments)}) of {len(self.funcs)} Funcs>"

    def _built(self) -> list[Any]:
        return [built for _, (_, built) in self._arguments]

    @cached_property
    def _callable(self) -> hl.Callable:
        with compiling(self._name):
            return self.output.compile_to_callable(self._built(), self._target)

    def _run(self, box: list[range], arguments: list[Any]) -> list[Any]:
        function, starts = self._callable, [min(r[0], r[-1]) for r in box]
        extents = [abs(r[-1] - r[0]) + 1 for r in box]
        with running(self._name):
            try:
                arrays = self._fill(starts, extents, arguments)
            except hl.HalideError:
                if not box:
                    raise
                # An update or a split may write beyond the domain, so ask Halide how far.
                kinds = map(halide_type, self._sorts)
                queries = [hl.Buffer.make_bounds_query(kind, extents) for kind in kinds]
                for query in queries:
                    query.set_min(starts)
                function(*arguments, *queries)
                spans = [queries[0].dim(axis) for axis in range(len(box))]
                starts, extents = [span.min() for span in spans], [span.extent() for span in spans]
                arrays = self._fill(starts, extents, arguments)
        wanted = [
            slice(r.start - start, r.stop - start if r.stop >= start else None, r.step)
            for r, start in zip(box, starts, strict=True)
        ]
        return [array[(*wanted, ...)] for array in arrays]

    def _fill(self, starts: list[int], extents: list[int], arguments: list[Any]) -> list[Any]:
        arrays = [np.empty(extents, sort.value, order="F") for sort in self._sorts]
        outputs = [_for_halide(array) for array in arrays]
        if any(starts):
            outputs = [hl.Buffer(output) for output in outputs]
            for output in outputs:
                output.set_min(starts)
        self._callable(*arguments, *outputs)
        return arrays


def _argument(name: str, sort: Sort, built: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(built, hl.Param):
        term = var(name, sort)
        return checked_value(term, look_up(term, values))
    if name not in values or callable(values[name]):
        raise EvaluationError(
            f"Halide needs an array for the input {name!r}; if it is a Func, pass it to to_pipeline"
        )
    array = np.asarray(values[name])
    if array.dtype != sort.value or not (array.flags.f_contiguous and array.flags.behaved):
        array = np.require(evaluate_array(var(name, sort), values), requirements=["F", "A", "W"])
    if array.ndim != built.dimensions():
        raise EvaluationError(
            f"{name} has {array.ndim} dimensions, but is read with {built.dimensions()}"
        )
    return _for_halide(array)


def _for_halide(array: Any) -> Any:
    """Halide reverses an array's axes, and knows only one of NumPy's two codes for uint64."""
    return (array.view(np.ulonglong) if array.dtype.char == "L" else array).T
