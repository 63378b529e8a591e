"""Rules and terms as egglog commands, which run several times faster than its Python API."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from factfold.ir import Op, Sort, Term, conjuncts, fold, postorder, unseen

from ..rules.matching import Instance, constant_parts, is_constant_variable

_ARITHMETIC = {Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.MIN: "min", Op.MAX: "max"}
_TESTS = {Op.LT: "<", Op.LE: "<=", Op.GT: ">", Op.GE: ">=", Op.EQ: "=", Op.NE: "!="}
NUMBER_TABLES = {f"Num_{sort.name}": sort for sort in Sort if sort.is_int}


@dataclass(frozen=True, eq=False)
class Query:
    """Patterns that must all match at once. Python decides what follows from each match."""

    patterns: tuple[Term, ...]
    variables: tuple[Term, ...]


AnyRule: TypeAlias = Instance | Query
Use: TypeAlias = Literal["apply", "count", "record"]


def patterns_of(rule: AnyRule) -> tuple[Term, ...]:
    return rule.patterns if isinstance(rule, Query) else (rule.pattern,)


def head(term: Term) -> Hashable:
    """Return what a node is apart from its operands."""
    if not term.args:
        return id(term)
    return (term.op, term.sort, term.payload, *[arg.sort for arg in term.args])


def _is_number(term: Term) -> bool:
    """Tell whether ``term`` is a constant that egglog's own 64-bit integers can hold."""
    return term.op is Op.CONST and term.sort.is_int and term.payload <= Sort.INT64.max


def _natively(term: Term) -> str | None:
    """Return egglog's own expression for arithmetic on matched constants, if it has one.

    An overflow of 64 bits makes a query fail to match, which is safe.
    """

    def visit(node: Term, operands: Sequence[str | None]) -> str | None:
        if node.sort.wraps or not node.sort.is_int or None in operands:
            return None
        if node.op is Op.CONST or is_constant_variable(node):
            return str(node.payload)
        name = _ARITHMETIC.get(node.op)
        return name and f"({name} {operands[0]} {operands[1]})"

    return fold(term, visit)


def _native_tests(guard: Term) -> list[str] | None:
    """Return a guard as queries, if it is a conjunction of comparisons of matched constants."""
    tests = []
    for part in conjuncts([guard]):
        sides = [_natively(side) for side in part.args]
        if part.op not in _TESTS or None in sides:
            return None
        tests.append(f"({_TESTS[part.op]} {sides[0]} {sides[1]})")
        # Arithmetic that leaves its type would compare otherwise than it does on a machine.
        for node in (node for node in postorder(*part.args) if node.args):
            value = _natively(node)
            tests += [f"(<= {node.sort.min} {value})", f"(<= {value} {node.sort.max})"]
    return tests


