"""E-graphs in extraction-gym's JSON, and the simple check that every extraction passes."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from numbers import Real
from typing import Any

from factfold.ir import FileError, PathLike, UsageError, read_json, write_text


class ExtractionProblem:
    """An e-graph with a cost for each e-node, and the e-classes that must be computed.

    ``nodes`` is as in extraction-gym's JSON: each id has an ``eclass``, and may have an ``op``, a
    ``cost`` (by default 1) and ``children``, which are ids of nodes that stand for their e-classes.
    A node that is ``subsumed``, or whose cost is infinite or null, is never chosen.

    >>> ExtractionProblem({"x": {"eclass": "a"}, "f": {"eclass": "b", "children": ["x"]}}, ["b"])
    <ExtractionProblem: 2 nodes in 2 e-classes, 1 roots>
    """

    def __init__(
        self,
        nodes: Mapping[str, Mapping[str, Any]],
        roots: Iterable[str],
        class_data: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(nodes, Mapping):
            raise UsageError("'nodes' must map each node's id to its fields")
        if isinstance(roots, str | Mapping) or not isinstance(roots, Iterable):
            raise UsageError(f"the roots must be a list of e-class ids, not {roots!r}")
        self.nodes = {name: _checked(name, fields, nodes) for name, fields in nodes.items()}
        self.roots, self.class_data = tuple(roots), class_data
        self._classes = {node["eclass"] for node in self.nodes.values()}
        for root in self.roots:
            if not isinstance(root, str) or root not in self._classes:
                raise UsageError(f"the root {root!r} is not the e-class of any node")

    def cost(self, choices: Mapping[str, str]) -> float:
        """Return what the roots cost, each e-class counted once, if ``choices`` is a program.

        Raises ``UsageError`` if it lacks an e-class, picks from the wrong one, or has a cycle.
        """
        needs: dict[str, list[str]] = {}
        pending = list(self.roots)
        while pending:
            if (eclass := pending.pop()) not in needs:
                node = self.nodes.get(choices.get(eclass, ""))
                if node is None or node["eclass"] != eclass or not is_usable(node):
                    raise UsageError(f"no usable node of the e-class {eclass!r} is chosen for it")
                needs[eclass] = [self.nodes[child]["eclass"] for child in node["children"]]
                pending += needs[eclass]
        try:
            TopologicalSorter(needs).prepare()
        except CycleError as error:
            raise UsageError(f"the choices form a cycle through {error.args[1][0]!r}") from None
        return math.fsum(self.nodes[choices[eclass]]["cost"] for eclass in needs)

    def save(self, path: PathLike) -> None:
        """Write it as extraction-gym's JSON, gzipped if the name ends in ``.gz``."""
        document: dict[str, object] = {"nodes": self.nodes, "root_eclasses": self.roots}
        document |= {} if self.class_data is None else {"class_data": self.class_data}
        write_text(path, json.dumps(document, allow_nan=False) + "\n")

    def __repr__(self) -> str:
        size = f"{len(self.nodes)} nodes in {len(self._classes)} e-classes"
        return f"<ExtractionProblem: {size}, {len(self.roots)} roots>"


def load_egraph(path: PathLike, *, roots: Iterable[str] | None = None) -> ExtractionProblem:
    """Read the JSON that egg, egglog and extraction-gym write, gzipped if the name ends in ``.gz``.

    ``roots`` are e-class ids to use in the place of the file's ``root_eclasses``.
    """
    document = read_json(path)
    if not isinstance(document, dict) or "nodes" not in document:
        raise FileError(f"{path}: expected an e-graph, a JSON object with the field 'nodes'")
    wanted = document.get("root_eclasses", []) if roots is None else roots
    try:
        return ExtractionProblem(document["nodes"], wanted, document.get("class_data"))
    except UsageError as error:
        raise FileError(f"{path}: {error}") from None


def is_usable(node: Mapping[str, Any]) -> bool:
    return node["cost"] is not None and not node.get("subsumed")


def _checked(name: str, fields: object, nodes: Mapping[str, object]) -> dict[str, Any]:
    if not isinstance(name, str) or not name:
        raise UsageError(f"a node's id must be text that is not empty, not {name!r}")
    if not isinstance(fields, Mapping) or not isinstance(fields.get("eclass"), str):
        raise UsageError(f"node {name!r} must be an object with the text field 'eclass'")
    children, cost = fields.get("children", ()), fields.get("cost", 1.0)
    if not isinstance(children, list | tuple):
        raise UsageError(f"node {name!r}: 'children' must be a list of node ids")
    for child in children:
        if not isinstance(child, str) or child not in nodes:
            raise UsageError(f"node {name!r}: its child {child!r} is not the id of a node")
    if cost is None or cost == math.inf:
        cost = None
    elif isinstance(cost, bool) or not isinstance(cost, Real) or not _is_moderate(cost):
        raise UsageError(f"node {name!r}: 'cost' must be a number within ±1e200, not {cost!r}")
    else:
        cost = float(cost)
    return {"op": name, **fields, "children": list(children), "cost": cost}


def _is_moderate(cost: Any) -> bool:
    """Sums of costs must stay finite. NaN fails this too."""
    return bool(abs(cost) <= 1e200)
