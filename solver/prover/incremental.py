"""Many quick questions about terms that share most of their subterms."""

from factfold.ir import Op, Term, add, is_mistyped, scale, unseen

from .elimination import shows
from .facts import Facts, scope_in
from .floats import as_integer
from .forms import UNIT, Form, is_constant, shift
from .results import Proof

_MAX_NEW_ATOMS = 160  # Each case that the bounds tier opens copies the atoms.
_MAX_FORMS = 4_000
_EQ = Op.EQ


class IncrementalProver:
    """The normal form and the bounds tier alone, which read each subterm once.

    It proves or gives up, and what it proves may depend on the earlier questions. Terms hold no
    ``let``, and their names have the types that they have in the facts.
    """

    def __init__(self, facts: Facts) -> None:
        self._scope = scope_in(facts)
        self._normalizer = self._scope.normalizer()
        self._most_atoms = len(self._scope.known.atoms) + _MAX_NEW_ATOMS

    def prove(self, claim: Term, *, patient: bool = True) -> Proof | None:
        """Return a proof, if one is found at once."""
        if is_mistyped(claim):
            return None
        self._make_room()
        known, given = self._normalizer.known, self._scope.terms
        if claim.op is _EQ and not claim.args[0].sort.is_float:
            gap = add(self._form(claim.args[0]), self._form(claim.args[1]), -1)
            goals = [gap, scale(gap, -1)] if gap else []
        else:
            goals = [goal] if (goal := shift(self._form(claim), -1)) else []
        if not goals:
            return Proof(claim, given, "proved", "normal form", "its normal form is true")
        if all(shows(known, goal, patient=patient) for goal in goals):
            return Proof(claim, given, "proved", "bounds", "it follows from symbolic bounds")
        return None

    def value(self, term: Term) -> int | None:
        """Return the term's value, if its normal form is a constant."""
        self._make_room()
        form = self._form(term)
        return form.get(UNIT, 0) if is_constant(form) else None

    def without_floats(self, node: Term) -> Term:
        """Return a cast or a comparison of floats in integers, if that is exact, or else it."""
        if self._scope.wrapping:
            return node
        return as_integer(node, lambda condition: self.prove(condition) is not None)

    def _make_room(self) -> None:
        normalizer = self._normalizer
        if len(normalizer.known.atoms) > self._most_atoms or len(normalizer.forms) > _MAX_FORMS:
            self._normalizer = self._scope.normalizer()

    def _form(self, term: Term) -> Form:
        forms = self._normalizer.forms
        if term not in forms:
            self._normalizer.read(unseen(term, forms))
        return forms[term]
