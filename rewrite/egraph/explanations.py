"""What ``explain`` returns, for an e-graph and for the simplifier."""

from dataclasses import dataclass

from factfold.ir import Displayable, Path, Term, abbreviate, rebuild
from factfold.solver import Proof

from ..rules.rule import Rule
from .eclasses import EGraphSnapshot

_STEPS_SHOWN = 40


@dataclass(frozen=True, eq=False, repr=False)
class Step(Displayable):
    """One rewrite: the subterm ``old`` became ``new``, after which the whole was ``term``.

    ``stage`` is ``"normalize"``, ``"sympy"``, ``"shrink"`` or ``"egglog"``. ``reason`` is the name
    of ``rule``, which an e-graph may use from right to left, or says how the step is known.
    ``term`` is None if the input has more than 2,000 distinct nodes.
    """

    stage: str
    reason: str
    old: Term
    new: Term
    term: Term | None
    rule: Rule | None = None
    proof: Proof | None = None

    def __str__(self) -> str:
        return f"{self.stage}: {abbreviate(self.old)} => {abbreviate(self.new)}  [{self.reason}]"

    def __repr__(self) -> str:
        return f"Step({self})"


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Displayable):
    """How ``input`` became ``result`` under the facts ``given``, and why the search stopped.

    ``stop_reason`` is ``"minimal"`` (nothing can be cheaper), ``"saturated"``, ``"iteration
    limit"``, ``"node limit"``, ``"time limit"``, ``"effort"`` (no e-graph was asked for) or
    ``"unknown type"`` (the input holds a value such as ``float16(x)``, and is left alone).
    """

    input: Term
    given: tuple[Term, ...]
    result: Term
    steps: tuple[Step, ...]
    stop_reason: str
    input_cost: float
    result_cost: float
    egraph: EGraphSnapshot | None = None

    def __str__(self) -> str:
        lines = [f"  {step}" for step in self.steps[:_STEPS_SHOWN]]
        if len(self.steps) > _STEPS_SHOWN:
            lines.append(f"  ... and {len(self.steps) - _STEPS_SHOWN} more steps")
        ending = f"cost {self.input_cost:g} -> {self.result_cost:g}; stopped: {self.stop_reason}"
        return "\n".join([abbreviate(self.input), *lines, f"= {abbreviate(self.result)}", ending])

    __repr__ = __str__


def spine(term: Term, path: Path) -> list[Term]:
    """Return the subterms along ``path``, from ``term`` down."""
    nodes = [term]
    for place in path:
        nodes.append(nodes[-1].args[place])
    return nodes


def replace_at(term: Term, path: Path, new: Term) -> Term:
    """Return ``term`` with ``new`` at the end of ``path``, and nowhere else."""
    for parent, place in zip(spine(term, path)[-2::-1], reversed(path), strict=False):
        new = rebuild(parent, [*parent.args[:place], new, *parent.args[place + 1 :]])
    return new
