"""A specialization tree whose leaves are memory plans, and its file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, MutableMapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from factfold.ir import (
    Branching,
    Displayable,
    FactfoldError,
    FileError,
    Graph,
    Interpreter,
    Op,
    PathLike,
    Sort,
    SpecializationFailure,
    Term,
    UsageError,
    abbreviate,
    all_of,
    check_format,
    const,
    evaluate,
    format_bytes,
    format_term,
    free_variables,
    is_fingerprint_of,
    json_field,
    parse_bytes,
    postorder,
    read_json,
    require_graph,
    var,
    write_json,
)
from factfold.rewrite import TileableModel, Tiler, plan_again
from factfold.solver import (
    MemoryModel,
    Plan,
    ShapeRange,
    Tiling,
    check_plan,
    shape_range,
    symbolic_peak,
)

from ..runner import PlanRun, run_plan
from .branches import OUTSIDE, PlanBranch, TreeProof, compile_dispatch, prove_tree, shape_text
from .regions import Regions, map_regions

_KIND, _VERSION = "plan-tree", 2  # In version 1 no branch had a tiling.


@dataclass(frozen=True, eq=False, repr=False)
class PlanTree(Displayable):
    """Plans for a graph, one of which is proved to be within ``budget`` at each of ``shapes``.

    The first of ``branches`` whose condition holds is taken. Make one with ``plan_tree`` or
    ``load_plan_tree``; neither returns a tree unless all of its ``proof`` holds.
    """

    model: MemoryModel
    budget: int
    shapes: ShapeRange
    branches: tuple[PlanBranch, ...]
    proof: TreeProof
    stop_reason: str = "finished"
    """After Ctrl-C it is "interrupted": the tree is proved, but may recompute more than it must."""

    @property
    def graph(self) -> Graph:
        return self.model.graph

    @property
    def specialization(self) -> Branching[Plan]:
        """The same tree in the form that Funcs use: the range, its branches, then the failure."""
        root = Branching(self.branches[-1].plan, sorts=self.shapes.symbols, default=Sort.INT64)
        inside = root.specialize(all_of(self.shapes.facts))
        for branch in self.branches[:-1]:
            inside.specialize(branch.condition, branch.plan)
        root.specialize_fail(f"the shape is outside the range that was planned: {self.shapes}")
        return root

    def select(self, shape: Mapping[str, int]) -> PlanBranch:
        """Return the branch for a shape; outside the range, raise ``SpecializationFailure``."""
        try:
            number = self._dispatch(shape)
        except (KeyError, TypeError):
            raise UsageError(
                f"a shape gives a whole number to each of {list(self.shapes.symbols)}; "
                f"{shape!r} does not"
            ) from None
        if number == OUTSIDE:
            raise outside_error(self.shapes, shape)
        return self.branches[number]

    def plan_at(self, shape: Mapping[str, int]) -> Plan:
        """Return the chosen schedule as a plan at this shape, with its peak there. No search."""
        return plan_again(self.select(shape).plan, self.model, self.budget, shape)

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        state: MutableMapping[str, Any] | None = None,
        seed: int = 0,
        functions: Mapping[str, Any] | None = None,
    ) -> PlanRun:
        """Run the simplified graph of the inputs' branch in NumPy, as ``run_plan`` does."""
        shape = self._shape_of(inputs)
        branch = self.select(shape)
        plan = check_plan(branch.model, branch.plan.part_schedules, self.budget, shape=shape)
        return run_plan(plan, inputs, state=state, seed=seed, functions=functions)

    def check(self) -> TreeProof:
        """Check each schedule, derive its peak and prove every obligation again, without search."""
        cases = [
            (b.condition, plan_again(b.plan, self.model, None, b.plan.shape)) for b in self.branches
        ]
        return assemble(self.model, self.budget, self.shapes, cases).proof

    def to_smtlib(self) -> str:
        """Return the obligations as an SMT-LIB script in which every answer must be ``unsat``."""
        return self.proof.to_smtlib()

    def regions(
        self,
        x: str | None = None,
        y: str | None = None,
        *,
        at: Mapping[str, int] | None = None,
        resolution: int = 128,
    ) -> Regions:
        """Return the branch of each shape on a grid over two symbols, by default the widest.

        Other symbols are taken from ``at``, else from the shape of the last branch's plan.
        """
        labels = tuple(f"{n}: +{b.plan.overhead:.1%}" for n, b in enumerate(self.branches))
        rest = {**self.branches[-1].plan.shape, **(at or {})}
        return map_regions(self.shapes, self._dispatch, labels, (x, y), rest, resolution)

    def save(self, path: PathLike) -> None:
        """Write it as JSON for ``load_plan_tree``."""

        save_plan_tree(self, path)

    def __repr__(self) -> str:
        size = f"{len(self.branches)} branches within {format_bytes(self.budget)}"
        return f"<PlanTree {self.graph.name}: {size}>"

    def __str__(self) -> str:
        lines = [f"plan tree for {self.graph.name}, proved within {format_bytes(self.budget)}"]
        lines.append(f"  given {self.shapes}")
        for number, branch in enumerate(self.branches):
            lines.append(f"    {number}. {branch} at {shape_text(branch.plan.shape)}")
        return "\n".join([*lines, "  any other shape fails"])

    def __reduce__(self) -> tuple[object, ...]:
        return PlanTree, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def _dispatch(self) -> Callable[[Mapping[str, int]], int]:
        return compile_dispatch(self.shapes, [branch.condition for branch in self.branches])

    @cached_property
    def _unconstrained(self) -> Graph:
        """The graph with facts that exclude nothing, so that ``select`` reports a wrong shape."""
        symbols = (var(name, sort) for name, sort in self.graph.symbols.items())
        return replace(self.graph, facts=tuple(symbol == symbol for symbol in symbols))

    def _shape_of(self, inputs: Mapping[str, Any]) -> dict[str, int]:
        reader = Interpreter(self._unconstrained, inputs)
        return {name: reader.evaluate(var(name, s)) for name, s in self.shapes.symbols.items()}


