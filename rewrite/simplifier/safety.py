"""Which operations can fail when they run, and what keeps a rewrite from adding one."""

from factfold.ir import INDEX_SORTS, RING_OPS, Op, Sort, Term, postorder

_OVERFLOWING = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.FLOOR_DIV, Op.TRUNC_DIV})
_SHIFTS = (Op.SHL, Op.SHR)
_CONVERSIONS = (Op.CAST, Op.REINTERPRET)


def can_overflow(term: Term) -> bool:
    """Tell whether the top operator of ``term`` may give an int32 or int64 outside its range."""
    if term.op not in _OVERFLOWING or term.sort not in INDEX_SORTS:
        return False
    divisor = term.args[1]
    return term.op in RING_OPS or divisor.op is not Op.CONST or divisor.payload == -1


def is_partial(term: Term) -> bool:
    """Tell whether the top of ``term`` is undefined for some values of its last operand."""
    if term.op in _SHIFTS:
        amount = term.args[1]
        return amount.op is not Op.CONST or abs(amount.payload) >= term.sort.bits
    return term.op in _CONVERSIONS and term.args[0].sort.is_float and not term.sort.is_float


def can_fail(term: Term) -> bool:
    """Tell whether the top of ``term`` may lack a value: a name, a read, or an undefined result."""
    return term.op in (Op.VAR, Op.CALL, *_SHIFTS) or is_partial(term) or can_overflow(term)


def in_range(term: Term) -> Term:
    return (term >= term.sort.min) & (term <= term.sort.max)


def new_hazards(old: Term, new: Term) -> list[Term]:
    """Return the subterms of ``new`` that can fail and that ``old`` does not evaluate."""
    evaluated = set(postorder(old))
    return [node for node in postorder(new) if node not in evaluated and can_fail(node)]


def adds_undefined(old: Term, new: Term) -> bool:
    """Tell whether ``new`` may be undefined, by a shift or a cast, where ``old`` is not."""

    def partial_uses(term: Term) -> set[tuple[Op, Sort, Term]]:
        return {(n.op, n.sort, n.args[-1]) for n in postorder(term) if is_partial(n)}

    return bool(uses := partial_uses(new)) and not uses <= partial_uses(old)


def is_wide(term: Term) -> bool:
    """Tell whether ``term`` computes in a type that holds more than int32."""
    return any(node.sort.bits > 32 or node.sort.is_float for node in postorder(term))
