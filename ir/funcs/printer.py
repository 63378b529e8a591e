"""The text form of Funcs, which ``parser`` reads back."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..terms import Op, quote_name
from .definition import Definition, Stage

if TYPE_CHECKING:
    from .func import Func

FORMAT_VERSION = 2
_INDENT = "    "


def format_func(func: Func) -> str:
    """Return one line for each definition, directive and branch; indentation nests them."""
    name = quote_name(func.name, called=True)
    own_schedule = [_INDENT + str(directive) for directive in func.schedule]
    if not func.stages:
        variables = ", ".join(map(quote_name, func.variables))
        sorts = ", ".join(map(str, func.outputs.values()))
        return "\n".join([f"external {name}({variables}): {sorts}", *own_schedule])
    lines = []
    for stage in func.stages:
        ranges = [
            f"over({quote_name(r.name)}, {r.min}, {r.extent})" for r in stage.schedule.reduction
        ]
        lines.append("; ".join([_equation(name, stage.body, None), *ranges]))
        lines += [] if stage.is_update else own_schedule
        lines += (_INDENT + line for line in _contents(name, stage, 0))
    return "\n".join(lines)


def _equation(name: str, stage: Stage, inherited: Stage | None) -> str:
    text = f"{name}({', '.join(map(str, stage.args))}) = {', '.join(map(str, stage.values))}"
    always = stage.predicate.op is Op.CONST and stage.predicate.payload
    implied = always if inherited is None else stage.predicate is inherited.predicate
    return text if implied else f"{text}; where({stage.predicate})"


def _contents(name: str, definition: Definition, inherited: int) -> Iterator[str]:
    """Yield the lines beneath a definition that already has its first ``inherited`` directives."""
    directives = list(map(str, definition.schedule.directives))
    # A branch inherits the directives above it, so only those that all branches share go first.
    schedules = (map(str, tree.schedule.directives) for _, tree in definition.paths())
    agree = [len(set(column)) == 1 for column in zip(*schedules, strict=False)]
    shared = [*agree, False].index(False)
    yield from directives[inherited:shared]
    for branch in definition.specializations:
        if branch.failure is not None:
            yield f"specialize_fail({json.dumps(branch.failure)})"
            continue
        condition = str(branch.condition)
        is_infix = len(branch.condition.args) == 2 and not branch.condition.op.value[0].isalpha()
        yield f"specialize{condition}" if is_infix else f"specialize({condition})"
        equation = _equation(name, branch.definition.body, definition.body)
        if equation != _equation(name, definition.body, definition.body):
            yield _INDENT + equation
        yield from (_INDENT + line for line in _contents(name, branch.definition, shared))
    yield from directives[shared:]
