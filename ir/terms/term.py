"""The one immutable, hash-consed node type, and its constructors, which never simplify."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NoReturn, TypeAlias

from ..display import Displayable
from ..errors import SortError, UsageError
from ..interning import InternTable
from .names import is_intrinsic, is_scalar_function
from .ops import COMPARISONS, ROUNDINGS, Op
from .printer import abbreviate, bare_sort, format_term
from .sorts import SORT_NAMES, Sort, common_sort, integer_sort
from .walk import Row, to_rows

Scalar: TypeAlias = bool | int | float
Operand: TypeAlias = "Term | Scalar"

_VAR, _LET, _CALL = Op.VAR, Op.LET, Op.CALL
_LET_BIT, _INTRINSIC_BIT, _MISTYPED_BIT = 1, 2, 4
_SORT_BITS = {sort: 8 << index for index, sort in enumerate(Sort)}

_ON_NUMBERS = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MOD, Op.MIN, Op.MAX})
_CONST, _BOOL = Op.CONST, Sort.BOOL  # Reading an enum's attribute is slow in Python 3.11.
_ON_BOOLEANS = {Op.BIT_AND: Op.AND, Op.BIT_OR: Op.OR, Op.BIT_XOR: Op.NE}
_WITH_PAYLOAD = frozenset({Op.CONST, Op.VAR, Op.CALL, Op.LET, Op.CAST, Op.REINTERPRET})
_ARITY = {op: 2 for op in Op if op not in _WITH_PAYLOAD}


def _operator(op: Op, *, reflected: bool = False) -> Callable[[Term, Operand], Term]:
    def method(self: Term, other: Operand) -> Any:
        if not is_operand(other):
            return NotImplemented
        return apply(op, other, self) if reflected else apply(op, self, other)

    return method


def _equality(op: Op) -> Callable[[Term, object], Any]:
    def method(self: Term, other: Any) -> Any:
        # Containers compare their items, so unrelated things must differ rather than raise.
        if not is_operand(other) or (
            isinstance(other, Term) and (self.sort is Sort.BOOL) != (other.sort is Sort.BOOL)
        ):
            return NotImplemented
        return apply(op, self, other)

    return method


class Term(Displayable):
    """An expression. Equal terms are one object, and building one never simplifies it.

    Python's operators build terms: ``//`` and ``%`` round down as in Python, ``/`` is Halide's
    Euclidean division, and ``&``, ``|`` and ``~`` are the logical operators on booleans.
    ``a == b`` builds a term too; used as a truth value, it tells whether both sides are the same
    term. Any other term has no truth value.

    >>> from factfold.ir import var
    >>> x = var("x")
    >>> print((x * 2 + 1 < 9) & (x != 0))
    ((((x*2) + 1) < 9) && (x != 0))
    """

    __slots__ = ("__weakref__", "_summary", "args", "op", "payload", "sort")
    __array_ufunc__ = None  # NumPy scalars then defer to the reflected operators.

    op: Op
    args: tuple[Term, ...]
    sort: Sort
    payload: Any
    _summary: int

    def __init__(self, *_args: object) -> None:
        raise SortError("build terms with parse, var, const and operators, not Term(...)")

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("a term is immutable")

    __delattr__ = __setattr__

    @property
    def has_let(self) -> bool:
        """Whether a ``let`` occurs anywhere in the term."""
        return bool(self._summary & _LET_BIT)

    @property
    def variable_sort_count(self) -> int:
        """How many types the term's variables have between them; 0 if it has no variable."""
        return (self._summary >> 3).bit_count()

    def __bool__(self) -> bool:
        if self.op is Op.EQ or self.op is Op.NE:
            return (self.args[0] is self.args[1]) == (self.op is Op.EQ)
        raise SortError(
            f"{self!r} has no truth value: ask prove(term), and combine conditions with &, | and ~"
        )

    def __str__(self) -> str:
        return format_term(self)

    def __repr__(self) -> str:
        default = "" if bare_sort(self) is Sort.INT32 else ", default='int64'"
        return f"Term({abbreviate(self, 400)!r}{default})"

    def __reduce__(self) -> tuple[Callable[[list[Row]], Term], tuple[list[Row]]]:
        return from_rows, (to_rows(self),)  # Flat, so that depth is no limit.

    def __neg__(self) -> Term:
        # For floats, 0 - x would turn 0.0 into 0.0, not -0.0.
        return apply(Op.SUB, -0.0 if self.sort.is_float else 0, self)

    def __abs__(self) -> Term:
        return apply(Op.ABS, self)

    def __invert__(self) -> Term:
        return apply(Op.BIT_NOT, self)

    def __pow__(self, exponent: int) -> Term:
        return power(self, exponent)

    __eq__, __ne__ = _equality(Op.EQ), _equality(Op.NE)
    __hash__ = object.__hash__
    __lt__, __le__ = _operator(Op.LT), _operator(Op.LE)
    __gt__, __ge__ = _operator(Op.GT), _operator(Op.GE)
    __add__, __radd__ = _operator(Op.ADD), _operator(Op.ADD, reflected=True)
    __sub__, __rsub__ = _operator(Op.SUB), _operator(Op.SUB, reflected=True)
    __mul__, __rmul__ = _operator(Op.MUL), _operator(Op.MUL, reflected=True)
    __truediv__, __rtruediv__ = _operator(Op.DIV), _operator(Op.DIV, reflected=True)
    __floordiv__, __rfloordiv__ = _operator(Op.FLOOR_DIV), _operator(Op.FLOOR_DIV, reflected=True)
    __mod__, __rmod__ = _operator(Op.FLOOR_MOD), _operator(Op.FLOOR_MOD, reflected=True)
    __lshift__, __rlshift__ = _operator(Op.SHL), _operator(Op.SHL, reflected=True)
    __rshift__, __rrshift__ = _operator(Op.SHR), _operator(Op.SHR, reflected=True)
    __and__, __rand__ = _operator(Op.BIT_AND), _operator(Op.BIT_AND, reflected=True)
    __or__, __ror__ = _operator(Op.BIT_OR), _operator(Op.BIT_OR, reflected=True)
    __xor__, __rxor__ = _operator(Op.BIT_XOR), _operator(Op.BIT_XOR, reflected=True)


