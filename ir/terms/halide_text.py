"""The rest of what Halide prints: loads, vector types, handles, strings and 16-bit floats.

Tokens are first rewritten into the scalar syntax. A vector has its element's type, a handle or a
string is a uint64, and a 16-bit float is a float32 under a call that rounds it.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..errors import FactfoldError, ParseError, SortError
from .names import (
    BFLOAT16,
    BUILT_IN,
    FLOAT16,
    FROM_HALF,
    LOAD_SUFFIX,
    NAME_PATTERN,
    NON_FINITE,
    REGROUPED,
    UNTYPED,
    VECTOR,
    call_key,
    quote_name,
    takes_operand_type,
    unquote_name,
)
from .operator_parser import INFIX, OperatorParser, scope_key
from .ops import COMPARISONS, Op
from .sorts import SORT_NAMES, Sort
from .term import Operand, Term, apply, call, cast, const, is_mistyped, var
from .tokens import TOKEN, Origin, check_length, point_between

_TYPE = r"((?:u?int|b?float)[0-9]+)(?:x([0-9]{1,9}))?"
_HANDLE = r"\((?:[A-Za-z_][\w: ]*\*[ *]*|halide_\w+_t)\)(?:x[0-9]+)?"
_HALF_LITERAL = r"(?:(?<![\w)\]])-)?(?:[0-9]+\.?[0-9]*(?:e[+-]?[0-9]+)?|inf|nan)h(?![\w.$])"
_TOKEN = re.compile(
    rf'(?P<string>"(?:[^"\\\n]|\\.)*+"|::[\w.$]+)|(?P<handle>{_HANDLE})|(?P<half>{_HALF_LITERAL})'
    rf"|(?P<load>{NAME_PATTERN})\[|(?P<close>(?:aligned\([0-9]+, *-?[0-9]+\) *)?\])"
    rf"|{TOKEN.pattern}"
)
_FOREIGN = re.compile(
    r'[\["]|\*\)|_t\)::|(?<![\w.$])(?:b?float16|(?:u?int|b?float)[0-9]+x[0-9]+)[()>]'
    r"|(?<![\w.$])(?:[0-9][0-9.]*(?:e[+-]?[0-9]+)?|inf|nan)h(?![\w.$])|vector_reduce_"
)
_HINT = re.compile(r'[\["]|\*\)|_t\)|t16|[0-9]x[0-9]|[0-9.fn]h|vector_')  # Far quicker to seek.
_QUOTED = re.compile(r"`(?:[^`\n]|``)++`")
_HALVES = {"float16": FLOAT16, "bfloat16": BFLOAT16}
_BEFORE_OPERAND = frozenset({"(", ",", "=", "!", "let", "in", *INFIX})
_ON_BOOLEANS = {Op.MIN: Op.AND, Op.MAX: Op.OR, Op.MUL: Op.AND, Op.ADD: Op.NE, Op.SUB: Op.NE}


class HalideType(NamedTuple):
    """A type as Halide prints it. ``half`` names the call that rounds a 16-bit float."""

    sort: Sort
    lanes: int = 1
    half: str | None = None

    @property
    def bits(self) -> int:
        return 16 if self.half else self.sort.bits


def read_type(text: str) -> HalideType | None:
    """Return the type that is spelled so, if one is."""
    if re.fullmatch(_HANDLE, text):
        return HalideType(Sort.UINT64)
    match = re.fullmatch(_TYPE, text)
    if match is None or (match[1] not in SORT_NAMES and match[1] not in _HALVES):
        return None
    return HalideType(
        SORT_NAMES.get(match[1], Sort.FLOAT32), int(match[2] or 1), _HALVES.get(match[1])
    )


def is_foreign(text: str, sorts: Mapping[str, Sort], default: Sort | str) -> bool:
    """Tell whether the text goes beyond the scalar syntax, other than by names that it declares."""
    if not _HINT.search(text):
        return False
    found = set(_FOREIGN.findall(_QUOTED.sub("", text)))
    found -= NON_FINITE.keys() if default in (Sort.INT64, "int64") else set()  # Names, in a size
    return any(word not in sorts and call_key(word[:-1]) not in sorts for word in found)


def parse_halide(
    text: str,
    sorts: dict[str, Sort],
    origin: Origin,
    *,
    default: Sort = Sort.INT32,
    bound: Mapping[str, Term] | None = None,
    buffers: Mapping[str, HalideType] | None = None,
) -> Term:
    """Read an expression. ``bound`` has a statement's variables, ``buffers`` its load types."""
    check_length(text)
    parser = _HalideParser(text, sorts, default, buffers)
    for name in (bound or {}).keys() & set(map(unquote_name, filter(None, parser.tokens))):
        parser.scopes[name] = [(bound or {})[name]]
    try:
        return parser.run()
    except FactfoldError as error:
        start, end = parser.spans[min(parser.blamed, len(parser.spans) - 1)]
        raise type(error)(point_between(text, start, end, origin, str(error))) from None


