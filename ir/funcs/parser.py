"""Reading and saving the text form of Funcs."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..errors import FactfoldError, ParseError, UsageError
from ..files import PathLike, read_text, write_text
from ..terms import (
    NAME_PATTERN,
    NON_FINITE,
    Origin,
    Sort,
    Term,
    call_key,
    check_length,
    declared_sorts,
    parse,
    strip_comments,
    tokenize,
    unquote_name,
)
from .definition import Definition
from .func import Func, as_pipeline
from .printer import FORMAT_VERSION
from .schedule import FUNC_DIRECTIVES, STAGE_DIRECTIVES, operand_kinds

_QUOTED = r'`(?:[^`\n]|``)++`|"(?:[^"\\\n]|\\.)*+"'
_COMMENT = re.compile(rf"({_QUOTED})|#.*|^\s*//.*")
_PUNCTUATION = re.compile(rf"{_QUOTED}|[<>=!]=|[(),;=:]")
_CALL = re.compile(rf"({NAME_PATTERN})\s*(?:\((.*)\))?")
_VERSION = re.compile(r"version\s+([0-9]{1,9})", re.IGNORECASE)


def parse_funcs(text: str, *, source: str = "<text>") -> dict[str, Func]:
    """Read Funcs, by name, from the text form that ``str(func)`` gives.

    >>> funcs = parse_funcs("f(x) = x*p\\n  specialize(p == 1)\\n    vectorize(x)")
    >>> funcs["f"].definition.specializations[0].definition.schedule.loops
    (Loop(name='x', kind='vectorize'),)
    """
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    check_length(max(lines, key=len))
    lines = strip_comments([_COMMENT.sub(r"\1", line).expandtabs(4) for line in lines], source)
    spans = [_Span(line, Origin(source, number)).stripped() for number, line in enumerate(lines, 1)]
    reader = _Reader([span for span in spans if span.text])
    for index, span in enumerate(reader.lines):
        try:
            reader.read(index)
        except FactfoldError as error:
            if str(error).startswith(f"{source}:{span.origin.line}:"):
                raise
            raise type(error)(f"{source}:{span.origin.line}: {error}") from None
    if not reader.funcs:
        raise ParseError(f"{source}: no Func is defined; write one like f(x) = x + 1")
    as_pipeline(reader.funcs)
    return reader.funcs


def load_funcs(path: PathLike) -> dict[str, Func]:
    """Read Funcs, by name, from a file."""
    return parse_funcs(read_text(path), source=str(path))


def save_funcs(funcs: Func | Mapping[str, Func] | Iterable[Func], path: PathLike) -> None:
    """Write Funcs to a file that ``load_funcs`` reads."""
    pipeline = as_pipeline([funcs] if isinstance(funcs, Func) else funcs)
    write_text(
        path, "\n\n".join([f"version {FORMAT_VERSION}", *map(str, pipeline.values())]) + "\n"
    )


@dataclass(frozen=True)
class _Span:
    """A piece of a line that knows where it stands."""

    text: str
    origin: Origin

    def cut(self, start: int, end: int | None = None) -> "_Span":
        moved = Origin(self.origin.name, self.origin.line, self.origin.column + start)
        return _Span(self.text[start:end], moved)

    def stripped(self) -> "_Span":
        return self.cut(len(self.text) - len(self.text.lstrip()), len(self.text.rstrip()))

    def split(self, separator: str) -> list["_Span"]:
        """Split at each ``separator`` that no parenthesis or quote encloses."""
        pieces, depth, start = [], 0, 0
        for match in _PUNCTUATION.finditer(self.text):
            depth += (match[0] == "(") - (match[0] == ")")
            if match[0] == separator and depth == 0:
                pieces.append(self.cut(start, match.start()).stripped())
                start = match.end()
        return [*pieces, self.cut(start).stripped()]

    def call(self) -> tuple[str, list["_Span"]]:
        match = _CALL.fullmatch(self.text)
        if match is None:
            raise ParseError(f"expected name(operands), found {self.text[:60]!r}")
        inside = self.cut(*match.span(2)).split(",") if (match[2] or "").strip() else []
        return unquote_name(match[1]), inside

    def name(self) -> str:
        if not re.fullmatch(NAME_PATTERN, self.text):
            raise ParseError(f"expected a name, found {self.text[:60]!r}")
        return unquote_name(self.text)


class _Reader:
    def __init__(self, lines: list[_Span]) -> None:
        self.lines = lines
        self.funcs: dict[str, Func] = {}
        self.sorts: dict[str, Sort] = {}
        self.outputs: dict[str, Sort] = {}
        self.version = FORMAT_VERSION
        # The Func being read, and its open definitions with the columns of their first lines.
        self.func: Func | None = None
        self.open: list[tuple[int, Definition]] = []

    def read(self, index: int) -> None:
        line = self.lines[index]
        while self.open and self.open[-1][0] >= line.origin.column:
            self.open.pop()
        if version := _VERSION.fullmatch(line.text):
            if not 1 <= int(version[1]) <= FORMAT_VERSION:
                raise ParseError(f"this factfold reads format versions up to {FORMAT_VERSION}")
            self.version = int(version[1])
        elif len((clauses := line.split(";"))[0].split("=")) > 1:
            self._equation(index, [clause for clause in clauses if clause.text])
        elif re.match(r"external\s", line.text):
            self._external(line.cut(len("external")).stripped())
        elif any(clause.text for clause in clauses[1:]):
            raise ParseError("write one directive a line")
        else:
            self._directive(line, *clauses[0].call())

    def _term(self, span: _Span) -> Term:
        return parse(span.text, sorts=self.sorts, origin=span.origin)

    def _add(self, func: Func) -> None:
        if func.name in self.funcs:
            raise UsageError(f"{func.name} is already defined")
        self.func = self.funcs[func.name] = func
        outputs = {call_key(name): sort for name, sort in func.outputs.items()}
        self.sorts |= outputs
        self.outputs |= outputs

    def _external(self, rest: _Span) -> None:
        head, *types = rest.split(":")
        name, variables = head.call()
        sorts = [sort.text for listed in types for sort in listed.split(",")]
        self.open.clear()
        self._add(Func.external(name, [variable.name() for variable in variables], *sorts))

    def _equation(self, index: int, clauses: list[_Span]) -> None:
        head, *sides = clauses[0].split("=")
        if len(sides) > 1:
            raise ParseError(
                "a definition has one '='; compare with '==', and put a let in parentheses"
            )
        name, args = head.call()
        if not self.open:
            self._start_stage(index, name, args)
        values = [self._term(value) for value in sides[0].split(",")]
        over, where = self._clauses(clauses[1:])
        if self.open:
            if self.func is None or name != self.func.name or over or len(self.open) == 1:
                raise ParseError(
                    "only a branch may hold a definition, of its own Func and without over(...); "
                    "do not indent a new definition"
                )
            self.open[-1][1].define(values, args=[self._term(arg) for arg in args], where=where)
            return
        if name in self.funcs:
            self.func = self.funcs[name]
            indices = [self._term(arg) for arg in args]
            self.func.update(indices, values, over=over, where=True if where is None else where)
        elif over or where is not None:
            raise UsageError(f"{name} needs a pure definition before an update")
        else:
            self._add(Func(name, [arg.name() for arg in args], values))
        self.open.append((self.lines[index].origin.column, self.funcs[name].stages[-1]))

    def _start_stage(self, index: int, name: str, args: list[_Span]) -> None:
        """Gather the types that bare names have in the stage that starts at that line."""
        end, column = index + 1, self.lines[index].origin.column
        while end < len(self.lines) and self.lines[end].origin.column > column:
            end += 1
        texts = [line.text for line in self.lines[index:end]]
        used = {unquote_name(token) for text in texts for token in tokenize(text) if token}
        # Version 1 had no constants such as inf, so there these are names.
        variables = used if self.version == 1 else {arg.text for arg in args}
        self.sorts = dict.fromkeys(NON_FINITE.keys() & variables, Sort.INT32)
        for text in reversed(texts):
            self.sorts |= declared_sorts(text)
        self.sorts |= {key: self.outputs[key] for key in map(call_key, used) if key in self.outputs}
        if name in self.funcs:
            self.sorts |= self.funcs[name].definition.scope.sorts

    def _clauses(self, clauses: list[_Span]) -> tuple[dict[str, tuple[Term, Term]], Term | None]:
        over, where = {}, None
        for name, operands in (clause.call() for clause in clauses):
            if name == "over" and len(operands) == 3 and operands[0].name() not in over:
                over[operands[0].name()] = (self._term(operands[1]), self._term(operands[2]))
            elif name == "where" and len(operands) == 1 and where is None:
                where = self._term(operands[0])
            else:
                raise ParseError("expected over(name, min, extent) or, once, where(condition)")
        return over, where

    def _directive(self, line: _Span, name: str, operands: list[_Span]) -> None:
        if self.func is not None and name in FUNC_DIRECTIVES:
            getattr(self.func, name)(*self._operands(name, operands))
            return
        known = ["specialize", "specialize_fail", *STAGE_DIRECTIVES, *FUNC_DIRECTIVES]
        if name not in known:
            raise ParseError(
                f"unknown directive {name!r}: use a definition or one of {', '.join(known)}"
            )
        if not self.open:
            raise ParseError(f"{name} must be indented beneath a definition")
        definition = self.open[-1][1]
        if name == "specialize":
            if len(operands) != 1:
                raise ParseError(f"specialize takes 1 operand, not {len(operands)}")
            branch = definition.specialize(self._term(operands[0]))
            self.open.append((line.origin.column, branch))
        elif name == "specialize_fail":
            definition.specialize_fail(_message(operands))
        else:
            getattr(definition, name)(*self._operands(name, operands))

    def _operands(self, name: str, operands: list[_Span]) -> list[str | Term]:
        try:
            pairs = zip(operand_kinds(name, len(operands)), operands, strict=True)
        except UsageError as error:
            raise ParseError(str(error)) from None
        return [self._term(span) if kind == "e" else span.name() for kind, span in pairs]


def _message(operands: list[_Span]) -> str:
    if len(operands) == 1 and operands[0].text.startswith('"'):
        try:
            return str(json.loads(operands[0].text))
        except ValueError:
            pass
    raise ParseError('specialize_fail takes one message in double quotes, as in "too small"')


def parse_printed_funcs(text: str) -> dict[str, Func]:
    """Read what ``str(func)`` wrote in any release. There, a bare ``inf`` is always a name."""
    return parse_funcs(f"version 1\n{text}")
