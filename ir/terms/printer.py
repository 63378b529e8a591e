"""Terms as text: as Halide prints them, and in a compact form for people to read."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from .names import NON_FINITE, is_typed_per_call, quote_name, takes_operand_type
from .ops import COMPARISONS, Op
from .sorts import Sort
from .walk import postorder, tree_size

if TYPE_CHECKING:
    from .term import Term

_WRITE_OUT_UP_TO = 10_000
_UNPREFIXED = frozenset({Op.MIN, Op.MAX, Op.SELECT})

# Text to emit, or a term with a flag that its parent's layout sets for it.
_Piece: TypeAlias = "str | tuple[Term, bool]"
_Layout: TypeAlias = "Callable[[Term, bool], list[_Piece]]"

_LET, _OR, _AND, _RELATION, _BITS, _SUM, _PRODUCT, _ATOM = range(8)
_INFIX = {op: (f" {op.value} ", _RELATION) for op in COMPARISONS} | {
    Op.OR: (" || ", _OR),
    Op.AND: (" && ", _AND),
    Op.BIT_OR: (" | ", _BITS),
    Op.BIT_XOR: (" ^ ", _BITS),
    Op.BIT_AND: (" & ", _BITS),
    Op.SHL: (" << ", _BITS),
    Op.SHR: (" >> ", _BITS),
    Op.ADD: (" + ", _SUM),
    Op.SUB: (" - ", _SUM),
    Op.MUL: ("*", _PRODUCT),
    Op.DIV: ("/", _PRODUCT),
    Op.FLOOR_DIV: ("//", _PRODUCT),
    Op.MOD: (" % ", _PRODUCT),
}
_SHORT_NAMES = {Op.TRUNC_DIV: "trunc_div", Op.TRUNC_MOD: "trunc_mod"}
_KEEP_OPERAND_TYPES = frozenset({Op.CALL, Op.LET, Op.SHL, Op.SHR})


def format_term(term: Term, *, default: Sort = Sort.INT32) -> str:
    """Return text that ``parse(text, default=default)`` turns back into the same term.

    Names and integers of the ``default`` type are bare. Where writing out shared subterms would
    make the text huge, they are bound once, by ``let``, to ``$0``, ``$1``, ...
    """
    return _whole(term, partial(_layout, default=default))


def compact(term: Term, *, default: Sort | None = None) -> str:
    """Return the term with few parentheses, and with the type of each name marked at most once.

    Names of the ``default`` type are bare: int64 if the term has such names and no int32 ones, and
    else int32. ``parse(text, default=default)`` reads the text back.

    >>> from factfold.ir import parse
    >>> compact(parse("((((uint8)a*(uint8)2) + (uint8)a) < (uint8)9)"))
    '(uint8)a*2 + a < 9'
    """
    return _whole(term, _CompactLayout(term, default))


def abbreviate(term: Term, width: int = 80, *, default: Sort | None = None) -> str:
    """Return the compact text, cut to about ``width`` characters, for messages and tables."""
    text = ""
    for piece in _pieces(term, _CompactLayout(term, default), {}):
        if len(text) > width:
            return text[:width] + "..."
        text += piece
    return text


def bare_sort(term: Term) -> Sort:
    """Return the type that the compact form leaves unmarked."""
    nodes = postorder(term)
    sorts = {t.sort for t in nodes if t.op is Op.VAR or t.op is Op.CALL} or {t.sort for t in nodes}
    return Sort.INT64 if Sort.INT64 in sorts and Sort.INT32 not in sorts else Sort.INT32


def _whole(term: Term, layout: _Layout) -> str:
    nodes = postorder(term)
    if tree_size(term) <= max(_WRITE_OUT_UP_TO, 4 * len(nodes)):
        return "".join(_pieces(term, layout, {}))
    uses = Counter(arg for node in nodes for arg in node.args)
    shared: dict[Term, str] = {}
    text: list[str] = []
    for node in nodes:
        if node.args and uses[node] > 1:
            text += [f"(let ${len(shared)} = ", *_pieces(node, layout, shared), " in "]
            shared[node] = f"${len(shared)}"
    return "".join([*text, *_pieces(term, layout, shared), ")" * len(shared)])


def _pieces(root: Term, layout: _Layout, shared: Mapping[Term, str]) -> Iterator[str]:
    stack: list[_Piece] = [(root, False)]
    while stack:
        piece = stack.pop()
        if isinstance(piece, str):
            yield piece
        elif piece[0] in shared:
            yield shared[piece[0]]
        else:
            stack += reversed(layout(*piece))


def _unmarked_sort(term: Term, default: Sort) -> Sort:
    """Return the type that the parser would give the term if it had no mark."""
    is_vector = term.op is Op.CALL and takes_operand_type(term.payload, len(term.args))
    return term.args[0].sort if is_vector else default


def _sort_name(sort: Sort) -> str:
    return "uint1" if sort is Sort.BOOL else str(sort)


def _layout(term: Term, is_argument: bool, default: Sort) -> list[_Piece]:
    op, args = term.op, term.args
    prefix = "" if term.sort is _unmarked_sort(term, default) else f"({_sort_name(term.sort)})"
    if op is Op.CONST:
        return [_float(term) if term.sort.is_float else f"{prefix}{int(term.payload)}"]
    if op is Op.VAR:
        reads_as_float = not prefix and default is not Sort.INT64 and term.payload in NON_FINITE
        return [f"`{term.payload}`" if reads_as_float else prefix + quote_name(term.payload)]
    if op is Op.LET:
        return [
            f"(let {quote_name(term.payload)} = ",
            (args[0], False),
            " in ",
            (args[1], False),
            ")",
        ]
    if op is Op.NOT:
        return ["!", (args[0], False)]
    if not op.value[0].isalpha():
        sign = op.value if op in (Op.MUL, Op.DIV) else f" {op.value} "
        bare: list[_Piece] = [(args[0], False), sign, (args[1], False)]
        return bare if is_argument else ["(", *bare, ")"]
    if op is Op.CAST:
        head = _sort_name(term.sort)
    elif op is Op.CALL:
        head = prefix + quote_name(term.payload, called=True)
    elif op is Op.REINTERPRET:
        head = f"({_sort_name(term.sort)})reinterpret"
    else:
        head = op.value if op in _UNPREFIXED else prefix + op.value
    listed = [piece for arg in args for piece in (", ", (arg, True))]
    return [f"{head}(", *listed[1:], ")"]


class _CompactLayout:
    """Lays terms out from left to right, remembering which names have shown their type."""

    def __init__(self, root: Term, default: Sort | None) -> None:
        self.default = default or bare_sort(root)
        self.marked: set[tuple[Op, str, Sort]] = set()
        # A name that is bound somewhere may have several types, so it is marked every time.
        self.bound = {t.payload for t in postorder(root) if t.op is Op.LET} if root.has_let else ()

    def __call__(self, term: Term, is_type_implied: bool) -> list[_Piece]:
        op, args = term.op, term.args
        if op is Op.CONST:
            return [self._constant(term, is_type_implied)]
        if op is Op.VAR:
            is_ambiguous = term.payload in NON_FINITE and self.default is not Sort.INT64
            name = f"`{term.payload}`" if is_ambiguous else quote_name(term.payload)
            return [self._mark(term) + name]
        if op is Op.LET:
            return [
                f"let {quote_name(term.payload)} = ",
                (args[0], False),
                " in ",
                (args[1], False),
            ]
        if op is Op.NOT or op is Op.BIT_NOT:
            return ["!" if op is Op.NOT else "~", *_within(args[0], _ATOM, False)]
        implied = [False] * len(args)
        if len(args) > 1 and op not in _KEEP_OPERAND_TYPES:
            implied[-2:] = args[-1].op is not Op.CONST, args[-2].op is not Op.CONST
        if op in _INFIX:
            left, right = _operand_ranks(term)
            sign = _INFIX[op][0]
            return [*_within(args[0], left, implied[0]), sign, *_within(args[1], right, implied[1])]
        listed = [piece for pair in zip(args, implied, strict=True) for piece in (", ", pair)]
        return [f"{self._head(term)}(", *listed[1:], ")"]

    def _head(self, term: Term) -> str:
        if term.op is Op.CALL:
            return self._mark(term) + quote_name(term.payload, called=True)
        if term.op is Op.REINTERPRET:
            return f"reinterpret<{term.sort}>"
        return str(term.sort) if term.op is Op.CAST else _SHORT_NAMES.get(term.op, term.op.value)

    def _mark(self, term: Term) -> str:
        name = term.payload
        repeats = is_typed_per_call(name) if term.op is Op.CALL else name in self.bound
        key = (term.op, name, term.sort)
        if term.sort is _unmarked_sort(term, self.default) or (key in self.marked and not repeats):
            return ""
        self.marked.add(key)
        return f"({term.sort})"

    def _constant(self, term: Term, is_type_implied: bool) -> str:
        value, sort = term.payload, term.sort
        if sort is Sort.BOOL:
            return str(value).lower()
        if sort.is_int:
            return str(value) if is_type_implied or sort is self.default else f"({sort}){value}"
        if not math.isfinite(value):
            return _float(term)
        rounded = (float(f"{value:.{digits}e}") for digits in range(17))
        shortest = next(near for near in rounded if sort.round(near) == value)
        return f"{shortest!r}f" if sort is Sort.FLOAT32 else repr(shortest)


def _operand_ranks(term: Term) -> tuple[int, int]:
    """Return how tightly each operand must bind. Where C's precedence surprises, more tightly."""
    rank, left = _INFIX[term.op][1], term.args[0]
    if rank == _BITS:
        return _BITS if left.op is term.op else _ATOM, _ATOM
    if rank == _RELATION:
        return _SUM, _SUM
    if rank == _OR:
        return _OR if left.op is Op.OR else _RELATION, _RELATION
    looks_looser = rank == _PRODUCT and left.op is Op.MOD  # Its sign has spaces around it.
    return rank + looks_looser, rank + 1


def _within(term: Term, rank: int, is_type_implied: bool) -> list[_Piece]:
    own = _LET if term.op is Op.LET else _INFIX.get(term.op, ("", _ATOM))[1]
    return [(term, is_type_implied)] if own >= rank else ["(", (term, False), ")"]


def _float(term: Term) -> str:
    value, sort = term.payload, term.sort
    if not math.isfinite(value):
        name = "nan" if math.isnan(value) else "inf" if value > 0 else "neg_inf"
        return f"{name}_f{sort.bits}()"
    # Halide prints six decimals; more are used only where those would lose the value.
    candidates = [f"{value:f}"] if abs(value) < 1e15 else []
    candidates += (f"{value:.{digits}e}" for digits in range(17))
    text = next(text for text in candidates if sort.round(float(text)) == value)
    return text + "f" if sort is Sort.FLOAT32 else text
