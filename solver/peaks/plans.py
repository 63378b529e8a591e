"""Symbolic peaks and proofs for the plans of a graph."""

from __future__ import annotations

from factfold.ir import Given, Op, Term, UsageError, as_size, free_variables, parse_bytes

from ..memory.allocations import run_time_symbols
from ..memory.errors import PlanError
from ..memory.model import MemoryModel
from ..memory.plans import Plan
from .peak import FitProof, SymbolicPeak, schedule_peak
from .ranges import ShapeRange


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
    (((n*n)*4) + 4)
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
    from .intervals import Evaluator

    names = (*model.buffer_names, *model.task_names)
    owners = dict(zip((*model.sizes, *model.workspaces), names, strict=True))
    for size, span in zip(owners, Evaluator(list(owners), shapes.box).overall, strict=True):
        if span.low[0] < 0 and (shape := shapes.find(size < 0).shape) is not None:
            raise UsageError(
                f"{owners[size]!r} has a negative size at the shape {shape}: add facts that rule "
                "it out, such as a lower bound for each symbol"
            )
