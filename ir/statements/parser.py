"""Reading what Halide 21 prints as a lowered or a conceptual statement."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from ..errors import FactfoldError, LimitError, ParseError, SortError, UsageError
from ..files import PathLike, read_text
from ..terms import (
    HalideType,
    Op,
    Origin,
    Sort,
    Term,
    const,
    parse_halide,
    read_type,
    var,
    variable_for,
)
from .nodes import (
    Allocate,
    Assert,
    Evaluate,
    For,
    Free,
    Group,
    HalideModule,
    If,
    Let,
    LoweredFunc,
    Statement,
    Store,
)

MAX_NESTING = 100

_NAME = r"[\w.$:]+"
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_PUNCTUATION = re.compile(rf"{_STRING}|[][(),*]")
_COMMENT = re.compile(rf"({_STRING})|(?://|#).*")
_GPU_THREAD = re.compile(r"(?<![\w.$])\.(?=thread_id_[xyz])")  # No other name starts with a dot.
_OTHER_OPERATOR = re.compile(r"(?<=[\w)\]])\s*[-+/%]")
_LOOPS = "for|parallel|unrolled|vectorized|extern|gpu_block|gpu_thread|gpu_lane"
_ALLOCATED = re.compile(rf"allocate\s+({_NAME})\[(\w+)")
_ASSERTED_TYPE = re.compile(rf"({_NAME})\.type == \(uint32\)([0-9]{{1,10}})")
_QUERIED_TYPE = re.compile(
    rf"_halide_buffer_init\(\(struct halide_buffer_t \*\)({_NAME})\.buffer, "
    r".*?\(\(uint64\)0\), ([0-4]), ([0-9]{1,2}), "
)
_TYPE_CODES = ("int", "uint", "float", "uint", "bfloat")  # The fourth is a handle.


def parse_statement(text: str, *, source: str = "<text>") -> HalideModule:
    """Read a lowered or conceptual statement as Halide 21 prints it. Halide need not be installed.

    Statements outside any function are read as the body of one.
    """
    if not isinstance(text, str):
        raise UsageError(f"parse_statement needs text, not {type(text).__name__}")
    lines = [_COMMENT.sub(r"\1", line).rstrip() for line in text.splitlines()]
    return _Reader([_GPU_THREAD.sub("$", line) for line in lines], source).run()


def load_statement(path: PathLike) -> HalideModule:
    """Read a ``.stmt`` file of Halide's."""
    return parse_statement(read_text(path), source=str(path))


def _element_types(text: str) -> dict[str, HalideType]:
    """Halide prints no type on a load, so find where the text states each buffer's."""
    codes = [(name, int(code), int(bits)) for name, code, bits in _QUERIED_TYPE.findall(text)]
    codes += [(name, int(n) & 255, int(n) >> 8 & 255) for name, n in _ASSERTED_TYPE.findall(text)]
    # A bool is stored as a byte.
    spelled = {name: f"{_TYPE_CODES[code]}{max(bits, 8)}" for name, code, bits in codes if code < 5}
    spelled |= dict(_ALLOCATED.findall(text))
    return {name: kind for name, word in spelled.items() if (kind := read_type(word))}


def _split(text: str, separator: str) -> list[tuple[int, str]]:
    """Split at each ``separator`` outside brackets and strings. Each piece has its offset."""
    pieces, depth, start = [], 0, 0
    for match in _PUNCTUATION.finditer(text):
        depth += (match[0] in "([") - (match[0] in ")]")
        if match[0] == separator and depth == 0:
            pieces.append((start, text[start : match.start()]))
            start = match.end()
    return [*pieces, (start, text[start:])]


def _is_product(text: str) -> bool:
    factors = [factor for _, factor in _split(text, "*")]
    has_others = any(len(_split(_OTHER_OPERATOR.sub(",", factor), ",")) > 1 for factor in factors)
    return len(factors) > 1 and factors[0].endswith(" ") and not has_others


@dataclass
class _Block:
    owner: Statement | None
    body: list[Statement]
    bound: dict[str, Term] = field(default_factory=dict)
    buffers: dict[str, HalideType] = field(default_factory=dict)