class _Draft(Term):
    """A term while its fields are set, which is much faster than ``object.__setattr__``."""

    __slots__ = ()
    __init__ = object.__init__
    __setattr__ = object.__setattr__  # type: ignore[assignment]
    __delattr__ = object.__delattr__  # type: ignore[assignment]


_interned = InternTable[Term]()
_find = _interned.get


def intern(op: Op, args: tuple[Term, ...], sort: Sort, payload: Any = None) -> Term:
    """Return the one term with these fields. The caller has checked that they fit together."""
    # A float's hex form tells 0.0 from -0.0 and makes NaN equal itself; the sort tells 1 from True.
    key: tuple[object, ...]
    if len(args) == 2:
        key = (op, sort, payload, id(args[0]), id(args[1]))
    elif args:
        key = (op, sort, payload, *map(id, args))
    else:
        key = (op, sort, payload.hex() if type(payload) is float else payload)
    term = _find(key)
    if term is not None:
        return term
    summary = _SORT_BITS[sort] if op is _VAR else _LET_BIT if op is _LET else 0
    if op is _CALL and is_intrinsic(payload):
        is_sound = is_scalar_function(payload, sort, [arg.sort for arg in args])
        summary = _INTRINSIC_BIT if is_sound else _INTRINSIC_BIT | _MISTYPED_BIT
    for arg in args:
        summary |= arg._summary
    draft: Any = _Draft()
    draft.op, draft.args, draft.sort = op, args, sort
    draft.payload, draft._summary = payload, summary
    draft.__class__ = Term
    return _interned.add(key, draft)


