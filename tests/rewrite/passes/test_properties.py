import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factfold.rewrite import (
    MoveError,
    merge_equal,
    move_node,
    remove_dead_code,
    remove_mutation,
    reuse_in_place,
)
from factfold.solver import AliasDb
from factfold.testing.behaviour import assert_same_behaviour
from factfold.testing.graphs import graphs

PASSES = [remove_dead_code, merge_equal, remove_mutation, reuse_in_place]


@given(graphs(), st.permutations(PASSES))
def test_rewrites_keep_behaviour_alone_and_in_a_row(program, order):
    graph, inputs, functions = program
    results = [rewrite(graph) for rewrite in order]
    results.append(results[0].then(order[1]).then(order[2]).then(order[3]))
    for result in results:
        if result.changes:
            assert_same_behaviour(graph, result.graph, inputs, functions)
        assert tuple(map(result.value, graph.outputs)) == result.graph.outputs


@settings(max_examples=settings.default.max_examples // 2)
@given(graphs(), st.data())
def test_moves_keep_behaviour_and_match_their_dry_run(program, data):
    graph, inputs, functions = program
    blocks = [graph.nodes, *(block.nodes for node in graph.walk() for block in node.blocks)]
    db = AliasDb(graph)
    for _ in range(5):
        names = [node.name for node in data.draw(st.sampled_from(list(filter(None, blocks))))]
        node, anchor = data.draw(st.sampled_from(names)), data.draw(st.sampled_from(names))
        side, distance = data.draw(st.sampled_from([("before", 1), ("after", -1)]))
        verdict = db.check_move(node, **{side: anchor})
        if not verdict:
            with pytest.raises(MoveError):
                move_node(graph, node, **{side: anchor})
            continue
        moved = move_node(graph, node, **{side: anchor}).graph
        order = tuple(each.name for each in moved.walk() if each.name in names)
        assert order == verdict.order
        assert node == anchor or order.index(anchor) - order.index(node) == distance
        assert_same_behaviour(graph, moved, inputs, functions)
