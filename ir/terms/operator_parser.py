"""An iterative operator-precedence parser for Halide's printed syntax, in both dialects."""

import re
from dataclasses import dataclass

from ..errors import ParseError, SortError
from .names import (
    ABBREVIATION,
    BUILT_IN,
    HINTS,
    INTRINSICS,
    KEYWORDS,
    NAME_PATTERN,
    NON_FINITE,
    SPECIAL_FLOATS,
    TYPE_PATTERN,
    call_key,
    is_typed_per_call,
    takes_operand_type,
    unquote_name,
)
from .ops import COMPARISONS, Op
from .sorts import SORT_NAMES, Sort
from .term import Operand, Term, apply, as_sort, call, cast, const, let, reinterpret, var
from .tokens import read_number

_LEVELS = [
    {"||": Op.OR},
    {"&&": Op.AND},
    {"|": Op.BIT_OR},
    {"^": Op.BIT_XOR},
    {"&": Op.BIT_AND},
    {"==": Op.EQ, "!=": Op.NE},
    {"<": Op.LT, "<=": Op.LE, ">": Op.GT, ">=": Op.GE},
    {"<<": Op.SHL, ">>": Op.SHR},
    {"+": Op.ADD, "-": Op.SUB},
    {"*": Op.MUL, "/": Op.DIV, "%": Op.MOD, "//": Op.FLOOR_DIV},
]
INFIX = {sign: (rank, op) for rank, level in enumerate(_LEVELS, 2) for sign, op in level.items()}
# Ranks below and above the infix ones. Only its closing token ends something that is _OPEN.
_OPEN, _LET_BODY, _PREFIX = 0, 1, 20
_NAME = re.compile(NAME_PATTERN)
_TYPE = re.compile(TYPE_PATTERN)
_ADVICE = {"=": "==", "and": "&&", "or": "||", "?": "select(c, a, b)"}


@dataclass(slots=True)
class _Call:
    """A call whose arguments are the operands from ``first`` on."""

    token: str
    prefix: Sort | None
    first: int


@dataclass(frozen=True, slots=True)
class _Let:
    token: str


def _is_name(token: str) -> bool:
    return token[:1].isalpha() or _NAME.fullmatch(token) is not None


def _is_number(token: str) -> bool:
    return "0" <= token[:1] <= "9" or (token[:1] == "." and len(token) > 1)


def _shown(token: str) -> str:
    return repr(token[:40]) if token else "the end of the text"