class _Reader:
    def __init__(self, lines: list[str], source: str) -> None:
        self.lines, self.source = lines, source
        self.types = _element_types("\n".join(lines))
        self.blocks = [_Block(None, [], {}, dict(self.types))]
        self.read = 0  # How many lines have been
        self.line = 0  # Where the present statement starts

    def run(self) -> HalideModule:
        while text := self._next_line():
            self.line = self.read
            try:
                self._statement(text)
            except FactfoldError as error:
                if re.match(rf"{re.escape(self.source)}:\d", str(error)):
                    raise
                raise type(error)(f"{self.source}:{self.line}: {error}") from None
        if owner := self.blocks[-1].owner:
            raise ParseError(f"{self.source}:{owner.line}: this block is never closed: add '}}'")
        top = self.blocks[0].body
        functions = [each for each in top if isinstance(each, LoweredFunc)]
        if loose := [each for each in top if not isinstance(each, LoweredFunc)]:
            if functions:
                raise ParseError(f"{self.source}:{loose[0].line}: this stands outside any function")
            functions = [LoweredFunc(1, "main", (), False, loose)]
        if not functions:
            raise ParseError(f"{self.source}: there is no statement in it")
        return HalideModule(self.source, tuple(functions), self.types)

    def _next_line(self) -> str:
        while self.read < len(self.lines):
            self.read += 1
            if self.lines[self.read - 1].strip():
                return self.lines[self.read - 1]
        return ""

    def _statement(self, text: str) -> None:
        for pattern, read in _FORMS:
            if match := pattern.fullmatch(text):
                read(self, match)
                return
        raise ParseError(f"expected a statement of Halide's, found {text.strip()[:60]!r}")

    def _term(self, text: str, offset: int, line: int | None = None) -> Term:
        block, origin = self.blocks[-1], Origin(self.source, line or self.read, offset + 1)
        return parse_halide(text, {}, origin, bound=block.bound, buffers=block.buffers)

    def _group(self, match: re.Match[str], group: str) -> Term:
        return self._term(match[group], match.start(group))

    def _operands(self, match: re.Match[str], count: int) -> list[Term]:
        pieces = _split(match["operands"], ",")
        if len(pieces) != count:
            raise ParseError(f"expected {count} expressions here, not {len(pieces)}")
        return [self._term(text, match.start("operands") + offset) for offset, text in pieces]

    def _add(self, statement: Statement) -> None:
        self.blocks[-1].body.append(statement)

    def _open(self, owner: Statement, body: list[Statement]) -> None:
        if len(self.blocks) > MAX_NESTING:
            raise LimitError(f"blocks may nest at most {MAX_NESTING} deep")
        outer = self.blocks[-1]
        self.blocks.append(_Block(owner, body, dict(outer.bound), dict(outer.buffers)))

    def _enter(self, statement: Group | For | If | LoweredFunc) -> None:
        self._add(statement)
        self._open(statement, statement.body)

    def _skip(self, _: re.Match[str]) -> None:
        """A module's heading and the lines that stand for its constant buffers say nothing."""

    def _function(self, match: re.Match[str]) -> None:
        if len(self.blocks) > 1:
            raise ParseError("a function cannot stand inside a block: close that first")
        arguments = tuple(re.findall(_NAME, match["arguments"]))
        self._enter(
            LoweredFunc(self.line, match["name"], arguments, match["linkage"] == "internal")
        )

    def _let(self, match: re.Match[str]) -> None:
        name, text = match["name"], match["value"]
        try:
            value = self._term(text, match.start("value"))
        except ParseError as error:
            if " in " not in text:
                raise
            try:
                self._evaluate(match)  # An expression that starts with a let of its own
            except ParseError:
                raise error from None
            return
        self._add(Let(self.line, name, value))
        self.blocks[-1].bound[name] = variable_for(name, value)

    def _evaluate(self, match: re.Match[str]) -> None:
        self._add(Evaluate(self.line, self._term(match.string, 0)))

    def _assert(self, match: re.Match[str]) -> None:
        condition, message = self._operands(match, 2)
        self._add(Assert(self.line, _boolean(condition), message))

    def _for(self, match: re.Match[str]) -> None:
        start, extent = map(_integer, self._operands(match, 2))
        self._enter(For(self.line, match["kind"], match["name"], start, extent))
        self.blocks[-1].bound[match["name"]] = var(match["name"])

    def _if(self, match: re.Match[str]) -> None:
        self._enter(If(self.line, _boolean(self._group(match, "condition"))))

    def _marked(self, match: re.Match[str]) -> None:
        self._enter(Group(self.line, match["kind"]))

    def _close(self, match: re.Match[str]) -> None:
        if len(self.blocks) == 1:
            raise ParseError("this closes nothing")
        closed, sequel = self.blocks.pop(), match["sequel"]
        owner = closed.owner
        if not sequel:
            return
        if sequel == "{" and isinstance(owner, Group) and owner.kind == "fork":
            self._enter(Group(self.line, "fork"))
        elif sequel != "{" and isinstance(owner, If) and closed.body is owner.body:
            owner.else_line = self.line
            if match["condition"] is None:
                self._open(owner, owner.otherwise)
            else:
                nested = If(self.line, _boolean(self._group(match, "condition")))
                owner.otherwise.append(nested)
                self._open(nested, nested.body)
        else:
            raise ParseError("only an if may go on with else, and only a fork with another block")

    def _allocate(self, match: re.Match[str]) -> None:
        spelled = re.match(r"\s*(\(.*?\)|\w+)\s*(\*|$)", match["shape"])
        element = spelled and read_type(spelled[1])
        if not spelled or not element:
            raise ParseError("expected an element type and extents, as in f[uint8 * w * h]")
        start, text, padding = (
            match.start("shape") + spelled.end(),
            match["shape"][spelled.end() :],
            0,
        )
        padded = re.fullmatch(r"(\s*\()(.*) \+ ([0-9]{1,9})\)\s*", text)
        # Padding is printed as (w * h + 1). Halide's other products have no spaces.
        if padded and len(_split(text, "*")) == 1 and _is_product(padded[2]):
            start, text, padding = start + padded.end(1), padded[2], int(padded[3])
        is_one_extent = not _is_product(text)  # As an edit by hand, such as w*h - 1, must be read
        pieces = ([(0, text)] if is_one_extent else _split(text, "*")) if spelled[2] else []
        extents = tuple(_integer(self._term(piece, start + offset)) for offset, piece in pieces)
        condition = _boolean(self._group(match, "condition")) if match["condition"] else const(True)
        self._add(Allocate(self.line, match["name"], element, extents, padding, condition))
        self.blocks[-1].buffers[match["name"]] = element
        self.blocks[-1].bound[match["name"]] = var(match["name"], Sort.UINT64)

    def _custom_new(self, match: re.Match[str]) -> None:
        self._add(Evaluate(self.line, self._group(match, "value")))

    def _free(self, match: re.Match[str]) -> None:
        self._add(Free(self.line, match["name"]))

    def _predicate(self, match: re.Match[str]) -> None:
        predicate = _boolean(self._group(match, "condition"))
        store = _STORE.fullmatch(self._next_line())
        if store is None:
            raise ParseError("a store must follow its predicate")
        self.line = self.read
        self._store(store, predicate)

    def _store(self, match: re.Match[str], predicate: Term | None = None) -> None:
        target = self._group(match, "target")
        while target.op is Op.CALL and target.payload != f"{match['name']}[]" and target.args:
            target = target.args[0]
        if target.op is not Op.CALL or len(target.args) != 1:
            raise ParseError("expected a store, as in f[x] = value")
        text, first = match["value"], self.read
        while not text.strip() or text.endswith(" in"):  # Each let of a value has its own line.
            if self.read == len(self.lines):
                raise ParseError("this store lacks its value")
            text += "\n" + self.lines[self.read]
            self.read += 1
        value = self._term(text, match.start("value"), first)
        predicate = const(True) if predicate is None else predicate
        self._add(Store(self.line, match["name"], target.args[0], value, predicate))