def rebuild(term: Term, args: Sequence[Term]) -> Term:
    """Return ``term`` with other arguments of the same types."""
    if len(args) == 2 == len(term.args):
        (left, right), (old_left, old_right) = args, term.args
        if left is old_left and right is old_right:
            return term
        if left.sort is old_left.sort and right.sort is old_right.sort:
            return intern(term.op, (left, right), term.sort, term.payload)
    elif len(args) == len(term.args) and all(map(operator.is_, args, term.args)):
        return term
    found, needed = [arg.sort for arg in args], [arg.sort for arg in term.args]
    if found != needed:
        raise SortError(f"{term!r} needs arguments of the types {needed}, not {found}")
    return intern(term.op, tuple(args), term.sort, term.payload)


def from_rows(rows: list[Row]) -> Term:
    """Invert ``to_rows``."""
    terms: list[Term] = []
    for op, positions, sort, payload in rows:
        terms.append(intern(op, tuple(terms[index] for index in positions), sort, payload))
    return terms[-1]


def has_intrinsic(term: Term) -> bool:
    """Tell whether the term calls a function whose meaning is fixed, but is not modelled."""
    return bool(term._summary & _INTRINSIC_BIT)


def is_mistyped(term: Term) -> bool:
    """Tell whether the term holds a call, such as ``float16(x)``, that lacks its real type."""
    return bool(term._summary & _MISTYPED_BIT)


_ARITY |= dict.fromkeys([Op.ABS, Op.NOT, Op.BIT_NOT, *ROUNDINGS], 1) | {Op.SELECT: 3}


def as_sort(sort: Sort | str) -> Sort:
    """Return the type with that name, such as ``"uint8"``."""
    if isinstance(sort, Sort):
        return sort
    if not isinstance(sort, str) or sort not in SORT_NAMES:
        raise SortError(f"unknown type {sort!r}: use one of {', '.join(SORT_NAMES)}")
    return SORT_NAMES[sort]


def var(name: str, sort: Sort | str = Sort.INT32) -> Term:
    """Return the variable with that name and type."""
    return intern(Op.VAR, (), as_sort(sort), _checked_name(name))


def const(value: Scalar, sort: Sort | str | None = None) -> Term:
    """Return a constant, which must fit its type: by default bool, int32 (or wider) or float64."""
    if type(value) is not int:
        value = _scalar(value)
    elif type(sort) is Sort and sort.is_int and sort.min <= value <= sort.max:
        return intern(_CONST, (), sort, value)
    sort = _natural_sort(value) if sort is None else as_sort(sort)
    if type(value) is bool and sort is not Sort.BOOL:
        raise SortError(f"{value} is a boolean, not {sort}: write {int(value)}")
    if sort.is_float:
        rounded = sort.round(value)
        if math.isinf(rounded) and rounded != value:
            raise SortError(f"the literal is too large for {sort}")
        return intern(Op.CONST, (), sort, math.nan if math.isnan(rounded) else rounded)
    if isinstance(value, float) or not sort.min <= value <= sort.max:
        shown = value if abs(value) < 1 << 200 or isinstance(value, float) else "the literal"
        raise SortError(f"{shown} does not fit {sort}: cast the other operand to a wider type")
    return intern(Op.CONST, (), sort, bool(value) if sort is Sort.BOOL else value)


def call(name: str, *args: Operand, sort: Sort | str = Sort.INT32) -> Term:
    """Return a call of a pure function of which only the result type is known."""
    return intern(Op.CALL, tuple(map(_term, args)), as_sort(sort), _checked_name(name))


def let(name: str, value: Operand, body: Operand) -> Term:
    """Return ``body`` in which the variable of that name and ``value``'s type stands for it."""
    body = _term(body)
    return intern(Op.LET, (_term(value), body), body.sort, _checked_name(name))


def cast(sort: Sort | str, value: Operand) -> Term:
    """Convert ``value``: integers wrap (bool is uint1), and floats truncate to integers."""
    sort, value = as_sort(sort), _term(value)
    return value if value.sort is sort else intern(Op.CAST, (value,), sort)


