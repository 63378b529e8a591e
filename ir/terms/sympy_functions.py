"""SymPy functions for the operators that SymPy lacks or folds wrongly.

They evaluate on numbers and are otherwise inert. SymPy 1.14's own ``Mod`` is wrong on
construction, as in ``Mod(6*Mod(n, 5), 14)``, and its ``Piecewise`` rewrites nested conditions.
"""

from typing import Any, ClassVar

import sympy

from .ops import Op
from .semantics import MEANINGS
from .sorts import integer_sort


class IntegerOperator(sympy.Function):  # type: ignore[misc]
    """A binary operator on unbounded integers, with the meaning of ``op``."""

    op: ClassVar[Op]
    is_integer = True

    @classmethod
    def eval(cls, a: Any, b: Any) -> Any:
        return (
            sympy.Integer(MEANINGS[cls.op](int(a), int(b)))
            if a.is_Integer and b.is_Integer
            else None
        )


class EuclideanDiv(IntegerOperator):
    op = Op.DIV


class EuclideanMod(IntegerOperator):
    op = Op.MOD


class FloorQuotient(IntegerOperator):
    op = Op.FLOOR_DIV


class FloorRemainder(IntegerOperator):
    op = Op.FLOOR_MOD


class TruncQuotient(IntegerOperator):
    op = Op.TRUNC_DIV


class TruncRemainder(IntegerOperator):
    op = Op.TRUNC_MOD


class BitAnd(IntegerOperator):
    op = Op.BIT_AND


class BitOr(IntegerOperator):
    op = Op.BIT_OR


class BitXor(IntegerOperator):
    op = Op.BIT_XOR


class ShiftLeft(IntegerOperator):
    op = Op.SHL


class ShiftRight(IntegerOperator):
    op = Op.SHR


class Select(sympy.Function):  # type: ignore[misc]
    """``Select(condition, if_true, if_false)`` on numbers."""

    @classmethod
    def eval(cls, condition: Any, if_true: Any, if_false: Any) -> Any:
        return (
            if_true if condition is sympy.true else if_false if condition is sympy.false else None
        )

    def _eval_is_integer(self) -> bool | None:
        return all(arm.is_integer for arm in self.args[1:]) or None

    def _eval_is_commutative(self) -> bool:
        return True

    def _eval_is_real(self) -> bool:
        return True

    def _eval_evalf(self, _precision: int) -> None:
        return None  # SymPy's default would try to evaluate the condition as a number.


class Wrap(sympy.Function):  # type: ignore[misc]
    """``Wrap(value, bits, signed)``: the integer of that type with the low bits of ``value``."""

    is_integer = True

    @classmethod
    def eval(cls, value: Any, bits: Any, signed: Any) -> Any:
        if not value.is_Integer:
            return None
        return sympy.Integer(integer_sort(int(bits), signed=bool(signed)).wrap(int(value)))


INTEGER_OPERATORS = {function.op: function for function in IntegerOperator.__subclasses__()}
