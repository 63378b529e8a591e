"""The one immutable, interned node type."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from ..display import Displayable
from ..errors import SortError
from ..interning import InternTable
from .intrinsics import is_intrinsic, is_scalar_function
from .ops import Op
from .sorts import Sort

if TYPE_CHECKING:
    from .walk import Row

Scalar: TypeAlias = bool | int | float
Operand: TypeAlias = "Term | Scalar"

_VAR, _LET, _CALL = Op.VAR, Op.LET, Op.CALL
_LET_BIT, _INTRINSIC_BIT, _MISTYPED_BIT = 1, 2, 4
_SORT_BITS = {sort: 8 << index for index, sort in enumerate(Sort)}


def _operator(op: Op, *, reflected: bool = False) -> Callable[[Term, Operand], Term]:
    def method(self: Term, other: Operand) -> Any:
        if not build.is_operand(other):
            return NotImplemented
        return build.apply(op, other, self) if reflected else build.apply(op, self, other)

    return method


def _equality(op: Op) -> Callable[[Term, object], Any]:
    def method(self: Term, other: Any) -> Any:
        # Containers compare their items, so unrelated things must differ rather than raise.
        if not build.is_operand(other) or (
            isinstance(other, Term) and (self.sort is Sort.BOOL) != (other.sort is Sort.BOOL)
        ):
            return NotImplemented
        return build.apply(op, self, other)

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
        return printer.format_term(self)

    def __repr__(self) -> str:
        return f"Term({printer.abbreviate(self, 400)!r})"

    def __reduce__(self) -> tuple[Callable[[list[Row]], Term], tuple[list[Row]]]:
        return walk.from_rows, (walk.to_rows(self),)  # Flat, so that depth is no limit.

    def __neg__(self) -> Term:
        # For floats, 0 - x would turn 0.0 into 0.0, not -0.0.
        return build.apply(Op.SUB, -0.0 if self.sort.is_float else 0, self)

    def __abs__(self) -> Term:
        return build.apply(Op.ABS, self)

    def __invert__(self) -> Term:
        return build.apply(Op.BIT_NOT, self)

    def __pow__(self, exponent: int) -> Term:
        return build.power(self, exponent)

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


_interned = InternTable[Term]()
_assign = object.__setattr__


def intern(op: Op, args: tuple[Term, ...], sort: Sort, payload: Any = None) -> Term:
    """Return the one term with these fields. The caller has checked that they fit together."""
    # A float's hex form tells 0.0 from -0.0 and makes NaN equal itself; the sort tells 1 from True.
    key = (op, sort, payload.hex() if type(payload) is float else payload, *map(id, args))
    term = _interned.get(key)
    if term is not None:
        return term
    summary = _SORT_BITS[sort] if op is _VAR else _LET_BIT if op is _LET else 0
    if op is _CALL and is_intrinsic(payload):
        is_sound = is_scalar_function(payload, sort, [arg.sort for arg in args])
        summary = _INTRINSIC_BIT if is_sound else _INTRINSIC_BIT | _MISTYPED_BIT
    for arg in args:
        summary |= arg._summary
    term = object.__new__(Term)
    _assign(term, "op", op)
    _assign(term, "args", args)
    _assign(term, "sort", sort)
    _assign(term, "payload", payload)
    _assign(term, "_summary", summary)
    return _interned.add(key, term)


from . import build, printer, walk  # noqa: E402  (They import this module; methods need them.)


def has_intrinsic(term: Term) -> bool:
    """Tell whether the term calls a function whose meaning is fixed, but is not modelled."""
    return bool(term._summary & _INTRINSIC_BIT)


def is_mistyped(term: Term) -> bool:
    """Tell whether the term holds a call, such as ``float16(x)``, that lacks its real type."""
    return bool(term._summary & _MISTYPED_BIT)
