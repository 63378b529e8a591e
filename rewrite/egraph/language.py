"""Sorts and operators of the user's own.

A value of such a sort is an int32 term of which nothing is known, and each operator is a call, so
the prover can reason about both and assumes no law. The sorts are checked here.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from factfold.ir import (
    FactfoldError,
    Op,
    Sort,
    SortError,
    Term,
    TermLike,
    UsageError,
    abbreviate,
    all_of,
    apply,
    as_term,
    call,
    compact,
    const,
    fold,
    inline_lets,
    postorder,
    rebuild,
    var,
)

from ..rules.matching import Instance
from ..rules.rule import Rule, RuleError, Rules, RuleSet
from .analyses import Analysis

_SORT_NUMBER = "number of the sort"
_BUILT_IN = {sort.value: sort for sort in Sort}
_SYMBOLS = {op.value: op for op in (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MOD)}
_SYMBOLS |= {op.value: op for op in (Op.LT, Op.LE, Op.GT, Op.GE)}
_NAME = re.compile(r"(?<![\w.$)])[A-Za-z_]\w*(?![\w.$])(\s*\()?")


class _Signature(NamedTuple):
    operands: tuple[str, ...]
    result: str
    symbol: Op | None


class Language:
    """Sorts and operators that obey no law but the rules given to an ``EGraph``.

    >>> algebra = Language(["Matrix"])
    >>> A, B = algebra.variables("A B", "Matrix")
    >>> mul = algebra.operator("mul", ["Matrix", "Matrix"], "Matrix", symbol="*")
    >>> algebra.parse("A*B") is mul(A, B), algebra.format(mul(A, mul(B, A)))
    (True, 'A*(B*A)')
    """

    def __init__(self, sorts: Iterable[str] | str) -> None:
        self.sorts = tuple(_names(sorts))
        if taken := _BUILT_IN.keys() & self.sorts:
            raise UsageError(f"{min(taken)} is built in, so it needs no declaration")
        self._variables: dict[str, str] = {}
        self._operators: dict[str, _Signature] = {}
        self._by_symbol: dict[tuple[Op | None, tuple[str, ...]], str] = {}

    def variables(self, names: Iterable[str] | str, sort: Sort | str) -> tuple[Term, ...]:
        """Declare names for values of a sort. In a rule, each matches any term of that sort."""
        listed, checked = _names(names), self._sort(sort)
        for name in listed:
            if self._variables.get(name) != checked:
                self._claim(name)
        self._variables |= dict.fromkeys(listed, checked)
        return tuple(var(name, _carrier(checked)) for name in listed)

    def operator(
        self,
        name: str,
        operands: Sequence[Sort | str],
        result: Sort | str,
        *,
        symbol: str | None = None,
    ) -> Callable[..., Term]:
        """Declare an operator, and return the function that applies it.

        One with no operands is a constant, which text writes bare. ``symbol`` is one of
        ``+ - * / % < <= > >=``, in text and in Python. Operators on different sorts may share one.
        """
        sorts = tuple(map(self._sort, [operands] if isinstance(operands, str) else operands))
        op = None if symbol is None else _SYMBOLS.get(symbol)
        signature = _Signature(sorts, self._sort(result), op)
        if self._operators.get(name) != signature:
            self._claim(name)
        if symbol is not None:
            if op is None or not (len(sorts) == 2 or (op is Op.SUB and len(sorts) == 1)):
                raise UsageError(f"{name}: two operands take {' '.join(_SYMBOLS)}, and one takes -")
            if all(sort in _BUILT_IN for sort in sorts):
                raise UsageError(f"{name}: {symbol} already has a meaning on {', '.join(sorts)}")
            if self._by_symbol.setdefault((op, sorts), name) != name:
                raise UsageError(f"{name}: {symbol} on {', '.join(sorts)} is taken")
        self._operators[name] = signature
        return partial(self._apply, name)

    def parse(self, expr: TermLike) -> Term:
        """Check the sorts in text or a term, and return it with each symbol as a call."""
        return self._typed(expr)[0]

    def sort_of(self, expr: TermLike) -> str:
        """Return the name of a term's sort."""
        return self._typed(expr)[1]

    def format(self, expr: TermLike) -> str:
        """Return a term's text, with symbols in the place of their calls."""

        def visit(node: Term, args: list[Term]) -> Term:
            signature = self._operators.get(node.payload) if node.op is Op.CALL else None
            if signature and not args:
                return var(node.payload, node.sort)
            if signature and signature.symbol and {arg.sort for arg in args} == {Sort.INT32}:
                written = apply(signature.symbol, *[0][: 2 - len(args)], *args)
                if written.sort is node.sort:
                    return written
            return rebuild(node, args)

        return compact(fold(self.parse(expr), visit))

    def rules(self, *rules: Rules) -> RuleSet:
        """Read rules in this language: lines of text, ``Rule``s, or collections of either."""
        return RuleSet(map(self._rule, RuleSet(self._annotated_rules(rules))))

    def _annotated(self, text: str) -> str:
        """Return text in which each declared name says its type, as the parser needs."""

        def mark(found: re.Match[str]) -> str:
            name = found[0].rstrip("( \t\n")
            if name in self._variables:
                return f"({_carrier(self._variables[name])}){found[0]}"
            if (signature := self._operators.get(name)) is None:
                return found[0]
            is_bare = not signature.operands and not found[1]
            return f"({_carrier(signature.result)}){found[0]}{'()' * is_bare}"

        return _NAME.sub(mark, text)

    def __contains__(self, name: object) -> bool:
        return name in self._operators

    def __repr__(self) -> str:
        return f"<Language of {', '.join(self.sorts)}: {', '.join(self._operators)}>"

    def _sort(self, sort: Sort | str) -> str:
        if str(sort) not in (*self.sorts, *_BUILT_IN):
            raise SortError(f"unknown sort {sort!r}: use {', '.join([*self.sorts, *_BUILT_IN])}")
        return str(sort)

    def _claim(self, name: str) -> None:
        if name in self._variables or name in self._operators:
            raise UsageError(f"{name!r} is already declared otherwise")
        try:
            is_free = as_term(f"{name}(x)") is call(name, var("x")) and name.isidentifier()
        except FactfoldError:
            is_free = False
        if not is_free:
            raise UsageError(f"{name!r} is built in or is no identifier: choose another name")

    def _apply(self, name: str, *operands: TermLike) -> Term:
        return self._call(name, [self._typed(operand) for operand in operands])[0]

    def _typed(self, expr: TermLike) -> tuple[Term, str]:
        term = as_term(self._annotated(expr) if isinstance(expr, str) else expr)
        return fold(inline_lets(term), self._visit)

    def _visit(self, node: Term, operands: list[tuple[Term, str]]) -> tuple[Term, str]:
        args, sorts = [term for term, _ in operands], tuple(sort for _, sort in operands)
        if node.op is Op.VAR and node.payload in self._variables:
            sort = self._variables[node.payload]
            return var(node.payload, _carrier(sort)), sort
        if node.op in (Op.VAR, Op.CALL) and node.payload in self._operators:
            return self._call(node.payload, operands)
        if all(sort in _BUILT_IN for sort in sorts):
            return rebuild(node, args), str(node.sort)
        if node.op is Op.CAST:  # The parser widens the operand beside a float or an int64.
            return operands[0]
        if node.op in (Op.EQ, Op.NE) and sorts[0] == sorts[1]:
            return apply(node.op, *args), "bool"
        is_negation = node.op is Op.SUB and args[0].op is Op.CONST and not args[0].payload
        if is_negation and (Op.SUB, sorts[1:]) in self._by_symbol:
            return self._call(self._by_symbol[Op.SUB, sorts[1:]], operands[1:])
        if (node.op, sorts) in self._by_symbol:
            return self._call(self._by_symbol[node.op, sorts], operands)
        for (op, wanted), name in self._by_symbol.items():
            if op is node.op and len(wanted) == 2 and all(map(_fits, operands, wanted)):
                return self._call(name, operands)
        shown = node.payload if node.op is Op.CALL else node.op.value
        raise SortError(
            f"in {abbreviate(node)}: no operator {shown} takes {', '.join(sorts)}; declare it, "
            "and any name that is not int32"
        )

    def _call(self, name: str, operands: Sequence[tuple[Term, str]]) -> tuple[Term, str]:
        wanted, result, _ = self._operators[name]
        if len(operands) != len(wanted) or not all(map(_fits, operands, wanted)):
            found = ", ".join(f"{abbreviate(term)}: {sort}" for term, sort in operands)
            raise SortError(f"{name} takes ({', '.join(wanted)}), not ({found})")
        args = (
            term if sort == needed else const(term.payload, needed)
            for (term, sort), needed in zip(operands, wanted, strict=True)
        )
        return call(name, *args, sort=_carrier(result)), result

    def _annotated_rules(self, rules: Any) -> Any:
        if isinstance(rules, str):
            parts = (line.partition(":") for line in rules.splitlines())
            return "\n".join(name + colon + self._annotated(body) for name, colon, body in parts)
        is_group = isinstance(rules, Iterable) and not isinstance(rules, bytes)
        return [*map(self._annotated_rules, rules)] if is_group else rules

    def _rule(self, rule: Rule) -> Rule:
        try:
            (pattern, left), (result, right) = map(self._typed, (rule.pattern, rule.result))
            if left != right:
                raise SortError(f"its pattern is {left}, but its result is {right}")
            when = self.parse(rule.when)
        except SortError as error:
            raise RuleError(f"rule {rule.name!r}: {error}") from None
        changed = Rule(rule.name, pattern, result, when=when, sorts=rule.sorts)
        return rule if changed == rule else changed


