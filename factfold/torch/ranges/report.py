"""What a user learns about the plans for a range of shapes."""

from collections.abc import Mapping
from dataclasses import dataclass

from factfold.ir import Displayable, Term, all_of, evaluate, format_bytes
from factfold.solver import ShapeRange

from ...runtime import PlanTree
from .workspaces import MARGIN

_SAMPLES = 4000
WORKSPACE_NOTE = (
    "Kernel workspaces are measured at sample shapes, not proved. Where no formula matches the "
    f"measurements exactly, their bound has a margin of {MARGIN:.0%}."
)


@dataclass(frozen=True, eq=False, repr=False)
class RangePlan(Displayable):
    """The plans of a step over ``shapes``: one proved tree for each trace that PyTorch needs.

    ``uncovered`` is None if the trees cover the whole range. Otherwise it is the condition of the
    shapes left over, which are planned when they first come, and ``reason`` says why.
    """

    shapes: ShapeRange
    budget: int
    trees: tuple[PlanTree, ...]
    uncovered: Term | None = None
    reason: str = ""

    def tree_for(self, shape: Mapping[str, int]) -> PlanTree | None:
        """Return the tree that covers a shape, given by the names of its ``Dim``s."""
        covers = (t for t in self.trees if evaluate(all_of(t.shapes.facts), shape))
        return next(covers, None)

    @property
    def gap(self) -> str:
        """What is not covered and why, in words; empty if everything is."""
        if self.uncovered is None:
            return ""
        drawn = self.shapes.sample(_SAMPLES)
        share = self.shapes.values([self.uncovered], drawn)[0].sum() / max(len(drawn), 1)
        example = self.shapes.find(self.uncovered).shape
        return f"not covered: about {share:.1%} of the range, such as {example}, as {self.reason}"

    def __repr__(self) -> str:
        branches = sum(len(tree.branches) for tree in self.trees)
        extent = "the whole range" if self.uncovered is None else "part of the range"
        return f"<RangePlan: {branches} plans within {format_bytes(self.budget)} over {extent}>"

    def __str__(self) -> str:
        return "\n".join(filter(None, [*map(str, self.trees), self.gap, WORKSPACE_NOTE]))
