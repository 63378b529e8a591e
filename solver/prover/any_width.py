"""Claims about a type that wraps, restated so that the width does not appear in them.

Each term becomes an unbounded integer that is congruent to it, and ``value``, an unknown function,
gives the number that such an integer wraps to. Sums and products need no wrapping, comparisons go
through ``value``, a remainder is what its quotient leaves, and every other operator is unknown too.
Each width and signedness is one model of the result, so a proof of it covers them all. A
counterexample to it means nothing.
"""

from factfold.ir import (
    COMPARISONS,
    RING_OPS,
    Op,
    Sort,
    Term,
    apply,
    call,
    conjuncts,
    const,
    postorder,
    rebuild,
    select,
    substitute,
    var,
)

from .results import Query

_MAX_NODES = 200
_MAX_CHOICES = 10  # Z3 multiplies out their cases.
_CHOICES = {Op.MIN: Op.LT, Op.MAX: Op.GT}
_QUOTIENT_OF = {Op.MOD: Op.DIV, Op.FLOOR_MOD: Op.FLOOR_DIV, Op.TRUNC_MOD: Op.TRUNC_DIV}
_EXACT = Sort.INT64  # Encoded without its range.


def without_width(query: Query) -> Query | None:
    """Return a query that implies this one, unless that is large or has no integer.

    The type of the last integer in the claim loses its width. Other types become opaque.
    """
    nodes = query.nodes
    own = next((n.sort for n in reversed(query.claim_nodes) if n.sort.is_int), None)
    choices = sum(node.op in _CHOICES or node.op is Op.SELECT for node in nodes)
    if own is None or len(nodes) > _MAX_NODES or choices > _MAX_CHOICES:
        return None
    claim, facts = query.claim, conjuncts(query.facts)
    for fact in facts:
        if solution := _solution(fact):
            claim = substitute(claim, solution)
    lifted: dict[Term, Term] = {}
    axioms = [_value(const(0, _EXACT)) == 0]
    for node in postorder(*facts, claim):
        if node.sort is own or node.sort is Sort.BOOL:
            is_cast = node.op is Op.CAST or node.op is Op.REINTERPRET
            if is_cast or not all(arg in lifted for arg in node.args):
                lifted[node] = _lift(var(f"subterm {len(lifted)}", node.sort), [], axioms)
            else:
                lifted[node] = _lift(node, [lifted[arg] for arg in node.args], axioms)
    return Query(lifted[claim], (*axioms, *(lifted[fact] for fact in facts)), False, False)


def _value(term: Term) -> Term:
    return call("value", term, sort=_EXACT)


def _lift(node: Term, args: list[Term], axioms: list[Term]) -> Term:
    op, sort = node.op, node.sort
    if op is Op.CONST and sort.is_int:
        is_high = node.payload >> (sort.bits - 1) > 0
        return const(node.payload - (is_high << sort.bits), _EXACT)
    if op in RING_OPS or op is Op.SELECT:
        return apply(op, *args)
    if op is Op.BIT_NOT:
        return -1 - args[0]
    if op in _CHOICES:
        return select(apply(_CHOICES[op], *map(_value, args)), *args)
    if op in COMPARISONS and args[0].sort.is_int:
        left, right = args
        if op is Op.EQ or op is Op.NE:
            same = _value(left) == _value(right)
            axioms += [same == (_value(gap) == 0) for gap in (left - right, right - left)]
        return apply(op, _value(left), _value(right))
    if op in _QUOTIENT_OF:
        quotient = _lift(apply(_QUOTIENT_OF[op], *node.args), args, axioms)
        return select(_value(args[1]) == 0, 0, args[0] - quotient * args[1])
    if sort is Sort.BOOL and op is not Op.CALL:
        return rebuild(node, args)
    own = _EXACT if sort.is_int else sort
    operands = (_value(arg) if arg.sort.is_int else arg for arg in args)
    name = f"{op.name} {node.payload}"
    unknown = var(node.payload, own) if op is Op.VAR else call(name, *operands, sort=own)
    if sort.is_int:
        axioms.append(_value(unknown) == unknown)
    if op in _QUOTIENT_OF.values():
        axioms.append((_value(args[1]) != 0) | (unknown == 0))
        return args[0] if args[1] is const(1, _EXACT) else unknown
    return unknown


def _solution(fact: Term) -> dict[Term, Term]:
    """For an equation with a variable as a summand, an equal term in which that cancels."""
    if fact.op is not Op.EQ or not fact.args[0].sort.is_int:
        return {}
    gap = fact.args[0] - fact.args[1]
    pending = [(gap, 1)]
    for _ in range(_MAX_NODES):
        if not pending:
            break
        term, sign = pending.pop()
        if term.op is Op.VAR:
            return {term: term - gap if sign > 0 else term + gap}
        if term.op is Op.ADD or term.op is Op.SUB:
            pending += [(term.args[1], sign if term.op is Op.ADD else -sign), (term.args[0], sign)]
    return {}