def assemble(
    model: MemoryModel, budget: int, shapes: ShapeRange, cases: Iterable[tuple[Term, Plan]]
) -> PlanTree:
    """Return the tree of these conditions and plans. The caller must look at its proof."""
    branches: list[PlanBranch] = []
    remaining = shapes
    for condition, plan in cases:
        facts = remaining.assume(condition).facts
        branches.append(PlanBranch(condition, facts, plan, symbolic_peak(plan, shapes)))
        remaining = remaining.assume(~condition)
    return PlanTree(model, budget, shapes, tuple(branches), prove_tree(branches, shapes, budget))


def range_check(shapes: ShapeRange) -> Callable[[Mapping[str, int]], None]:
    """Return a quick function that raises what a tree does for a shape outside its range."""
    dispatch = compile_dispatch(shapes, [const(True)])

    def check(shape: Mapping[str, int]) -> None:
        if dispatch(shape) == OUTSIDE:
            raise outside_error(shapes, shape)

    return check


def outside_error(shapes: ShapeRange, shape: Mapping[str, int]) -> SpecializationFailure:
    """Return the failure for a shape outside a range, naming the fact that it breaks."""
    broken = const(False)
    if all(sort.min <= shape[name] <= sort.max for name, sort in shapes.symbols.items()):
        facts = (fact for fact in shapes.facts if not evaluate(fact, shape, overflow="exact"))
        broken = next(facts, broken)
    why = "its type" if broken is const(False) else abbreviate(broken, 200, default=Sort.INT64)
    return SpecializationFailure(
        f"the shape {shape_text(shape)} is outside the range that was planned: it breaks {why}. "
        "Pad or split the input, or plan a wider range"
    )


def save_plan_tree(tree: PlanTree, path: PathLike) -> None:
    branches = [
        {
            "condition": _text(branch.condition),
            "shape": dict(branch.plan.shape),
            "schedules": branch.plan.part_schedules,
            "tiling": branch.plan.tiling and branch.plan.tiling.encode(),
        }
        for branch in tree.branches
    ]
    obligations = [
        {"name": each.name, "given": list(map(_text, each.given)), "claim": _text(each.claim)}
        for each in tree.proof.obligations
    ]
    fields = {
        "graph": tree.graph.name,
        "fingerprint": tree.graph.fingerprint,
        "parts": tree.model.parts,
        "budget": tree.budget,
        "given": list(map(_text, tree.shapes.facts)),
        "branches": branches,
        "obligations": obligations,
    }
    write_json(path, _KIND, _VERSION, fields)


def load_plan_tree(path: PathLike, graph: Graph | MemoryModel) -> PlanTree:
    """Read a tree that was saved for ``graph``, and prove it again. Nothing is planned.

    The obligations are derived anew from the schedules; those in the file are only a record.
    Any fault, an obligation that is not proved included, raises ``FileError``.
    """
    source = graph.graph if isinstance(graph, MemoryModel) else graph
    require_graph(source)
    document = read_json(path)
    check_format(document, _KIND, _VERSION, path)
    try:
        tree = _decode(document, source, graph if isinstance(graph, TileableModel) else None)
    except FactfoldError as error:
        raise FileError(f"{path}: {error}") from error
    for obligation in tree.proof.obligations:
        if obligation.status != "proved":
            raise FileError(f"{path}: the tree fails its check, so plan it again: {obligation}")
    return tree


def _text(term: Term) -> str:
    return format_term(term, default=Sort.INT64)


def _decode(document: dict[str, Any], graph: Graph, model: MemoryModel | None) -> PlanTree:
    if not is_fingerprint_of(document.get("fingerprint"), graph):
        raise UsageError(
            f"this tree was made for another graph ({document.get('graph')!r}) or another "
            f"version of {graph.name!r}: plan again"
        )
    model = model or MemoryModel(graph, document.get("parts"))
    budget = parse_bytes(json_field(document, "budget", int))
    shapes = shape_range(model, json_field(document, "given", list))
    shapes.require_bounds()
    tiler = Tiler.of(model)
    cases = [_case(row, tiler, budget, shapes) for row in json_field(document, "branches", list)]
    return assemble(model, budget, shapes, cases)


def _case(row: object, tiler: Tiler, budget: int, shapes: ShapeRange) -> tuple[Term, Plan]:
    condition = all_of(ShapeRange.read(json_field(row, "condition", str), shapes.symbols))
    has_call = any(term.op is Op.CALL for term in postorder(condition))
    if has_call or not free_variables(condition).keys() <= shapes.symbols.keys():
        raise UsageError(f"the condition {_text(condition)} may use only {list(shapes.symbols)}")
    shape = json_field(row, "shape", dict)
    if shape.keys() != shapes.symbols.keys():
        raise UsageError(f"a branch's shape must give exactly {list(shapes.symbols)}")
    tiling, schedules = Tiling.decode(row), json_field(row, "schedules", list)
    saved = replace(check_plan(tiler.restore(tiling).model, schedules, shape=shape), tiling=tiling)
    return condition, plan_again(saved, tiler.model, budget, shape)
