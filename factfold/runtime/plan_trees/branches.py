"""A plan tree's branches, the choice among them, and the proof that they fit and cover a range."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from factfold.ir import (
    Displayable,
    Graph,
    NotFoundError,
    Sort,
    Term,
    abbreviate,
    all_of,
    any_of,
    compile_terms,
    const,
)
from factfold.rewrite import simplify_graph
from factfold.solver import MemoryModel, Plan, ShapeRange, Status, SymbolicPeak, Verdict, to_smtlib

OUTSIDE = -1


@dataclass(frozen=True, eq=False, repr=False)
class PlanBranch:
    """The schedule for the shapes at which ``condition`` is the first of its tree to hold.

    ``facts`` are all that is known there. ``plan`` shows the schedule at the shape that it was
    made for, and ``peak`` gives its peak at any shape of the tree's range.
    """

    condition: Term
    facts: tuple[Term, ...]
    plan: Plan
    peak: SymbolicPeak

    @cached_property
    def graph(self) -> Graph:
        """The graph with its shapes, indices and Funcs simplified under ``facts``.

        It carries those facts, so that alias analysis of it uses them too.
        """
        return simplify_graph(self.plan.graph, self.facts).graph

    @cached_property
    def model(self) -> MemoryModel:
        """The memory model of ``graph``."""
        return MemoryModel(self.graph, self.plan.model.parts)

    def __repr__(self) -> str:
        test = abbreviate(self.condition, 160, default=Sort.INT64)
        when = "otherwise" if self.condition is const(True) else f"if {test}"
        work = (
            f"{self.plan.overhead:.2%} extra compute" if self.plan.overhead else "no extra compute"
        )
        counts = [str(region.count) for region in self.plan.tiled_regions]
        return f"{when}: {work}" + (f", tiles: {', '.join(counts[:4])}" if counts else "")


@dataclass(frozen=True, eq=False)
class Obligation(Verdict):
    """A claim about every shape that meets the facts in ``given``, and how its proof went."""

    name: str
    claim: Term = field(repr=False)
    given: tuple[Term, ...] = field(repr=False)
    status: Status
    tier: str
    counterexample: dict[str, int] | None = None

    def __str__(self) -> str:
        where = "" if self.counterexample is None else f" at {shape_text(self.counterexample)}"
        return f"{self.name}: {self.status}{where} ({self.tier})"


@dataclass(frozen=True, eq=False)
class TreeProof(Displayable):
    """The obligations of a tree: each branch fits, and the branches cover the range."""

    obligations: tuple[Obligation, ...]

    def __bool__(self) -> bool:
        return all(self.obligations)

    def __str__(self) -> str:
        return "\n".join(map(str, self.obligations))

    def __repr__(self) -> str:
        proved = sum(each.status == "proved" for each in self.obligations)
        return f"<TreeProof: {proved} of {len(self.obligations)} obligations proved>"

    def to_smtlib(self) -> str:
        """Return a script with one ``check-sat`` an obligation; it holds if that is ``unsat``."""
        scripts = (f"; {o.name}\n{to_smtlib(o.claim, o.given)}\n" for o in self.obligations)
        return "(reset)\n".join(scripts)


def prove_tree(branches: Sequence[PlanBranch], shapes: ShapeRange, budget: int) -> TreeProof:
    """Prove that each branch is within ``budget`` wherever it is taken, and that one always is."""
    obligations = []
    for number, branch in enumerate(branches):
        proof = branch.peak.prove_within(budget, *branch.facts)
        claim = all_of(branch.peak.limits(budget))
        outcome = proof.status, proof.tier, proof.counterexample
        obligations.append(Obligation(f"branch {number} fits", claim, branch.facts, *outcome))
    covered = any_of(branch.condition for branch in branches)
    gap = shapes.find(~covered)
    name = "the branches cover the range"
    obligations.append(Obligation(name, covered, shapes.facts, gap.status, gap.tier, gap.shape))
    return TreeProof(tuple(obligations))


def compile_dispatch(
    shapes: ShapeRange, conditions: Sequence[Term]
) -> Callable[[Mapping[str, int]], int]:
    """Return the function from a shape to the number of its first true condition, or OUTSIDE."""
    sorts, is_inside = list(shapes.symbols.items()), compile_terms([all_of(shapes.facts)])
    tests = [compile_terms([condition]) for condition in conditions]

    def select(shape: Mapping[str, int]) -> int:
        values = {}
        for name, sort in sorts:
            values[name] = value = operator.index(shape[name])
            if not sort.min <= value <= sort.max:
                return OUTSIDE
        if is_inside(values)[0]:
            for number, test in enumerate(tests):
                if test(values)[0]:
                    return number
        return OUTSIDE

    return select


class RangeError(NotFoundError):
    """No tree was found that covers the range. ``shape`` is one that was left without a plan.

    ``proved`` says that no plan at all fits there.
    """

    def __init__(self, message: str, shape: Mapping[str, int] | None, proved: bool = False) -> None:
        super().__init__(message, shape, proved)
        self.shape, self.proved = shape, proved

    def __str__(self) -> str:
        return str(self.args[0])


def shape_text(shape: Mapping[str, object]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in shape.items()) or "(no symbols)"
