"""Checking a Halide statement."""

import os
import re
import warnings
from collections.abc import Container, Iterator
from dataclasses import replace

from factfold.ir import (
    Assert,
    For,
    Given,
    HalideModule,
    Let,
    Sort,
    SortError,
    Statement,
    Term,
    UsageError,
    abbreviate,
    as_facts,
    const,
    evaluate,
    load_statement,
    parse_statement,
)

from ..prover.facts import Facts
from .coordinates import Delinearizer, cases, contains, dimensions_of, narrowed
from .execution import Access, Allocation, Execution, Guard, Path
from .questions import PathProver
from .report import AccessCheck, DeadCode, StatementReport

DEFAULT_WORK_LIMIT = 6_000_000

_MOST_SPLITS = 4
_SIDE_SHARE = 1 / 20  # Of the work limit, for questions on which no access's verdict hangs
_WORST_FIRST = ("refuted", "unknown", "proved")


def check_statement(
    statement: HalideModule | str | os.PathLike[str],
    given: Given = (),
    *,
    work_limit: int | None = None,
) -> StatementReport:
    """Prove each load and store of a Halide statement in bounds, for all sizes that it admits.

    ``statement`` is a module, a path, or text of more than one line. ``given`` adds facts about the
    parameters and about shapes, such as ``input.extent.0 >= 8``. ``work_limit`` is Z3's for each
    question. The report also lists the asserts and branches that can never fire.

    >>> report = check_statement('''
    ... allocate f[int32 * 8]
    ... for (x, 0, 3) {
    ...  f[ramp(x*3, 1, 3)] = x3(0)
    ... }''')
    >>> print(report.accesses[0])
    refuted: the store f[ramp(x*3, 1, 3)]: element 8 is out of bounds, at (lane) = 2, x = 2
    """
    if work_limit is not None and (type(work_limit) is not int or work_limit < 0):
        raise UsageError(f"work_limit must be a whole number, 0 or more, not {work_limit!r}")
    if isinstance(statement, str) and "\n" in statement:
        statement = parse_statement(statement)
    elif not isinstance(statement, HalideModule):
        statement = load_statement(statement)
    checker = _Checker(
        Execution.of(statement), given, DEFAULT_WORK_LIMIT if work_limit is None else work_limit
    )
    return StatementReport(statement.source, tuple(checker.accesses()), tuple(checker.dead_code()))


def _refuse_local_names(names: set[str], run: Execution, inputs: Container[str]) -> None:
    """A fact on a loop's variable would hide iterations, and one on a ``let`` would be lost."""
    for each in run.module.statements():
        if isinstance(each, For) and each.variable in names:
            what = f"{each.variable}, the variable of the loop"
        elif isinstance(each, Let) and each.name in names and not _is_input(each.name, inputs):
            what = f"{each.name}, which is defined"
        else:
            continue
        raise UsageError(
            f"a given fact names {what} on line {each.line}: give facts about parameters and "
            "shapes, such as input.extent.0 >= 8"
        )


def _warn_of_unrelated_names(facts: list[set[str]], related: set[str]) -> None:
    for _ in facts:  # A name of the user's own may link one fact to the next.
        related = related.union(*(names for names in facts if names & related))
    if unrelated := ", ".join(sorted(set().union(*facts) - related)):
        warnings.warn(f"no access or branch depends on {unrelated}: is it misspelt?", stacklevel=4)


def _is_input(name: str, inputs: Container[str]) -> bool:
    return name in inputs or bool(re.search(r"\.(min|extent|stride)\.[0-9]+$", name))


