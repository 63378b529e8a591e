"""The peak of a plan at every shape of a range, and proofs that it fits."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from factfold.ir import (
    Displayable,
    Given,
    Op,
    Sort,
    Term,
    UsageError,
    abbreviate,
    all_of,
    as_size,
    const,
    evaluate,
    format_bytes,
    free_variables,
    maximum,
    parse_bytes,
)

from ..remat.allocations import run_time_symbols
from ..remat.errors import PlanError
from ..remat.model import MemoryModel
from ..remat.plan import Plan
from ..remat.search.simulator import Lifetime
from ..verdicts import Status, Verdict
from .ranges import BOXES, ShapeRange

if TYPE_CHECKING:
    from .size_matrix import SizeMatrix

_SHOWN_STEPS = 4


@dataclass(frozen=True)
class FitProof(Displayable, Verdict):
    """Whether a plan stays within ``budget`` at every shape of a range.

    When refuted, the plan needs ``peak`` bytes at the shape ``counterexample``.
    """

    status: Status
    budget: int
    tier: str
    counterexample: dict[str, int] | None = None
    peak: int | None = None
    reason: str = ""

    def __str__(self) -> str:
        if self.status == "refuted":
            return f"refuted: {self.peak} bytes at {self.counterexample}, over {self.budget}"
        why = f"by {self.tier}" if self else f"({self.reason})"
        return f"{self.status} {why}: the peak is within {format_bytes(self.budget)}"


@dataclass(frozen=True, eq=False, repr=False)
class SymbolicPeak(Displayable):
    """The memory of the ``steps`` that can be the highest somewhere in ``shapes``.

    ``memory`` holds one expanded polynomial for each, and their maximum is the schedule's peak.
    """

    shapes: ShapeRange
    steps: tuple[int, ...]
    memory: tuple[Term, ...]
    _reduced: tuple[tuple[Term, int, int], ...]  # Each polynomial as term * scale + constant.

    @property
    def term(self) -> Term:
        """The peak in bytes."""
        return maximum(*self.memory)

    def at(self, shape: Mapping[str, int]) -> int:
        """Return the peak at a shape of the range."""
        return int(evaluate(self.term, shape, overflow="exact"))

    def limits(self, budget: int) -> tuple[Term, ...]:
        """Return for each step, in lowest terms, the condition that it is within ``budget``."""
        return tuple(
            term <= min((budget - constant) // scale, Sort.INT64.max)
            if scale
            else const(constant <= budget)
            for term, scale, constant in self._reduced
        )

    def prove_within(self, budget: int, *conditions: Term) -> FitProof:
        """Prove the peak within ``budget`` wherever the conditions hold, or find where not."""
        shapes = self.shapes.assume(*conditions)
        known = {const(True), *shapes.facts}
        claims = [limit for limit in self.limits(budget) if limit not in known]
        if not claims:
            return FitProof("proved", budget, BOXES)
        found = shapes.find(~all_of(claims))
        if found.shape is None:
            return FitProof(found.status, budget, found.tier, reason=found.reason)
        peak = self.at(found.shape)
        assert peak > budget, "the evaluator must confirm a counterexample"
        return FitProof("refuted", budget, found.tier, found.shape, peak)

    def __repr__(self) -> str:
        shown = [abbreviate(size, 120, default=Sort.INT64) for size in self.memory[:_SHOWN_STEPS]]
        if len(self.memory) > len(shown):
            shown.append(f"... {len(self.memory) - len(shown)} more")
        return shown[0] if len(shown) == 1 else "max(" + ",\n    ".join(shown) + ")"


def schedule_peak(
    copies: Iterable[Lifetime],
    sizes: Sequence[Term],
    workspaces: Sequence[Term],
    shapes: ShapeRange,
) -> SymbolicPeak:
    """Return a schedule's peak from its copies' lifetimes and the workspace of each step."""
    import numpy as np

    from .size_matrix import SizeMatrix

    algebra = SizeMatrix(list(dict.fromkeys([*sizes, *workspaces])))
    change = np.zeros((len(workspaces) + 1, len(algebra.monomials)), object)
    for buffer, first, last in copies:
        change[first] += algebra.rows[sizes[buffer]]
        change[last + 1] -= algebra.rows[sizes[buffer]]
    # The row after the last step is zero, which is the peak of a schedule with no steps.
    rows = np.cumsum(change, axis=0)[: len(workspaces) or 1]
    for step, workspace in enumerate(workspaces):
        rows[step] += algebra.rows[workspace]
    steps = algebra.undominated(rows, shapes.box)
    memory = tuple(algebra.term(rows[step]) for step in steps)
    return SymbolicPeak(
        shapes, tuple(steps), memory, tuple(_reduce(algebra, rows[s]) for s in steps)
    )


def _reduce(algebra: SizeMatrix, row: Sequence[int]) -> tuple[Term, int, int]:
    *varying, constant = row
    scale = math.gcd(*varying)
    return algebra.term([*(c // (scale or 1) for c in varying), 0]), scale, constant


def shape_range(model: MemoryModel, given: Given = ()) -> ShapeRange:
    """Return the shapes that ``given`` and the graph's own facts allow.

    Its symbols are those that decide a size, and those that ``given`` mentions.
    """
    graph = model.graph
    chosen = graph.symbols.keys() - run_time_symbols(graph)
    known = {name: sort for name, sort in graph.symbols.items() if name in chosen}
    stated = ShapeRange.read(given, known)
    if unknown := sorted(free_variables(*stated).keys() - chosen):
        raise UsageError(
            f"the facts mention {unknown[0]!r}, but the size symbols of graph {graph.name!r} "
            f"are {sorted(chosen)}"
        )
    sized = free_variables(*model.sizes, *model.workspaces).keys()
    if late := sorted(sized - chosen):
        raise PlanError(
            f"a size depends on {late[0]!r}, which only a run decides, so no shape tells the "
            "peak: plan each shape with plan(), or give that value a fixed size"
        )
    names = sized | free_variables(*stated).keys()
    own = [fact for fact in graph.facts if free_variables(fact).keys() <= names]
    facts = _without_idle_signs([*own, *stated])
    shapes = ShapeRange.of(facts, {name: known[name] for name in names})
    shapes.require_shapes()
    _refuse_negative_sizes(model, shapes)
    return shapes


def symbolic_peak(plan: Plan, given: Given | ShapeRange = ()) -> SymbolicPeak:
    """Return a plan's peak at every shape that the facts allow, as a maximum of polynomials.

    >>> from factfold.ir import GraphBuilder
    >>> from factfold.solver import check_plan
    >>> b = GraphBuilder()
    >>> y = b.apply("exp", b.input("x", ["n", "n"]))
    >>> symbolic_peak(check_plan(b.build(y.sum()), shape={"n": 3}), given="n >= 1")
    n*n*4 + 4
    """
    if not isinstance(plan, Plan):
        raise UsageError(f"expected a Plan, not {plan!r}: make one with plan or check_plan")
    model = plan.model
    shapes = given if isinstance(given, ShapeRange) else shape_range(model, given)
    of_task: dict[str, Term] = dict(zip(model.task_names, model.workspaces, strict=True))
    nothing = as_size(0)
    workspaces = [of_task.get(name, nothing) for name in plan.schedule]
    return schedule_peak(plan.trace.lifetimes, model.sizes, workspaces, shapes)


def prove_fits(plan: Plan, given: Given = (), *, budget: int | str | None = None) -> FitProof:
    """Prove that a plan is within budget at every shape that the facts allow, or find one where
    it is not. ``budget`` is by default the plan's own.

    >>> from factfold.ir import GraphBuilder
    >>> from factfold.solver import check_plan
    >>> b = GraphBuilder()
    >>> whole = check_plan(b.build(b.apply("exp", b.input("x", ["n"]))), shape={"n": 100})
    >>> prove_fits(whole, ["0 <= n", "n <= 100"]).status
    'proved'
    >>> prove_fits(whole, ["0 <= n", "n <= 101"]).counterexample
    {'n': 101}
    """
    peak = symbolic_peak(plan, given)
    return peak.prove_within(plan.budget if budget is None else parse_bytes(budget))


def _without_idle_signs(facts: list[Term]) -> list[Term]:
    """Leave out a graph's ``n >= 0`` beside a fact such as ``n >= 16``."""
    floors = (fact.args for fact in facts if fact.op is Op.GE and fact.args[1].op is Op.CONST)
    idle = {size >= 0 for size, floor in floors if floor.payload > 0}
    return [fact for fact in facts if fact not in idle]


def _refuse_negative_sizes(model: MemoryModel, shapes: ShapeRange) -> None:
    from factfold.ir import BoxBounds

    names = (*model.buffer_names, *model.task_names)
    owners = dict(zip((*model.sizes, *model.workspaces), names, strict=True))
    for size, span in zip(owners, BoxBounds(list(owners), shapes.box).overall, strict=True):
        if span.low[0] < 0 and (shape := shapes.find(size < 0).shape) is not None:
            raise UsageError(
                f"{owners[size]!r} has a negative size at the shape {shape}: add facts that rule "
                "it out, such as a lower bound for each symbol"
            )