def reinterpret(sort: Sort | str, value: Operand) -> Term:
    """Read the bits of ``value`` as another type of the same width."""
    sort, value = as_sort(sort), _term(value)
    if sort.bits != value.sort.bits:
        raise SortError(f"cannot reinterpret {value.sort} as {sort}: their widths differ")
    return value if value.sort is sort else intern(Op.REINTERPRET, (value,), sort)


def apply(op: Op, *operands: Operand) -> Term:
    """Apply an operator. A bare number takes the other operand's type; mixed types widen.

    >>> print(apply(Op.TRUNC_DIV, var("n", "int64"), var("k")))
    (int64)div_round_to_zero((int64)n, int64(k))
    """
    if len(operands) == 2 and (op in _ON_NUMBERS or op in COMPARISONS):
        a, b = operands
        # By far the commonest case: an integer beside its like, or beside a number that fits.
        if type(a) is Term and (sort := a.sort).is_int:
            if type(b) is int and sort.min <= b <= sort.max:
                b = intern(_CONST, (), sort, b)
            if type(b) is Term and b.sort is sort:
                return intern(op, (a, b), sort if op in _ON_NUMBERS else _BOOL)
    if _ARITY.get(op) != len(operands):
        if op not in _ARITY:
            raise UsageError(f"{op!r} is not an operator that apply builds")
        raise SortError(f"{op.value} takes {_ARITY[op]} operands, not {len(operands)}")
    if len(operands) == 1:
        return _unary(op, _term(operands[0]))
    if op is Op.SELECT:
        condition = _boolean(operands[0], "select needs a boolean condition")
        a, b = _unify(op, *operands[1:])
        return intern(op, (condition, a, b), a.sort)
    return _binary(op, *operands)


def select(condition: Operand, if_true: Operand, if_false: Operand) -> Term:
    """Choose between two values, both of which are evaluated."""
    return apply(Op.SELECT, condition, if_true, if_false)


def minimum(first: Operand, *others: Operand) -> Term:
    """Return the least of the operands."""
    return _chain(Op.MIN, [first, *others])


def maximum(first: Operand, *others: Operand) -> Term:
    """Return the greatest of the operands."""
    return _chain(Op.MAX, [first, *others])


def all_of(conditions: Iterable[Operand]) -> Term:
    """Return the conjunction of the conditions; true if there are none."""
    return _boolean(_chain(Op.AND, list(conditions) or [True]), "all_of needs booleans")


def any_of(conditions: Iterable[Operand]) -> Term:
    """Return the disjunction of the conditions; false if there are none."""
    return _boolean(_chain(Op.OR, list(conditions) or [False]), "any_of needs booleans")


def power(base: Term, exponent: int) -> Term:
    """Return a product of ``exponent`` factors, which repeated squaring shares."""
    if type(exponent) is not int or not 0 <= exponent <= 1024:
        raise SortError("an exponent must be a whole number from 0 to 1024")
    result = base if exponent else const(1, base.sort)
    for digit in f"{exponent:b}"[1:]:
        result = result * result * base if digit == "1" else result * result
    return result


def is_operand(value: object) -> bool:
    """Tell whether ``value`` is a term or a plain number, Python's or NumPy's."""
    return isinstance(value, Term | int | numbers.Real) or _is_numpy_bool(value)


def _is_numpy_bool(value: object) -> bool:
    return type(value).__module__ == "numpy" and type(value).__name__ == "bool"


def _scalar(value: Any) -> Scalar:
    if isinstance(value, bool) or _is_numpy_bool(value):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    advice = ": turn text into a term with parse" if isinstance(value, str) else ""
    raise SortError(f"expected a term or a number, not {type(value).__name__}{advice}")


def _natural_sort(value: Scalar) -> Sort:
    if isinstance(value, bool | float):
        return Sort.BOOL if isinstance(value, bool) else Sort.FLOAT64
    if Sort.INT32.min <= value <= Sort.INT32.max:
        return Sort.INT32
    return Sort.INT64 if value <= Sort.INT64.max else Sort.UINT64


