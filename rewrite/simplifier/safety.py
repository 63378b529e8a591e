"""Which operations can fail when they run, and what keeps a rewrite from adding one."""

from factfold.ir import INDEX_SORTS, RING_OPS, Op, Sort, Term, postorder

_OVERFLOWING = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.FLOOR_DIV, Op.TRUNC_DIV})


def can_overflow(term: Term) -> bool:
    """Tell whether the top operator of ``term`` may give an int32 or int64 outside its range."""
    if term.op not in _OVERFLOWING or term.sort not in INDEX_SORTS:
        return False
    divisor = term.args[1]
    return term.op in RING_OPS or divisor.op is not Op.CONST or divisor.payload == -1


def can_fail(term: Term) -> bool:
    """Tell whether the top of ``term`` may lack a value: a name, a read, or an undefined result."""
    op = term.op
    if op is Op.CAST or op is Op.REINTERPRET:
        return term.args[0].sort.is_float and not term.sort.is_float
    return op in (Op.VAR, Op.CALL, Op.SHL, Op.SHR) or can_overflow(term)


def in_range(term: Term) -> Term:
    return (term >= term.sort.min) & (term <= term.sort.max)


def new_hazards(old: Term, new: Term) -> list[Term]:
    """Return the subterms of ``new`` that can fail and that ``old`` does not evaluate."""
    evaluated = set(postorder(old))
    return [node for node in postorder(new) if node not in evaluated and can_fail(node)]


def narrowed(old: Term, new: Term) -> list[Term]:
    """Return the int32 arithmetic that ``new`` does where ``old`` computed in a wider type."""
    if all(node.sort.bits <= 32 and not node.sort.is_float for node in postorder(old)):
        return []
    return [n for n in new_hazards(old, new) if n.sort is Sort.INT32 and can_overflow(n)]
