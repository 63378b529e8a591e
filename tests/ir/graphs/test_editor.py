import numpy as np
import pytest

from factfold.ir import GraphBuilder, GraphEditor, GraphError, Sort, const, run, substitute


def test_a_replacement_reaches_blocks_links_and_outputs_and_spares_the_original():
    b = GraphBuilder()
    x = b.input("x", [2])
    untouched, copy = x * 3, x.copy()
    graph = b.build(b.loop(2, x, lambda _, y: y + copy), b.full(copy, 1), copy, untouched)
    editor = GraphEditor(graph)
    editor.remove(graph.node("copy"))
    editor.replace_value(copy, x)
    edited = editor.finish()
    assert [r.tolist() for r in run(edited, {"x": [1, 2]})] == [[3, 6], [1, 1], [1, 2], [3, 6]]
    assert edited.node("mul") is graph.node("mul") and edited.node("full").links[0].value is x
    assert [node.name for node in graph.users(copy)] == ["add", "full"]


def test_layouts_downstream_follow_a_replacement():
    b = GraphBuilder()
    x = b.input("x", [8])
    odd = x[1::2]
    copy = odd.copy()
    graph = b.build(b.if_("k > 0", lambda: copy[1:], lambda: copy[1:]))
    editor = GraphEditor(graph)
    editor.replace_value(copy, odd)
    assert editor.finish().outputs[0].type is odd[1:].type

    editor = GraphEditor(b.build(copy.reshape(2, 2)))
    editor.replace_value(copy, odd)
    with pytest.raises(GraphError, match="contiguous"):
        editor.finish()


def test_a_replacement_made_inside_a_block_ends_with_it():
    b = GraphBuilder()
    x = b.input("x", [])
    first, second = x + 1, x + 2
    graph = b.build(b.if_(True, lambda: (x + 3).named("inner") * first, lambda: x), first)
    editor = GraphEditor(graph)
    editor.replace_value(first, second)
    editor.replace_value(second, graph.value("inner"))
    assert run(editor.finish(), {"x": 0}) == [9, 2]


def test_replacing_a_host_scalar_renames_it_in_terms():
    b = GraphBuilder()
    x, k = b.input("x", [4]), b.input("k", [], "int64")
    graph = b.build(x[: k.item()], x[k.item() :])
    editor = GraphEditor(graph)
    editor.remove(graph.node("item_1"))
    editor.replace_value(graph.value("item_1"), graph.value("item"))
    head, tail = run(editor.finish(), {"x": [1, 2, 3, 4], "k": 1})
    assert (head.tolist(), tail.tolist()) == ([1], [2, 3, 4])


def test_changed_terms_keep_the_interface():
    b = GraphBuilder()
    x = b.input("x", ["n", 2])
    editor = GraphEditor(b.build(x[b.symbol("k") :] * 2))
    editor.change_terms(lambda term: substitute(term, {"k": const(0, Sort.INT64)}))
    edited = editor.finish()
    assert "k" not in str(edited)
    assert run(edited, {"x": [[1, 2]], "k": 0})[0].tolist() == [[2, 4]]


def test_a_copy_of_a_loop_has_new_names_and_the_same_draws():
    b = GraphBuilder()
    x = b.input("x", [3])

    def body(i, total):
        return total + x[(x > 1).sum().item()] * i + b.apply("random_normal", shape=[3])

    graph = b.build(b.loop(3, x, body))
    editor = GraphEditor(graph)
    copy = editor.copy(graph.node("loop"))
    editor.insert_after(graph.node("loop"), copy)
    editor.replace_value(graph.outputs[0], copy.outputs[0])
    edited = editor.finish()
    assert edited.outputs[0].name == "loop_1"
    np.testing.assert_array_equal(run(edited, {"x": [1, 2, 3]}), run(graph, {"x": [1, 2, 3]}))


def test_an_edit_that_breaks_the_graph_is_refused():
    b = GraphBuilder()
    x = b.input("x", [2])
    graph = b.build(x.exp() + 1)
    editor = GraphEditor(graph)
    editor.remove(graph.node("exp"))
    with pytest.raises(GraphError, match=r"node 'add': \(exp: float32\[2\]\) is not defined"):
        editor.finish()
    editor = GraphEditor(graph)
    editor.insert_before(graph.node("exp"), editor.make("neg", [x], name="add"))
    with pytest.raises(GraphError, match="two nodes are named 'add'"):
        editor.finish()
