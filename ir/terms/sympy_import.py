"""SymPy to terms. PyTorch's shape classes are known by name, so torch is never imported."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import sympy
from sympy.core.function import AppliedUndef

from ..errors import FactfoldError, SortError, UsageError
from .library import UNARY_MATH
from .names import IS_DENSE, IS_PRIME, POWER, ROUND_DECIMAL, call_key
from .ops import Op
from .sorts import Sort, integer_sort
from .sympy_export import INTEGER_OPERATORS
from .term import Term, all_of, any_of, apply, call, cast, const, power, select, var


def combine(op: Op, a: Term | int, b: Term | int) -> Term:
    """Apply a binary operator; two plain integers are int64, as SymPy's are."""
    return apply(op, a if isinstance(a, Term) or isinstance(b, Term) else const(a, Sort.INT64), b)


def _times(a: Term | int, b: Term | int) -> Term | int:
    if isinstance(a, int):
        return b if a == 1 else b * a
    return a if isinstance(b, int) and b == 1 else a * b


@dataclass(frozen=True, eq=False)
class Ratio:
    """``top / bottom``. A plain integer ``bottom`` is positive; a term may have either sign."""

    top: Term | int
    bottom: Term | int = 1

    @property
    def is_whole(self) -> bool:
        return isinstance(self.bottom, int) and self.bottom == 1

    def __add__(self, other: Ratio) -> Ratio:
        a, b, bottom = self._over_one_bottom(other)
        return Ratio(a + b, bottom)

    def __sub__(self, other: Ratio) -> Ratio:
        a, b, bottom = self._over_one_bottom(other)
        return Ratio(a - b, bottom)

    def __mul__(self, other: Ratio) -> Ratio:
        return Ratio(_times(self.top, other.top), _times(self.bottom, other.bottom))

    def __pow__(self, exponent: int) -> Ratio:
        def raised(base: Term | int) -> Term | int:
            if isinstance(base, Term) or base != 1:
                return power(
                    base if isinstance(base, Term) else const(base, Sort.INT64), abs(exponent)
                )
            return 1

        top, bottom = raised(self.top), raised(self.bottom)
        return Ratio(top, bottom) if exponent >= 0 else Ratio(bottom, top)

    def floor_divide(self, other: Ratio) -> Ratio:
        a, b, _ = self._over_one_bottom(other)
        return Ratio(a if isinstance(b, int) and b == 1 else combine(Op.FLOOR_DIV, a, b))

    def floor_modulo(self, other: Ratio) -> Ratio:
        a, b, bottom = self._over_one_bottom(other)
        return Ratio(combine(Op.FLOOR_MOD, a, b), bottom)

    def compare(self, op: Op, other: Ratio) -> Term:
        a, b, bottom = self._over_one_bottom(other)
        if isinstance(bottom, int) or op in (Op.EQ, Op.NE):
            return combine(op, a, b)
        return select(bottom > 0, combine(op, a, b), combine(op, b, a))

    def extreme(self, op: Op, other: Ratio) -> Ratio:
        """Return the ``Op.MIN`` or ``Op.MAX`` of the two."""
        a, b, bottom = self._over_one_bottom(other)
        if isinstance(bottom, int):
            return Ratio(combine(op, a, b), bottom)
        return self.where(self.compare(Op.LT if op is Op.MIN else Op.GT, other), other)

    def where(self, condition: Term, otherwise: Ratio) -> Ratio:
        def choose(a: Term | int, b: Term | int) -> Term:
            both_plain = isinstance(a, int) and isinstance(b, int)
            return select(condition, const(a, Sort.INT64) if both_plain else a, b)  # type: ignore[arg-type]

        if isinstance(self.bottom, int) and isinstance(otherwise.bottom, int):
            a, b, bottom = self._over_one_bottom(otherwise)
            return Ratio(choose(a, b), bottom)
        # Each arm keeps its own bottom, as the one not taken may be zero.
        return Ratio(choose(self.top, otherwise.top), choose(self.bottom, otherwise.bottom))

    def _over_one_bottom(self, other: Ratio) -> tuple[Term | int, Term | int, Term | int]:
        mine, theirs = self.bottom, other.bottom
        if mine is theirs or (isinstance(mine, int) and isinstance(theirs, int) and mine == theirs):
            return self.top, other.top, mine
        return _times(self.top, theirs), _times(other.top, mine), _times(mine, theirs)


# Exact numbers are ratios; a term here is a boolean or a float.
_Value = Ratio | Term

_ZERO, _ONE = Ratio(0), Ratio(1)
_RELATIONS = {"==": Op.EQ, "!=": Op.NE, "<": Op.LT, "<=": Op.LE, ">": Op.GT, ">=": Op.GE}
_ASSUMPTIONS: dict[str, Callable[[Term], Term]] = {
    "zero": lambda x: x == 0,
    "positive": lambda x: x > 0,
    "negative": lambda x: x < 0,
    "nonnegative": lambda x: x >= 0,
    "nonpositive": lambda x: x <= 0,
    "nonzero": lambda x: x != 0,
}


