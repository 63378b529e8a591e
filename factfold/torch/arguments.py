"""A PyTorch call as a node's inputs and attributes, and back.

Tensors become inputs, in the order of the operator's schema. Every other argument is an attribute
under its name in the schema: ``dim=1``, ``dtype="torch.float16"``. In a list, ``"%"`` marks the
place of an input. A call without a schema keeps its arguments in ``args`` and ``kwargs``.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from inspect import isroutine
from operator import attrgetter
from typing import Any, NamedTuple

import sympy
import torch
from torch import fx
from torch.fx.node import map_aggregate

from factfold.ir import Attributes, GraphError, Node, Term, Value, as_attributes

from . import kernels
from .private.tracing import Parameter, is_operator, parameters_of, plain_size
from .tensors import Resolver

NOTES = {
    "call": "the arguments as text, with %n for the n-th input",
    "module": "the path of the module that gave rise to the node",
    "flops": "its FLOPs as PyTorch counts them",
    "returns": "for a list of results, which of them are tensors",
    "backward": "it has an effect, and was traced in the backward pass",
    "first_run_only": "the arguments that a rematerialization gets as None",
    "seeded": "its last input is the generator state from which every run draws",
    "target": "the function, if its name does not lead to it",
}
"""The attributes that are not arguments."""

_INPUT = "%"
_RESERVED = {*NOTES, "args", "kwargs"}
_ENUMS = torch.dtype | torch.layout | torch.memory_format
_BY_TEXT = {str(member): member for member in vars(torch).values() if isinstance(member, _ENUMS)}
_DEVICE = re.compile(r"torch\.device\((.+)\)")
_KERNELS = (kernels.marker, kernels.copy_in_order, kernels.copy_storage, kernels.generator_state)


class Held(str):
    """An attribute that carries an object in this process. A file keeps only its text."""

    value: Any

    def __new__(cls, text: str, value: Any) -> Held:
        held = super().__new__(cls, f"<{text}>")
        held.value = value
        return held

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def map(self, change: Callable[[Any], Any]) -> Arguments:
        """The arguments with ``change`` applied to each, inside lists too."""
        args, kwargs = map_aggregate((self.args, self.kwargs), change)
        return Arguments(args, dict(kwargs))


def operator_name(target: Any) -> str:
    """Such as ``aten.mm.default``."""
    return target.__name__ if isroutine(target) else str(target)


def find_target(name: str) -> Any:
    """The PyTorch operator of this name, or None."""
    if name.count(".") != 2:
        return None
    try:
        found = attrgetter(name)(torch.ops)
    except (AttributeError, RuntimeError):
        return None
    return found if is_operator(found) else None


def target_of(node: Node) -> Any:
    """The function that a node calls."""
    name, held = node.operator.name, node.attributes.get("target")
    if isinstance(held, Held):
        return held.value
    found = find_target(name) or next((k for k in _KERNELS if k.__name__ == name), None)
    if found is None:
        raise GraphError(
            f"node {node.name!r}: PyTorch has no operator {name!r}; import the library that "
            "defines it, or define it with torch.library.custom_op"
        )
    return found


def encode(
    target: Any, arguments: Arguments, resolve: Resolver = lambda size: size
) -> tuple[list[Any], dict[str, Any]]:
    """Split a call into its tensors, or the values that stand for them, and its attributes."""
    inputs: list[Any] = []

    def entry(argument: Any) -> Any:
        if _is_input(argument):
            inputs.append(argument)
            return _INPUT
        if isinstance(argument, list | tuple):
            return tuple(map(entry, argument))
        return _constant(plain_size(argument), resolve)

    args, kwargs = arguments
    parameters = _usable_parameters(target)
    named = dict(zip((p.name for p in parameters), args, strict=False)) | kwargs
    if not parameters or any(_is_input(named.get(p.name)) and not p.is_tensor for p in parameters):
        return inputs, {"args": entry(args), "kwargs": entry(tuple(kwargs.items()))}
    attributes, skipped = {}, list[str]()
    for name, is_tensor, *_ in parameters:
        if name not in named:
            skipped += [name] * is_tensor
            continue
        count, attributes[name] = len(inputs), entry(named[name])
        if len(inputs) > count:  # An optional tensor left out before it must not take its input.
            attributes |= dict.fromkeys(skipped)
        if _is_input(named[name]):
            del attributes[name]
    return inputs, attributes


def tensors_in(nested: Any) -> list[Any]:
    """The tensors, or the values that stand for them, in nested lists and dicts."""
    leaves: list[Any] = []
    map_aggregate(nested, leaves.append)
    return list(filter(_is_input, leaves))


def decode(target: Any, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Arguments:
    """Undo `encode`. A symbolic argument comes back as a term or a SymPy expression."""
    remaining = iter(inputs[:-1] if attributes.get("seeded") else inputs)
    if "args" in attributes:
        args, pairs = _decoded((attributes["args"], attributes.get("kwargs", ())), remaining)
        return Arguments(tuple(args), dict(pairs))
    parameters = parameters_of(target)
    if unknown := attributes.keys() - NOTES.keys() - {p.name for p in parameters}:
        known = ", ".join(p.name for p in parameters)
        raise GraphError(f"{target} has no argument {min(unknown)!r}; it takes {known}")
    positional, keywords = list[Any](), {}
    for position, (name, is_tensor, is_list, is_keyword) in enumerate(parameters):
        if name in attributes:
            argument = _decoded(attributes[name], remaining)
        elif is_list:
            argument = list(remaining)
        elif not is_tensor or (argument := next(remaining, None)) is None:
            continue
        if is_keyword or position > len(positional):
            keywords[name] = argument
        else:
            positional.append(argument)
    if next(remaining, None) is not None:
        raise GraphError(f"{target} takes fewer than {len(inputs)} tensors")
    return Arguments(tuple(positional), keywords)


def arguments_of(node: Node) -> Arguments:
    """A node's call, with its input values in the place of tensors."""
    return decode(target_of(node), node.inputs, node.attributes)


