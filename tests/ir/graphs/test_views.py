"""Declared layouts against the real NumPy buffers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factfold.ir import EvaluationError, GraphBuilder, GraphError, Interpreter, evaluate, run

bounds = st.none() | st.integers(-7, 7)
steps = st.sampled_from([None, 1, 2, 3, -1, -2])


def assert_true_layout(kind, array, base, symbols):
    assert array.dtype == kind.dtype
    assert array.shape == tuple(evaluate(extent, symbols) for extent in kind.shape)
    if kind.strides is None or not array.size:
        return
    assert evaluate(kind.storage_bytes, symbols) == base.nbytes
    assert array.ctypes.data - base.ctypes.data == evaluate(kind.offset, symbols) * array.itemsize
    for extent, real, stated in zip(array.shape, array.strides, kind.strides, strict=True):
        assert extent == 1 or real == evaluate(stated, symbols) * array.itemsize


class Chain:
    """Applies random views to a value and, independently, to a NumPy array."""

    def __init__(self, draw, symbolic):
        self.draw, self.symbolic = draw, symbolic
        self.builder, self.symbols = GraphBuilder(), {}

    def number(self, value):
        if not self.symbolic or not self.draw(st.booleans()):
            return value
        name = f"s{len(self.symbols)}"
        self.symbols[name] = value
        return self.builder.symbol(name)

    def span(self, extent):
        draw = self.draw
        if not self.symbolic:
            key = slice(draw(bounds), draw(bounds), draw(steps))
            return key, key
        if extent and draw(st.integers(0, 3)) == 0:
            key = slice(None, None, draw(st.sampled_from([-1, -2])))
            return key, key
        start = draw(st.integers(0, extent))
        fields = start, draw(st.integers(start, extent)), draw(st.integers(1, 3))
        return slice(*map(self.number, fields)), slice(*fields)

    def index(self, value, array):
        keys = []
        for extent in array.shape[: self.draw(st.integers(0, array.ndim))]:
            keys += [(None, None)] * (self.draw(st.integers(0, 5)) == 0)
            if extent and self.draw(st.integers(0, 3)) == 0:
                position = self.draw(st.integers(-extent, extent - 1))
                keys.append((self.number(position) if position >= 0 else position, position))
            else:
                keys.append(self.span(extent))
        return value[tuple(key for key, _ in keys)], array[(*(key for _, key in keys), ...)]

    def transpose(self, value, array):
        axes = self.draw(st.permutations(range(array.ndim)))
        return value.transpose(axes), array.transpose(axes)

    def reshape(self, value, array):
        if not value.type.is_contiguous or not array.size:
            return value, array
        rows = self.draw(st.sampled_from([n for n in (1, 2, 3) if array.size % n == 0]))
        return value.reshape(self.number(rows), -1), array.reshape(rows, -1)

    def broadcast(self, value, array):
        return value.broadcast_to([2, *value.shape]), np.broadcast_to(array, (2, *array.shape))

    def view(self, value, array):
        dtype = self.draw(st.sampled_from(["uint8", "int16", "uint32", "int64"]))
        try:
            return value.view(dtype), array.view(dtype)
        except ValueError:
            return None

    def split(self, value, array):
        if not array.ndim or array.shape[-1] % 2:
            return value, array
        return value.split(2, -1)[1], np.split(array, 2, -1)[1]

    def strided(self, value, array):
        if not value.type.is_contiguous or array.size < 4:
            return value, array
        windows = np.lib.stride_tricks.sliding_window_view(array.reshape(-1)[1:4], 2)
        return value.as_strided([2, 2], [self.number(1), 1], self.number(1)), windows


@settings(max_examples=200)
@given(st.data(), st.booleans(), st.lists(st.integers(1, 6), min_size=1, max_size=3))
def test_views_are_numpy_views_and_lie_where_declared(data, symbolic, shape):
    chain = Chain(data.draw, symbolic)
    array = base = np.arange(np.prod(shape), dtype="int32").reshape(shape)
    value = chain.builder.input("t", [*map(chain.number, shape)], "int32")
    moves = ["index", "index", "transpose", "reshape", "broadcast", "view", "split", "strided"]
    for move in data.draw(st.lists(st.sampled_from(moves), min_size=1, max_size=4)):
        viewed = getattr(chain, move)(value, array)
        if viewed is None:
            return
        value, array = viewed
        (result,) = run(chain.builder.build(value), {"t": base, **chain.symbols})
        np.testing.assert_array_equal(result, array, strict=True)
        assert np.shares_memory(result, base) or not result.size
        assert_true_layout(value.type, result, base, chain.symbols)


def test_symbolic_slices_have_plain_terms():
    b = GraphBuilder()
    t, k = b.input("t", ["n", 6]), b.symbol("k")
    assert (str(t[:k].type), str(t[k:].type)) == ("float32[k, 6]", "float32[n - k, 6]")
    assert t[k:].type.offset is k * 6
    assert b.concat([t[:k], t[k:]]).type is t.type
    assert t.reshape(-1, 3).reshape(-1, 6).type is t.type


@pytest.mark.parametrize("k", [-1, 5])
@pytest.mark.parametrize("key", [lambda k: k, slice, lambda k: slice(k, None)])
def test_a_symbolic_index_out_of_range_fails_rather_than_clamps(key, k):
    b = GraphBuilder()
    graph = b.build(b.input("t", [4])[key(b.symbol("k"))])
    with pytest.raises(EvaluationError, match="not within an extent of 4"):
        run(graph, {"t": [0] * 4, "k": k})


@pytest.mark.parametrize(("strides", "offset"), [([2], 1), ([-1], 1), ([1], -1)])
def test_as_strided_cannot_leave_its_argument(strides, offset):
    b = GraphBuilder()
    graph = b.build(b.input("t", [9])[2:7].as_strided([3], strides, offset))
    with pytest.raises(EvaluationError, match="not within the 5"):
        run(graph, {"t": [0] * 9})


def test_an_extent_that_may_be_stretched_has_no_stated_stride():
    b = GraphBuilder()
    wide = b.input("t", ["n"]).broadcast_to([3])
    assert wide.type.strides is None
    assert run(b.build(wide), {"t": [7]})[0].tolist() == [7, 7, 7]


def test_reshape_copies_what_is_not_contiguous():
    b = GraphBuilder()
    t, data = b.input("t", [2, 3]), np.arange(6, dtype="float32").reshape(2, 3)
    (flat,) = run(b.build(t.T.reshape(6)), {"t": data})
    assert flat.tolist() == [0, 3, 1, 4, 2, 5] and not np.shares_memory(flat, data)
    with pytest.raises(GraphError, match="contiguous"):
        b.apply("reshape", t.T, shape=[6])


def test_a_write_shows_through_a_view_of_another_type():
    b = GraphBuilder()
    x = b.input("x", [1], "int32")
    as_bytes = x.view("uint8")
    doubled = as_bytes * 2
    x[0] = 9
    results = run(b.build(doubled, as_bytes), {"x": [1]})
    assert [result.tolist() for result in results] == [[2, 0, 0, 0], [9, 0, 0, 0]]


def test_an_input_gets_its_declared_strides_but_a_copy_cannot_be_written():
    b = GraphBuilder()
    t, data = b.input("t", [2, 2]), np.arange(4, dtype="float32").reshape(2, 2).T
    graph = b.build(t)
    (array,) = Interpreter(graph, {"t": data}).run_node(graph.nodes[0], {})
    assert array.flags.c_contiguous and array.tolist() == data.tolist()
    with pytest.raises(EvaluationError, match="read-only"):
        run(b.build(t.add_(1)), {"t": data})

    b = GraphBuilder()
    run(b.build(b.input("t", [2, 2], contiguous=False).add_(1)), {"t": data})
    assert data.tolist() == [[1, 3], [2, 4]]
