"""The public e-graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from numbers import Real
from typing import Any

from factfold.ir import (
    Displayable,
    Given,
    LimitError,
    NotFoundError,
    Op,
    Sort,
    SortError,
    Term,
    TermLike,
    UsageError,
    abbreviate,
    as_query,
    conjuncts,
    const,
    inline_lets,
    is_mistyped,
    postorder,
    rebuild,
    sorts_of,
    var,
)
from factfold.solver import ExtractionProblem, Facts, Interval, Limits, StopReason, extract

from ..rules.matching import Binding, Instance, claimed_sorts, instance_of
from ..rules.rule import Rule, Rules, RuleSet
from ..rules.shipped import shipped_rules
from ..rules.verification import require_consistent, require_proofs
from .analyses import Analysis, Knowledge, intersect
from .congruence import Equation, ProofForest
from .costs import Costs, OperatorCosts, functions_in
from .eclasses import EClasses, EGraphSnapshot, Row, cheapest_rows, label, term_of
from .egglog_text import AnyRule
from .explanations import Explanation, Step, replace_at, spine
from .language import Language, SortGuards
from .saturation import Saturation

NodeCosts = OperatorCosts | Callable[[Term], float] | None

_MOST_STEPS = 100_000


class EGraph(Displayable):
    """Terms, in classes that are equal by the rules wherever the facts ``given`` hold.

    Only ``rules``, which are proved first, and ``trusted`` ones are applied, each as it is written.
    Besides, an operator on constants equals its value unless ``fold_constants`` is off, and the
    facts are true. Text is read in the ``language``, if there is one. A guard may call one of the
    ``analyses`` by its name. Every method that takes a term adds it if it is new.

    >>> g = EGraph(["commute: x + y => y + x", "halve: x*2/2 => x"])
    >>> _ = g.add("(a + b)*2/2")
    >>> g.run(), g.equal("(a + b)*2/2", "b + a"), str(g.extract("(a + b)*2/2"))
    ('saturated', True, '(a + b)')
    """

    _questions: float = math.inf

    def __init__(
        self,
        rules: Rules = (),
        *,
        trusted: Rules = (),
        given: Given = (),
        language: Language | None = None,
        analyses: Mapping[str, Analysis] | None = None,
        fold_constants: bool = True,
    ) -> None:
        if not isinstance(language, Language | None):
            raise UsageError(f"language must be a Language, not {type(language).__name__}")
        if not isinstance(analyses, Mapping | None) or not all(
            isinstance(each, Analysis) for each in (analyses or {}).values()
        ):
            raise UsageError("analyses maps names to Analysis(make, join) objects")
        self._language, self._analyses = language, dict(analyses or {})
        self._sort_guards = None if language is None else SortGuards(language)
        self._folds, self._saturation = fold_constants, Saturation()
        self._facts = self._read_facts(given)
        read = RuleSet if language is None else language.rules
        checked, axioms = read(rules), read(trusted)
        self._rules = RuleSet(checked, axioms)
        known = {*axioms, *(() if self._facts.wrapping else shipped_rules())} if checked else set()
        require_proofs((rule for rule in checked if rule not in known), self._facts.wrapping)
        self._stop_reason: StopReason | None = None
        self._roots: dict[Term, None] = {}
        self._sorts = sorts_of(*self._facts.terms)
        self._knowledge: Knowledge | None = None
        self._forest: ProofForest | None = None
        for fact in conjuncts(map(inline_lets, self._facts.terms)):
            self._saturation.add(Equation(fact, const(True), "given"))
            if fact.op is Op.EQ and not fact.args[0].sort.is_float:  # 0.0 == -0.0, yet they differ.
                self._saturation.add(Equation(fact.args[0], fact.args[1], "given"))

    @property
    def stop_reason(self) -> StopReason | None:
        """What the last ``run`` returned, or None before the first."""
        return self._stop_reason

    @property
    def iterations(self) -> int:
        """How many iterations all its runs have made."""
        return self._saturation.iterations

    @property
    def node_count(self) -> int:
        return sum(map(len, self._saturation.read().members))

    @property
    def class_count(self) -> int:
        return len(self._saturation.read().smallest)

    def add(self, expr: TermLike) -> Term:
        """Add a term and all its subterms, and return it as it was read."""
        term = self._read(expr)
        if term not in self._roots:
            self._roots[term] = None
            self._saturation.add(term)
        return term

    def union(self, a: TermLike, b: TermLike, reason: str = "union") -> None:
        """Declare two terms equal, without a proof. Explanations give the ``reason``."""
        left, right = self._pair(a, b)
        self._roots |= {left: None, right: None}
        self._saturation.add(Equation(left, right, str(reason)))
        self._forest = None

    def run(
        self, iterations: int = 30, nodes: int = 10_000, *, time_limit: float | None = None
    ) -> StopReason:
        """Apply the rules, going on from the last run, and return why it stopped.

        That is ``"saturated"``, ``"iteration_limit"``, ``"node_limit"`` or ``"time_limit"``. Near
        the limit of ``nodes`` the rules with the most matches sit out; a small limit may be passed
        by one iteration's growth.
        """
        for name, limit in (("iterations", iterations), ("nodes", nodes)):
            if type(limit) is not int or limit < 0:
                raise UsageError(f"{name} must be a whole number, 0 or more, not {limit!r}")
        limits, self._forest = Limits.start(time_limit), None
        self._stop_reason = self._saturation.run(
            self._instances(),
            partial(self._answer, limits),
            limits,
            iterations=iterations,
            nodes=nodes,
            questions=self._questions,
        )
        return self._stop_reason

    def equal(self, a: TermLike, b: TermLike) -> bool:
        """Tell whether two terms are in one e-class. False means only that none is known to be."""
        left, right = self._find(*self._pair(a, b))
        return left == right

    def explain(self, a: TermLike, b: TermLike | None = None) -> Explanation:
        """Return the rewrites that lead from ``a`` to ``b``, by default to ``extract(a)``.

        Raises ``NotFoundError`` if they are not known to be equal.
        """
        start, goal = self._pair(a, self.extract(a) if b is None else b)
        if not self.equal(start, goal):
            raise NotFoundError(f"{abbreviate(start)} is not known to equal {abbreviate(goal)}")
        self._forest = self._forest or ProofForest(self._saturation.equations())
        steps, term = [], start
        for path, new, equation in islice(self._forest.chain(start, goal), _MOST_STEPS):
            old, term = spine(term, path)[-1], replace_at(term, path, new)
            steps.append(Step("egglog", equation.reason, old, new, term, equation.rule))
        if term is not goal:
            raise LimitError(f"the explanation has more than {_MOST_STEPS:,} steps")
        reason, size = (self._stop_reason or "effort").replace("_", " "), Costs()
        return Explanation(
            start, self._facts.terms, goal, tuple(steps), reason, size(start), size(goal)
        )

    def extract(
        self,
        expr: TermLike,
        *,
        sharing: bool = False,
        costs: NodeCosts = None,
        combine: Callable[[list[float]], float] = sum,
        time_limit: float | None = None,
        work_limit: int | None = None,
    ) -> Term:
        """Return the cheapest term that equals ``expr``.

        Each node costs 1, unless ``costs`` maps its operator or function's name to another number,
        or is a function that gives the cost of a term's top node alone. A tree costs that plus
        ``combine`` of its operands' costs, so ``max`` asks for the shallowest. With ``sharing`` a
        repeated subterm counts once, and the limits are those of the function ``extract``.
        """
        (root,), classes = self._find(self._read(expr)), self._saturation.read()
        if sharing and combine is not sum:
            raise UsageError("with sharing, costs add up: leave out combine")
        if not sharing:
            if costs is None and combine is sum:
                return classes.term(root)
            rows = classes.reachable([root])
            return term_of(cheapest_rows(rows, self._weigh(rows, costs), combine), root, {})
        problem, named = self._problem([root], costs)
        best = extract(problem, time_limit=time_limit, work_limit=work_limit)
        if best.stop_reason == "interrupted":
            raise KeyboardInterrupt
        return term_of({int(c): named[node] for c, node in best.choices.items()}, root, {})

    def extraction_problem(self, *exprs: TermLike, costs: NodeCosts = None) -> ExtractionProblem:
        """Return the e-graph below some terms, by default all that were added, with its costs.

        The function ``extract`` gives its lower bound, and it saves as extraction-gym's JSON.
        """
        return self._problem(self._find(*map(self._read, exprs or self._roots)), costs)[0]

    def members(self, expr: TermLike) -> list[Term]:
        """Return each e-node of a term's e-class, over the smallest terms of its operands."""
        (eclass,), classes = self._find(self._read(expr)), self._saturation.read()
        return [classes.spelled(row) for row in classes.members[eclass]]

    def constant(self, expr: TermLike) -> bool | int | float | None:
        """Return the value of the constant in a term's e-class, or None if there is none."""
        (eclass,) = self._find(self._read(expr))
        found = self._saturation.read().constant(eclass)
        return None if found is None else found.payload

    def bounds(self, expr: TermLike) -> Interval:
        """Return bounds of an integer term under the facts, tightened by all that equal it."""
        (eclass,), known = self._find(term := self._read(expr)), self._known()
        found = intersect(self._facts.bounds(term), self._facts.bounds(known.classes.term(eclass)))
        return intersect(found, known.bounds[eclass] or found)

    def analysis(self, name: str, expr: TermLike) -> Any:
        """Return the value of one of the ``analyses`` for a term's e-class."""
        if name not in self._analyses:
            raise UsageError(f"no analysis is named {name!r}; there are {[*self._analyses]}")
        (eclass,) = self._find(self._read(expr))
        return self._known().values(name)[eclass]

    def snapshot(self, *, costs: NodeCosts = None) -> EGraphSnapshot:
        """Return its e-classes as plain data."""
        if not (terms := [*self._roots] or self._facts.terms):
            raise UsageError("the e-graph is empty: add a term first")
        roots, classes = self._find(*map(inline_lets, terms)), self._saturation.read()
        rows = [row for members in classes.members for row in members]
        return classes.snapshot(roots, cheapest_rows(rows, self._weigh(rows, costs)))

    def __repr__(self) -> str:
        size = f"{self.node_count} nodes in {self.class_count} e-classes"
        return f"<EGraph: {size}, {self._stop_reason or 'not run'}>"

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_knowledge": None, "_forest": None}

    def _instances(self) -> tuple[Instance, ...]:
        """Return the rules at those types that occur, or that other rules may bring in."""
        nodes = postorder(*self._roots, *map(inline_lets, self._facts.terms))
        sorts, chosen = {Sort.BOOL, *(node.sort for node in nodes)}, dict[Instance, None]()
        every = [instance_of(rule, sort) for rule in self._rules for sort in claimed_sorts(rule)]
        every = [*map(self._sort_guards.guarded, every)] if self._sort_guards else every
        while new := [each for each in every if each not in chosen and each.sorts <= sorts]:
            chosen |= dict.fromkeys(new)
            nodes += postorder(*(each.result for each in new))
            sorts.update(node.sort for node in nodes)
        operators = (node for node in nodes if self._folds and node.args and node.op is not Op.CALL)
        return (*chosen, *dict.fromkeys(_folding(_on_constants(node)) for node in operators))

    def _answer(
        self, limits: Limits, rule: AnyRule, binding: Binding, classes: EClasses
    ) -> Sequence[Equation] | None:
        assert isinstance(rule, Instance)
        if (result := rule.result_for(binding)) is None:
            return ()
        if classes.are_equal(matched := rule.matched(binding), result):
            return ()
        if not rule.allows(binding, partial(self._holds, classes=classes, limits=limits)):
            return None
        return [Equation(matched, result, rule.rule.name, rule.rule)]

    def _holds(self, guard: Term, classes: EClasses, limits: Limits) -> bool:
        return self._known(classes).holds(guard, limits)

    def _known(self, classes: EClasses | None = None) -> Knowledge:
        classes = classes or self._saturation.read()
        if self._knowledge is None or self._knowledge.classes is not classes:
            built_in = self._sort_guards.analyses if self._sort_guards else {}
            self._knowledge = Knowledge(classes, self._facts, self._analyses | built_in)
        return self._knowledge

    def _read_facts(self, given: Given) -> Facts:
        if self._language is None:
            return require_consistent(Facts(given))
        is_single = isinstance(given, str) or not isinstance(given, Iterable)
        facts = map(self._language.parse, [given] if is_single else given)  # type: ignore[arg-type]
        return require_consistent(Facts(facts, wrapping=getattr(given, "wrapping", False)))

    def _read(self, expr: TermLike, default: Sort = Sort.INT32) -> Term:
        """Read a term. A bare name has the type that it had in earlier terms, if that fits."""
        if self._language is not None:
            expr = self._language.parse(expr)
        elif not isinstance(expr, Term):
            with suppress(SortError):
                expr = as_query(expr, sorts=self._sorts, default=default)[0]
        term = inline_lets(expr if isinstance(expr, Term) else as_query(expr)[0])
        if is_mistyped(term):
            raise SortError(f"{abbreviate(term)} holds a value whose real type terms lack")
        self._sorts |= sorts_of(term)
        return term

    def _pair(self, a: TermLike, b: TermLike) -> tuple[Term, Term]:
        """Read two terms of one sort. A bare literal takes the other's."""
        left = self._read(a)
        if left.op is Op.CONST and self._read(b).op is not Op.CONST:
            return self._pair(b, a)[::-1]
        right = self._read(b, Sort.INT32 if left.sort is Sort.BOOL else left.sort)
        if right.op is Op.CONST and left.sort.is_float and right.sort is not Sort.BOOL:
            right = const(right.payload, left.sort)
        sorts = [self._language.sort_of(t) if self._language else t.sort for t in (left, right)]
        if sorts[0] != sorts[1]:
            raise SortError(
                f"{abbreviate(left)} is {sorts[0]}, but {abbreviate(right)} is {sorts[1]}"
            )
        return left, right

    def _find(self, *terms: Term) -> list[int]:
        for term in [term for term in terms if self._saturation.read().find(term) is None]:
            self.add(term)
        found = map(self._saturation.read().find, terms)
        return [eclass for eclass in found if eclass is not None]

    def _weigh(self, rows: Sequence[Row], costs: NodeCosts) -> list[float]:
        if isinstance(costs, Costs) or not callable(costs):
            if not isinstance(costs, Costs):
                sides = (side for rule in self._rules for side in (rule.pattern, rule.result))
                names = functions_in(*self._roots, *sides)
                names |= {str(key) for key in costs or () if key in (self._language or ())}
                costs = Costs(costs, names, allows_zero=True)
            return [costs.weight(row.prototype) for row in rows]
        weights: list[float] = []
        for term in map(self._saturation.read().spelled, rows):
            if not isinstance(weight := costs(term), Real) or not 0 <= float(weight) < math.inf:
                raise UsageError(
                    f"{abbreviate(term)} needs a finite cost from 0 up, not {weight!r}"
                )
            weights.append(float(weight))
        return weights

    def _problem(
        self, roots: Sequence[int], costs: NodeCosts
    ) -> tuple[ExtractionProblem, dict[str, Row]]:
        classes = self._saturation.read()
        eclasses = sorted({row.owner for row in classes.reachable(roots)})
        named = {f"{c}.{n}": row for c in eclasses for n, row in enumerate(classes.members[c])}
        weights = self._weigh([*named.values()], costs)
        nodes = {
            name: {
                "op": label(row.prototype),
                "children": [f"{operand}.0" for operand in row.operands],
                "eclass": str(row.owner),
                "cost": weight,
            }
            for (name, row), weight in zip(named.items(), weights, strict=True)
        }
        return ExtractionProblem(nodes, map(str, dict.fromkeys(roots))), named


def _on_constants(node: Term) -> Term:
    return rebuild(node, [var(f"c{place}", arg.sort) for place, arg in enumerate(node.args)])


@lru_cache(maxsize=1 << 12)
def _folding(pattern: Term) -> Instance:
    """The part of a result that has only matched constants is computed, and here that is all."""
    return instance_of(Rule("constants", pattern, pattern), Sort.INT32)
