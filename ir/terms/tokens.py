"""Splitting text into tokens, stripping its comments, and pointing at a token in an error."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from ..errors import LimitError, ParseError, SortError, warn
from .names import NAME_PATTERN, call_key, is_typed_per_call, unquote_name
from .sorts import SORT_NAMES, Sort
from .term import Operand, const

MAX_TEXT_LENGTH = 50_000_000
MAX_LITERAL_LENGTH = 400

TOKEN = re.compile(
    r"[(),+*%^~-]|\.?[0-9](?:[eE][+-]|[\w.])*|" + NAME_PATTERN + r"|<<|>>|[<>=!]=|&&|\|\||//|\S"
)
_NUMBER = re.compile(
    r"(-?[0-9]+|-?0[xX][0-9a-fA-F]+)(?:_([iu])(8|16|32|64))?"
    r"|(-?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)(f|_f32|_f64)?"
)
_DECLARATION = re.compile(
    rf"\(\s*({'|'.join(SORT_NAMES)})\s*\)\s*({NAME_PATTERN})(\s*\()?"
    rf"|(?<![\w.$])let\s+({NAME_PATTERN})|`(?:[^`\n]|``)++`"
)

_SLASHES = re.compile(r'`(?:[^`\n]|``)++`|"(?:[^"\\\n]|\\.)*+"|[()]|//')
_OPERAND = re.compile(rf"(?!(?:let|in|if)$)(?:{NAME_PATTERN}|\.?[0-9].*)")
_LONE_WORD = re.compile(r"[^\W\d_]{3,}(?:-[^\W\d_]+)*[.!]?")
_NOT_SYNTAX = frozenset("'\":?@[]{}\\./")


@dataclass(frozen=True)
class Origin:
    """Where a piece of text starts, for error messages."""

    name: str = "<text>"
    line: int = 1
    column: int = 1


def check_length(text: str) -> None:
    """Refuse oversized text. Call this before anything scans it."""
    if len(text) > MAX_TEXT_LENGTH:
        raise LimitError(f"the text is longer than the limit of {MAX_TEXT_LENGTH} characters")


def tokenize(text: str) -> list[str]:
    """Return the tokens of ``text``, then an empty one that marks the end."""
    check_length(text)
    return [*TOKEN.findall(text), ""]


def declared_sorts(text: str) -> dict[str, Sort]:
    """Return the types that prefixes such as ``(uint8)x`` give to names that no ``let`` binds."""
    check_length(text)
    if "int" not in text and "bool" not in text and "float" not in text:
        return {}
    declared: dict[str, Sort] = {}
    bound = set()
    for sort, name, called, binder in _DECLARATION.findall(text):
        if binder:
            bound.add(unquote_name(binder))
        elif name and not (called and is_typed_per_call(name)):
            key = call_key(unquote_name(name)) if called else unquote_name(name)
            declared.setdefault(key, SORT_NAMES[sort])
    return {name: sort for name, sort in declared.items() if name not in bound}


def read_number(token: str) -> Operand:
    """Return a typed constant, or a plain number if the literal is bare."""
    if len(token) > MAX_LITERAL_LENGTH:
        raise LimitError(f"a literal may have at most {MAX_LITERAL_LENGTH} characters")
    if token.isascii() and token.isdigit():
        return int(token)
    match = _NUMBER.fullmatch(token)
    if match is None:
        raise ParseError("not a number: write one like 3, 3_u8, 0xff, 1.5 or 1.5f")
    integer, kind, bits, decimal, suffix = match.groups()
    if integer is not None:
        value = int(integer, 16 if "x" in integer.lower() else 10)
        return const(value, f"int{bits}" if kind == "i" else f"uint{bits}") if kind else value
    if abs(float(decimal)) == float("inf"):
        raise SortError("the literal is too large for float64")
    if suffix is None:
        return float(decimal)
    return const(float(decimal), Sort.FLOAT64 if suffix == "_f64" else Sort.FLOAT32)


def point_at(text: str, index: int, origin: Origin, message: str) -> str:
    """Return ``message`` with the position of token ``index`` and the line, marked beneath."""
    match = next(islice(TOKEN.finditer(text), index, None), None)
    start, end = match.span() if match else (len(text.rstrip()),) * 2
    return point_between(text, start, end, origin, message)


def point_between(text: str, start: int, end: int, origin: Origin, message: str) -> str:
    """Return ``message`` with the position of some characters and their line, marked beneath."""
    line_start = text.rfind("\n", 0, start) + 1
    row = text.count("\n", 0, start)
    column = start - line_start + (origin.column if row == 0 else 1)
    shown_from = max(line_start, start - 60)
    shown = text[shown_from : start + 60].split("\n")[0]
    shown = "".join(character if character.isprintable() else " " for character in shown)
    marks = " " * (start - shown_from) + "^" * min(max(end - start, 1), 60)
    return f"{origin.name}:{origin.line + row}:{column}: {message}\n    {shown}\n    {marks}"


def strip_comments(lines: Sequence[str], source: str, first: Sequence[int] = ()) -> list[str]:
    """Return the lines of one file without their trailing ``//`` comments.

    Outside parentheses, ``//`` starts a comment if what follows is prose and not an operand. A
    lone word could be either. It is a divisor if the file uses that name elsewhere or it has under
    three letters; otherwise it is a comment, with a warning. ``first`` gives the lines' numbers.
    """
    if not any("//" in line for line in lines):
        return list(lines)
    for line in lines:
        check_length(line)
    names = {token for line in lines for token in tokenize(line.partition("//")[0])}
    numbers = first or range(1, len(lines) + 1)
    return [
        _stripped(line, names, f"{source}:{number}")
        for line, number in zip(lines, numbers, strict=True)
    ]


def _stripped(line: str, names: Collection[str], where: str) -> str:
    depth = 0
    for match in _SLASHES.finditer(line):
        depth += (match[0] == "(") - (match[0] == ")")
        if match[0] != "//" or depth:
            continue
        tail = line[match.end() :].partition("//")[0].strip()
        if _is_prose(tail):
            return line[: match.start()]
        if _LONE_WORD.fullmatch(tail) and tail.partition("-")[0] not in names:
            if line[: match.start()][-1:].isspace():
                warn(f"{where}: '// {tail}' is read as a comment; to divide, write // ({tail})")
                return line[: match.start()]
    return line


def _is_prose(text: str) -> bool:
    tokens = tokenize(text)[:-1]
    operands = [bool(_OPERAND.fullmatch(token)) for token in tokens]
    return not tokens or not _NOT_SYNTAX.isdisjoint(tokens) or any(map(all, pairwise(operands)))
