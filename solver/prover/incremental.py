"""Many quick questions about terms that share most of their subterms."""

from factfold.ir import (
    RING_OPS,
    Op,
    SortError,
    Term,
    add,
    is_mistyped,
    lower_intrinsics,
    postorder,
    scale,
    unseen,
)

from .elimination import shows
from .facts import Facts, scope_in
from .floats import as_integer
from .forms import UNIT, Form, is_constant, shift, violated
from .normal_form import SLACK
from .readback import Readback, Writer
from .results import Proof, Tier
from .scope import REASONS

_MAX_NEW_ATOMS = 160  # Each case that the bounds tier opens copies the atoms.
_MAX_FORMS = 4_000
_EQ, _NOT = Op.EQ, Op.NOT


class IncrementalProver:
    """The normal form and the bounds tier alone, which read each subterm once.

    It proves or gives up, and what it proves may depend on the earlier questions. Terms hold no
    ``let``, and their names have the types that they have in the facts.
    """

    def __init__(self, facts: Facts) -> None:
        self._scope = scope_in(facts)
        self._normalizer = self._scope.normalizer()
        known = self._scope.known
        self._most_atoms = len(known.atoms) + _MAX_NEW_ATOMS
        self.solved = {known.leaves[atom] for atom in known.solved if atom in known.leaves}
        """The variables and calls that the facts fix, or express by others."""

    def prove(self, claim: Term, *, patient: bool = True) -> Proof | None:
        """Return a proof, if one is found at once."""
        if is_mistyped(lowered := lower_intrinsics(claim)):
            return None
        self._make_room()
        goals = self._goals(lowered)
        if not all(self._shows(goal, patient) for goal in goals):
            return None
        return self.proof(claim, "bounds" if any(goals) else "normal form")

    def order(self, left: Term, right: Term, margin: int) -> tuple[bool, Tier] | None:
        """Show ``left <= right`` (True) or ``left >= right + margin`` (False), or give up."""
        self._make_room()
        below = add(self._form(right), self._form(left), -1)
        low, high = self._normalizer.known.stated_span(below)
        if low >= 0 or high <= -margin:
            return low >= 0, "normal form"
        if self._shows(below, False):
            return True, "bounds"
        return (False, "bounds") if self._shows(shift(scale(below, -1), -margin), False) else None

    def proof(self, claim: Term, tier: Tier) -> Proof:
        """Return the record of a claim that has been shown."""
        return Proof(claim, self._scope.terms, "proved", tier, REASONS[tier])

    def value(self, term: Term) -> int | None:
        """Return the term's value, if its normal form is a constant."""
        self._make_room()
        form = self._form(lower_intrinsics(term))
        return form.get(UNIT, 0) if is_constant(form) else None

    def is_linear_in(self, term: Term, other: Term) -> bool:
        """Tell whether the normal form of ``term`` has no atom that that of ``other`` lacks."""
        self._make_room()
        return self._form(term).keys() <= self._form(other).keys() | {UNIT}

    def rewritten(self, term: Term, writer: Writer) -> Term | None:
        """Return a term that is written from the normal form of ``term``. It is not yet proved."""
        self._make_room()
        sources = [n for n in postorder(term) if n.sort is term.sort and n.op not in RING_OPS]
        try:
            form = self._form(term)
            return Readback(self._normalizer.known, self._form, sources, writer).term(form)
        except (OverflowError, SortError):
            return None

    def without_floats(self, node: Term) -> Term:
        """Return a cast or a comparison of floats in integers, if that is exact, or else it."""
        if self._scope.wrapping:
            return node
        return as_integer(node, lambda condition: self.prove(condition) is not None)

    def _goals(self, claim: Term) -> list[Form]:
        """Return forms that are all non-negative only where the claim holds."""
        test = claim.args[0] if claim.op is _NOT else claim
        if test.op in SLACK and test.op is not _EQ and not test.args[0].sort.is_float:
            sign, offset = SLACK[test.op]
            left, right = test.args[::sign]
            slack = shift(add(self._form(right), self._form(left), -1), offset)
            slack = slack if test is claim else violated(slack)
            return [{} if self._normalizer.known.stated_span(slack)[0] >= 0 else slack]
        if claim.op is _EQ and not claim.args[0].sort.is_float:
            gap = add(self._form(claim.args[0]), self._form(claim.args[1]), -1)
            return [gap, scale(gap, -1)] if gap else []
        return [shift(self._form(claim), -1)]

    def _shows(self, goal: Form, patient: bool) -> bool:
        known = self._normalizer.known
        leaves, bounds = known.leaves, known.bounds
        for atom, k in goal.items():
            if atom and (atom not in leaves or (atom if k > 0 else -atom) in bounds):
                return shows(known, goal, patient=patient)
        return known.span(goal)[0] >= 0  # Nothing bounds these names but their intervals.

    def _make_room(self) -> None:
        normalizer = self._normalizer
        if len(normalizer.known.atoms) > self._most_atoms or len(normalizer.forms) > _MAX_FORMS:
            self._normalizer = self._scope.normalizer()

    def _form(self, term: Term) -> Form:
        forms = self._normalizer.forms
        if term not in forms:
            self._normalizer.read(unseen(term, forms))
        return forms[term]
