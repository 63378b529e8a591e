"""A Hypothesis strategy for graphs, with inputs on which they run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np
from hypothesis import strategies as st

from factfold.ir import Graph, GraphBuilder, ListType, Op, TensorType, Term, TupleType, Value

Choice = TypeVar("Choice")

_SIDE = 4  # Counters and symbols stay below _SIDE - 1, so that t[i + 1] is always in range.
_MOST_DEPTH = 2


class Program(NamedTuple):
    """A graph and what ``run`` needs. A run changes the arrays and the functions' memory."""

    graph: Graph
    inputs: Mapping[str, Any]
    functions: Mapping[str, Callable[..., Any]]


class _Hoarder:
    """Unknown code that writes what it was last given, and returns that."""

    def __init__(self) -> None:
        self._kept: dict[object, Any] = {}

    def __call__(self, tensor: Any) -> Any:
        previous = self._kept.get((tensor.shape, tensor.dtype), tensor)
        self._kept[tensor.shape, tensor.dtype] = tensor
        previous += 1
        return previous


@st.composite
def graphs(
    draw: st.DrawFn,
    *,
    max_steps: int = 12,
    blocks: bool = True,
    containers: bool = True,
    calls: bool = True,
) -> Program:
    """Programs over small integer tensors, with views, writes and repeated subexpressions.

    ``blocks`` adds branches, and loops that index by their counter and carry views; ``containers``
    adds lists and tuples; ``calls`` adds unknown code. The inputs ``x`` and ``y`` may overlap.
    """
    writer = _Writer(draw)
    writer.kinds += [writer.branch, writer.loop, writer.loop] * blocks
    writer.kinds += [writer.pack, writer.unpack] * containers + [writer.call] * calls
    writer.write(draw(st.integers(min(4, max_steps), max_steps)))
    outputs = [writer.recent(writer.tensors) for _ in range(draw(st.integers(1, 3)))]
    outputs += writer.containers[-1:] if draw(st.booleans()) else ()
    memory = np.arange(1, 1 + _SIDE * (_SIDE + 1), dtype=np.int64).reshape(-1, _SIDE)
    inputs = {name: draw(st.integers(0, _SIDE - 2)) for name in ("k", "n")}
    arrays = {"x": memory[:_SIDE], "y": memory[writer.pick([_SIDE, 0, 1])]}
    return Program(writer.builder.build(outputs), inputs | arrays, {"hoard": _Hoarder()})


