"""A user's Boolean terms as clauses and weighted sums of a model."""

from collections.abc import Callable

from factfold.ir import COMPARISONS, Op, Sort, Term, UsageError, abbreviate, fold, inline_lets

from .search.booleans import FALSE, TRUE, Model

Linear = dict[int, int]
"""A weighted sum of literals, with its constant under TRUE. A Boolean is one literal, weight 1."""


def encode_term(model: Model, term: Term, variable: Callable[[Term], int]) -> int:
    """Return a literal that is true exactly where a Boolean term is."""
    if term.sort is not Sort.BOOL:
        raise UsageError(f"a constraint must be a boolean, but {abbreviate(term)} is {term.sort}")
    return _literal(fold(inline_lets(term), _Encoder(model, variable).visit))


def _literal(boolean: Linear) -> int:
    (literal,) = boolean
    return literal


def _plus(a: Linear, b: Linear, sign: int = 1) -> Linear:
    return a | {literal: a.get(literal, 0) + sign * weight for literal, weight in b.items()}


class _Encoder:
    def __init__(self, model: Model, variable: Callable[[Term], int]) -> None:
        self._model, self._variable = model, variable

    def visit(self, term: Term, args: list[Linear]) -> Linear:
        if term.sort.is_float or term.sort.wraps:
            raise _unsupported(term, f"has the type {term.sort}")
        if term.op is Op.VAR:
            return {self._variable(term): 1}
        if term.op is Op.SELECT:
            chosen = self._select(_literal(args[0]), args[1], args[2])
            return (
                {-self._is_positive(_plus({TRUE: 1}, chosen, -1)): 1}
                if term.sort is Sort.BOOL
                else chosen
            )
        if term.sort is Sort.BOOL:
            return {self._boolean(term, args): 1}
        return self._integer(term, args)

    def _boolean(self, term: Term, args: list[Linear]) -> int:
        op, model = term.op, self._model
        if op is Op.CONST:
            return TRUE if term.payload else FALSE
        if op is Op.NOT:
            return -_literal(args[0])
        if op is Op.AND or op is Op.OR:
            return (model.both if op is Op.AND else model.either)(*map(_literal, args))
        if op not in COMPARISONS:
            raise _unsupported(term, f"uses {op.value}")
        a, b = args
        if op is Op.GT or op is Op.LE:
            return self._is_positive(_plus(a, b, -1)) * (1 if op is Op.GT else -1)
        less = self._is_positive(_plus(b, a, -1))
        if op is Op.LT or op is Op.GE:
            return less if op is Op.LT else -less
        differ = model.either(less, self._is_positive(_plus(a, b, -1)))
        return differ if op is Op.NE else -differ

    def _integer(self, term: Term, args: list[Linear]) -> Linear:
        op = term.op
        if op is Op.CONST:
            return {TRUE: term.payload}
        if op is Op.CAST and term.args[0].sort.bits <= term.sort.bits:
            return args[0]
        if op is Op.ADD or op is Op.SUB:
            return _plus(args[0], args[1], 1 if op is Op.ADD else -1)
        if op is Op.MUL:
            return self._times(*args)
        if op is Op.MIN or op is Op.MAX:
            greater = self._is_positive(_plus(args[0], args[1], -1))
            return self._select(greater if op is Op.MAX else -greater, *args)
        raise _unsupported(term, f"uses {op.value}")

    def _times(self, a: Linear, b: Linear) -> Linear:
        product: Linear = {}
        for x, weight in a.items():
            for y, factor in b.items():
                literal = self._model.both(x, y) if weight and factor else FALSE
                product[literal] = product.get(literal, 0) + weight * factor
        return product

    def _select(self, condition: int, a: Linear, b: Linear) -> Linear:
        return _plus(self._times({condition: 1}, a), self._times({-condition: 1}, b))

    def _is_positive(self, total: Linear) -> int:
        positive = self._model.new()
        self._model.require_at_most(total.items(), 0, -positive)
        self._model.require_at_most(((x, -weight) for x, weight in total.items()), -1, positive)
        return positive


def _unsupported(term: Term, why: str) -> UsageError:
    return UsageError(
        f"cannot encode {abbreviate(term)}, which {why}: a constraint may use logic, comparisons, "
        "select, +, -, *, min and max, on booleans, int32 and int64"
    )
