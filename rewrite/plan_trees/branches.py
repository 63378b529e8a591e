"""One branch of a plan tree."""

from dataclasses import dataclass
from functools import cached_property

from factfold.ir import Graph, Sort, Term, abbreviate, const
from factfold.solver import MemoryModel, Plan, SymbolicPeak

from ..passes.simplification import simplify_graph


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
        return f"{when}: {work}"
