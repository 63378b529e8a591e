"""Building graphs from Python."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

from ..funcs import Func
from ..terms import Sort, Term, as_term, const, var, warn_if_python_bool
from .annotations import Annotation
from .drafting import Draft
from .errors import GraphError
from .func_nodes import func_attributes
from .graph import Graph
from .inference import Inferred, as_attributes, infer, infer_if, infer_loop
from .nodes import NO_ATTRIBUTES, Attributes, Block, Link, Need, Value
from .operators import Declaration, Trait, is_repeatable, opaque_operator
from .ordering import settle_updates
from .registry import describe, find_operator
from .sizes import ZERO, Size, as_cost, size, total
from .types import ListType, TensorType, ValueType, tensor_type, without_layout
from .validation import require_version

Results: TypeAlias = Value | Sequence[Value] | None


class GraphBuilder:
    """Records operations on values, in order, and makes a ``Graph`` of them.

    >>> b = GraphBuilder("halves")
    >>> x = b.input("x", ["n", 4])
    >>> print(b.build(x[:, :2] * x[:, 2:]))
    graph halves:
      given n >= 0
      x: float32[n, 4] = input()
      slice: float32[n, 2] = slice(x, index=[[0, n, 1], [0, 2, 1]])
      slice_1: float32[n, 2] = slice(x, index=[[0, n, 1], [2, 2, 1]])
      mul: float32[n, 2] = mul(slice, slice_1)
      return mul
    """

    def __init__(self, name: str = "graph") -> None:
        self.name = name
        self._draft = Draft(self)
        self._versions: set[str] = set()
        self._facts: dict[Term, None] = {}
        self._extra_dependencies: list[tuple[Value, Value]] = []

    def symbol(
        self, name: str, sort: Sort = Sort.INT64, *, min: Any = None, max: Any = None
    ) -> Term:
        """Return a size or host scalar, which an input's shape or the caller gives at run time."""
        symbol = var(name, sort)
        self._draft.use([symbol])
        for bound, holds in ((min, symbol.__ge__), (max, symbol.__le__)):
            if bound is not None:
                self.assume(holds(self._term(bound) if isinstance(bound, str) else bound))
        return symbol

    def assume(self, *facts: Term | str) -> None:
        """State facts about the symbols. Analyses rely on them, and every run checks them."""
        self._require_top_level("assume")
        for stated in facts:
            warn_if_python_bool(stated, "fact")
            fact = self._condition(stated)
            self._draft.use([fact])
            self._facts[fact] = None

    def input(
        self, name: str, shape: Sequence[Size], dtype: str = "float32", *, contiguous: bool = True
    ) -> Value:
        """Return a tensor that the caller supplies; with ``contiguous=False``, in any layout."""
        if isinstance(shape, str) or not isinstance(shape, Sequence):
            raise GraphError(f"the shape of {name!r} must be a list of sizes, not {shape!r}")
        kind = tensor_type(shape, dtype)
        return self.typed_input(name, kind if contiguous else kind.without_layout())

    def typed_input(self, name: str, kind: ValueType) -> Value:
        """Return an input of any type, such as a list or a tensor with given strides."""
        stated = kind if isinstance(kind, TensorType) else without_layout(kind)
        value = self._external("input", stated, NO_ATTRIBUTES, name)
        if isinstance(kind, TensorType):
            self.assume(*(symbol >= 0 for symbol in self._draft.bind_sizes(value)))
        return value

    def constant(self, data: Any, dtype: str | None = None, *, name: str | None = None) -> Value:
        """Return a read-only tensor that holds a copy of ``data``."""
        return self._stored("constant", data, dtype, name)

    def persistent(self, name: str, data: Any, dtype: str | None = None) -> Value:
        """Return a tensor that starts as ``data`` and keeps its contents from run to run."""
        self._require_top_level("persistent")
        value = self._stored("persistent", data, dtype, name)
        self._versions.add(name)
        return value

    def update(self, target: Value, new: Value, *, name: str | None = None) -> Value:
        """Overwrite a persistent tensor after all readers of ``target``; return its new version."""
        return self.apply_all("update", target, new, name=name)[0]

    def apply(
        self, operator: str, /, *inputs: Value, name: str | None = None, **options: Any
    ) -> Any:
        """Apply an operator of the table. Return its one result, or else a tuple of them."""
        return _unpacked(self.apply_all(operator, *inputs, name=name, **options))

    def apply_all(
        self, operator: str, /, *inputs: Value, name: str | None = None, **options: Any
    ) -> tuple[Value, ...]:
        """Apply an operator of the table, and return a tuple of its results."""
        self._draft.check(inputs)
        found, attributes, inferred = describe(operator, inputs, options)
        if Trait.UPDATE in found.traits:
            self._require_top_level("update")
            require_version(inputs[0], self._versions)
        outputs = self._draft.add(found, inputs, attributes, inferred, name).outputs
        if Trait.UPDATE in found.traits:
            self._versions.add(outputs[0].name)
        return outputs

    def opaque(
        self,
        operator: str,
        inputs: Sequence[Value],
        types: Sequence[ValueType],
        *,
        name: str | None = None,
        output_names: Sequence[str] | None = None,
        annotation: Annotation | str = "",
        cost: Size | float = 0,
        workspace: Size = 0,
        random: bool = False,
        side_effects: bool = False,
        repeatable: bool | None = None,
        attributes: Mapping[str, Any] = NO_ATTRIBUTES,
        after: Sequence[Value] = (),
    ) -> tuple[Value, ...]:
        """Add a node that describes itself, and is trusted. ``run`` takes its function by name."""
        self._draft.check([*inputs, *after])
        if output_names is not None and len(output_names) != len(types):
            raise GraphError(f"{operator}: {len(types)} results, but {len(output_names)} names")
        parsed = Annotation.parse(annotation) if isinstance(annotation, str) else annotation
        repeats = is_repeatable(parsed, side_effects, repeatable)
        return self._draft.add(
            opaque_operator(Declaration(operator, parsed, random, side_effects, repeats)),
            tuple(inputs),
            as_attributes(attributes),
            Inferred(tuple(types), as_cost(cost), size(workspace)),
            name,
            links=tuple(Link(value, Need.ORDER) for value in after),
            output_names=output_names,
        ).outputs

    def call(
        self,
        function: Callable[..., Any] | str,
        *arguments: Value,
        returns: ValueType | Sequence[ValueType] = (),
        name: str | None = None,
    ) -> Any:
        """Call unknown code, which may keep, write or return anything that has escaped.

        A function given by name is looked up in the ``functions`` of the run.
        """
        self._draft.check(arguments)
        types = tuple(map(without_layout, returns if isinstance(returns, Sequence) else [returns]))
        attributes, inferred = Attributes({"function": function}), Inferred(types, ZERO, ZERO)
        node = self._draft.add(find_operator("call"), arguments, attributes, inferred, name)
        return _unpacked(node.outputs)

    def full(
        self, shape: Sequence[Size] | Value, value: float | Term, dtype: str | None = None
    ) -> Value:
        """Return a fresh tensor of one value. Given a tensor as shape, it needs only that shape."""
        links: tuple[Link, ...] = ()
        if isinstance(shape, Value):
            self._draft.check([shape])
            links, dtype, shape = (Link(shape, Need.SHAPE),), dtype or shape.dtype, shape.shape
        operator = find_operator("full")
        attributes = as_attributes(
            {"shape": [*map(size, shape)], "value": value, "dtype": dtype or "float32"}
        )
        inferred = infer(operator, (), attributes)
        return self._draft.add(operator, (), attributes, inferred, None, links=links).outputs[0]

    def concat(self, tensors: Sequence[Value] | Value, axis: int = 0) -> Value:
        """Join tensors, given in a Python list or in a list value that was just made of them."""
        if not isinstance(tensors, Value):
            return self.apply_all("concat", *tensors, axis=axis)[0]
        made = next((n for n in reversed(self._draft.scopes[-1]) if tensors in n.outputs), None)
        if made is None or not made.has(Trait.MAKES_LIST) or not isinstance(tensors.type, ListType):
            raise GraphError(
                f"the length of {tensors.name!r} is unknown; state the result's extent with "
                "apply('concat_list', items, axis=..., extent=...)"
            )
        extent = total(item.shape[axis] for item in made.inputs)
        return self.apply_all("concat_list", tensors, axis=axis, extent=extent)[0]

    def func(
        self,
        func: Func,
        shape: Sequence[Size],
        arguments: Mapping[str, Value | Term | float] = NO_ATTRIBUTES,
        *,
        funcs: Mapping[str, Func] | Iterable[Func] = (),
        name: str | None = None,
    ) -> Any:
        """Realize a Func, which may call ``funcs``, over a shape.

        ``arguments`` has a tensor for each array that it reads and a term for each parameter.
        """
        tensors = (given for given in arguments.values() if isinstance(given, Value))
        options = func_attributes(func, shape, arguments, funcs)
        return self.apply("func", *tensors, name=name, **options)

    def if_(
        self,
        condition: Term | Value | str | bool,
        then: Callable[[], Results],
        otherwise: Callable[[], Results] = lambda: None,
        *,
        name: str | None = None,
    ) -> Any:
        """Run one of two blocks, chosen by a term or a one-element tensor; return its results."""
        inputs: tuple[Value, ...] = ()
        term = None
        if isinstance(condition, Value):
            self._draft.check(inputs := (condition,))
        else:
            term = self._condition(condition)
        blocks = self._block(then), self._block(otherwise)
        attributes = Attributes({} if term is None else {"condition": term})
        inferred = infer_if(inputs, blocks, term)
        node = self._draft.add(
            find_operator("if"), inputs, attributes, inferred, name, blocks=blocks
        )
        return _unpacked(node.outputs)

    def loop(
        self,
        count: Size,
        initial: Results,
        body: Callable[..., Results],
        *,
        name: str | None = None,
    ) -> Any:
        """Run ``carried = body(i, *carried)`` for ``i`` from 0 to below ``count``; return them."""
        draft, inputs, trips = self._draft, _listed(initial), size(count)
        draft.check(inputs)
        label = draft.names.fresh("i")
        counter, draft.sorts[label] = var(label, Sort.INT64), Sort.INT64
        attributes = Attributes({"counter": counter, "count": trips})
        carried = [
            draft.define(draft.names.fresh("carried"), without_layout(v.type)) for v in inputs
        ]
        block = self._block(lambda: body(counter, *carried), carried, label)
        inferred = infer_loop(inputs, block, counter, trips)
        node = draft.add(find_operator("loop"), inputs, attributes, inferred, name, blocks=(block,))
        return _unpacked(node.outputs)

    @contextmanager
    def options(
        self, *, priority: int | None = None, device: str | None = None, after: Results = None
    ) -> Iterator[None]:
        """Give the nodes made inside a priority (smaller is earlier), a device or predecessors."""
        draft = self._draft
        draft.check(_listed(after))
        saved = draft.priority, draft.device, draft.after
        draft.priority = draft.priority if priority is None else priority
        draft.device = draft.device if device is None else device
        draft.after += _listed(after)
        try:
            yield
        finally:
            draft.priority, draft.device, draft.after = saved

    def also_compute(self, trigger: Value, extra: Value) -> None:
        """Declare that any part which computes ``trigger`` must see ``extra`` computed too."""
        self._require_top_level("also_compute")
        self._draft.check([trigger, extra])
        self._extra_dependencies.append((trigger, extra))

    def build(self, *outputs: Value | Sequence[Value]) -> Graph:
        """Return the graph so far, with these results. The builder stays usable."""
        self._require_top_level("build")
        results = tuple(value for listed in outputs for value in _listed(listed))
        self._draft.check(results)
        nodes = tuple(self._draft.scopes[0])
        # Updates that conflict are an error only in a run or a compilation that reaches them.
        with suppress(GraphError):
            nodes = settle_updates(nodes)
        extra, declared = tuple(self._extra_dependencies), tuple(self._draft.declared)
        return Graph(self.name, nodes, results, tuple(self._facts), extra, declared)

    def _rename(self, value: Value, name: str) -> Value:
        return self._draft.rename(value, name)

    def _block(
        self, body: Callable[[], Results], parameters: Sequence[Value] = (), counter: str = ""
    ) -> Block:
        with self._draft.block(parameters, counter) as nodes:
            results = _listed(body())
            self._draft.check(results)
        return Block(tuple(parameters), tuple(nodes), results)

    def _stored(self, operator: str, data: Any, dtype: str | None, name: str | None) -> Value:
        from .arrays import frozen_array

        array = frozen_array(data, dtype)
        kind = tensor_type(array.shape, array.dtype.name)
        return self._external(operator, kind, Attributes({"value": array}), name)

    def _external(
        self, operator: str, kind: ValueType, attributes: Attributes, name: str | None
    ) -> Value:
        if operator == "input":
            self._require_top_level("input")
        inferred = Inferred((kind,), ZERO, ZERO)
        return self._draft.add(find_operator(operator), (), attributes, inferred, name).outputs[0]

    def _term(self, text: Term | str) -> Term:
        return as_term(text, sorts=self._draft.sorts, default=Sort.INT64)

    def _condition(self, condition: Term | str | bool) -> Term:
        term = const(condition, Sort.BOOL) if isinstance(condition, bool) else self._term(condition)
        if term.sort is not Sort.BOOL:
            raise GraphError(f"{term} is not a condition; compare it, as in 'n > 0'")
        return term

    def _require_top_level(self, method: str) -> None:
        if len(self._draft.scopes) > 1:
            raise GraphError(f"{method}() cannot be used inside a branch or a loop")


def _listed(results: Any) -> tuple[Value, ...]:
    if results is None:
        return ()
    return tuple(results) if isinstance(results, list | tuple) else (results,)


def _unpacked(values: tuple[Value, ...]) -> Value | tuple[Value, ...]:
    return values[0] if len(values) == 1 else values