def _ceil_divide(a: Ratio, b: Ratio = _ONE) -> Ratio:
    return _ZERO - (_ZERO - a).floor_divide(b)


def _sign(a: Ratio) -> Ratio:
    return _ONE.where(a.compare(Op.GT, _ZERO), Ratio(-1).where(a.compare(Op.LT, _ZERO), _ZERO))


def _abs(a: Ratio) -> Ratio:
    return a.extreme(Op.MAX, _ZERO - a)


def _modular_indexing(base: Ratio, step: Ratio, period: Ratio) -> Ratio:
    return base.floor_divide(step).floor_modulo(period)


_ON_RATIOS: dict[str, Callable[..., Ratio]] = {
    "Mul": lambda *factors: reduce(Ratio.__mul__, factors),
    "floor": partial(Ratio.floor_divide, other=_ONE),
    "ceiling": _ceil_divide,
    "Abs": _abs,
    "sign": _sign,
    "Min": lambda *args: reduce(lambda a, b: a.extreme(Op.MIN, b), args),
    "Max": lambda *args: reduce(lambda a, b: a.extreme(Op.MAX, b), args),
    "Mod": Ratio.floor_modulo,
    "PythonMod": Ratio.floor_modulo,
    "FloorDiv": Ratio.floor_divide,
    "CleanDiv": Ratio.floor_divide,
    "CeilDiv": _ceil_divide,
    "ModularIndexing": _modular_indexing,
}
_ON_WHOLE_NUMBERS = {function.__name__: op for op, function in INTEGER_OPERATORS.items()} | {
    "BitwiseFn_bitwise_and": Op.BIT_AND,
    "BitwiseFn_bitwise_or": Op.BIT_OR,
    "BitwiseFn_bitwise_xor": Op.BIT_XOR,
}
_ON_FLOATS = {"Add": Op.ADD, "Mul": Op.MUL, "Min": Op.MIN, "Max": Op.MAX}
_ON_FLOATS |= {"IntTrueDiv": Op.DIV, "FloatTrueDiv": Op.DIV}
_TO_INTEGER = {"floor": Op.FLOOR, "FloorToInt": Op.FLOOR, "TruncToInt": Op.TRUNC}
_TO_INTEGER |= {"ceiling": Op.CEIL, "CeilToInt": Op.CEIL, "RoundToInt": Op.ROUND}
_ON_BOOLEANS: dict[str, Callable[..., Term]] = {
    "BooleanTrue": lambda: const(True),
    "BooleanFalse": lambda: const(False),
    "And": lambda *args: all_of(args),
    "Or": lambda *args: any_of(args),
    "Not": lambda a: ~a,
    "Xor": lambda *args: reduce(lambda a, b: a ^ b, args),
    "Implies": lambda a, b: ~a | b,
    "Equivalent": lambda *args: all_of(a == b for a, b in pairwise(args)),
    "ITE": select,
}
FLOAT_FUNCTIONS = {f"OpaqueUnaryFn_{name}": f"{name}_f64" for name in UNARY_MATH}
FLOAT_FUNCTIONS |= {"FloatPow": "pow_f64"}
_CHOICES = ("Where", "Select")


def import_sympy(
    root: Any,
    sorts: Mapping[str, Sort],
    *,
    integers_are_int64: bool,
    symbols: dict[str, Any] | None = None,
    origins: dict[Term, Any] | None = None,
) -> tuple[Term, list[Term]]:
    """Return the term for ``root`` and the facts that its symbols' assumptions state.

    ``sorts`` gives the types of symbols that have none, and, unless ``integers_are_int64``, of
    integer ones too. The expressions of one query share one table of ``symbols``. ``origins`` is
    filled with the subexpression that each term was read from.
    """
    if not isinstance(root, sympy.Basic):
        raise UsageError(f"expected a SymPy expression, not {type(root).__name__}")
    importer = _Importer(sorts, integers_are_int64, {} if symbols is None else symbols)
    done: dict[tuple[int, bool], _Value] = {}
    stack = [(root, False)]
    while stack:
        node, is_condition = stack[-1]
        operands = _operands(node)
        if waiting := [pair for pair in operands if (id(pair[0]), pair[1]) not in done]:
            stack += reversed(waiting)
            continue
        stack.pop()
        if (id(node), is_condition) not in done:
            values = [done[id(operand), flag] for operand, flag in operands]
            value = done[id(node), is_condition] = importer.convert(node, values, is_condition)
            if origins is not None and not node.is_Number and getattr(value, "is_whole", True):
                origins.setdefault(_term(value), node)
    return _term(done[id(root), False]), importer.facts