def variable_for(name: str, value: Term) -> Term:
    """Return the variable that a ``let`` binds to a value, marked if that is a 16-bit float."""
    return _rounded(var(name, value.sort), _half_of(value))


def bits_of(value: Term) -> int:
    """Return the width that a value has in Halide."""
    return 16 if _half_of(value) else value.sort.bits


def _half_of(value: Operand) -> str | None:
    while isinstance(value, Term) and value.op is Op.LET:
        value = value.args[1]
    is_half = isinstance(value, Term) and value.op is Op.CALL and value.payload in _HALVES.values()
    return str(value.payload) if is_half and isinstance(value, Term) else None


def _rounded(value: Term, half: str | None) -> Term:
    if half is None or _half_of(value) == half:
        return value
    return call(half, value, sort=Sort.FLOAT32)


def _scalar_tokens(match: re.Match[str], before: str, after: str) -> Iterator[str]:
    token = match[0]
    if match["string"]:
        yield from ("(", "uint64", ")") * (before != ")")
        yield quote_name(token)
    elif match["handle"]:
        yield from ("uint64",) if after in ("(", ">") else ("(", "uint64", ")")
    elif match["half"]:
        yield from ("float16", "(", *("-",) * (token[0] == "-"), token.lstrip("-")[:-1] + "f", ")")
    elif match["load"]:
        yield from (quote_name(unquote_name(match["load"]) + LOAD_SUFFIX), "(")
    elif match["close"]:
        yield ")"
    else:
        yield "`in`" if token == "in" and before in _BEFORE_OPERAND else token