class OperatorParser:
    """Reads the scalar syntax. ``blamed`` is the position of the token that an error is about."""

    infix = INFIX

    def __init__(self, tokens: list[str], sorts: dict[str, Sort], default: Sort) -> None:
        self.tokens = [*tokens, "", "", ""]  # Looking ahead then needs no bounds check.
        self.sorts = sorts
        self.declared = NON_FINITE.keys() & sorts.keys()
        self.default = default
        self.next = 0
        self.blamed = 0
        self.operands: list[Operand] = []
        self.pending: list[tuple[int, Op | Sort | _Call | _Let | None, int]] = []
        self.scopes: dict[str, list[Term]] = {}
        # Real queries repeat themselves a great deal, so what has been built once is kept.
        self.leaves: dict[str, Operand] = {}
        self.applied: dict[tuple[object, ...], tuple[Term, tuple[Operand, ...]]] = {}

    def run(self) -> Term:
        while True:
            while not self._read_operand():
                pass
            while (token := self._take()) == ")":
                self._close()
            if token in self.infix:
                rank, op = self.infix[token]
                self._reduce(rank)
                self.pending.append((rank, op, self.next - 1))
            elif token:
                self._separate(token)
            else:
                self._reduce(_LET_BODY)
                if self.pending:
                    _, opened, self.blamed = self.pending[-1]
                    missing = "in" if isinstance(opened, _Let) else ")"
                    raise ParseError(f"this is never closed: add {missing!r}")
                return self._typed(self.operands.pop())

    def _take(self) -> str:
        self.blamed = self.next
        self.next += 1
        return self.tokens[self.blamed]

    def _read_operand(self) -> bool:
        """Read an operand, or else something that opens one; tell whether it was an operand."""
        tokens, at = self.tokens, self.next
        while tokens[at] == "(" and (tokens[at + 1] not in SORT_NAMES or tokens[at + 2] != ")"):
            self.pending.append((_OPEN, None, at))
            at += 1
        token, self.blamed, self.next = tokens[at], at, at + 1
        if tokens[at + 1] == ")" and tokens[at - 1] == "(" and token[:1] in "uibf":
            self._refuse_unknown_type(at)
        if token in self.leaves and tokens[at + 1] != "(" and not self.scopes:
            self.operands.append(self.leaves[token])
            return True
        if token == "(":
            self.next += 2
            return self._read_prefixed(SORT_NAMES[tokens[at + 1]])
        if self._read_literal(token):
            return True
        if token == "let":
            name = self._take()
            if not _is_name(name) or name in KEYWORDS or self._take() != "=":
                raise ParseError("expected 'let name = value in body'")
            self.pending.append((_OPEN, _Let(name), self.next - 3))
        elif _is_name(token):
            return self._read_name(token, None)
        elif token in ("-", "!", "~"):
            op = Op.SUB if token == "-" else Op.NOT if token == "!" else Op.BIT_NOT
            self.pending.append((_PREFIX, op, self.blamed))
        elif token != "+":
            raise ParseError(f"expected an expression, found {_shown(token)}")
        return False

    def _refuse_unknown_type(self, at: int) -> None:
        """Without this, ``(int4)-x`` would read as a subtraction from a variable."""
        token, is_argument = self.tokens[at], at > 1 and _is_name(self.tokens[at - 2])
        if _TYPE.fullmatch(token) and token not in SORT_NAMES and not is_argument:
            raise SortError(f"the type {token} is not supported: use {', '.join(SORT_NAMES)}")

    def _read_literal(self, token: str) -> bool:
        if token == "-" and _is_number(self.tokens[self.next]):
            self.operands.append(read_number(token + self._take()))
        elif _is_number(token):
            self.leaves[token] = read_number(token)
            self.operands.append(self.leaves[token])
        elif token in ("true", "false"):
            self.operands.append(const(token == "true"))
        else:
            return False
        return True

    def _read_prefixed(self, sort: Sort) -> bool:
        token = self._take()
        if self._read_literal(token):
            value = self.operands.pop()
            typed = isinstance(value, Term)
            self.operands.append(cast(sort, value) if typed else const(value, sort))  # type: ignore[arg-type]
            return True
        if _is_name(token):
            return self._read_name(token, sort)
        self.next -= 1
        self.pending.append((_PREFIX, sort, self.next - 2))  # C's cast, as in (int16)(x + y).
        return False

    def _read_name(self, token: str, prefix: Sort | None) -> bool:
        at = self.blamed
        if token == "reinterpret" and self.tokens[self.next] == "<":
            self.next += 1
            prefix = as_sort(self._take())
            if self._take() != ">":
                raise ParseError("expected reinterpret<type>(value)")
        if self.tokens[self.next] == "(":
            self.next += 1
            self.pending.append((_OPEN, _Call(token, prefix, len(self.operands)), at))
            return self.tokens[self.next] == ")"
        if token in KEYWORDS or token == "reinterpret":
            raise ParseError(f"{token} is reserved: as a name, write it between backticks")
        if scope := self.scopes.get(scope_key(token)):
            if prefix not in (None, scope[-1].sort):
                raise SortError(f"let binds {token} as {scope[-1].sort}, not {prefix}")
            self.operands.append(scope[-1])
        elif token in NON_FINITE and not self._is_declared(token, prefix):
            self.operands.append(const(*NON_FINITE[token]))
        else:
            name = unquote_name(token)
            self.leaves[token] = var(name, self._sort_of(name, prefix, self.default))
            self.operands.append(self.leaves[token])
        return True

    def _is_declared(self, name: str, prefix: Sort | None) -> bool:
        """Whether a name such as ``inf`` is a variable here, as it always is in a size."""
        return prefix is not None or name in self.declared or self.default is Sort.INT64

    def _sort_of(self, key: str, prefix: Sort | None, otherwise: Sort) -> Sort:
        sort = self.sorts.setdefault(key, prefix or otherwise)
        if prefix is not None and prefix is not sort:
            raise SortError(
                f"{key!r} is both {sort} and {prefix}: a name has one type; "
                f"to convert it, write {prefix}({key})"
            )
        return sort

    def _separate(self, token: str) -> None:
        self._reduce(_LET_BODY)
        self.blamed = self.next - 1
        opened = self.pending[-1][1] if self.pending else None
        if token == "in" and isinstance(opened, _Let):
            value = self.operands[-1] = self._typed(self.operands[-1])
            if not ABBREVIATION.fullmatch(opened.token):
                value = self._bound(unquote_name(opened.token), value)
            self.scopes.setdefault(scope_key(opened.token), []).append(value)
            self.pending.append((_LET_BODY, opened, self.pending.pop()[2]))
        elif token != "," or not isinstance(opened, _Call):
            advice = f": write {_ADVICE[token]}" if token in _ADVICE else ""
            raise ParseError(f"expected an operator, found {_shown(token)}{advice}")

    def _close(self) -> None:
        self._reduce(_LET_BODY)
        self.blamed = self.next - 1
        if not self.pending:
            raise ParseError("this closes nothing")
        _, opened, at = self.pending.pop()
        if isinstance(opened, _Let):
            raise ParseError("expected 'in' and the body of the let")
        if isinstance(opened, _Call):
            self.blamed = at
            args = self.operands[opened.first :]
            self.operands[opened.first :] = [self._call(opened.token, opened.prefix, args)]

    def _reduce(self, lowest: int) -> None:
        pending, operands = self.pending, self.operands
        while pending and pending[-1][0] >= lowest:
            rank, action, self.blamed = pending.pop()
            last = operands.pop()
            if isinstance(action, _Let):
                self.scopes[scope_key(action.token)].pop()
                value = operands.pop()
                if not ABBREVIATION.fullmatch(action.token):
                    last = let(unquote_name(action.token), value, self._typed(last))
            elif isinstance(action, Sort):
                last = cast(action, self._typed(last))
            elif isinstance(action, Op):
                if rank != _PREFIX:
                    last = self._apply(action, operands.pop(), last)
                elif action is Op.SUB:
                    last = self._negated(last)
                else:
                    last = apply(action, self._typed(last))
            operands.append(last)

    def _bound(self, name: str, value: Term) -> Term:
        return var(name, value.sort)

    def _negated(self, value: Operand) -> Operand:
        return -value

    def _typed(self, value: Operand) -> Term:
        if isinstance(value, Term):
            return value
        fits = isinstance(value, int) and self.default.min <= value <= self.default.max
        return const(value, self.default if fits and self.default.is_int else None)

    def _apply(self, op: Op, *operands: Operand) -> Term:
        key = (op, *map(id, operands))
        if key not in self.applied:
            self.applied[key] = self._build(op, operands), operands  # Held, so ids stay unique.
        return self.applied[key][0]

    def _build(self, op: Op, operands: tuple[Operand, ...]) -> Term:
        # Only a literal beside a term of an operator that unifies them takes that term's type.
        unified = operands[-2:] if op is not Op.SHL and op is not Op.SHR else ()
        if op in COMPARISONS and _is_chained(op, *operands):
            raise SortError("comparisons do not chain: join them with &&, as in 0 <= x && x < 4")
        if op is Op.AND or op is Op.OR or Term in map(type, unified):
            return apply(op, *operands)
        return apply(op, *map(self._typed, operands))

    def _call(self, token: str, prefix: Sort | None, args: list[Operand]) -> Term:
        if token not in BUILT_IN and token not in SORT_NAMES:
            name, terms = unquote_name(token), [self._typed(arg) for arg in args]
            if is_typed_per_call(name) and call_key(name) not in self.sorts:
                bare = terms[0].sort if takes_operand_type(name, len(terms)) else self.default
                return call(name, *terms, sort=prefix or bare)
            sort = self._sort_of(call_key(name), prefix, self.default)
            return call(name, *terms, sort=sort)
        term = self._built_in(token, prefix, args)
        if prefix not in (None, term.sort):
            raise SortError(f"this gives {term.sort}; to convert it, write {prefix}({token}(...))")
        return term

    def _built_in(self, name: str, prefix: Sort | None, args: list[Operand]) -> Term:
        op = INTRINSICS.get(name)
        if op is not None and len(args) == 2:
            return self._apply(op, *args)
        # min, max and select also take more operands, which nest to the right.
        step = 2 if op is Op.SELECT else 1
        while op in (Op.MIN, Op.MAX, Op.SELECT) and len(args) > 2 * step:
            args[-step - 1 :] = [self._apply(op, *args[-step - 1 :])]
        if op is not None:
            return self._apply(op, *args)
        needed = 0 if name in SPECIAL_FLOATS else 3 if name == "clamp" else 1
        if len(args) != needed:
            raise SortError(f"{name} takes {needed} operands, not {len(args)}")
        if name in SPECIAL_FLOATS:
            return const(*SPECIAL_FLOATS[name])
        if name == "clamp":
            return self._apply(Op.MAX, self._apply(Op.MIN, args[0], args[2]), args[1])
        value = self._typed(args[0])
        if name in HINTS:
            return value
        if name in SORT_NAMES:
            return cast(name, value)
        if prefix is None:
            raise SortError("reinterpret needs a type: write reinterpret<uint32>(x)")
        return reinterpret(prefix, value)


def scope_key(token: str) -> str:
    """Keep the abbreviation ``$0`` apart from a variable that is named so between backticks."""
    return (
        f"\n{token}" if token[0] == "$" and ABBREVIATION.fullmatch(token) else unquote_name(token)
    )


def _is_chained(op: Op, *operands: Operand) -> bool:
    """Tell whether a comparison has another on one side and a number on the other."""
    for inner, other in (operands, operands[::-1]):
        if isinstance(inner, Term) and inner.op in COMPARISONS:
            # A bare 0 or 1 beside == or != stands for a truth value.
            is_truth = not isinstance(other, Term) and other in (0, 1) and op in (Op.EQ, Op.NE)
            return not is_truth and getattr(other, "sort", None) is not Sort.BOOL
    return False
