"""PyTorch's operators as operators of the graph: their aliasing, traits, layouts and costs.

A call is described from the tensors that it takes and returns. They are the traced ones when a
graph is imported, and fake ones when a pass makes a node or changes the layout of an operand.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

import sympy
import torch

from factfold.ir import (
    Alias,
    Annotation,
    Attributes,
    Declaration,
    Description,
    GraphError,
    Inferred,
    Node,
    Op,
    Term,
    TileAxis,
    Trait,
    Value,
    as_size,
    is_neutral,
    opaque_operator,
    register_library,
    tensor_type,
    to_sympy,
)

from .arguments import (
    Arguments,
    Held,
    call_text,
    decode,
    encode,
    find_target,
    notes_of,
    operator_name,
    shown,
    with_call_text,
)
from .axes import axes_of_call
from .effects import CALL_COST, RANDOM_DRAW_COST, count_flops, effects_of
from .private.tracing import FakeWorld, is_operator, parameters_of, plain_size, storage_key
from .tensors import Resolver, tensor_of, tensor_type_of, type_of

aten = torch.ops.aten

NO_RESULT = tensor_type([0], "uint8")
"""The type of the one result of a node whose call returns no tensor."""

_COMMUTATIVE = {aten.add.Tensor, aten.mul.Tensor, aten.eq.Tensor, aten.ne.Tensor}
_COPIES = {aten.clone.default, aten.alias.default}
_ARITHMETIC = {aten.add: "add", aten.sub: "sub", aten.mul: "mul", aten.div: "div"}
_OVERWRITES = {"copy", "fill", "zero"}
_RESHAPES = {"aten.view.default", "aten._unsafe_view.default"}
_BY_STRIDES = {
    aten.as_strided,
    aten.as_strided_,
    aten.as_strided_copy,
    aten.as_strided_scatter,
    aten._reshape_alias,
    aten._reshape_alias_copy,
    torch.ops.prims.as_strided,
    torch.ops.prims.as_strided_scatter,
}
_VIEW_SCATTERS = {aten.slice_scatter, aten.select_scatter, aten.diagonal_scatter}
_RING = {Op.ADD: operator.add, Op.SUB: operator.sub, Op.MUL: operator.mul}


def describe_call(
    target: Any, arguments: Arguments, returned: Any, resolve: Resolver, module: str
) -> Description:
    """Describe the node for a call on traced or fake tensors, which gave ``returned``."""
    inputs, attributes = encode(target, arguments, resolve)
    listed = returned if isinstance(returned, list | tuple) else [returned]
    results = [result for result in listed if torch.is_tensor(result)]
    effects = effects_of(target, *arguments)
    written = {id(tensor) for tensor in encode(None, Arguments(effects.written, {}))[0]}
    annotation = _annotation(inputs, results, written)
    is_pure = bool(results) and not written
    is_view = is_pure and not effects.random and all(alias.labels for alias in annotation.results)

    flops, cost = plain_size(count_flops(target, *arguments, returned)), 0
    if not is_view:
        moved = {id(tensor): tensor for tensor in inputs}.values()
        cost = flops + sum(_elements(t) * t.dtype.itemsize for t in (*moved, *results)) + CALL_COST
        cost += RANDOM_DRAW_COST * _elements(results[0]) if effects.random and results else 0

    places = iter(range(len(inputs)))
    text = arguments.map(lambda x: shown(f"%{next(places)}") if torch.is_tensor(x) else x)
    notes: dict[str, Any] = {"call": call_text(text.map(plain_size)), "module": module}
    notes |= {"flops": resolve(flops)} if flops != 0 else {}
    notes |= {"returns": tuple(map(torch.is_tensor, listed))} if listed is returned else {}
    notes |= {} if is_operator(target) else {"target": Held(operator_name(target), target)}
    traits = {Trait.LIBRARY, *_traits(target, inputs, attributes, results, is_view)}
    twin = _twin(target) if not is_view and _suits_a_twin(arguments, inputs, attributes) else None
    declared = Declaration(
        operator_name(target),
        annotation,
        random=effects.random,
        side_effects=not results and not written,
        repeatable=is_pure,
        traits=frozenset(traits),
        in_place=twin if is_pure else None,
        functional=twin if written and annotation.sources(0, 1) else None,
    )
    types = tuple(type_of(result, resolve) for result in results) or (NO_RESULT,)
    inferred = Inferred(types, as_size(resolve(cost)), as_size(0))
    return Description(opaque_operator(declared), Attributes(attributes | notes), inferred)


def shares_storage(node: Node) -> bool:
    """Whether a node only describes existing storage anew, and so runs no kernel."""
    results = map(node.annotation.result, range(len(node.outputs)))
    return all(alias.labels for alias in results) and not has_effect(node)


def has_effect(node: Node) -> bool:
    """Whether a node must run even if nothing reads its results."""
    return node.operator.random or node.operator.side_effects or bool(node.written)


def storage_owners(nodes: Sequence[Node]) -> dict[str, str]:
    """For each value, by name, the one whose allocation holds its elements."""
    owners: dict[str, str] = {}
    for node in nodes:
        for position, value in enumerate(node.outputs):
            sources = node.annotation.sources(position, len(node.inputs))
            owners[value.name] = owners[node.inputs[sources[0]].name] if sources else value.name
    return owners


def _elements(tensor: torch.Tensor) -> Any:
    return prod(map(plain_size, tensor.shape))


def _annotation(inputs: Sequence[Any], results: Sequence[Any], written: set[int]) -> Annotation:
    """Which arguments a call writes, and which of them each result shares a storage with."""
    first = {storage_key(tensor): n for n, tensor in reversed(list(enumerate(inputs)))}
    keys = [storage_key(result) for result in results]
    bases = [first.get(key) for key in keys]
    arguments = (
        Alias(frozenset([f"a{n}"]), id(x) in written) if n in bases or id(x) in written else Alias()
        for n, x in enumerate(inputs)
    )
    # Results that share one new storage have no notation of their own, so both count as escaped.
    returned = (
        Alias(escapes=keys.count(key) > 1) if base is None else Alias(frozenset([f"a{base}"]))
        for key, base in zip(keys, bases, strict=True)
    )
    return Annotation(tuple(arguments), tuple(returned))


def _traits(
    target: Any,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    results: Sequence[Any],
    is_view: bool,
) -> Iterator[Trait]:
    if not is_operator(target):
        return
    if is_view and len(inputs) == 1:
        yield Trait.VIEW
        if any(plain_size(stride) == 0 for result in results for stride in result.stride()):
            yield Trait.BROADCAST
    if _sees_whole_storage(target, results):
        yield Trait.WHOLE_STORAGE
    if _is_pointwise(target):
        yield Trait.POINTWISE
    is_unscaled = attributes.get("alpha", 1) == 1 and "rounding_mode" not in attributes
    # Kernels round a one-element operand of another type only if it comes first.
    is_pair = len(inputs) == 2 and inputs[0].dtype == inputs[1].dtype
    if target in _COMMUTATIVE and is_pair and is_unscaled:
        yield Trait.COMMUTATIVE
    operation = _ARITHMETIC.get(target.overloadpacket, "")
    dtype = str(inputs[0].dtype).removeprefix("torch.") if inputs else ""
    is_identity = is_unscaled and is_neutral(operation, attributes.get("other"), dtype)
    if (target in _COPIES or is_identity) and not any(map(_is_lazy, inputs)):
        yield Trait.COPY


def _sees_whole_storage(target: Any, results: Sequence[Any]) -> bool:
    """Whether a call addresses its argument's storage by strides, or copies a view's with it."""
    if target.overloadpacket in _VIEW_SCATTERS:
        (result,) = results
        stored = plain_size(result.untyped_storage().nbytes())
        return bool(stored != _elements(result) * result.dtype.itemsize)
    return target.overloadpacket in _BY_STRIDES


def _is_lazy(tensor: torch.Tensor) -> bool:
    """Whether a conjugation or negation is pending, which no type shows and a copy carries out."""
    return tensor.is_conj() or tensor.is_neg()


def _suits_a_twin(
    arguments: Arguments, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> bool:
    """Whether a call starts with a tensor, unlike ``sub(1, x)``, and fake ones can repeat it."""
    held = (entry.value for entry in attributes.values() if isinstance(entry, Held))
    return (
        any(map(torch.is_tensor, arguments.args[:1]))
        and not any(map(_is_lazy, inputs))
        and not any(isinstance(value, sympy.Basic) for value in held)
    )


def _is_pointwise(target: Any) -> bool:
    return (
        torch.Tag.pointwise in target.tags and torch.Tag.nondeterministic_seeded not in target.tags
    )


def _twin(target: Any) -> str | None:
    """The in-place form of an elementwise operator, or the functional form of an in-place one."""
    if not is_operator(target):
        return None
    library, name, overload = str(target).split(".")
    other = name.removesuffix("_") if name.endswith("_") else f"{name}_"
    twin = find_target(f"{library}.{other}.{overload}")
    if twin is None or parameters_of(twin) != parameters_of(target):
        return None
    is_elementwise = _is_pointwise(target) or _is_pointwise(twin)
    return str(twin) if is_elementwise or other in _OVERWRITES else None


class Fakes:
    """Fake tensors and sizes that stand for a graph's values and terms."""

    def __init__(self, world: FakeWorld) -> None:
        self._world = world
        self._tensors: dict[str, torch.Tensor] = {}
        self._atoms: dict[Term, Any] = {}

    def of(self, argument: Any) -> Any:
        """What stands for one argument of a call."""
        if isinstance(argument, Value):
            if argument.name not in self._tensors:
                self._tensors[argument.name] = tensor_of(tensor_type_of(argument), size=self._size)
            return self._tensors[argument.name]
        return self._size(argument) if isinstance(argument, Term) else argument

    def resolve(self, size: Any) -> Any:
        """The term or number for a size that was computed from the fake ones."""
        if not isinstance(size, sympy.Basic):
            return size
        meanings = {plain_size(fake): to_sympy(atom) for atom, fake in self._atoms.items()}
        return as_size(size.xreplace(meanings))

    def _size(self, size: Term) -> Any:
        if size.op is Op.CONST:
            return size.payload
        if size.op in _RING:
            return _RING[size.op](*map(self._size, size.args))
        if size not in self._atoms:
            self._atoms[size] = self._world.new_size()
        return self._atoms[size]