class _HalideParser(OperatorParser):
    infix = INFIX | {"if": (INFIX["||"][0], Op.CALL)}  # It adds a predicate to a load's call.

    def __init__(
        self,
        text: str,
        sorts: dict[str, Sort],
        default: Sort,
        buffers: Mapping[str, HalideType] | None,
    ) -> None:
        tokens: list[str] = []
        self.spans: list[tuple[int, int]] = []
        self.types: dict[int, HalideType] = {}  # By the position of the token
        self.named_types: dict[str, HalideType] = {}
        self.buffers = buffers
        for match in _TOKEN.finditer(text):
            after = text[match.end() : match.end() + 1]
            for token in _scalar_tokens(match, tokens[-1] if tokens else "(", after):
                if token[0] in "uibf" and (found := read_type(token)):
                    self.types[len(tokens)], token = found, str(found.sort)
                tokens.append(token)
                self.spans.append(match.span())
        self.spans.append((len(text.rstrip()),) * 2)
        super().__init__([*tokens, ""], sorts, default)

    def _read_prefixed(self, sort: Sort) -> bool:
        half, count = self.types.get(self.next - 2, HalideType(sort)).half, len(self.pending)
        is_operand = super()._read_prefixed(sort)
        if half and is_operand and len(self.pending) == count:
            self.operands[-1] = _rounded(self._typed(self.operands[-1]), half)
        elif not is_operand and isinstance(self.pending[-1][1], Sort):
            if half or sort is Sort.FLOAT32:
                raise ParseError("write this cast as a call, as in float32(x)")
        return is_operand

    def _read_name(self, token: str, prefix: Sort | None) -> bool:
        if prefix is not None and self.blamed - 2 in self.types:
            self.named_types[token] = self.types[self.blamed - 2]
        is_variable = self.tokens[self.next] not in ("(", "<") or token != "reinterpret"
        is_variable &= self.tokens[self.next] != "(" and not self.scopes.get(scope_key(token))
        is_operand = super()._read_name(token, prefix)
        if is_variable and (kind := self.named_types.get(token)):
            value = self._typed(self.operands[-1])
            if kind.lanes > 1:
                value = call(VECTOR, value, kind.lanes, sort=value.sort)
            self.leaves[token] = self.operands[-1] = _rounded(value, kind.half)
        return is_operand

    def _bound(self, name: str, value: Term) -> Term:
        return variable_for(name, value)

    def _negated(self, value: Operand) -> Operand:
        half = _half_of(value)
        return _rounded(self._typed(-value), half) if half else -value

    def _build(self, op: Op, operands: tuple[Operand, ...]) -> Term:
        if op is Op.CALL:
            return _predicated(*map(self._typed, operands))
        if all(isinstance(each, Term) and each.sort is Sort.BOOL for each in operands):
            if op in _ON_BOOLEANS:
                return apply(_ON_BOOLEANS[op], *operands)
            if op in COMPARISONS and op not in (Op.EQ, Op.NE):
                return apply(op, *(cast(Sort.UINT8, each) for each in operands))
        halves = set(map(_half_of, operands)) - {None}
        if len(halves) > 1:  # Halide prints the constants of both 16-bit types alike.
            operands, halves = tuple(map(_as_bfloat16, operands)), {BFLOAT16}
        try:
            result = super()._build(op, operands)
        except SortError:
            if not any(isinstance(each, Term) and is_mistyped(each) for each in operands):
                raise
            return call(UNTYPED, *operands, sort=Sort.BOOL if op in COMPARISONS else self.default)
        is_half = result.sort is Sort.FLOAT32 and all(
            _half_of(each) or not isinstance(each, Term) or not each.sort.is_float
            for each in operands
        )
        return _rounded(result, halves.pop()) if halves and is_half else result

    def _call(self, token: str, prefix: Sort | None, args: list[Operand]) -> Term:
        at, name = self.blamed, unquote_name(token)
        if token in SORT_NAMES and len(args) == 1:
            return _converted(
                self._typed(args[0]), self.types.get(at, HalideType(SORT_NAMES[token]))
            )
        kind = self.types.get(at + 2 if token == "reinterpret" else at - 2) if prefix else None
        kind = kind or (HalideType(prefix) if prefix else None)
        if token == "reinterpret" and kind and len(args) == 1:
            value = self._typed(args[0])
            if kind.half or _half_of(value) or kind.bits != value.sort.bits:
                return _rounded(call(REGROUPED, value, kind.lanes, sort=kind.sort), kind.half)
        if token.removesuffix("_f16") in BUILT_IN:
            term = super()._call(
                token.removesuffix("_f16"), None if token != "reinterpret" else prefix, args
            )
            if prefix in (None, term.sort) or is_mistyped(term):
                return term if prefix is None else cast(prefix, term)
            return super()._call(token, prefix, args)
        terms = [self._typed(arg) for arg in args]
        if name.endswith(LOAD_SUFFIX):
            return self._load(name, kind, terms)
        if name in _HALVES.values() and len(terms) == 1:
            return _rounded(terms[0], name)
        if kind is None and takes_operand_type(name, len(terms)):
            kind = HalideType(terms[0].sort, half=_half_of(terms[0]))
        kind = kind or HalideType(self.sorts.get(call_key(name), self.default))
        if name.startswith("vector_reduce_") and len(terms) == 1:
            terms.append(const(kind.lanes))
        return _rounded(call(name, *terms, sort=kind.sort), kind.half)

    def _load(self, name: str, kind: HalideType | None, args: list[Term]) -> Term:
        if len(args) not in (1, 2) or not args[0].sort.is_int:
            raise SortError("a load takes one integer index")
        if kind is not None:
            self.named_types[name] = kind
        kind = self.named_types.get(name) or (self.buffers or {}).get(
            name.removesuffix(LOAD_SUFFIX)
        )
        if kind is None and self.buffers is not None:
            return call(UNTYPED, call(name, *args))
        kind = kind or HalideType(self.sorts.get(call_key(name), self.default))
        return _rounded(call(name, *args, sort=kind.sort), kind.half)


def _converted(value: Term, kind: HalideType) -> Term:
    if kind.half:
        return _rounded(value, kind.half)
    if _half_of(value) and kind.sort is Sort.FLOAT32:
        return call(FROM_HALF, value, sort=Sort.FLOAT32)
    return cast(kind.sort, value)


def _as_bfloat16(value: Operand) -> Operand:
    if isinstance(value, Term) and value.payload == FLOAT16 and value.args[0].op is Op.CONST:
        return _rounded(value.args[0], BFLOAT16)
    return value


def _predicated(load: Term, predicate: Term) -> Term:
    if load.op is Op.CALL and load.payload in (UNTYPED, *_HALVES.values()):
        return call(load.payload, _predicated(load.args[0], predicate), sort=load.sort)
    is_load = load.op is Op.CALL and load.payload.endswith(LOAD_SUFFIX) and len(load.args) == 1
    if not is_load or predicate.sort is not Sort.BOOL:
        raise ParseError("'if' stands between a load and its boolean predicate")
    return call(load.payload, load.args[0], predicate, sort=load.sort)
