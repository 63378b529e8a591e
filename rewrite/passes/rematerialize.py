"""Writing a plan out as a graph, in which each rematerialization is a node."""

from dataclasses import replace

from factfold.ir import Graph, GraphEditor, Node, UsageError
from factfold.solver import Plan


def apply_plan(plan: Plan) -> Graph:
    """Return the graph whose order is the plan's schedule, each recomputation a node of its own.

    First runs keep their names, and a recomputed random node draws what its first run drew. The
    result has no parts: it keeps to the plan's peak if each value is freed after its last read.

    >>> from factfold.ir import GraphBuilder
    >>> from factfold.solver import check_plan
    >>> b = GraphBuilder()
    >>> y = b.apply("exp", b.input("x", [2]), name="y")
    >>> graph = b.build(b.apply("exp", y, name="z"))
    >>> apply_plan(check_plan(graph, ["x", "y", "y", "z"])).nodes[2:]
    (y_1: float32[2] = exp(x), z: float32[2] = exp(y_1))
    """
    if not isinstance(plan, Plan):
        raise UsageError(f"apply_plan takes a Plan, not {plan!r}: make one with plan")
    graph = plan.graph
    first_runs = tuple(map(graph.node, dict.fromkeys(plan.schedule)))
    editor = GraphEditor(replace(graph, nodes=first_runs))
    newest: dict[str, Node] = {}
    for node in map(graph.node, plan.schedule):
        if node.name not in newest:
            anchor = newest[node.name] = node
            continue
        copy = editor.copy(node, {})
        editor.insert_after(anchor, copy)
        # A replacement holds only from where it is defined, so each reader gets the newest copy.
        for old, new in zip(newest[node.name].outputs, copy.outputs, strict=True):
            editor.replace_value(old, new)
        newest[node.name] = copy
    return editor.finish()
