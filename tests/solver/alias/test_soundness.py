"""Every "no" of AliasDb is checked against the real buffers of a run."""

from copy import deepcopy
from itertools import combinations

import numpy as np
from hypothesis import given, settings

from factfold.ir import Interpreter, walk
from factfold.solver import AliasDb
from factfold.testing.graphs import graphs


def arrays(data):
    return (
        [data] if isinstance(data, np.ndarray) else data if isinstance(data, list | tuple) else []
    )


def owner(array):
    while getattr(array, "base", None) is not None:
        array = array.base
    return array


class Spy(Interpreter):
    """Keeps every instance of every value, with the iteration that made it."""

    def __init__(self, program):
        super().__init__(program.graph, program.inputs, functions=program.functions)
        self.instances, self.makers, self.written, self.loops = {}, {}, set(), {}
        for loop in (node for node in self.graph.walk() if "counter" in node.attributes):
            for inner in walk(loop.blocks[0].nodes):
                self.loops.setdefault(inner.name, []).append(loop)
        self.run_nodes(self.graph.nodes, {})

    def run_node(self, node, values):
        iteration = {}
        for loop in self.loops.get(node.name, ()):
            iteration[loop.name] = self.symbols[loop.attributes["counter"].payload]
            for carried in loop.blocks[0].parameters:
                self.instances[carried.name, *iteration.items()] = values[carried.name]
        before = {} if node.blocks else deepcopy(self.instances)
        results = super().run_node(node, values)
        for key, old in before.items():
            if isinstance(old, np.ndarray) and not np.array_equal(old, self.instances[key]):
                self.written.add((node.name, key[0]))
        for value, result in zip(node.outputs, results, strict=True):
            self.instances[value.name, *iteration.items()] = result
            for array in arrays(result):
                self.makers.setdefault(id(owner(array)), value.name)
        return results

    def sharing(self):
        """The pairs of values that met in one iteration of each loop around both."""
        pairs = set()
        for ((a, *here), x), ((b, *there), y) in combinations(self.instances.items(), 2):
            together = all(dict(there).get(loop, trip) == trip for loop, trip in here)
            if together and any(np.shares_memory(p, q) for p in arrays(x) for q in arrays(y)):
                pairs.add((a, b, isinstance(x, np.ndarray) and isinstance(y, np.ndarray)))
        return sorted(pairs)


@settings(max_examples=settings.default.max_examples // 2)
@given(graphs())
def test_no_alias_is_never_wrong(program):
    db, spy = AliasDb(program.graph), Spy(program)
    for a, b, are_tensors in spy.sharing():
        assert db.may_contain_alias(a, b), (a, b)
        assert db.may_alias(a, b) or not are_tensors, (a, b)
    for node, value in spy.written:
        assert db.has_writers(value) and db.writes(node) & db.locations(value), (node, value)
    for (name, *_), data in spy.instances.items():
        for array in arrays(data):
            maker = spy.makers[id(owner(array))]
            assert db.storages(name) & ({"x", "y"} if maker in ("x", "y") else {maker}), name