class _Writer:
    """Adds random steps to a builder. Every tensor in ``tensors`` is in scope and writable."""

    def __init__(self, draw: st.DrawFn) -> None:
        self._draw, self._depth = draw, 0
        self.builder = builder = GraphBuilder("random")
        self.indices = [builder.symbol(name, min=0, max=_SIDE - 2) for name in ("k", "n")]
        self.tensors = [
            builder.persistent("w", np.arange(_SIDE), "int64"),
            builder.input("y", [_SIDE], "int64"),
            x := builder.input("x", [_SIDE, _SIDE], "int64"),
            x * 3,
        ]
        self.containers: list[Value] = []
        self._computations: list[Callable[[], Value]] = []
        self.kinds: list[Callable[[], None]] = [self.compute, self.view, self.mutate] * 3
        self.kinds += [self.repeat, self.repeat, self.create, self.reinterpret, self.read_scalar]

    def pick(self, choices: Sequence[Choice]) -> Choice:
        return choices[self._draw(st.integers(0, len(choices) - 1))]

    def recent(self, choices: Sequence[Choice]) -> Choice:
        """Favour the newest, so that steps build on one another."""
        return self.pick([*choices[:-4:-1], *choices[:-4:-1], *choices])

    def write(self, steps: int) -> None:
        for _ in range(steps):
            self.pick(self.kinds)()

    def compute(self) -> None:
        source = self.recent(self.tensors)
        operand = self._operand(source)
        forms: list[Callable[[], Value]] = [
            lambda: source + operand,
            lambda: source * operand,
            lambda: operand - source,
            source.copy,
            source.sum,
        ]
        self._computations.append(self.pick(forms))
        self.tensors.append(self._computations[-1]())

    def repeat(self) -> None:
        if self._computations:
            self.tensors.append(self.recent(self._computations)())

    def create(self) -> None:
        shape, builder = self.pick([[_SIDE], [_SIDE, _SIDE], [2]]), self.builder
        if self._draw(st.booleans()):
            self.tensors.append((builder.apply("random_uniform", shape=shape) * 9).astype("int64"))
        else:
            self.tensors.append(builder.full(shape, self._index(), "int64"))

    def view(self) -> None:
        self.tensors.append(self._view())

    def reinterpret(self) -> None:
        source = self.recent(
            [v for v in self.tensors if _is_dense(v) and _extents(v)[:1] == [_SIDE]]
        )
        forms: list[Callable[[], Sequence[Value]]] = [
            lambda: source.split(2),
            lambda: [source.T],
            lambda: [source.reshape(-1)],
            lambda: [source.view("int32")],
            lambda: [source.as_strided([2, 2], [1, 1], self.pick([0, 1]))],
        ]
        self.tensors += self.pick(forms)()

    def mutate(self) -> None:
        target = self.recent(self.tensors)
        write = self.pick([target.add_, target.mul_, target.copy_])
        self.tensors.append(write(self._operand(target)))

    def read_scalar(self) -> None:
        self.indices.append((self.recent(self.tensors).sum() % (_SIDE - 1)).item())

    def branch(self) -> None:
        index, first = self._index(), self.recent(self.tensors)
        pair = [first, self._like(first)]
        test: Any = self.pick([index > 0, index >= 1, index == 1, index % 2 == 0, None])
        test = (self.recent(self.tensors).sum() % 2) if test is None else test
        results = self.builder.if_(test, lambda: self._block(pair), lambda: self._block(pair[::-1]))
        self.tensors += results

    def loop(self) -> None:
        first = self._view(by_position=True)
        initial = [first, self._like(first)]

        def body(counter: Term, *carried: Value) -> list[Value]:
            with self._scope():
                self.indices += [counter] * 3
                self.tensors += (*carried, self._view(by_position=True))
                return self._block(self.pick([carried, carried[::-1]]))

        counts: list[int | Term] = [_SIDE - 1, 2, *self.indices]
        count = self.pick(counts)
        if self._depth < _MOST_DEPTH:
            self.tensors += self.builder.loop(count, initial, body)

    def pack(self) -> None:
        item = self.recent(self.tensors)
        container = self.builder.apply(self.pick(["list", "tuple"]), item, self._like(item))
        if isinstance(container.type, ListType) and item.shape and self._draw(st.booleans()):
            self.tensors.append(self.builder.concat(container))
        else:
            self.containers.append(container)

    def unpack(self) -> None:
        if self.containers:
            container = self.recent(self.containers)
            self.tensors.append(container[self.pick([0, -1])])
            if not isinstance(container.type, TupleType):
                container.append(self._like(self.tensors[-1]))

    def call(self) -> None:
        argument = self.recent(self.tensors)
        self.tensors.append(self.builder.call("hoard", argument, returns=argument.type))

    def _block(self, models: Sequence[Value]) -> list[Value]:
        """Write a block that returns, for each model, itself or something of its shape."""
        with self._scope():
            self._depth += 1
            self.write(self._draw(st.integers(0, 4)) if self._depth <= _MOST_DEPTH else 0)
            self._depth -= 1
            return [self.pick([self._like(model), model]) for model in models]

    @contextmanager
    def _scope(self) -> Iterator[None]:
        pools: list[list[Any]] = [self.tensors, self.containers, self.indices, self._computations]
        lengths = [len(pool) for pool in pools]
        yield
        for pool, length in zip(pools, lengths, strict=True):
            del pool[length:]

    def _view(self, *, by_position: bool = False) -> Value:
        source = self.recent([value for value in self.tensors if _SIDE in _extents(value)])
        axis = self.pick([at for at, extent in enumerate(_extents(source)) if extent == _SIDE])
        index = self._index()
        keys: list[Any] = [index, index + 1, slice(index, index + 2), _SIDE - 1 - index]
        if not by_position:
            keys += [slice(None, index), slice(index, None), slice(None, None, -1), slice(None)]
            keys += [slice(0, None, 2), slice(1, None, 2), slice(None, 2), slice(2, None), 0]
        return source[(*[slice(None)] * axis, self.pick(keys))]

    def _index(self) -> Term:
        return self.recent(self.indices)

    def _like(self, model: Value) -> Value:
        alike = [v for v in self.tensors if v.dtype == model.dtype and v.shape == model.shape]
        return self.recent(alike or [model])

    def _operand(self, model: Value) -> Any:
        kind = self.pick(["number", "tensor", "tensor", "constant"])
        if kind == "constant":
            return self.builder.constant(self.pick([2, 5]), model.dtype)
        return self._like(model) if kind == "tensor" else self.pick([2, 0, 1])


def _extents(value: Value) -> list[int | None]:
    return [extent.payload if extent.op is Op.CONST else None for extent in value.shape]


def _is_dense(value: Value) -> bool:
    kind = value.type
    return isinstance(kind, TensorType) and kind.is_contiguous and all(_extents(value))
