"""What must be true of a plan tree, and the check that it is."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from factfold.ir import Displayable, Term, all_of, any_of
from factfold.solver import ShapeRange, to_smtlib

from .branches import PlanBranch
from .errors import shape_text


@dataclass(frozen=True, eq=False)
class Obligation:
    """A claim about every shape that meets the facts in ``given``, and how its proof went."""

    name: str
    claim: Term = field(repr=False)
    given: tuple[Term, ...] = field(repr=False)
    status: Literal["proved", "refuted", "unknown"]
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
        return all(each.status == "proved" for each in self.obligations)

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
    obligations.append(Obligation(name, covered, shapes.facts, gap.verdict, gap.tier, gap.shape))
    return TreeProof(tuple(obligations))
