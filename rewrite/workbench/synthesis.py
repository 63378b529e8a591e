"""Making new rules, from examples or from all small terms."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count
from typing import TYPE_CHECKING, Any, TypeAlias

from factfold.ir import (
    COMPARISONS,
    DIVISIONS,
    FactfoldError,
    Given,
    Op,
    Sort,
    TermLike,
    UsageError,
    as_query,
    as_sort,
    as_term,
    const,
    free_variables,
    inline_lets,
    sorts_of,
    tree_size,
)
from factfold.solver import Facts, Limits, minimize

from ..rules.files import Sorts
from ..rules.matching import is_constant_variable
from ..rules.rule import Rule, RuleError, Rules, RuleSet, written_sort
from ..rules.shipped import shipped_rules
from ..rules.verification import obligation, require_consistent, same_value
from .derivation import SymbolicRules
from .guards import guard_for
from .progress import with_progress

if TYPE_CHECKING:
    from .generalization import Example

ExampleLike: TypeAlias = tuple[TermLike, TermLike] | tuple[TermLike, TermLike, Given]

_ENUMERATED = {Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX, Op.SELECT, Op.AND, Op.OR, Op.NOT}
_ENUMERATED |= {Op.BIT_AND, Op.BIT_OR, Op.BIT_XOR, Op.BIT_NOT, *DIVISIONS, *COMPARISONS}
_OPERATORS = {key: op for op in Op if op in _ENUMERATED for key in (op, op.value, op.name.lower())}
_OPERATORS |= {
    "//": Op.FLOOR_DIV,
    "&": Op.BIT_AND,
    "|": Op.BIT_OR,
    "^": Op.BIT_XOR,
    "~": Op.BIT_NOT,
}
_LARGEST_SIZE = 9
_LONGEST_GUARD = 11
_DERIVATION_STEPS = 36
_PROOF_WORK = 1_500_000


def synthesize_rules(
    examples: Iterable[ExampleLike] = (),
    *,
    operators: Iterable[Op | str] = (),
    size: int = 5,
    known: "Rules | None" = None,
    sorts: Sorts = (),
    time_limit: float | None = None,
    progress: bool = False,
) -> RuleSet:
    """Return general, proved rules that neither ``known`` nor the earlier of them derive.

    An example is an expression, what it should become, and optionally the facts that it needs.
    With ``operators``, every pattern of up to ``size`` nodes is tried against every smaller term.
    ``known`` is by default the shipped rules. A new rule claims those of ``sorts`` at which it is
    proved. After ``time_limit`` seconds, the rules so far are returned.

    >>> print(synthesize_rules([("(a*b*12 + k)/4", "a*b*3 + k/4")], known=()))
    div-add: (((x*c0) + y)/c1) => ((x*(c0/c1)) + (y/c1)) if ((c0 % c1) == 0)
    """
    import numpy as np

    from .enumeration import Enumeration
    from .generalization import generalize

    limits = Limits.start(time_limit)
    claimed = tuple(map(as_sort, [sorts] if isinstance(sorts, Sort | str) else sorts))
    checked, enumerated = list(_examples(examples)), _operators(operators, size)
    if not checked and not enumerated:
        raise UsageError("synthesize_rules needs examples, or operators such as ['+', 'min']")
    made = _NewRules(RuleSet(shipped_rules() if known is None else known), claimed, limits)
    for example in with_progress(checked, "examples", len(checked), progress):
        if not limits.stopped() and not made.derives(example.as_rule()):
            made.offer(generalize(example, limits).as_rule(), weaken=False)
    if enumerated:
        terms = Enumeration(enumerated, claimed[0] if claimed else Sort.INT32, limits)
        with np.errstate(all="ignore"):
            for candidate in with_progress(terms.candidates(size), "candidates", None, progress):
                if limits.stopped():
                    break
                made.offer(candidate.as_rule(), weaken=True)
    return RuleSet(made.rules)


class _NewRules:
    def __init__(self, known: RuleSet, sorts: tuple[Sort, ...], limits: Limits) -> None:
        self.rules: list[Rule] = []
        self._symbolic = SymbolicRules(known)
        self._taken = {rule.name for rule in known}
        self._sorts, self._limits = sorts, limits
        self._offered: set[Rule] = set()

    def derives(self, rule: Rule) -> bool:
        rule = self._claiming(rule, self._sorts)
        return bool(self._symbolic.derivation(rule, (), _DERIVATION_STEPS, backward=True))

    def offer(self, rule: Rule, *, weaken: bool) -> None:
        """Keep a rule that is new and proved. With ``weaken``, seek a better guard on constants."""
        if rule in self._offered or self.derives(rule):
            return
        self._offered.add(rule)
        sorts = [sort for sort in self._sorts or [Sort.INT32] if self._is_proved(rule, sort)]
        if not sorts:
            return
        rule = self._claiming(rule, sorts if self._sorts else (), self._name_for(rule))
        names = free_variables(rule.when).values()
        if weaken and names and all(map(is_constant_variable, names)):
            found = guard_for(rule, True, False, False, self._limits)
            is_weaker = Facts(rule.when).can_prove(found.guard, work_limit=_PROOF_WORK)
            rule = found.rule if is_weaker and tree_size(found.guard) <= _LONGEST_GUARD else rule
        self.rules.append(rule)
        self._taken.add(rule.name)
        self._symbolic.add(rule)

    def _claiming(self, rule: Rule, sorts: Sequence[Sort], name: str = "") -> Rule:
        """Return the rule with those of the types at which it can be stated."""
        stated = [
            sort for sort in sorts if written_sort(rule) is Sort.INT32 and _can_state(rule, sort)
        ]
        return Rule(name or rule.name, rule.pattern, rule.result, when=rule.when, sorts=stated)

    def _is_proved(self, rule: Rule, sort: Sort) -> bool:
        if not _can_state(rule, sort):
            return False
        claim, facts = obligation(rule, sort)
        proof = facts.prove(claim, work_limit=_PROOF_WORK)
        return bool(proof) and not proof.contradictory

    def _name_for(self, rule: Rule) -> str:
        inner = [arg for arg in rule.pattern.args if arg.args][:1]
        stem = "-".join(node.op.name.lower().replace("_", "-") for node in (rule.pattern, *inner))
        names = chain([stem], (f"{stem}-{number}" for number in count(2)))
        return next(name for name in names if name not in self._taken)


def _can_state(rule: Rule, sort: Sort) -> bool:
    try:
        rule.parts_for(sort)
    except FactfoldError:
        return False
    return True


def _operators(operators: Iterable[Op | str], size: int) -> list[Op]:
    listed = operators.split() if isinstance(operators, str) else list(operators)
    if type(size) is not int or not 2 <= size <= _LARGEST_SIZE:
        raise UsageError(f"size is a number of nodes from 2 to {_LARGEST_SIZE}, not {size!r}")
    for operator in listed:
        if operator not in _OPERATORS:
            names = " ".join(op.value for op in Op if op in _ENUMERATED)
            raise UsageError(f"operators: {operator!r} is not one of {names}")
    return list(dict.fromkeys(_OPERATORS[operator] for operator in listed))


def _examples(examples: Iterable[Any]) -> Iterator["Example"]:
    for number, example in enumerate(examples, 1):
        if not isinstance(example, tuple | list) or len(example) not in (2, 3):
            raise UsageError(
                f"example {number}: write (expression, result) or (expression, result, given)"
            )
        try:
            yield _example(*example)
        except FactfoldError as error:
            raise RuleError(f"example {number}: {error}") from None


def _example(expression: TermLike, wanted: TermLike, given: Given = ()) -> "Example":
    from .generalization import Example, renamed, usable

    left, facts = as_query(expression, given)
    default = left.sort if left.sort.is_int else Sort.INT32
    left, right = (
        inline_lets(left),
        inline_lets(as_term(wanted, sorts=sorts_of(left, *facts), default=default)),
    )
    if left.sort.is_float and right.op is Op.CONST and right.sort is not Sort.BOOL:
        right = const(right.payload, left.sort)
    example = usable(Example(left, right, facts))
    example.as_rule()  # It must have the form of a rule.
    known = require_consistent(Facts(example.given))
    if not (proof := known.prove(same_value(left, right))):
        advice = "give the facts about its variables that it needs as a third item"
        raise RuleError(
            f"its two sides are not shown to be equal ({minimize(proof, known)}); {advice}"
        )
    return renamed(example, keep_constants=False)
