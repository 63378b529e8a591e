"""Parts run in sequence against the whole graph, on random programs."""

from collections import Counter
from copy import deepcopy
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from factfold.ir import Interpreter, run
from factfold.runtime import compile_multi_part
from factfold.testing import graphs
from factfold.testing.behaviour import copy_arguments
from tests.solver.remat.programs import RECIPES, functions, grow, inputs

examples = settings.default.max_examples


def run_counting(parts, given):
    """Return the parts' outputs, each as it was when its part ended, and the runs of each node."""
    runs, run_node = Counter(), Interpreter.run_node

    def counted(self, node, values):
        runs[node.name] += 1
        return run_node(self, node, values)

    with patch.object(Interpreter, "run_node", counted):
        outputs = [deepcopy(part(None if part.index else given)) for part in parts]
    return [output for listed in outputs for output in listed], runs


@settings(max_examples=examples // 2)
@given(graphs(), st.data(), st.booleans())
def test_parts_equal_the_whole_graph_and_run_each_node_once(program, data, optimize):
    graph = program.graph
    values = [v for node in graph.nodes for v in node.outputs if not v.is_scalar]
    some = st.lists(st.sampled_from(values[::-1]), min_size=1, max_size=2)
    wanted = [*data.draw(st.lists(some, min_size=1, max_size=3)), [*map(graph.value, "xyw")]]
    whole = replace(graph, outputs=tuple(value for part in wanted for value in part))
    given, code = copy_arguments(program.inputs, program.functions)
    expected = run(whole, given, functions=code)

    again, code = copy_arguments(program.inputs, program.functions)
    parts = compile_multi_part(graph, wanted, optimize=optimize, functions=code)
    outputs, runs = run_counting(parts, again)
    np.testing.assert_equal(outputs, expected)
    np.testing.assert_equal(again, given)
    assert [runs[node.name] for node in parts.graph.nodes] == [1] * len(parts.graph.nodes)


@settings(max_examples=examples // 4)
@given(RECIPES, st.booleans(), st.sampled_from([{}, {"budget": "100%", "work_limit": 0}]))
def test_forward_and_backward_equal_the_whole_graph(recipe, optimize, options):
    graph, wanted = grow(*recipe)
    whole = replace(graph, outputs=tuple(graph.value(name) for (name,) in wanted))
    parts = compile_multi_part(graph, wanted, optimize=optimize, functions=functions([]), **options)
    outputs, _ = run_counting(parts, inputs())
    np.testing.assert_equal(outputs, run(whole, inputs(), functions=functions([])))