def named_arguments(node: Node) -> dict[str, Any]:
    """The arguments that a node states, by their names in the schema."""
    args, kwargs = arguments_of(node)
    return dict(zip((p.name for p in parameters_of(target_of(node))), args, strict=False)) | kwargs


def notes_of(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {key: entry for key, entry in attributes.items() if key in NOTES}


def with_call_text(target: Any, count: int, attributes: Mapping[str, Any]) -> Attributes:
    """The attributes of a node with ``count`` inputs, the note ``call`` included."""
    text = call_text(decode(target, [_Shown(f"%{n}") for n in range(count)], attributes))
    return as_attributes({**attributes, "call": text})


def call_text(arguments: Arguments) -> str:
    def show(leaf: Any) -> str:
        return f"<graph {id(leaf)}>" if isinstance(leaf, fx.GraphModule) else repr(leaf)

    args, kwargs = arguments.map(show)
    listed = [*map(str, args), *(f"{key}={value}" for key, value in kwargs.items())]
    return ", ".join(listed).replace("'", "")


def shown(text: str) -> object:
    """An object whose ``repr`` is this text."""
    return _Shown(text)


class _Shown(str):
    __repr__ = str.__str__


@cache
def _usable_parameters(target: Any) -> tuple[Parameter, ...]:
    parameters = parameters_of(target)
    return parameters if _RESERVED.isdisjoint(p.name for p in parameters) else ()


def _is_input(argument: Any) -> bool:
    return isinstance(argument, torch.Tensor | Value)


def _constant(argument: Any, resolve: Resolver) -> Any:
    if isinstance(argument, sympy.Basic):
        argument = resolve(argument)
    if isinstance(argument, int | float | str | Term | None):
        return argument
    if isinstance(argument, _ENUMS):
        return str(argument)
    if isinstance(argument, torch.device):
        return f"torch.device({argument})"
    is_plain = isinstance(argument, complex | sympy.Basic)
    return Held(str(argument) if is_plain else f"object {id(argument)}", argument)


def _decoded(entry: Any, inputs: Iterator[Any]) -> Any:
    if isinstance(entry, list | tuple):
        return [next(inputs) if _is_place(item) else _decoded(item, inputs) for item in entry]
    if isinstance(entry, Held):
        return entry.value
    if not isinstance(entry, str):
        return entry
    device = _DEVICE.fullmatch(entry)
    return torch.device(device[1]) if device else _BY_TEXT.get(entry, entry)


def _is_place(item: Any) -> bool:
    return type(item) is str and item == _INPUT