class SortGuards:
    """Keeps each rule to its own sorts, though ``==`` and ``!=`` are one operator for them all.

    Any other operator in a pattern fixes the sorts of its operands.
    """

    def __init__(self, language: Language) -> None:
        self._language = language
        self._guarded: dict[Instance, Instance] = {}
        self.analyses = {_SORT_NUMBER: Analysis(self._number)}

    def guarded(self, rule: Instance) -> Instance:
        """Return the rule with a test of each variable that is compared with another."""
        if rule not in self._guarded:
            pairs = (node.args for node in postorder(rule.pattern) if node.op in (Op.EQ, Op.NE))
            loose = [a for a, b in pairs if a.op is b.op is Op.VAR and a.sort is Sort.INT32]
            tests = [call(_SORT_NUMBER, a) == self._number(a) for a in loose]
            self._guarded[rule] = replace(rule, when=all_of([rule.when, *tests])) if tests else rule
        return self._guarded[rule]

    def _number(self, term: Term, _: object = None) -> int:
        sort, declared = self._language.sort_of(term), self._language.sorts
        return declared.index(sort) if sort in declared else -1


def _names(names: Iterable[str] | str) -> list[str]:
    if isinstance(names, str):
        return names.replace(",", " ").split()
    listed = list(names) if isinstance(names, Iterable) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise UsageError(f"expected names, not {names!r}")
    return listed


def _carrier(sort: str) -> Sort:
    return _BUILT_IN.get(sort, Sort.INT32)


def _fits(operand: tuple[Term, str], wanted: str) -> bool:
    """A literal takes the type that is wanted of it, unless that would drop a fraction."""
    term, sort = operand
    if sort == wanted or term.op is not Op.CONST or wanted not in _BUILT_IN:
        return sort == wanted
    return Sort.BOOL not in (term.sort, _BUILT_IN[wanted]) and (
        term.sort.is_int or _BUILT_IN[wanted].is_float
    )
