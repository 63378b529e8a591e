"""Several Funcs that call each other."""

import graphlib
from collections.abc import Iterable, Mapping

from ..errors import SortError, UsageError
from ..terms import Op, postorder
from .func import Func, terms_in


def as_pipeline(funcs: Mapping[str, Func] | Iterable[Func]) -> dict[str, Func]:
    """Return the Funcs by name, each after those it calls, having checked every such call."""
    by_name: dict[str, Func] = {}
    for func in funcs.values() if isinstance(funcs, Mapping) else funcs:
        if not isinstance(func, Func):
            raise UsageError(f"a pipeline holds Funcs, not {type(func).__name__}")
        if by_name.setdefault(func.name, func) is not func:
            raise UsageError(f"two different Funcs are named {func.name!r}: rename one")
    producers = {name: func for func in by_name.values() for name in func.outputs}
    callees = {func.name: _callees(func, producers) for func in by_name.values()}
    try:
        return {name: by_name[name] for name in graphlib.TopologicalSorter(callees).static_order()}
    except graphlib.CycleError as error:
        raise UsageError(
            f"Funcs call each other in a cycle: {' -> '.join(error.args[1])}"
        ) from None


def _callees(func: Func, producers: Mapping[str, Func]) -> list[str]:
    callees = []
    for term in postorder(*(term for stage in func.stages for term in terms_in(stage))):
        callee = producers.get(term.payload) if term.op is Op.CALL else None
        if callee is None or callee is func:
            continue
        sort, arity = callee.outputs[term.payload], len(callee.variables)
        if term.sort is not sort or [arg.sort.is_int for arg in term.args] != [True] * arity:
            raise SortError(
                f"{func.name} calls {term!r}, but {term.payload} takes {arity} integers and gives "
                f"{sort}: write ({sort}){term.payload}(...)"
            )
        callees.append(callee.name)
    return callees