class Schema:
    """The tables of one egglog e-graph. ``run`` declares each when it is first needed.

    Each operator has a table, and so has each function that a rule mentions. Integers are rows of
    ``Num_<type>``. Any other node is a row of ``Const`` or ``Other<arity>``, which holds its place
    in ``others``.
    """

    def __init__(self, run: Callable[[str], object]) -> None:
        self.prototypes: dict[str, Term] = {}
        self.others: list[Term] = []
        self.tables: set[str] = set()
        self._run = run
        self._starts: dict[tuple[Hashable, bool], str] = {}
        run("(sort E) (ruleset clear)")
        self.table("Shared", 1, 0)
        self.table("Tick", 1, 0)

    def table(self, name: str, numbers: int, operands: int) -> str:
        """Declare a table, with the rule that empties it, and return its name."""
        if name not in self.tables:
            row = f"({name} {' '.join(f'a{place}' for place in range(numbers + operands))})"
            self._run(f"(constructor {name} ({'i64 ' * numbers}{'E ' * operands}) E)")
            self._run(f"(rule ((= e {row})) ((delete {row})) :ruleset clear)")
            self.tables.add(name)
        return name

    def node(self, node: Term, operands: Sequence[str], is_matched: bool = True) -> str:
        if _is_number(node):
            return self._number(node.sort, node.payload)
        has_table = bool(operands) and (is_matched or node.op is not Op.CALL)
        if (key := (head(node), has_table)) not in self._starts:
            if has_table:
                start = self.table(f"{node.op.name}_{len(self.prototypes)}", 0, len(operands))
                self.prototypes[start] = node
            else:
                name = "Const" if node.op is Op.CONST else f"Other{len(operands)}"
                start = f"{self.table(name, 1, len(operands))} {len(self.others)}"
                self.others.append(node)
            self._starts[key] = start
        return f"({' '.join([self._starts[key], *operands])})"

    def rule(self, rule: AnyRule, number: int, use: Use) -> str | None:
        """Return a rule's query and actions, or None if it has nothing to do in that use.

        ``apply`` rewrites, ``count`` only counts the matches, all of them after each new ``Tick``,
        and ``record`` lists the matches in ``Match<arity>``. A rule whose guard or constants egglog
        cannot compute never rewrites: it lists its matches in ``Ask<arity>``, for Python.
        """
        names = {variable: f"v{place}" for place, variable in enumerate(rule.variables)}
        patterns = patterns_of(rule)
        query = [f"(= root{n} {self._pattern(each, names)})" for n, each in enumerate(patterns)]
        row = f"{number} {' '.join(names.values())}"
        for variable in filter(is_constant_variable, rule.variables):
            query.append(f"(= {names[variable]} {self._number(variable.sort, variable.payload)})")
        native = None if isinstance(rule, Query) else self._native_rewrite(rule, names)
        body, arity = " ".join(query + (native[0] if native else [])), len(rule.variables)
        if use == "apply":
            ask = "" if native else f"({self.table(f'Ask{arity}', 1, arity)} {row})"
            return f"({body}) ({f'(union root0 {native[1]})' if native else ask})"
        match = f"({self.table(f'Match{arity}', 1, arity)} {row})"
        if use == "record":
            return f"({body}) ({match})" if native else None
        # egglog does not enumerate the variables that no action uses, and so would count too few.
        return f"({body} (= tick (Tick time))) ((delete {match}))"

    def _native_rewrite(
        self, instance: Instance, names: dict[Term, str]
    ) -> tuple[list[str], str] | None:
        """Return the queries that test the guard and compute the constants, and the result."""
        tests, known = _native_tests(instance.when), dict(names)
        if tests is None or not all(constant.sort.is_int for constant in instance.constants):
            return None
        for place, part in enumerate(constant_parts(instance.result)):
            if (value := _natively(part)) is None:
                return None
            low, high = part.sort.min, part.sort.max
            tests += [f"(= k{place} {value})", f"(<= {low} k{place})", f"(<= k{place} {high})"]
            known[part] = self._number(part.sort, f"k{place}")
        return tests, self._pattern(instance.result, known)

    def _number(self, sort: Sort, value: object) -> str:
        return f"({self.table(f'Num_{sort.name}' if sort.is_int else 'Const', 1, 0)} {value})"

    def _pattern(self, pattern: Term, names: dict[Term, str]) -> str:
        return fold(pattern, lambda node, operands: names.get(node) or self.node(node, operands))


class Writer:
    """Writes the terms of one e-graph, in whose rules the functions ``matched`` occur."""

    def __init__(self, matched: Container[Hashable]) -> None:
        self._matched = matched
        self._texts: dict[Term, str] = {}
        self._shared = 0

    def equate(self, terms: Sequence[Term], schema: Schema) -> list[str]:
        """Return commands that add ``terms`` to one e-class.

        A shared node is written once, so the text is as long as the graph and not as the tree.
        """
        texts, commands = self._texts, []
        for term in terms:
            nodes = [] if term in texts else unseen(term, texts)
            uses = Counter(arg for node in nodes for arg in node.args)
            for node in nodes:
                is_matched = node.op is Op.CALL and head(node) in self._matched
                text = texts[node] = schema.node(node, [texts[a] for a in node.args], is_matched)
                if len(text) > (240 if uses[node] < 2 else 60):  # egglog's parser is recursive.
                    texts[node], self._shared = f"(Shared {self._shared})", self._shared + 1
                    commands.append(f"(union {texts[node]} {text})")
        first, *others = (texts[term] for term in terms)
        return commands + ([f"(union {first} {other})" for other in others] or [first])