def _operands(node: Any) -> list[tuple[Any, bool]]:
    """Return each operand of ``node`` with whether it is used as a condition."""
    name = "" if isinstance(node, AppliedUndef) else type(node).__name__
    if name == "Piecewise":
        return [(part, index == 1) for pair in node.args for index, part in enumerate(pair.args)]
    return [
        (arg, name in _ON_BOOLEANS or (name in _CHOICES and index == 0))
        for index, arg in enumerate(node.args)
    ]


def _term(value: _Value) -> Term:
    if isinstance(value, Term):
        return value
    if not value.is_whole:
        raise SortError(
            f"SymPy's {value.top} / {value.bottom} need not be an integer: "
            "round it with floor or ceiling"
        )
    return value.top if isinstance(value.top, Term) else const(value.top, Sort.INT64)


def _value(term: Term) -> _Value:
    # SymPy's arithmetic never wraps, so narrow values are widened before it is applied.
    if term.sort is Sort.UINT64:
        raise SortError("uint64 values do not fit int64, the type of SymPy's integers")
    if term.sort.is_int:
        return Ratio(cast(Sort.INT64, term) if term.sort.wraps else term)
    return term


def _float(value: _Value) -> Term:
    if isinstance(value, Term):
        return value
    top = cast(Sort.FLOAT64, value.top)
    return top if value.is_whole else top / cast(Sort.FLOAT64, value.bottom)


def _choose(condition: _Value, a: _Value, b: _Value) -> _Value:
    if isinstance(a, Ratio) and isinstance(b, Ratio):
        return a.where(_term(condition), b)
    return select(_term(condition), _float(a), _float(b))


def _sum(addends: list[Ratio]) -> Ratio:
    """Add with the plain numbers last, as people write it; SymPy keeps them first."""
    return reduce(Ratio.__add__, sorted(addends, key=lambda ratio: isinstance(ratio.top, int)))


class _Importer:
    def __init__(
        self, sorts: Mapping[str, Sort], integers_are_int64: bool, symbols: dict[str, Any]
    ) -> None:
        self.sorts = sorts
        self.integers_are_int64 = integers_are_int64
        self.symbols = symbols
        self.facts: list[Term] = []

    def convert(self, node: Any, values: list[_Value], is_condition: bool) -> _Value:
        try:
            return self._convert(node, values, is_condition)
        except FactfoldError:
            raise
        except TypeError as error:  # A function that shares a known name, but not its operands.
            raise SortError(f"SymPy's {type(node).__name__} has the wrong operands") from error

    def _convert(self, node: Any, values: list[_Value], is_condition: bool) -> _Value:
        name = type(node).__name__
        if node.is_Symbol:
            return self._symbol(node, is_condition)
        if isinstance(node, AppliedUndef):
            self._register(call_key(name), node.func)
            sort = self._sort_of(call_key(name), node)
            return self._assumed(node, call(name, *map(_term, values), sort=sort))
        if node.is_Rational:
            return Ratio(int(node.p), int(node.q))
        if node.is_Float:
            return const(float(node))
        if name in _ON_BOOLEANS:
            return _ON_BOOLEANS[name](*map(_term, values))
        if name in _CHOICES:
            return _choose(*values)
        if name == "Piecewise" and node.args[-1].cond is sympy.true:
            arms = list(zip(values[:-2:2], values[1:-2:2], strict=True))
            return reduce(lambda rest, arm: _choose(arm[1], arm[0], rest), arms[::-1], values[-2])
        if name == "Identity":
            return values[0]
        ratios = [value for value in values if isinstance(value, Ratio)]
        exact = _exactly(node, ratios) if len(ratios) == len(values) else None
        return self._inexactly(node, values) if exact is None else exact

    def _inexactly(self, node: Any, values: list[_Value]) -> _Value:
        name = type(node).__name__
        if node.is_Relational:
            return apply(_RELATIONS[node.rel_op], *map(_float, values))
        if name in _ON_FLOATS:
            return reduce(lambda a, b: apply(_ON_FLOATS[name], a, b), map(_float, values))
        if name in _TO_INTEGER:
            return Ratio(cast(Sort.INT64, apply(_TO_INTEGER[name], _float(values[0]))))
        if name in ("ToFloat", "Abs"):
            return abs(_float(values[0])) if name == "Abs" else _float(values[0])
        if name in FLOAT_FUNCTIONS:
            return call(FLOAT_FUNCTIONS[name], *map(_float, values), sort=Sort.FLOAT64)
        if name == "TruncToFloat":
            return apply(Op.TRUNC, _float(values[0]))
        if name == "RoundDecimal":
            return call(ROUND_DECIMAL, _float(values[0]), _term(values[1]), sort=Sort.FLOAT64)
        if node.is_Pow and node.exp.is_Integer:
            raised = _float(values[0]) ** abs(int(node.exp))
            return raised if node.exp >= 0 else 1 / raised

        needs = " without a last, always true, case" if name == "Piecewise" else ""
        raise UsageError(f"SymPy's {name}{needs} has no counterpart among terms")

    def _sort_of(self, key: str, node: Any, otherwise: Sort | None = None) -> Sort:
        if node.is_integer:
            return Sort.INT64 if self.integers_are_int64 else self.sorts.get(key, Sort.INT64)
        sort = self.sorts.get(key, otherwise)
        if sort is None:
            # Reading a real symbol as an integer would prove false claims, such as x*x >= x.
            raise SortError(
                f"SymPy's {key!r} is not known to be an integer: declare it integer=True"
            )
        return sort

    def _symbol(self, node: Any, is_condition: bool) -> _Value:
        name = f"{node.name}${node.dummy_index}" if node.is_Dummy else node.name
        term = var(name, self._sort_of(name, node, Sort.BOOL if is_condition else None))
        self._register(name, node)
        return self._assumed(node, term)

    def _register(self, key: str, symbol: Any) -> None:
        if self.symbols.setdefault(key, symbol) != symbol:
            raise UsageError(f"two different SymPy symbols are named {key!r}: rename one")

    def _assumed(self, node: Any, term: Term) -> _Value:
        if term.sort is not Sort.BOOL:
            self.facts += _assumptions(node, term)
        return _value(term)