def _checked_name(name: str) -> str:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise UsageError(f"a name must be non-empty printable text, not {name!r}")
    return name


def _term(value: Operand) -> Term:
    return value if isinstance(value, Term) else const(value)


def _chain(op: Op, operands: list[Operand]) -> Term:
    return _term(reduce(lambda a, b: _binary(op, a, b), operands))


def _boolean(value: Operand, need: str) -> Term:
    term = const(value, Sort.BOOL) if type(value) is int and value in (0, 1) else _term(value)
    if term.sort is not Sort.BOOL:
        raise SortError(f"{need}, not {term.sort}: compare it first, as in x != 0")
    return term


def _literal_beside(value: Scalar, other: Term) -> Term:
    value = _scalar(value)
    keeps_own_type = type(value) is bool or (type(value) is float and not other.sort.is_float)
    return const(value, None if keeps_own_type else other.sort)


def _convert(term: Term, sort: Sort) -> Term:
    if term.op is Op.CONST and sort.is_int and sort.min <= term.payload <= sort.max:
        return const(term.payload, sort)
    return cast(sort, term)


def _unify(op: Op, a: Operand, b: Operand) -> tuple[Term, Term]:
    if not isinstance(a, Term):
        a, b = (_literal_beside(a, b), b) if isinstance(b, Term) else (const(a), const(b))
    elif not isinstance(b, Term):
        b = _literal_beside(b, a)
    if a.sort is b.sort:
        return a, b
    if Sort.BOOL in (a.sort, b.sort):
        raise SortError(
            f"{op.value} cannot mix {a.sort} and {b.sort}: cast the boolean, as in int32(b), "
            "or compare the number, as in x != 0"
        )
    sort = common_sort(a.sort, b.sort)
    return _convert(a, sort), _convert(b, sort)


def _unsigned(sort: Sort) -> Sort:
    return integer_sort(sort.bits, signed=False) if sort.is_int else sort


def _unary(op: Op, a: Term) -> Term:
    if op is Op.NOT or (op is Op.BIT_NOT and a.sort is Sort.BOOL):
        return intern(Op.NOT, (_boolean(a, "! needs a boolean"),), Sort.BOOL)
    if op is Op.ABS and a.sort is not Sort.BOOL:
        return intern(op, (a,), _unsigned(a.sort))
    if (op is Op.BIT_NOT and a.sort.is_int) or (op in ROUNDINGS and a.sort.is_float):
        return intern(op, (a,), a.sort)
    need = "a float" if op in ROUNDINGS else "a number" if op is Op.ABS else "an integer"
    raise SortError(f"{op.value} needs {need}, not {a.sort}: cast it first")


def _binary(op: Op, a: Operand, b: Operand) -> Term:
    if op is Op.AND or op is Op.OR:
        need = f"{op.value} needs booleans"
        return intern(op, (_boolean(a, need), _boolean(b, need)), Sort.BOOL)
    a, b = (_term(a), _term(b)) if op is Op.SHL or op is Op.SHR else _unify(op, a, b)
    sort = a.sort
    if sort is Sort.BOOL:
        if op not in _ON_BOOLEANS and op is not Op.EQ and op is not Op.NE:
            raise SortError(f"{op.value} needs numbers, not bool: cast it, as in int32(b)")
        return intern(_ON_BOOLEANS.get(op, op), (a, b), sort)
    if op in COMPARISONS:
        return intern(op, (a, b), Sort.BOOL)
    if op is Op.ABSD:
        return intern(op, (a, b), _unsigned(sort))
    if op in _ON_NUMBERS or (sort.is_int and b.sort.is_int):
        return intern(op, (a, b), sort)
    if op is Op.FLOOR_DIV:
        return _unary(Op.FLOOR, _binary(Op.DIV, a, b))
    if op is Op.FLOOR_MOD:
        return _binary(Op.MOD, a, b)
    raise SortError(f"{op.value} needs integers, not {sort} and {b.sort}: cast them first")
