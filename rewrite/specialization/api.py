"""Running the specialization pass on a Func, a pipeline or any tree."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from factfold.ir import (
    Branching,
    Definition,
    Func,
    Given,
    Op,
    UsageError,
    as_facts,
    as_pipeline,
    free_variables,
    postorder,
)
from factfold.solver import Facts

from .opaque_calls import hidden, revealed, with_terms
from .pruning import BranchPath, Pruner, StageFolder
from .report import Log, SpecializationReport

Specialized = TypeVar("Specialized", bound=Func | Branching[Any])
BodyPass = Callable[[Any, Facts], Any]


@overload
def simplify_specializations(
    program: Mapping[str, Func], given: Given = (), *, simplify_body: BodyPass | None = None
) -> dict[str, Func]: ...
@overload
def simplify_specializations(
    program: Specialized, given: Given = (), *, simplify_body: BodyPass | None = None
) -> Specialized: ...
def simplify_specializations(
    program: Any, given: Given = (), *, simplify_body: BodyPass | None = None
) -> Any:
    """Return a copy of a Func, a name-to-Func mapping or a tree, with its branches simplified.

    Branches that cannot be taken go, one that always is taken becomes the default, and each body
    is simplified under the facts on its path. Results and failures stay the same wherever the
    ``given`` facts about parameters hold. ``simplify_body(body, facts)`` rewrites the leaves of
    a tree that holds something other than stages, or replaces the rewriting of stages.

    >>> f = Func("f", ["x"], "select(p < 4, x, p)")
    >>> _ = f.specialize("p == 9")
    >>> print(simplify_specializations(f, given=["p < 4 || p == 9"]))
    f(x) = x
        specialize(p == 9)
            f(x) = 9
    """
    return _Pass(_reusable(given), simplify_body, Log(enabled=False)).run(program)


def explain_specializations(
    program: Func | Mapping[str, Func] | Branching[Any],
    given: Given = (),
    *,
    simplify_body: BodyPass | None = None,
) -> SpecializationReport:
    """Run ``simplify_specializations``, and report each change with the facts that license it.

    >>> f = Func("f", ["x"], "x")
    >>> _ = f.specialize("p % 2 == 0"), f.specialize("p % 4 == 0")
    >>> print(explain_specializations(f))
    f: pruned: the branch p % 4 == 0, by !(p % 2 == 0)
    """
    log = Log(enabled=True)
    result = _Pass(_reusable(given), simplify_body, log).run(program)
    return SpecializationReport(_snapshot(program), result, tuple(log.changes))


def _reusable(given: Any) -> Given:
    return list(given) if hasattr(given, "__next__") else given


def _snapshot(program: Any) -> Any:
    if isinstance(program, Mapping):
        return {name: _snapshot(func) for name, func in program.items()}
    return program.rebuilt(program.stages) if isinstance(program, Func) else program.detached()


@dataclass(frozen=True)
class _Pass:
    given: Given
    simplify_body: BodyPass | None
    log: Log

    def run(self, program: Any) -> Any:
        if isinstance(program, Mapping):
            as_pipeline(program)
            return {name: self.run(func) for name, func in program.items()}
        if isinstance(program, Func):
            names = [
                program.name,
                *(f"{program.name}.update({i})" for i in range(len(program.updates))),
            ]
            return program.rebuilt(map(self._tree, program.stages, names))
        if isinstance(program, Branching):
            return self._tree(program, "tree").detached()
        raise UsageError(
            f"expected a Func, a name-to-Func mapping or a Branching, not {type(program).__name__}"
        )

    def _tree(self, tree: Any, where: str) -> Any:
        def body_pass(body: Any, path: BranchPath) -> Any:
            if self.simplify_body is not None:
                return self.simplify_body(body, path.facts.assume(path.older))
            return StageFolder(self.log)(body, path) if isinstance(tree, Definition) else body

        prune, start = Pruner(body_pass, self.log), BranchPath(where, self._facts(tree, where))
        if isinstance(tree, Definition):
            return with_terms(prune(with_terms(tree, hidden), start), revealed)
        return prune(tree, start)

    def _facts(self, tree: Branching[Any], where: str) -> Facts:
        terms = as_facts(self.given, sorts=tree.scope.sorts, default=tree.scope.default)
        own = tree.signature.outputs if isinstance(tree, Definition) else {}
        # A parameter elsewhere may share its name with a loop variable here, and a Func's own
        # values change as it runs, so facts about either say nothing in this definition.
        facts = Facts(
            hidden(fact) if own else fact
            for fact in terms
            if not tree.scope.loop_variables & free_variables(fact).keys()
            and not any(t.op is Op.CALL and t.payload in own for t in postorder(fact))
        )
        if facts.contradictory:
            raise UsageError(
                f"{where}: the given facts contradict each other, so they prove anything"
            )
        return facts
