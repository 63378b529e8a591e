"""The simplifier's questions to the prover, within one allowance of work and time."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

from factfold.ir import (
    DIVISIONS,
    Op,
    Sort,
    Term,
    add,
    apply,
    apply_to_columns,
    const,
    inline_lets,
    postorder,
    rebuild,
    var,
)
from factfold.solver import Facts, Limits, Proof

from ..rules.verification import same_value
from .arrangement import positive_divisor
from .effort import Effort
from .safety import can_overflow, in_range, narrowed, new_hazards
from .steps import Replacement
from .sums import REMAINDERS, Sums, shift, without

_NARROW_WINDOW, _WIDE_WINDOW = 24, 256

_POINTS_DRAWN, _STRIDE = 48, 4


class ProverBudget:
    """Asks the cheap tiers first, and Z3 for as many questions as the effort allows.

    If ``safe``, a result must also have a value wherever the input had one.
    """

    def __init__(
        self, root: Term, facts: Facts, effort: Effort, time_limit: float | None, safe: bool
    ) -> None:
        self.facts = facts
        self.safe = safe
        self.conditions = tuple(map(inline_lets, facts.terms))
        self.decider = Decider(root, facts)
        self._no_facts = Facts(wrapping=facts.wrapping)
        self._calls = effort.z3_calls
        self._work = effort.z3_work
        self.limits = Limits.start(time_limit)

    def expired(self) -> bool:
        return self.limits.stopped()

    def holds(self, claim: Term) -> bool:
        return bool(self._prove(self.facts, claim))

    def admits(self, old: Term, new: Term, *, may_narrow: bool = False) -> bool:
        """Tell whether ``new``, which equals ``old``, is also safe to compute in its place."""
        if self.facts.wrapping or not (self.safe or may_narrow):
            return True
        hazards = new_hazards(old, new) if self.safe else narrowed(old, new)
        if not hazards or not all(map(can_overflow, hazards)):
            return not hazards
        facts = self.facts.assume([in_range(n) for n in postorder(old) if can_overflow(n)])
        return all(self._prove(facts, in_range(node)) for node in hazards)

    def equal(self, old: Term, new: Term, conditions: Sequence[Term] = ()) -> Proof:
        """Try to prove that ``new`` can stand for ``old`` wherever ``conditions`` hold too."""
        facts = self.facts.assume(conditions) if conditions else self.facts
        return self._prove(facts, same_value(old, new))

    def identical(self, old: Term, new: Term, *, with_z3: bool) -> Proof:
        """Try to prove two terms equal everywhere, in a time independent of their depth."""
        claim = apply(Op.EQ, old, new)
        general = _generalized(claim, _NARROW_WINDOW)
        if general is not claim:
            if proof := self._no_facts.prove(general, work_limit=0):
                return proof
            general = _generalized(claim, _WIDE_WINDOW)
        return self._prove(self._no_facts, general, with_z3=with_z3)

    def _prove(self, facts: Facts, claim: Term, *, with_z3: bool = True) -> Proof:
        proof = facts.prove(claim, work_limit=0)
        if proof.status != "unknown" or not with_z3 or not self._calls or self.expired():
            return proof
        self._calls -= 1
        return facts.prove(claim, work_limit=self._work, time_limit=self.limits.time_limit)


def _generalized(claim: Term, window: int) -> Term:
    """Keep the ``window`` operators nearest the root, and put variables for what lies below."""
    kept = dict.fromkeys(islice(_breadth_first(claim), window))
    below = dict.fromkeys(arg for node in kept for arg in node.args if arg.args and arg not in kept)
    done = {node: var(f"subterm {place}", node.sort) for place, node in enumerate(below)}
    stack = [claim] if below else []
    while stack:
        if pending := [arg for arg in stack[-1].args if arg.args and arg not in done]:
            stack += pending
        else:
            node = stack.pop()
            done[node] = rebuild(node, [done.get(arg, arg) for arg in node.args])
    return done.get(claim, claim)


def _breadth_first(root: Term) -> Iterator[Term]:
    seen, queue = {root}, deque([root])
    while queue:
        yield (node := queue.popleft())
        fresh = [arg for arg in dict.fromkeys(node.args) if arg.args and arg not in seen]
        seen.update(fresh)
        queue += fresh


class Decider:
    """Decides subterms of ``root``. A failed proof is slow, so a few points are tried first."""

    def __init__(self, root: Term, facts: Facts) -> None:
        self._root = root
        self._facts = facts

    def decide(self, term: Term, sums: Sums | None = None) -> Replacement | None:
        """Return a proved change of ``term`` to a constant, an operand or a plain sum."""
        with suppress(OverflowError):
            for new in self._outcomes(term, sums):
                claim = apply(Op.EQ, term, new)
                if term.sort is Sort.BOOL:
                    claim = term if new.payload else ~term
                elif term.op in (Op.MIN, Op.MAX):
                    other = term.args[term.args[0] is new]
                    claim = new <= other if term.op is Op.MIN else new >= other
                if all(self._values(claim)) and (proof := self._facts.prove(claim, work_limit=0)):
                    return Replacement(term, new, proof=proof)
        return None

    def _outcomes(self, term: Term, sums: Sums | None) -> Iterator[Term]:
        if term.sort is Sort.BOOL:
            yield from (const(True), const(False))
        elif term.sort.is_int and term.op in (Op.MIN, Op.MAX):
            yield from term.args
        elif term.sort.is_int and (term.op in DIVISIONS or term.op in (Op.VAR, Op.CALL)):
            yield from (const(value, term.sort) for value in self._only_value(term))
            if sums and (divisor := positive_divisor(term)):
                yield from self._without_division(term, divisor, sums)
            elif term.op in REMAINDERS:
                yield term.args[0]

    def _without_division(self, term: Term, c: int, sums: Sums) -> Iterator[Term]:
        """Split the dividend into a multiple of ``c`` and a rest whose quotient may be known."""
        dividend = sums.read(term.args[0])
        whole = {part: k // c for part, k in without(dividend, None).items() if k % c == 0}
        if whole or term.op in REMAINDERS:
            for quotient in self._only_value(sums.write(add(dividend, whole, -c)) / c):
                total = shift(whole, quotient)
                yield sums.write(add(dividend, total, -c) if term.op in REMAINDERS else total)

    def _only_value(self, term: Term) -> Iterator[int]:
        """Yield the one value that an integer term seems to have, if there is one."""
        values = set(self._values(term)) or set(self._facts.bounds(term))
        if len(values) == 1 and (value := values.pop()) is not None:
            if term.sort.min <= value <= term.sort.max:
                yield value

    @cached_property
    def _columns(self) -> dict[Term, Sequence[Any]]:
        variables = [node for node in postorder(self._root) if node.op is Op.VAR]
        points = self._facts.samples(*variables, count=_POINTS_DRAWN)
        points = points[:: _STRIDE if len(points) > 4 * _STRIDE else 1]
        return {v: [point[v.payload] for point in points] for v in variables}

    def _values(self, term: Term) -> Sequence[Any]:
        """Return the values at the points, or none if the term has a call or may be undefined."""
        columns = self._columns
        count = len(next(iter(columns.values()), [None]))
        for node in () if term in columns else postorder(term):
            if node not in columns:
                columns[node] = [node.payload] * count if node.op is Op.CONST else []
                if node.args and node.op is not Op.CALL:
                    operands, undefined = [columns[arg] for arg in node.args], set[int]()
                    column = apply_to_columns(node, operands, "exact", undefined, careful=False)
                    columns[node] = [] if undefined else column
        return columns[term]
