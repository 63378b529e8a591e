"""The notebook page of a plan's constraints."""

from markupsafe import Markup

from factfold.ir import Op, Term, format_bytes
from factfold.solver import PlanConstraints

from .markup import MOST_ROWS, clip, code, fields, folded, heading, listing, stack, table
from .pages import page

_RULES = (
    ("inputs", "computed_at(n, s) ⇒ computed_at(v, s) or resident_at(v, s), for each input v of n"),
    ("residence", "resident_at(v, s) ⇔ ¬computed_at(v, s) and (s reads v or resident_at(v, s+1))"),
    ("memory", "at each step: its outputs + its workspace + what is still to be read ≤ budget"),
    ("writes", "a node does not run once a write has changed what it reads or made"),
    ("objective", "minimize the cost of every run but each node's first"),
)  # fmt: skip


@page.register
def _constraints(constraints: PlanConstraints) -> Markup:
    model, counts = constraints.model, constraints.counts
    summary: dict[str, object] = {
        "budget": format_bytes(constraints.budget),
        "covers": constraints.family,
        "size": f"{len(constraints.stages):,} stages, {counts['variables']:,} named variables, "
        f"{counts['clauses']:,} clauses, {counts['steps']:,} possible steps",
        "given": listing(constraints.wishes),
    }
    hazards = [(index, write) for index, task in enumerate(model.tasks) for write in task.before]
    names = model.task_names
    writes = table(
        ("node", "may not run after"), hazards, lambda row: (code(names[t]) for t in row)
    )
    return stack(
        heading("Plan constraints", Markup("for {}").format(code(model.graph.name))),
        fields(summary),
        table(("rule", ""), _RULES, lambda row: row),
        folded("variables", _grid(constraints)),
        folded("write hazards", writes),
    )


def _grid(constraints: PlanConstraints) -> Markup:
    """A row for each stage and a column for each node."""
    model = constraints.model
    nodes = [name for name in model.task_names if model.locate(name)][:MOST_ROWS]

    def mark(term: Term, letter: str) -> str:
        return letter.lower() if term.op is Op.VAR else letter * bool(term.payload)

    def cell(node: str, stage: int) -> str:
        text = mark(constraints.computed_at(node, stage), "C")
        if node in model.buffer_names:
            text += mark(constraints.resident_at(node, stage), "R")
        return text

    def row(stage: int) -> list[object]:
        title = f"{stage}: {clip(constraints.stages[stage], 20)}"
        return [title, *(cell(node, stage) for node in nodes)]

    columns = ("stage", *(clip(node, 12) for node in nodes))
    legend = "c is computed_at and r is resident_at. A capital is always true, and a blank never."
    return stack(legend, table(columns, range(len(constraints.stages)), row))
