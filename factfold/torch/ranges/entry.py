"""Calling a module whose plans cover a range of shapes, and making those plans."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from torch import nn

from factfold.ir import Term, all_of, as_size, parse_budget, var

from ...runtime import PlanTree, highest_unplanned, load_plan_tree, plan_tree
from ..capture import Capture
from ..devices import kernel_settings
from ..errors import CaptureError
from ..executable import Executable
from ..frontend import Choice, Entry
from ..outputs import as_output_names
from ..planning import Options, plan_step
from ..private.dynamo import marked_dynamic, only_marked_sizes_vary
from ..report import StepPlan, describe_plan
from ..tiling.tiler import step_in
from .dimensions import Axis, DynamicShapes, arguments_at
from .pieces import Piece, make_piece
from .report import RangePlan

MOST_TRACES = 8

_shape: ContextVar[dict[str, int]] = ContextVar("shape")


@dataclass(frozen=True)
class OverRange:
    """How to plan for a range of shapes."""

    options: Options
    dynamic: DynamicShapes
    max_branches: int


class _UnplannedError(Exception):
    """The call's trace has no tree yet. Nothing has run."""


@dataclass
class _Planned:
    report: RangePlan
    piece: Piece
    tree: PlanTree
    executables: dict[int, Executable] = field(default_factory=dict)  # By the branch's ``id``.


class RangeEntry(Entry):
    """Plans the whole range at the first call of each kind; later calls only pick a branch."""

    def __init__(
        self, module: nn.Module, planner: OverRange, forward: Callable[..., Any] | None = None
    ) -> None:
        super().__init__(module, self._chooser, as_output_names(planner.options.outputs), forward)
        self.planner = planner
        self.report: RangePlan | None = None
        self._planned: dict[tuple[Capture, object], _Planned] = {}

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._once_planned(super().run, args, kwargs)

    def prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> StepPlan:
        report: StepPlan = self._once_planned(super().prepare, args, kwargs)
        return report

    def _once_planned(self, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with self._declared(args, kwargs) as axes:
            try:
                return call(args, kwargs)
            except _UnplannedError:
                pass
            self._plan_range(args, kwargs, axes)
            return call(args, kwargs)

    @contextmanager
    def _declared(self, args: Any, kwargs: Any) -> Iterator[list[Axis]]:
        dynamic = self.planner.dynamic
        axes = dynamic.axes(self.module, args, kwargs)
        token = _shape.set(dynamic.shape(axes))
        try:
            with only_marked_sizes_vary(), marked_dynamic(axis[:2] for axis in axes):
                yield axes
        finally:
            _shape.reset(token)

    def _chooser(self, capture: Capture) -> Callable[[Sequence[Any]], Choice]:
        def choose(inputs: Sequence[Any]) -> Choice:
            planned, shape = self._planned.get((capture, kernel_settings())), _shape.get()
            updates = self.planner.options.updates(capture, inputs)
            if planned is not None and planned.piece.step.updates != updates:
                self._planned.clear()
                planned = None
            if planned is None:
                raise _UnplannedError
            self.report, tree = planned.report, planned.tree
            branch = tree.select(shape)
            step = step_in(branch.plan.model)
            if id(branch) not in planned.executables:
                planned.executables[id(branch)] = Executable(step, branch.plan.schedule)
            return Choice(
                cache(lambda: describe_plan(tree.plan_at(shape), step)),
                planned.executables[id(branch)],
                capture.symbol_values(capture.sizes(inputs)) | shape,
            )

        return choose

    def _plan_range(self, args: Any, kwargs: Any, axes: Sequence[Axis]) -> None:
        options, shapes = self.planner.options, self.planner.dynamic.shapes
        pieces, uncovered, reason = self._cover(args, kwargs, axes)
        highest = {piece: highest_unplanned(piece.model, piece.shapes) for piece in pieces}
        if (wanted := options.budget_for(pieces[0].step)) is None:
            lowest = (plan_step(p.model, options, at.shape) for p, at in highest.items())
            budget = max(found.peak for found in lowest)
        else:
            budget = parse_budget(wanted, max(at.peak for at in highest.values()))
        trees = tuple(self._tree(piece, budget, len(pieces)) for piece in pieces)
        report = RangePlan(shapes, budget, trees, uncovered, reason)
        for piece, tree in zip(pieces, trees, strict=True):
            self._planned[piece.capture, kernel_settings()] = _Planned(report, piece, tree)
        if uncovered is not None:
            warnings.warn(f"{report.gap}; those are planned when they first come", stacklevel=2)

    def _cover(
        self, args: Any, kwargs: Any, axes: Sequence[Axis]
    ) -> tuple[list[Piece], Term | None, str]:
        """Trace the call, then shapes that PyTorch's guards keep out of the traces so far."""
        whole = self.planner.dynamic.shapes
        pieces = [self._piece(args, kwargs)]
        total = sum((var(name, sort) for name, sort in whole.symbols.items()), as_size(0))
        while True:
            uncovered = all_of(~piece.condition for piece in pieces)
            found = whole.assume(uncovered).highest(total)
            if found.shape is None:
                return (pieces, None, "") if found.certain else (pieces, uncovered, found.reason)
            if len(pieces) == MOST_TRACES:
                return pieces, uncovered, f"PyTorch needs more than {MOST_TRACES} traces"
            try:
                pieces.append(self._piece(*arguments_at(found.shape, axes, (args, kwargs))))
            except CaptureError as error:
                return pieces, uncovered, f"tracing fails at {found.shape}: {error}"

    def _piece(self, args: Any, kwargs: Any) -> Piece:
        with self._declared(args, kwargs) as axes:
            captured = self.capture(args, kwargs)
        if earlier := self._planned.get((captured.capture, kernel_settings())):
            return earlier.piece
        return make_piece(captured, axes, self.planner.dynamic.shapes, self.planner.options)

    def _tree(self, piece: Piece, budget: int, piece_count: int) -> PlanTree:
        earlier = self._planned.get((piece.capture, kernel_settings()))
        if earlier and earlier.tree.budget == budget:
            return earlier.tree
        options, model = self.planner.options, piece.model
        return options.cached(
            ("tree", model.graph.fingerprint, budget, self.planner.max_branches, options.tile),
            lambda path: tree if (tree := load_plan_tree(path, model)).budget == budget else None,
            lambda: plan_tree(
                piece.model,
                budget,
                piece.shapes.facts,
                max_branches=self.planner.max_branches,
                time_limit=options.time_limit and options.time_limit / piece_count,
                work_limit=options.work_limit,
                seed=options.seed,
                progress=options.progress,
                tile=options.tile,
            ),
        )
