"""The simplifier's e-graph, and simplifying with shared subterms counted once."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from factfold.ir import Term, free_variables, postorder, rebuild, substitute, var
from factfold.solver import Facts, Limits

from ..egraph.api import EGraph
from ..egraph.congruence import Equation
from ..egraph.costs import Costs
from ..egraph.eclasses import EClasses
from ..egraph.egglog_text import AnyRule
from ..rules.matching import Binding, Instance
from .prover_budget import ProverBudget
from .rewriter import is_undefined

_EXTRACTION_WORK = 200_000
_MOST_STATED_NODES = 64


class BudgetedEGraph(EGraph):
    """It has one simplification's rules, and asks about each guard once, within that budget."""

    _questions = 64

    def __init__(self, instances: tuple[Instance, ...], prover: ProverBudget) -> None:
        super().__init__()
        self._own_instances, self._prover = instances, prover

    def _instances(self) -> tuple[Instance, ...]:
        return self._own_instances

    def _answer(
        self, limits: Limits, rule: AnyRule, binding: Binding, classes: EClasses
    ) -> Sequence[Equation]:
        return super()._answer(limits, rule, binding, classes) or ()

    def _holds(self, guard: Term, classes: EClasses, limits: Limits) -> bool:
        return self._prover.holds(guard)


def simplified_regions(
    term: Term, facts: Facts, simplify: Callable[[Term, Facts], Term]
) -> Iterator[tuple[Term, Term]]:
    """Yield each shared subterm, and last the whole, with a simpler form that opens no other."""
    nodes = postorder(term)
    uses, taken = Counter(arg for node in nodes for arg in node.args), free_variables(term)
    regions: dict[Term, Term] = {}
    meanings: dict[Term, Term] = {}
    for node in nodes:
        region = regions[node] = rebuild(node, [regions[arg] for arg in node.args])
        if node.args and (uses[node] > 1 or node is term):
            inner = {name: meanings[name] for name in postorder(region) if name in meanings}
            stated = [name == meaning for name, meaning in inner.items() if _is_small(meaning)]
            yield node, substitute(simplify(region, facts.assume(stated)), inner)
            name = f"shared {len(meanings)}"
            while name in taken or name in free_variables(*facts.terms):
                name += "'"
            regions[node] = var(name, node.sort)
            meanings[regions[node]] = node


def _is_small(term: Term) -> bool:
    seen = [term]
    for node in seen:
        seen += node.args[: _MOST_STATED_NODES - len(seen)]
    return len(seen) < _MOST_STATED_NODES and not term.sort.is_float


def cheapest_with_sharing(
    graph: EGraph, term: Term, known: Sequence[Term], costs: Costs, prover: ProverBudget
) -> Term:
    """Return the extracted term or one ``known`` to equal ``term``, with no operation more."""

    def operations(each: Term) -> int:
        return sum(1 for node in postorder(each) if node.args)

    def is_allowed(new: Term) -> bool:
        overflows = set(filter(is_undefined, postorder(new))) - set(postorder(term))
        is_smaller = operations(new) <= operations(term) and not overflows
        return is_smaller and prover.admits(term, new, afresh=True)

    time_limit = prover.limits.time_limit
    extracted = graph.extract(
        term, sharing=True, costs=costs, work_limit=_EXTRACTION_WORK, time_limit=time_limit
    )
    allowed = [term, *filter(is_allowed, [*known, extracted])]
    return min(allowed, key=lambda each: (costs.with_sharing(each), costs(each)))
