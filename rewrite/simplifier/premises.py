"""What the simplifier works out once for a set of facts, and keeps from call to call."""

from collections.abc import Hashable, Sequence
from functools import cached_property

from factfold.ir import INDEX_SORTS, Op, Term, conjuncts, postorder
from factfold.solver import Facts, notes_on

_FEW_CONDITIONS = 12
_MAX_RESULTS = 512


class Premises:
    """Nothing here depends on the order of the calls, so neither does any result."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self.results: dict[Hashable, Term] = {}
        self._terms = terms

    @cached_property
    def conditions(self) -> tuple[Term, ...]:
        return conjuncts(self._terms)

    @cached_property
    def _subterms(self) -> frozenset[Term]:
        return frozenset(postorder(*self.conditions))

    def remember(self, question: Hashable, result: Term) -> None:
        if len(self.results) >= _MAX_RESULTS:
            self.results = {}
        self.results[question] = result

    @cached_property
    def equations(self) -> list[Term]:
        """The facts that equate indices, as terms that are zero."""
        equal = (fact.args for fact in self.conditions if fact.op is Op.EQ)
        return [left - right for left, right in equal if left.sort in INDEX_SORTS]

    @cached_property
    def has_equality(self) -> bool:
        """Whether a fact equates two terms, neither of which is a constant."""
        return any(all(arg.op is not Op.CONST for arg in gap.args) for gap in self.equations)

    def mentions(self, term: Term) -> bool:
        """Tell whether some fact has a variable of the term."""
        return any(node.op is Op.VAR and node in self._subterms for node in postorder(term))

    def about(self, terms: Sequence[Term]) -> Sequence[Term]:
        """Return the conditions that share a name with the terms, or with another of them."""
        if len(self.conditions) <= _FEW_CONDITIONS:
            return self.conditions
        found: dict[Term, None] = {}
        names = _names(*terms)
        seen = set(names)
        for name in names:
            for condition in self._by_name.get(name, ()):
                if condition not in found:
                    found[condition] = None
                    names += (fresh := [each for each in _names(condition) if each not in seen])
                    seen.update(fresh)
        return list(found)

    @cached_property
    def _by_name(self) -> dict[str, list[Term]]:
        found: dict[str, list[Term]] = {}
        for condition in self.conditions:
            for name in _names(condition):
                found.setdefault(name, []).append(condition)
        return found


def _names(*terms: Term) -> list[str]:
    return [node.payload for node in postorder(*terms) if node.op in (Op.VAR, Op.CALL)]


def premises_of(facts: Facts) -> Premises:
    notes = notes_on(facts)
    if Premises not in notes:
        notes[Premises] = Premises(facts.terms)
    found: Premises = notes[Premises]
    return found