class _Checker:
    def __init__(self, run: Execution, given: Given, work_limit: int) -> None:
        self.run, self.prover = run, PathProver(work_limit)
        terms = [guard.condition for guard in run.guards]
        terms += [fact for guard in run.guards for fact in guard.path.control]
        for access in run.accesses:
            terms += [access.index, access.is_live, *access.path.control]
            if access.memory is not None:
                terms += [term for pair in dimensions_of(access.memory) for term in pair]
        known = {v.payload: v.sort for v in self.prover.variables(*terms)}
        facts = as_facts(given, sorts=known)
        named = [{v.payload for v in self.prover.variables(fact)} for fact in facts]
        _refuse_local_names(set().union(*named), run, known)
        _warn_of_unrelated_names(named, set(known))
        if facts and Facts(facts).contradictory:
            raise UsageError("the given facts contradict each other, so they prove anything")
        self.given = tuple(map(run.values.scalar, facts))
        self._dead: dict[Guard, DeadCode | None] = {}
        self._impossible: list[set[Term]] = []  # The facts inside each branch that is never taken
        for guard in run.guards:
            self._dead[guard] = self._decide(guard)

    def accesses(self) -> Iterator[AccessCheck]:
        """Yield a verdict for each access of the text: its worst, if it was reached twice."""
        by_site: dict[tuple[Statement, int], list[AccessCheck]] = {}
        for access in self.run.accesses:
            by_site.setdefault(access.site, []).append(self._check(access))
        for site in sorted(by_site, key=lambda site: (site[0].line, site[1])):
            yield min(by_site[site], key=lambda check: _WORST_FIRST.index(check.status))

    def dead_code(self) -> list[DeadCode]:
        by_statement: dict[Statement, set[DeadCode | None]] = {}
        for guard, dead in self._dead.items():
            by_statement.setdefault(guard.statement, set()).add(dead)
        agreed = (found.pop() for found in by_statement.values() if len(found) == 1)
        return sorted(filter(None, agreed), key=lambda dead: dead.line)

    def _is_unreachable(self, path: Path) -> bool:
        facts = {*path.control, *path.asserted}
        return any(impossible <= facts for impossible in self._impossible)

    def _decide(self, guard: Guard) -> DeadCode | None:
        statement, path = guard.statement, guard.path.after(*self.given)
        if self._is_unreachable(path):
            return None  # The branch around it is already listed.
        shown = abbreviate(statement.condition, 120)
        if isinstance(statement, Assert):
            holds = self.prover.proves(guard.condition, path, share=_SIDE_SHARE)
            return DeadCode(statement.line, "assert", shown) if holds else None
        if self.prover.proves(~guard.condition, path, share=_SIDE_SHARE):
            self._impossible.append({*path.given(guard.condition).control, *path.asserted})
            return DeadCode(statement.line, "branch", shown)
        if statement.else_line and self.prover.proves(guard.condition, path, share=_SIDE_SHARE):
            self._impossible.append({*path.given(~guard.condition).control, *path.asserted})
            return DeadCode(statement.else_line, "else", shown)
        return None

    def _check(self, access: Access) -> AccessCheck:
        line, index = access.site[0].line, abbreviate(access.written_index, 120)
        unknown = AccessCheck(line, access.kind, access.buffer, index, "unknown", access.obstacle)
        path = access.path.after(*self.given)
        if self._is_unreachable(path):
            return replace(unknown, status="proved", reason="it is never reached")
        if access.memory is None:
            return unknown
        is_live = access.is_live is const(True) or self.prover.proves(access.is_live, path)
        if is_live and self._has_coordinates(access, narrowed(access.index), path, _MOST_SPLITS):
            return replace(unknown, status="proved", reason="each coordinate is within its extent")
        claim = access.is_live & contains(access.memory, access.index)
        facts = [*path.asserted, *path.control]
        dropped = self._dropped(access, [claim, *facts])
        if not dropped and (refuted := self._refuted(access, unknown, claim, facts)) is not None:
            return refuted
        if self.prover.proves(claim, path):
            return replace(unknown, status="proved", reason="its offset is within the buffer")
        return replace(
            unknown, reason=dropped or "it was neither proved nor refuted within the work limit"
        )

    def _has_coordinates(self, access: Access, index: Term, path: Path, splits: int) -> bool:
        assert access.memory is not None
        dimensions, prover = dimensions_of(access.memory), self.prover
        if {index.sort, *(extent.sort for extent, _ in dimensions)} != {Sort.INT32}:
            return False
        if splits and (split := cases(index)):
            condition, *indices = split
            paths = (path.given(condition), path.given(~condition))
            pairs = zip(indices, paths, strict=True)
            return all(self._has_coordinates(access, i, p, splits - 1) for i, p in pairs)
        padding = access.memory.padding if isinstance(access.memory, Allocation) else 0
        offers = Delinearizer(index, dimensions, [*path.asserted, *path.control]).claims(
            padding, lambda a, b: prover.proves(a == b, path, share=_SIDE_SHARE)
        )
        try:
            return any(all(prover.proves(claim, path) for claim in claims) for claims in offers)
        except SortError:  # A coefficient is beyond int32.
            return False

    def _dropped(self, access: Access, terms: list[Term]) -> str | None:
        """Name a fact that the access's path lacks, and that a counterexample might break."""
        unmodelled = self.run.values.unmodelled
        if found := [unmodelled[v] for v in self.prover.variables(*terms) if v in unmodelled]:
            return f"it depends on {min(found)}, which is not modelled"
        if any(time < access.time for time in self.run.requirements):
            return "a require may stop the pipeline first"
        for guard, dead in self._dead.items():
            if guard.loop_time is not None and guard.loop_time < access.time:
                if isinstance(guard.statement, Assert) and dead is None:
                    return f"the assert on line {guard.statement.line} may stop its loop first"
        return None

    def _refuted(
        self, access: Access, unknown: AccessCheck, claim: Term, facts: list[Term]
    ) -> AccessCheck | None:
        values = self.run.values
        facts = [*facts, *values.true_meanings(self.prover.variables(claim, *facts))]
        point = self.prover.counterexample(claim, facts)
        if point is None or self._dropped(access, facts):
            return None
        offset = int(evaluate(access.index, point))
        reason = f"element {offset} is out of bounds"
        if not evaluate(access.is_live, point):
            reason = f"{access.buffer} is not allocated there"
        shown = {name: v for name, v in point.items() if not values.is_float_test(name)}
        return replace(
            unknown, status="refuted", reason=reason, counterexample=shown, offset=offset
        )
