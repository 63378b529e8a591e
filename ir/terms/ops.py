"""The operators of terms. Their meaning is in ``semantics``."""

import enum


class Op(enum.Enum):
    """A term's operator; the value is its spelling in text."""

    CONST = "const"  # payload: the value
    VAR = "var"  # payload: the name
    CALL = "call"  # payload: the name of a pure, otherwise unknown function
    LET = "let"  # payload: the bound name; args: (value, body)
    CAST = "cast"
    REINTERPRET = "reinterpret"
    ADD = "+"
    SUB = "-"
    MUL = "*"
    DIV = "/"  # Euclidean on integers
    MOD = "%"
    FLOOR_DIV = "floor_div"
    FLOOR_MOD = "floor_mod"
    TRUNC_DIV = "div_round_to_zero"
    TRUNC_MOD = "mod_round_to_zero"
    MIN = "min"
    MAX = "max"
    ABS = "abs"
    ABSD = "absd"
    EQ = "=="
    NE = "!="
    LT = "<"
    LE = "<="
    GT = ">"
    GE = ">="
    AND = "&&"
    OR = "||"
    NOT = "!"
    SELECT = "select"
    SHL = "shift_left"  # The amount of a shift keeps its own integer type.
    SHR = "shift_right"
    BIT_AND = "bitwise_and"
    BIT_OR = "bitwise_or"
    BIT_XOR = "bitwise_xor"
    BIT_NOT = "bitwise_not"
    FLOOR = "floor"
    CEIL = "ceil"
    ROUND = "round"
    TRUNC = "trunc"

    __hash__ = object.__hash__  # Enum's own is written in Python, and operators key every term.

    def __repr__(self) -> str:
        return f"Op.{self.name}"


COMPARISONS = frozenset({Op.EQ, Op.NE, Op.LT, Op.LE, Op.GT, Op.GE})
DIVISIONS = frozenset({Op.DIV, Op.MOD, Op.FLOOR_DIV, Op.FLOOR_MOD, Op.TRUNC_DIV, Op.TRUNC_MOD})
ROUNDINGS = frozenset({Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC})
