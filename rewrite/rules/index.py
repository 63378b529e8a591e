"""Finding the few rules that may match a term, among thousands."""

from collections.abc import Hashable, Iterable

from factfold.ir import Op, Term

from .matching import FAMILIES, Instance, commutes, is_constant_variable

_CONST, _VAR, _ADD, _SUB = Op.CONST, Op.VAR, Op.ADD, Op.SUB  # Enum look-ups are slow.
_MOST_SHAPES = 1 << 14
_COMMON_CONSTANTS = (0, 1)


class RuleIndex:
    """Rules by their top operator, then by the shape of a term's top three levels."""

    def __init__(self, instances: Iterable[Instance]) -> None:
        self._by_operator: dict[Op, list[Instance]] = {}
        self._by_shape: dict[Hashable, list[Instance]] = {}
        for instance in instances:
            self.add(instance)

    def add(self, instance: Instance) -> None:
        family = FAMILIES[instance.pattern.op]
        for op in (_ADD, _SUB) if family is _ADD else (family,):
            self._by_operator.setdefault(op, []).append(instance)
        self._by_shape.clear()

    def candidates(self, term: Term) -> list[Instance]:
        """Return, in their order, some rules that include all that match ``term``."""
        args = term.args
        shape: list[object] = [term.op, term.sort, args and args[0] is args[-1]]
        for arg in args:
            if arg.op is _CONST and arg.payload in _COMMON_CONSTANTS:
                shape.append(arg.payload)
            else:
                shape.append(arg.op)
                for inner in arg.args:
                    shape.append(inner.op)
            shape.append(None)
        found = self._by_shape.get(key := tuple(shape))
        if found is None:
            if len(self._by_shape) > _MOST_SHAPES:
                self._by_shape.clear()
            entries = self._by_operator.get(FAMILIES[term.op], ())
            found = self._by_shape[key] = [e for e in entries if _may_match(e.pattern, term)]
        return found


def _may_match(pattern: Term, term: Term) -> bool:
    """Judge by nothing but what the shape of ``term`` records."""
    if pattern.sort is not term.sort:
        return False
    if pattern.op is term.op and pattern.args[1:] and pattern.args[0] is pattern.args[-1]:
        if not pattern.args[0].args and term.args and term.args[0] is not term.args[-1]:
            return False
    return _fits(pattern, term, 2) and _repeats_fit(pattern, term)


def _repeats_fit(pattern: Term, term: Term) -> bool:
    """A variable that is an operand, and also inside the other one, is the same operator twice."""
    if len(pattern.args) != 2 or pattern.op is not term.op:
        return True
    for place, name in enumerate(pattern.args):
        other = pattern.args[1 - place]
        if name.op is _VAR and any(inner is name for inner in other.args):
            orders = (term.args, term.args[::-1]) if commutes(pattern) else (term.args,)
            return any(
                args[place].op in (inner.op for inner in args[1 - place].args) for args in orders
            )
    return True


def _fits(pattern: Term, term: Term, depth: int) -> bool:
    if pattern.op is _VAR:
        return term.op is _CONST or not is_constant_variable(pattern)
    if pattern.op is _CONST:
        if term.op is not _CONST or not depth:
            return term.op is _CONST
        is_common = pattern.payload in _COMMON_CONSTANTS or term.payload in _COMMON_CONSTANTS
        return not is_common or pattern.payload == term.payload
    if pattern.op is _ADD and term.op is _SUB:
        is_offset = any(arg.op is _CONST or arg.op is _VAR for arg in pattern.args)
        return is_offset and (not depth or term.args[1].op is _CONST)
    if FAMILIES[pattern.op] is not FAMILIES[term.op]:
        return False
    if not depth:
        return True
    if len(pattern.args) != len(term.args):
        return False
    either_way = commutes(pattern) or pattern.op is not term.op
    return any(
        all(_fits(part, arg, depth - 1) for part, arg in zip(pattern.args, order, strict=True))
        for order in ((term.args, term.args[::-1]) if either_way else (term.args,))
    )