@contextmanager
def faking() -> Iterator[Fakes]:
    """Run PyTorch's operators on fake tensors, whatever modes the caller is in."""
    world = FakeWorld()
    with world.entered():
        yield Fakes(world)


class _Operators:
    """Lets builders and editors make a node of any operator in ``torch.ops``."""

    def has_operator(self, name: str) -> bool:
        return find_target(name) is not None

    def axes(self, node: Node) -> Sequence[TileAxis]:
        return axes_of_call(node)

    def describe(
        self, name: str, inputs: Sequence[Value], attributes: Mapping[str, Any]
    ) -> Description:
        target = find_target(name)
        stated = decode(target, inputs, attributes)
        try:
            with faking() as fakes:
                arguments = stated.map(fakes.of)
                returned = target(*arguments.args, **arguments.kwargs)
                found = describe_call(target, arguments, returned, fakes.resolve, "")
        except Exception as error:  # Shape rules of PyTorch and its extensions raise anything.
            if name in _RESHAPES:  # The operand's layout allows no view, so this must copy.
                shape = {"shape": stated.args[1], "module": attributes.get("module", "")}
                return self.describe("aten.reshape.default", inputs, shape)
            reason = str(error).strip().splitlines()[0] if str(error).strip() else repr(error)
            raise GraphError(f"{name}({', '.join(map(repr, inputs))}): {reason}") from error
        notes = notes_of(attributes) | notes_of(found.attributes)
        notes["module"] = attributes.get("module", "")
        if "flops" not in found.attributes:
            notes.pop("flops", None)
        entries = encode(target, stated)[1] | notes
        return found._replace(attributes=with_call_text(target, len(inputs), entries))


register_library(_Operators())
