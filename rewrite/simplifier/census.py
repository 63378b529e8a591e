"""Which kinds of operator a term has, so that a stage runs only where it can gain."""

from factfold.ir import COMPARISONS, DIVISIONS, INDEX_SORTS, Op, Sort, Term, postorder, unseen

DIVISION, DIGIT, SYMBOLIC_DIVISION, CHOICE, SELECT, PRODUCT, CAST, OTHER = (
    1 << n for n in range(8)
)
"""Bits of a census. A ``DIGIT`` is any division but a quotient that rounds down. ``OTHER`` is
whatever else is not a linear sum of indices or a comparison."""

_TWICE = 8
_ONCE = (1 << _TWICE) - 1
_KINDS = dict.fromkeys(Op, OTHER) | dict.fromkeys(DIVISIONS, DIVISION | DIGIT)
_KINDS |= dict.fromkeys([Op.DIV, Op.FLOOR_DIV], DIVISION)
_KINDS |= dict.fromkeys([Op.CONST, Op.VAR, Op.ADD, Op.SUB, Op.MUL, *COMPARISONS], 0)
_KINDS |= {Op.MIN: CHOICE, Op.MAX: CHOICE, Op.SELECT: CHOICE | SELECT, Op.CAST: CAST}
_PLAIN_SORTS = (*INDEX_SORTS, Sort.BOOL)
_CONST, _MUL = Op.CONST, Op.MUL  # Enum look-ups are slow.
_LATTICE = frozenset({Op.AND, Op.OR, Op.MIN, Op.MAX})


def twice(kind: int) -> int:
    """Return the bit that says that a kind occurs more than once in the tree."""
    return kind << _TWICE


class Census:
    """Gives each term the bits of the kinds that occur in it, and remembers them."""

    def __init__(self) -> None:
        self._known: dict[Term, int] = {}

    def __call__(self, term: Term) -> int:
        known = self._known
        if term not in known:
            for node in unseen(term, known):
                args, bits = node.args, _KINDS[node.op]
                if node.sort not in _PLAIN_SORTS:
                    bits |= OTHER
                if len(args) == 2 and args[1].op is not _CONST:
                    if bits & DIVISION:
                        bits |= SYMBOLIC_DIVISION
                    elif node.op is _MUL and args[0].op is not _CONST:
                        bits |= PRODUCT
                for arg in args:
                    bits |= known[arg] | (bits & known[arg] & _ONCE) << _TWICE
                known[node] = bits
        return known[term]


def may_regroup(term: Term) -> bool:
    """Tell whether reassociating could bring together operands that a shipped rule would merge.

    Sums are left out, since normalization already collects them.
    """
    for node in postorder(term):
        if node.op in _LATTICE:
            members, pending = [], list(node.args)
            while pending:
                member = pending.pop()
                if member.op in _LATTICE:
                    pending += member.args
                else:
                    members.append(member)
            if len(members) > 2 and _have_something_in_common(members):
                return True
    return False


def _have_something_in_common(members: list[Term]) -> bool:
    parts = [part for member in members for part in {member, *member.args} if part.op is not _CONST]
    parts += [member.args[1] for member in members if member.op in DIVISIONS]
    return len(set(parts)) < len(parts) or sum(member.op is _CONST for member in members) > 2
