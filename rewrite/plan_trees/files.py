"""Saving plan trees as JSON, and proving them again on loading."""

from typing import Any

from factfold.ir import (
    FactfoldError,
    FileError,
    Graph,
    Op,
    PathLike,
    Sort,
    Term,
    UsageError,
    all_of,
    check_format,
    format_term,
    free_variables,
    parse_bytes,
    postorder,
    read_json,
    require_graph,
    write_json,
)
from factfold.solver import MemoryModel, Plan, ShapeRange, check_plan, shape_range

from .tree import PlanTree, assemble

_KIND, _VERSION = "plan-tree", 1


def save_plan_tree(tree: PlanTree, path: PathLike) -> None:
    branches = [
        {
            "condition": _text(branch.condition),
            "shape": dict(branch.plan.shape),
            "schedules": branch.plan.part_schedules,
        }
        for branch in tree.branches
    ]
    obligations = [
        {"name": each.name, "given": list(map(_text, each.given)), "claim": _text(each.claim)}
        for each in tree.proof.obligations
    ]
    fields = {
        "graph": tree.graph.name,
        "fingerprint": tree.graph.fingerprint,
        "parts": tree.model.parts,
        "budget": tree.budget,
        "given": list(map(_text, tree.shapes.facts)),
        "branches": branches,
        "obligations": obligations,
    }
    write_json(path, _KIND, _VERSION, fields)


def load_plan_tree(path: PathLike, graph: Graph) -> PlanTree:
    """Read a tree that was saved for ``graph``, and prove it again. Nothing is planned.

    The obligations are derived anew from the schedules; those in the file are only a record.
    Any fault, an obligation that is not proved included, raises ``FileError``.
    """
    require_graph(graph)
    document = read_json(path)
    check_format(document, _KIND, _VERSION, path)
    try:
        tree = _decode(document, graph)
    except FactfoldError as error:
        raise FileError(f"{path}: {error}") from error
    for obligation in tree.proof.obligations:
        if obligation.status != "proved":
            raise FileError(f"{path}: the tree fails its check, so plan it again: {obligation}")
    return tree


def _text(term: Term) -> str:
    return format_term(term, default=Sort.INT64)


def _decode(document: dict[str, Any], graph: Graph) -> PlanTree:
    if document.get("fingerprint") != graph.fingerprint:
        raise UsageError(
            f"this tree was made for another graph ({document.get('graph')!r}) or another "
            f"version of {graph.name!r}: plan again"
        )
    model = MemoryModel(graph, document.get("parts"))
    budget = parse_bytes(_entry(document, "budget", int))
    shapes = shape_range(model, _entry(document, "given", list))
    shapes.require_bounds()
    cases = [_case(row, model, budget, shapes) for row in _entry(document, "branches", list)]
    return assemble(model, budget, shapes, cases)


def _case(row: object, model: MemoryModel, budget: int, shapes: ShapeRange) -> tuple[Term, Plan]:
    condition = all_of(ShapeRange.read(_entry(row, "condition", str), shapes.symbols))
    has_call = any(term.op is Op.CALL for term in postorder(condition))
    if has_call or not free_variables(condition).keys() <= shapes.symbols.keys():
        raise UsageError(f"the condition {_text(condition)} may use only {list(shapes.symbols)}")
    shape = _entry(row, "shape", dict)
    if shape.keys() != shapes.symbols.keys():
        raise UsageError(f"a branch's shape must give exactly {list(shapes.symbols)}")
    return condition, check_plan(model, _entry(row, "schedules", list), budget, shape=shape)


def _entry(fields: object, key: str, kind: type) -> Any:
    if not isinstance(fields, dict) or type(fields.get(key)) is not kind:
        raise UsageError(f"expected an object whose {key!r} is of type {kind.__name__}")
    return fields[key]
