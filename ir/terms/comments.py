"""Telling a trailing ``//`` comment in a file from floor division, which is spelled the same."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

from ..errors import warn
from .names import NAME_PATTERN
from .tokens import check_length, tokenize

_SLASHES = re.compile(r'`(?:[^`\n]|``)++`|"(?:[^"\\\n]|\\.)*+"|[()]|//')
_OPERAND = re.compile(rf"(?!(?:let|in|if)$)(?:{NAME_PATTERN}|\.?[0-9].*)")
_LONE_WORD = re.compile(r"[^\W\d_]{3,}(?:-[^\W\d_]+)*[.!]?")
_NOT_SYNTAX = frozenset("'\":?@[]{}\\./")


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