def _boolean(term: Term) -> Term:
    if term.sort is not Sort.BOOL:
        raise SortError(f"a condition must be boolean, not {term.sort}")
    return term


def _integer(term: Term) -> Term:
    if not term.sort.is_int:
        raise SortError(f"an extent or a loop's start must be an integer, not {term.sort}")
    return term


def _form(pattern: str) -> re.Pattern[str]:
    return re.compile(r"\s*(?:" + pattern.replace("NAME", f"(?P<name>{_NAME})") + ")")


_STORE = _form(r"(?P<target>NAME\[.*?\])\s*=(?!=)(?P<value>.*)")
_FORMS: list[tuple[re.Pattern[str], Callable[[_Reader, re.Match[str]], None]]] = [
    (_form(r"let\s+NAME\s*=(?P<value>.*)"), _Reader._let),
    (_form(r"assert\s*\((?P<operands>.*)\)"), _Reader._assert),
    (_form(r"\}\s*(?P<sequel>\{|else\s*(?:if\s*\((?P<condition>.*)\)\s*)?\{)?"), _Reader._close),
    (_form(rf"(?P<kind>{_LOOPS})(?:<\w+>)?\s*\(NAME,(?P<operands>.*)\)\s*\{{"), _Reader._for),
    (_form(r"if\s*\((?P<condition>.*)\)\s*\{"), _Reader._if),
    (_STORE, _Reader._store),
    (_form(r"predicate\s+\((?P<condition>.*)\)"), _Reader._predicate),
    (
        _form(r"(?P<kind>produce|consume|atomic|acquire|fork|hoisted_storage)\b[^[]*\{"),
        _Reader._marked,
    ),
    (
        _form(r"allocate\s+NAME\[(?P<shape>.*?)\](?:\s+in\s+\w+)?(?:\s+if\s(?P<condition>.*))?"),
        _Reader._allocate,
    ),
    (_form(r"free\s+NAME"), _Reader._free),
    (_form(r"custom_new\s*\{(?P<value>.*)\}"), _Reader._custom_new),
    (_form(r"module\s+name=.*|buffer\s+\S+ = \{\.\.\.\}|custom_delete\s*\{.*\}"), _Reader._skip),
    (_form(r"(?P<linkage>\w+)\s+func\s+NAME\s*\((?P<arguments>.*)\)\s*\{"), _Reader._function),
    (_form(r"-?[0-9]+|.*\)"), _Reader._evaluate),
]
