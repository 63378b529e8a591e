"""A traced graph as plain data: what runs, on which tensors, and which of them share storage."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from inspect import isroutine
from math import prod
from typing import Any, TypeAlias

import sympy
import torch
from torch.fx.node import map_aggregate

from ..private.sizes import evaluate_size

Size: TypeAlias = Any  # An int, or a SymPy expression over the symbols of the input shapes.


@dataclass(frozen=True)
class Ref:
    """An argument that stands for the tensor of this name."""

    name: str


@dataclass(frozen=True)
class Layout:
    """Where a tensor's elements lie. ``order`` lists its dimensions, outermost in memory first."""

    dtype: torch.dtype
    device: torch.device
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size
    storage_bytes: Size
    order: tuple[int, ...]

    @property
    def element_bytes(self) -> Size:
        """The bytes of the elements alone, however they are stored."""
        return prod(self.shape) * self.dtype.itemsize

    def packed(self) -> "Layout":
        """The same dimensions in the same order, without gaps, in a storage of their own."""
        strides, stride = [0] * len(self.shape), 1
        for dimension in reversed(self.order):
            strides[dimension] = stride
            stride *= self.shape[dimension]
        return replace(self, strides=tuple(strides), offset=0, storage_bytes=self.element_bytes)

    def has_strides_of(self, other: "Layout") -> bool:
        """Whether the strides are certainly the same, in the dimensions where they matter."""
        rows = zip(self.shape, self.strides, other.strides, strict=False)
        return all(size == 1 or _is_same(mine, theirs) for size, mine, theirs in rows)

    def matches(self, other: "Layout") -> bool:
        """Whether both certainly place each element alike, in storages of one size."""
        return (
            self.has_strides_of(other)
            and _is_same(self.offset, other.offset)
            and _is_same(self.storage_bytes, other.storage_bytes)
        )


def _is_same(a: Size, b: Size) -> bool:
    return bool(a == b or sympy.expand(a - b) == 0)


@dataclass(frozen=True)
class Call:
    """One operator applied to arguments, among which tensors are `Ref`s and sizes are `Size`s."""

    name: str
    target: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    outputs: tuple[str | None, ...]  # None marks a result that is not a tensor.
    returns_sequence: bool = False
    module: str = ""  # The path of the module whose forward pass gave rise to the call.
    flops: Size = 0
    random: bool = False
    side_effect: bool = False
    repeatable: bool = True
    writes: tuple[str, ...] = ()
    first_run_only: frozenset[str] = frozenset()  # Arguments that a repeat gets as None.
    generator_state: str | None = None  # The saved state from which every run draws.
    after: tuple[str, ...] = ()  # Calls that must have run, though nothing of theirs is read.
    traced_in_backward: bool = False

    @property
    def operator_name(self) -> str:
        """Such as ``aten.mm.default``."""
        return self.target.__name__ if isroutine(self.target) else str(self.target)

    @property
    def has_effect(self) -> bool:
        """Whether the call must run even if nothing reads its results."""
        return self.random or self.side_effect or bool(self.writes)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The tensors that every run reads, each once."""
        names = references((self.args, self.kwargs))
        read = tuple(name for name in names if name not in self.first_run_only)
        return read if self.generator_state is None else (*read, self.generator_state)

    @cached_property
    def results(self) -> tuple[str, ...]:
        """The tensors that the call returns."""
        return tuple(name for name in self.outputs if name is not None)

    def device(self, layouts: Mapping[str, Layout]) -> torch.device:
        """The accelerator that the call touches, or else the CPU."""
        devices = (layouts[name].device for name in self.results + references(self.args))
        return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))

    def map_arguments(self, change: Callable[[Any], Any]) -> "Call":
        """The call with ``change`` applied to each argument, inside lists too."""
        args, kwargs = map_leaves((self.args, self.kwargs), change)
        return replace(self, args=args, kwargs=kwargs)


@dataclass(frozen=True)
class Program:
    """Calls in an order in which they can run."""

    inputs: tuple[Any, ...]  # Each a `Ref`, a `Size` or a constant; so are the outputs.
    calls: tuple[Call, ...]
    outputs: tuple[Any, ...]
    layouts: Mapping[str, Layout]
    bases: Mapping[str, str]  # For each tensor without a storage of its own, one that it shares.
    constants: Mapping[str, torch.Tensor]

    @cached_property
    def producers(self) -> dict[str, Call]:
        """The call that returns each tensor; inputs and constants have none."""
        return {name: call for call in self.calls for name in call.results}

    def owner(self, name: str) -> str:
        """The tensor whose allocation holds the elements of ``name``."""
        while name in self.bases:
            name = self.bases[name]
        return name

    def is_view(self, call: Call) -> bool:
        """Whether ``call`` only describes existing storage anew."""
        shares = all(name in self.bases for name in call.results)
        return shares and bool(call.results) and not call.has_effect

    def needed_by(self, tensors: Iterable[str], calls: Iterable[Call] = ()) -> set[str]:
        """The names of ``calls`` and of every call that they or ``tensors`` depend on."""
        needed, wanted = {call.name for call in calls}, set(tensors)
        for call in reversed(self.calls):
            if call.name in needed or not wanted.isdisjoint(call.results):
                needed.add(call.name)
                needed.update(call.after)
                wanted.update(call.inputs)
        return needed

    def at(self, sizes: Mapping[sympy.Symbol, int]) -> "Program":
        """The program with a number in place of each symbol. Names stay as they are."""
        if not sizes:
            return self
        evaluate = cache(lambda size: evaluate_size(size, sizes))

        def fix(leaf: Any) -> Any:
            return evaluate(leaf) if isinstance(leaf, sympy.Basic) else leaf

        @cache
        def fix_layout(layout: Layout) -> Layout:
            return replace(
                layout,
                shape=tuple(map(fix, layout.shape)),
                strides=tuple(map(fix, layout.strides)),
                offset=fix(layout.offset),
                storage_bytes=fix(layout.storage_bytes),
            )

        return replace(
            self,
            inputs=tuple(map(fix, self.inputs)),
            calls=tuple(replace(c.map_arguments(fix), flops=fix(c.flops)) for c in self.calls),
            outputs=tuple(map(fix, self.outputs)),
            layouts={name: fix_layout(layout) for name, layout in self.layouts.items()},
        )


def map_leaves(arguments: Any, change: Callable[[Any], Any]) -> Any:
    """``arguments`` with ``change`` applied to all that is not a list, tuple or dictionary."""
    return map_aggregate(arguments, change)


def references(arguments: Any) -> tuple[str, ...]:
    """The tensors named anywhere in ``arguments``, each once, in order."""
    leaves: list[Any] = []
    map_leaves(arguments, leaves.append)
    return tuple(dict.fromkeys(leaf.name for leaf in leaves if isinstance(leaf, Ref)))
