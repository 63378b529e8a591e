"""Rewrite rules as data, checked when they are defined."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias

from factfold.ir import (
    Displayable,
    FactfoldError,
    Op,
    Sort,
    Term,
    TermLike,
    UsageError,
    all_of,
    apply,
    as_query,
    as_sort,
    as_term,
    call,
    cast,
    check_length,
    const,
    fold,
    free_variables,
    inline_lets,
    is_sympy,
    postorder,
    reinterpret,
    sorts_of,
    strip_comments,
    var,
)

from .markers import read_guard, without_fold

_BOOLEANS = dict.fromkeys("pqr", Sort.BOOL)
_NAME = re.compile(r"[\w./-]+(?::\d+)*")  # It may be a file and a line.
_LABEL = re.compile(rf"\s*({_NAME.pattern})\s*:")
_ARROW, _IF = "=>", re.compile(r"\sif\s")


class RuleError(UsageError):
    """A rule that is malformed, or that is neither proved nor trusted."""


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Rule(Displayable):
    """A term that matches ``pattern`` equals ``result`` wherever ``when`` holds.

    Each part is a term, text or SymPy. A variable matches any term of its type, but one named
    ``c0``, ``c1``, ... matches only a constant. In text, ``p``, ``q`` and ``r`` are boolean and
    other bare names are int32. With ``sorts``, the rule holds with each of those types in the
    place of int32; without, only as it is written. Text may use Halide's ``fold(...)`` and
    ``can_prove(...)``.

    >>> print(Rule("small-remainder", "x % n", "x", when="0 <= x && x < n"))
    small-remainder: (x % n) => x if ((0 <= x) && (x < n))
    """

    name: str
    pattern: Term
    result: Term
    when: Term
    sorts: tuple[Sort, ...]
    if TYPE_CHECKING:
        _hash: int

    def __init__(
        self,
        name: str,
        pattern: TermLike,
        result: TermLike,
        *,
        when: TermLike = True,
        sorts: Iterable[Sort | str] | Sort | str = (),
    ) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise RuleError(f"a rule's name is letters, digits, '_', '.' and '-', not {name!r}")
        try:
            parts = _read_parts(pattern, result, when)
            listed = [sorts] if isinstance(sorts, Sort | str) else sorts
            vars(self).update(parts, name=name, sorts=tuple(dict.fromkeys(map(as_sort, listed))))
            for sort in self.sorts:
                self.parts_for(sort)
        except FactfoldError as error:
            raise RuleError(f"rule {name!r}: {error}") from None

    def parts_for(self, sort: Sort) -> tuple[Term, Term, Term]:
        """Return the pattern, result and guard with ``sort`` in the place of int32."""
        pattern, result, when = (retype(t, sort) for t in (self.pattern, self.result, self.when))
        if pattern.sort is not result.sort:
            raise RuleError(f"its pattern is {pattern.sort}, but its result is {result.sort}")
        if not pattern.args:
            raise RuleError(f"for {sort} its casts vanish and leave no operator: drop that type")
        return pattern, result, when

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name[0] != "_"}

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.name, id(self.pattern), id(self.result), id(self.when), self.sorts

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rule) and self._identity == other._identity

    def __hash__(self) -> int:
        try:  # Each call of simplify hashes all its rules.
            return self._hash
        except AttributeError:
            return int(vars(self).setdefault("_hash", hash(self._identity)))

    def __str__(self) -> str:
        guard = "" if self.when is const(True) else f" if {self.when}"
        return f"{self.name}: {self.pattern} {_ARROW} {self.result}{guard}"

    def __repr__(self) -> str:
        return f"Rule({str(self)!r})"


Rules: TypeAlias = "Rule | str | Iterable[Rule | str | RuleSet]"


def _read_parts(pattern: TermLike, result: TermLike, when: TermLike) -> dict[str, Term]:
    is_text = isinstance(pattern, str)
    check_length(pattern if isinstance(pattern, str) else "")
    booleans = {n: s for n, s in _BOOLEANS.items() if is_text and not _has_prefix(pattern, n)}
    left, assumed = as_query(pattern, sorts=booleans)
    left = inline_lets(left)
    if not left.args:
        raise RuleError(f"its pattern {left} has no operator; write one such as x*2")
    known = sorts_of(left)
    default = Sort.INT32 if left.sort is Sort.BOOL else left.sort
    result = without_fold(result, known) if isinstance(result, str) else result
    when = read_guard(when, known) if isinstance(when, str) else when
    right = inline_lets(as_term(result, sorts=known, default=default))
    if left.sort.is_float and right.op is Op.CONST and right.sort is not Sort.BOOL:
        right = const(right.payload, left.sort)
    if right.sort is not left.sort:
        raise RuleError(f"its pattern is {left.sort}, but its result is {right.sort}")

    guards = [
        *assumed,
        *as_query(pattern if is_sympy(pattern) else left, () if when is True else when)[1],
    ]
    guard = inline_lets(all_of(g for g in dict.fromkeys(guards) if g is not const(True)))
    if unbound := free_variables(left, right, guard).keys() - free_variables(left).keys():
        raise RuleError(f"its pattern does not bind {', '.join(sorted(unbound))}")
    return {"pattern": left, "result": right, "when": guard}


def _has_prefix(text: object, name: str) -> bool:
    return re.search(rf"\(\s*(?:u?int|float)\d+\s*\)\s*{name}\b", str(text)) is not None


def retype(term: Term, sort: Sort) -> Term:
    """Return the term with ``sort`` in the place of int32."""

    def visit(node: Term, args: list[Term]) -> Term:
        own = sort if node.sort is Sort.INT32 else node.sort
        if node.op is Op.VAR:
            return var(node.payload, own)
        if node.op is Op.CONST:
            # As in C, -1 is all ones in an unsigned type.
            is_negated = own.is_int and not own.is_signed and -own.max <= node.payload < 0
            return const(own.wrap(node.payload) if is_negated else node.payload, own)
        if node.op is Op.CALL:
            return call(node.payload, *args, sort=own)
        if node.op in (Op.CAST, Op.REINTERPRET):
            return (cast if node.op is Op.CAST else reinterpret)(own, args[0])
        return apply(node.op, *args)

    return term if sort is Sort.INT32 else fold(term, visit)


def parse_rules(text: str, *, sorts: Iterable[Sort | str] | Sort | str = ()) -> "RuleSet":
    """Read rules written one a line as ``name: pattern => result if guard``; ``#`` is a comment.

    >>> parse_rules("double: x + x => x*2  # No guard.", sorts=["int32", "uint8"])["double"].sorts
    (Sort.INT32, Sort.UINT8)
    """
    if not isinstance(text, str):
        raise RuleError(f"parse_rules needs text, not {type(text).__name__}")
    listed = sorts if isinstance(sorts, Sort | str) else tuple(sorts)
    rules = []
    for number, line in rule_lines(text.removeprefix("\ufeff").splitlines(), "<rules>"):
        try:
            rules.append(read_line(line, listed))
        except RuleError as error:
            raise RuleError(f"line {number}: {error}") from None
    return RuleSet(*rules)


def rule_lines(lines: Iterable[str], source: str) -> list[tuple[int, str]]:
    """Return the numbered lines that hold more than a comment, without their comments."""
    bare = strip_comments([line.partition("#")[0] for line in lines], source)
    return [(number, text) for number, line in enumerate(bare, 1) if (text := line.strip())]


def read_line(line: str, sorts: Iterable[Sort | str] | Sort | str) -> Rule:
    label = _LABEL.match(line)
    name, body = (label[1], line[label.end() :]) if label else line.partition(":")[::2]
    pattern, arrow, rest = body.partition(_ARROW)
    if not arrow:
        raise RuleError(f"write 'name: pattern => result', not {line!r}")
    result, *guard = _IF.split(rest, maxsplit=1)
    return Rule(name.strip(), pattern, result, when=guard[0] if guard else True, sorts=sorts)


_parsed = lru_cache(maxsize=4096)(parse_rules)


@dataclass(frozen=True, init=False, repr=False)
class RuleSet(Displayable):
    """Rules with distinct names, given as rules, lines of text or collections of either.

    >>> rules = RuleSet(Rule("double", "x + x", "x*2"), "negate: x*-1 => 0 - x")
    >>> [rule.name for rule in rules]
    ['double', 'negate']
    """

    rules: tuple[Rule, ...]

    def __init__(self, *rules: "Rules | RuleSet") -> None:
        by_name: dict[str, Rule] = {}
        pending: list[object] = list(reversed(rules))
        while pending:
            item = pending.pop()
            if isinstance(item, Rule):
                if (known := by_name.setdefault(item.name, item)) is not item and known != item:
                    raise RuleError(f"two rules are named {item.name!r}: rename one")
            elif isinstance(item, Iterable) and not isinstance(item, bytes):
                pending += reversed(list(_parsed(item) if isinstance(item, str) else item))
            else:
                raise RuleError(f"expected a Rule or its text, not {type(item).__name__}")
        vars(self).update(rules=tuple(by_name.values()))

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    def __len__(self) -> int:
        return len(self.rules)

    def __getitem__(self, name: str) -> Rule:
        for rule in self.rules:
            if rule.name == name:
                return rule
        raise RuleError(f"no rule is named {name!r}")

    def __str__(self) -> str:
        return "\n".join(map(str, self.rules))

    def __hash__(self) -> int:
        if "_hash" not in vars(self):  # Each call of simplify looks its rules up.
            vars(self)["_hash"] = hash(self.rules)
        return int(vars(self)["_hash"])

    def __getstate__(self) -> dict[str, object]:
        return {"rules": self.rules}

    def __repr__(self) -> str:
        names = [rule.name for rule in self.rules[:6]] + ["..."] * (len(self) > 6)
        return f"RuleSet({len(self)} rules: {', '.join(names)})"


def one_rule(rule: Rule | str, caller: str, advice: str = "call it for each") -> Rule:
    """Return the rule that an entry point was given, as a ``Rule`` or as text."""
    rules = RuleSet(rule).rules
    if len(rules) != 1:
        raise RuleError(f"{caller} takes one rule, not {len(rules)}: {advice}")
    return rules[0]


def written_sort(rule: Rule) -> Sort:
    """Return the type that a rule without ``sorts`` is about: bool only if it has no other."""
    sorts = [node.sort for node in postorder(rule.pattern) if node.sort is not Sort.BOOL]
    return Sort.INT32 if Sort.INT32 in sorts else next(iter(sorts), Sort.BOOL)