def _assumptions(node: Any, term: Term) -> Iterator[Term]:
    """Yield facts that together say all that SymPy assumes of a symbol or a call."""
    stated = (fact for key, fact in _ASSUMPTIONS.items() if getattr(node, f"is_extended_{key}", 0))
    if strongest := _ASSUMPTIONS["zero"] if node.is_zero else next(stated, None):
        yield strongest(term)
    if term.sort.is_float:
        yield from [abs(term) < math.inf] if node.is_finite else []
        return
    if node.is_even or node.is_odd:
        yield apply(Op.MOD, term, 2) == int(bool(node.is_odd))
    if node.is_prime or node.is_composite:
        yield term >= (2 if node.is_prime else 4)
    # Of what is not positive, SymPy derives that it is neither prime nor composite.
    if node.is_nonpositive or (node.is_prime is None and node.is_composite is not False):
        return
    # Trial division up to 7 is exact below 11*11, so small counterexamples need no luck.
    sieved = all_of((term == p) | (apply(Op.MOD, term, p) != 0) for p in (2, 3, 5, 7))
    is_prime = (term >= 2) & sieved & ((term < 121) | call(IS_PRIME, term, sort=Sort.BOOL))
    if node.is_prime is not None:
        yield is_prime if node.is_prime else ~is_prime
    if node.is_composite is False and not node.is_prime:
        yield (term < 4) | is_prime


def _natural_power(base: Term, exponent: Term) -> Term:
    if base.op is not Op.CONST or base.payload < 2 or base.payload.bit_count() != 1:
        return call(POWER, base, exponent, sort=Sort.INT64)
    places = base.payload.bit_length() - 1
    return const(1, Sort.INT64) << (exponent if places == 1 else exponent * places)


def _exactly(node: Any, ratios: list[Ratio]) -> _Value | None:
    """Return the value of an operator on exact numbers, or None if it is not one."""
    name = type(node).__name__
    if node.is_Relational:
        return ratios[0].compare(_RELATIONS[node.rel_op], ratios[1])
    if node.is_Add:
        return _sum(ratios)
    if name in ("Pow", "PowByNatural") and node.args[1].is_Integer:
        return ratios[0] ** int(node.args[1])
    if name == "PowByNatural" or (node.is_Pow and node.exp.is_integer and node.exp.is_nonnegative):
        return Ratio(_natural_power(*(cast(Sort.INT64, _term(ratio)) for ratio in ratios)))
    if name == "IsNonOverlappingAndDenseIndicator":
        return Ratio(call(IS_DENSE, *map(_term, ratios), sort=Sort.INT64))
    if name in _ON_RATIOS:
        return _ON_RATIOS[name](*ratios)
    if name in _ON_WHOLE_NUMBERS:
        a, b = (ratio.top if ratio.is_whole else _term(ratio) for ratio in ratios)
        op = _ON_WHOLE_NUMBERS[name]
        # A shift keeps its left type, so a plain number there must be made int64 first.
        return Ratio(combine(op, _term(ratios[0]) if op in (Op.SHL, Op.SHR) else a, b))
    if name == "Wrap":
        sort = integer_sort(int(node.args[1]), signed=bool(node.args[2]))
        return _value(cast(sort, _term(ratios[0])))
    return None
