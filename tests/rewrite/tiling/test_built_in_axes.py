"""Each axis of a built-in operator is a tensor rule, proved from the operator's definition.

The rule cuts the axis at any point, runs the operator on both pieces, and joins the results as the
axis says. Tiling repeats that cut.
"""

import pytest

import factfold as ff
from factfold.ir import BY_POSITION, Window, as_size, minus, operator_table, plus

M = ["m", "n"]
# The operator, its operands' shapes and types, its attributes, and how many axes it must state.
CASES = [
    ("matmul", [["m", "k"], ["k", "n"]], {}, 3),
    ("matmul", [["b", "m", "k"], [1, "k", "n"]], {}, 4),
    ("matmul", [["k"], ["b", "k", "n"]], {}, 3),
    ("sum", [M], {"axis": 1}, 2),
    ("sum", [M], {"keepdims": True}, 2),
    ("mean", [M], {"axis": 0}, 2),
    ("max", [M], {"axis": -1}, 1),
    ("softmax", [["b", *M]], {"axis": 1}, 2),
    ("concat", [M, ["m", "k"]], {"axis": 1}, 1),
    ("split", [["m", "2*n"]], {"count": 2, "axis": 1}, 1),
    ("take", [M, (["k"], "int64")], {}, 2),
    ("one_hot", [(["m"], "int64")], {"classes": 5}, 1),
    ("batch_norm", [["b", 3, "n"], [3], [3]], {"training": False}, 3),
    ("slice", [M], {"index": ((0, as_size("m"), 1), 0)}, 1),
    ("slice", [["m + 2", "n"]], {"index": ((1, as_size("m"), 1), (0, as_size("n"), 1))}, 2),
    ("transpose", [["b", *M]], {"axes": (2, 0, 1)}, 3),
    ("broadcast_to", [["m", 1]], {"shape": tuple(map(as_size, ["b", *M]))}, 3),
    ("full", [], {"shape": tuple(map(as_size, M)), "value": 3}, 2),
    ("exp", [M], {}, 2),
    ("add", [M, ["n"]], {}, 2),
    ("where", [(["m", 1], "bool"), M, [1, "n"]], {}, 2),
]


def as_tuple(results):
    return tuple(results) if isinstance(results, list | tuple) else (results,)


def narrowed(x, dim, start, length):
    index = [(0, extent, 1) for extent in x.shape]
    return x.builder.apply("slice", x, index=(*index[:dim], (start, length, 1), *index[dim + 1 :]))


def typed(operands):
    return [x if isinstance(x, tuple) else (x, "float64") for x in operands]


def node_of(name, operands, attributes):
    b = ff.GraphBuilder()
    inputs = [b.input(f"x{n}", *kind) for n, kind in enumerate(typed(operands))]
    return b.build(*as_tuple(b.apply(name, *inputs, **attributes))).nodes[-1]


def verdict(name, operands, attributes, axis):
    node, cut = node_of(name, operands, attributes), as_size("cut")
    pairs = zip((*node.outputs, *node.inputs), (*axis.outputs, *axis.inputs), strict=True)
    extent = next(x.shape[dim] for x, dim in pairs if isinstance(dim, int))

    def apply(b, inputs, changes, name=name):
        return as_tuple(b.apply(name, *inputs, **attributes | changes))

    def piece(b, inputs, start, length):
        start, pairs = plus(start, axis.offset or 0), zip(inputs, axis.inputs, strict=True)
        tiles = [x if dim is None else narrowed(x, dim, start, length) for x, dim in pairs]
        changes = axis.resize(Window(length, length)) if axis.resize else {}
        return apply(b, tiles, changes, "sum" if "mean" in axis.outputs else name)

    def join(first, second, how):
        if how == "mean":
            return (first + second) / extent
        return first + second if how == "sum" else first.builder.concat([first, second], how)

    def in_pieces(sizes, *inputs):
        spans = (0, cut), (cut, minus(extent, cut))
        return list(map(join, *(piece(sizes.builder, inputs, *s) for s in spans), axis.outputs))

    shapes, dtypes = zip((["cut", "b", *M], "float64"), *typed(operands), strict=True)
    rule = ff.TensorRule(
        name,
        lambda sizes, *inputs: apply(sizes.builder, inputs, {}),  # The first only binds sizes.
        in_pieces,
        shapes,
        when=[cut > 0, cut < extent],
        dtypes=dtypes,
    )
    return ff.verify(rule, real_algebra=True).status


@pytest.mark.parametrize(("name", "operands", "attributes", "count"), CASES)
def test_each_axis_is_proved(name, operands, attributes, count):
    axes = ff.axes_of(node_of(name, operands, attributes))
    assert [verdict(name, operands, attributes, axis) for axis in axes] == ["proved"] * count


@pytest.mark.parametrize(
    ("name", "attributes", "axis"),
    [
        ("softmax", {"axis": 1}, ff.TileAxis((1,), (1,))),
        ("max", {"axis": 1}, ff.TileAxis((1,), ("sum",))),
    ],
)
def test_a_wrong_axis_is_refuted(name, attributes, axis):
    assert verdict(name, [M], attributes, axis) == "refuted"


def test_a_reshape_keeps_the_tiles_of_a_merged_axis():
    b = ff.GraphBuilder()
    assert ff.axes_of(b.build(b.input("x", [6]).reshape(2, 3)).node("reshape")) == [BY_POSITION]

    def in_tiles(x):
        parts = (narrowed(x, 1, as_size(start), as_size(n)) for start, n in ((0, "j"), ("j", "k")))
        flat = [
            (part.copy().reshape(f"b*{n}", "d").exp(), n)
            for part, n in zip(parts, "jk", strict=True)
        ]
        return x.builder.concat([tile.reshape("b", n, "d") for tile, n in flat], 1)

    rule = ff.TensorRule(
        "merged",
        lambda x, j, k: x.reshape("b*(j + k)", "d").exp().reshape("b", "j + k", "d"),
        lambda x, j, k: in_tiles(x),
        [["b", "j + k", "d"], ["j"], ["k"]],
    )
    assert ff.verify(rule).status == "proved"


def test_every_operator_that_states_axes_is_covered():
    stating = {name for name, op in operator_table().items() if op.built_in and op.axes}
    assert stating <= {case[0] for case in CASES} | {"reshape"}
