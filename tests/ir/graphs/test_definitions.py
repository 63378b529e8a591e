"""Each operator's element definition gives what its NumPy function does."""

import numpy as np
import pytest

import factfold as ff
from factfold.ir import SymbolicTensor, as_size, define, elements, size_conditions

TABLE = ff.operator_table()
CASES = {
    "matmul": lambda x, y, v, i: [x @ y.T, x[0] @ v, v @ x.T, v @ v, x[:1] @ x.T],
    "sum": lambda x, y, v, i: [x.sum(), x.sum(-1), x.sum([0, 2], keepdims=True), i.sum()],
    "mean": lambda x, y, v, i: [x.mean(1), i.mean()],
    "max": lambda x, y, v, i: [x.max([1, 2])],
    "softmax": lambda x, y, v, i: [x.softmax(1)],
    "concat": lambda x, y, v, i: [x.builder.concat([y, y[:, :1], y * 2], -1)],
    "take": lambda x, y, v, i: [y.take(i)],
    "one_hot": lambda x, y, v, i: [x.builder.apply("one_hot", i, classes=3)],
    "slice": lambda x, y, v, i: [x[1, None, ::-2, 1:3], x[..., -1]],
    "split": lambda x, y, v, i: x.split(2, -1),
    "transpose": lambda x, y, v, i: [x.transpose(1, -1, 0)],
    "reshape": lambda x, y, v, i: [x.reshape(4, -1), x.T.reshape(3, 2, 1, 4)],
    "as_strided": lambda x, y, v, i: [x.as_strided([3, 2], [5, -2], 3)],
    "broadcast_to": lambda x, y, v, i: [y[:1].broadcast_to([2, 3, 4])],
    "full": lambda x, y, v, i: [x.builder.full([2], 1.5)],
    "arange": lambda x, y, v, i: [x.builder.apply("arange", count=3)],
    "cast": lambda x, y, v, i: [(x * 3).astype("int32")],
    "where": lambda x, y, v, i: [(x < 0.5).where(y, v), 2 - x / v, i * 0.5, x.relu().exp()],
    "batch_norm": lambda x, y, v, i: [
        x.builder.apply("batch_norm", y, v.copy(), v.exp(), training=training)
        for training in (False, True)
    ],
}


def value_of(formula, arrays, point):
    def of(inner, **more):
        return value_of(inner, arrays, {**point, **more})

    match formula:
        case elements.Load(_, source, index):
            place = tuple(ff.evaluate(i, point) for i in index)
            assert min(place, default=0) >= 0
            return arrays[source][place]
        case elements.Number(_, value):
            return ff.evaluate(value, point) if isinstance(value, ff.Term) else value
        case elements.Apply(dtype, "cast", [operand]):
            return np.asarray(of(operand)).astype(dtype)
        case elements.Apply(_, function, operands):
            return TABLE[function].function(*(np.asarray(of(x)) for x in operands))
        case elements.Reduce(_, function, variable, extent, body):
            terms = [of(body, **{variable.payload: k}) for k in range(ff.evaluate(extent, point))]
            return {"sum": sum, "max": max}[function](terms)
        case elements.Choice(_, condition, if_true, if_false):
            return of(if_true if ff.evaluate(condition, point) else if_false)
        case elements.Lookup(_, variable, position, body):
            return of(body, **{variable.payload: int(of(position))})


@pytest.mark.parametrize("name", CASES)
def test_the_definition_agrees_with_numpy(name):
    rng, b = np.random.default_rng(0), ff.GraphBuilder()
    arrays = {"x": rng.random((2, 3, 4)), "y": rng.random((3, 4)), "v": rng.random(4)}
    arrays["i"] = np.array([[0, -1], [2, 1]])
    inputs = [b.input(key, data.shape, data.dtype.name) for key, data in arrays.items()]
    graph = b.build(CASES[name](*inputs))
    tensors = {value.name: SymbolicTensor.named(value.name, value.type) for value in inputs}
    for node in graph.nodes[len(inputs) :]:
        assert all(ff.evaluate(condition, {}) for condition in size_conditions(node))
        results = define(node, [tensors[value.name] for value in node.inputs])
        tensors.update(zip((value.name for value in node.outputs), results, strict=True))
    for value, expected in zip(graph.outputs, ff.run(graph, arrays), strict=True):
        for index in np.ndindex(np.shape(expected)):
            formula = tensors[value.name].at(tuple(map(as_size, index)))
            assert formula.dtype == value.dtype
            assert value_of(formula, arrays, {}) == pytest.approx(expected[index])


def test_every_pure_operator_on_tensors_has_a_definition():
    without = {"view", "func", "item", "concat_list"}  # Bytes, a whole program, and no tensors.
    for name, operator in TABLE.items():
        is_pure = operator.built_in and operator.repeatable and not operator.random
        is_covered = {ff.Trait.POINTWISE, ff.Trait.CONTAINER} & operator.traits
        if is_pure and operator.shape is not None and not is_covered:
            assert name in CASES.keys() | without
