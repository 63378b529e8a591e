"""Rules and terms as egglog program text, which runs several times faster than its Python API."""

from collections import Counter
from collections.abc import Hashable, Sequence

from factfold.ir import Op, Sort, Term, conjuncts, fold, postorder

from ..rules.matching import Instance, constant_parts, is_constant_variable

_ARITHMETIC = {Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.MIN: "min", Op.MAX: "max"}
_TESTS = {Op.LT: "<", Op.LE: "<=", Op.GT: ">", Op.GE: ">=", Op.EQ: "=", Op.NE: "!="}
NUMBER_TABLES = {f"Num_{sort.name}": sort for sort in Sort if sort.is_int}


def _is_number(term: Term) -> bool:
    """Tell whether ``term`` is a constant that egglog's own 64-bit integers can hold."""
    is_integer = term.op is Op.CONST and f"Num_{term.sort.name}" in NUMBER_TABLES
    return is_integer and term.payload <= Sort.INT64.max


def _head(term: Term) -> Hashable:
    """Return what a node is apart from its operands."""
    if not term.args:
        return id(term)
    return (term.op, term.sort, term.payload, *(arg.sort for arg in term.args))


def _table(name: str, numbers: int, operands: int) -> str:
    """Declare a table, with the rule that empties it."""
    row = f"({name} {' '.join(f'a{place}' for place in range(numbers + operands))})"
    declaration = f"(constructor {name} ({'i64 ' * numbers}{'E ' * operands}) E)"
    return f"{declaration} (rule ((= e {row})) ((delete {row})) :ruleset clear)"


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


class RuleProgram:
    """Rules compiled to three rule sets over one table for each operator that they mention.

    ``apply`` rewrites, ``count`` only counts the matches, all of them after each new ``Tick``,
    and ``record`` lists the matches in the tables ``Match<n>``. A rule whose guard or constants
    egglog cannot compute never rewrites: it lists its matches in ``Ask<n>``, for the prover.
    """

    def __init__(self, instances: Sequence[Instance]) -> None:
        self.instances = instances
        self.tables: dict[Hashable, str] = {}
        self.prototypes: dict[str, Term] = {}
        self.other_arities: set[int] = set()
        self._number_tables: dict[str, None] = {}
        self._rules: dict[str, list[str]] = {"apply": [], "count": [], "record": []}
        for index, instance in enumerate(instances):
            self._compile(index, instance)

    def declarations(self) -> str:
        """Return the commands that declare every table."""
        lines = ["(sort E)", "(ruleset clear)", _table("Shared", 1, 0), _table("Tick", 1, 0)]
        lines += [_table(name, 1, 0) for name in self._number_tables]
        lines += [_table(name, 0, len(term.args)) for name, term in self.prototypes.items()]
        for arity in sorted({len(instance.variables) for instance in self.instances}):
            lines += [_table(f"{kind}{arity}", 1, arity) for kind in ("Ask", "Match")]
        return "\n".join(lines)

    def rule_set(self, name: str) -> str:
        """Return the commands that define one of the three rule sets."""
        rules = (
            f'(rule {rule} :ruleset {name} :name "{name}{index}")'
            for index, rule in enumerate(self._rules[name])
        )
        return f"(ruleset {name})\n" + "\n".join(rules)

    def number(self, term: Term) -> str | None:
        """Return a constant's text, if the rules keep a table of the numbers of its type."""
        table = f"Num_{term.sort.name}"
        if table in self._number_tables and _is_number(term):
            return f"({table} {term.payload})"
        return None

    def _compile(self, index: int, instance: Instance) -> None:
        names = {variable: f"v{place}" for place, variable in enumerate(instance.variables)}
        query = [f"(= root {self._pattern(instance.pattern, names)})"]
        tests = _native_tests(instance.when)
        for variable in filter(is_constant_variable, instance.variables):
            if f"Num_{variable.sort.name}" in NUMBER_TABLES:
                number = self._number(variable.sort, variable.payload)
                query.append(f"(= {names[variable]} {number})")
            else:
                tests = None
        row = f"{len(names)} {index} {' '.join(names.values())}"
        for place, part in enumerate(constant_parts(instance.result)):
            value = _natively(part)
            if value is None or tests is None:
                tests = None
                break
            low, high = part.sort.min, part.sort.max
            tests += [f"(= k{place} {value})", f"(<= {low} k{place})", f"(<= k{place} {high})"]
            names[part] = self._number(part.sort, f"k{place}")
        result = self._pattern(instance.result, names)
        action = f"(Ask{row})" if tests is None else f"(union root {result})"
        body = " ".join(query + (tests or []))
        self._rules["apply"].append(f"({body}) ({action})")
        # egglog does not enumerate the variables that no action uses, and so would count too few.
        self._rules["count"].append(f"({body} (= tick (Tick time))) ((delete (Match{row})))")
        if tests is not None:
            self._rules["record"].append(f"({body}) ((Match{row}))")

    def _number(self, sort: Sort, value: object) -> str:
        self._number_tables[f"Num_{sort.name}"] = None
        return f"(Num_{sort.name} {value})"

    def _pattern(self, pattern: Term, names: dict[Term, str]) -> str:
        def visit(node: Term, operands: Sequence[str]) -> str:
            if node in names:
                return names[node]
            if _is_number(node):
                return self._number(node.sort, node.payload)
            table = self.tables.setdefault(_head(node), f"{node.op.name}_{len(self.tables)}")
            self.prototypes.setdefault(table, node)
            return f"({' '.join([table, *operands])})"

        return fold(pattern, visit)


class Writer:
    """Writes the terms of one run. A node that no rule mentions is a row of ``Other<n>``."""

    def __init__(self, program: RuleProgram) -> None:
        self._program = program
        self._places: dict[Hashable, int] = {}
        self._shared = 0
        self.others: list[Term] = []

    def equate(self, terms: Sequence[Term]) -> str:
        """Return commands that add ``terms`` to one class; the first call's is ``(Shared 0)``.

        A shared node is written once, so the text is as long as the graph and not as the tree.
        """
        root = self._next_shared()
        commands: list[str] = []
        nodes = list(postorder(*terms))
        uses = Counter(arg for node in nodes for arg in node.args)
        texts: dict[Term, str] = {}
        for node in nodes:
            text = self._program.number(node)
            if text is None:
                table = self._program.tables.get(_head(node)) or self._other(node, commands)
                text = f"({' '.join([table, *(texts[arg] for arg in node.args)])})"
            if len(text) > (400 if uses[node] < 2 else 60):  # egglog's parser is recursive.
                name = self._next_shared()
                commands.append(f"(union {name} {text})")
                text = name
            texts[node] = text
        commands += [f"(union {root} {texts[term]})" for term in terms]
        return "\n".join(commands)

    def _next_shared(self) -> str:
        self._shared += 1
        return f"(Shared {self._shared - 1})"

    def _other(self, node: Term, commands: list[str]) -> str:
        arity = len(node.args)
        if arity not in self._program.other_arities:
            self._program.other_arities.add(arity)
            commands.append(_table(f"Other{arity}", 1, arity))
        place = self._places.setdefault(_head(node), len(self.others))
        if place == len(self.others):
            self.others.append(node)
        return f"Other{arity} {place}"
