"""Between PyTorch's tensors and the graph's tensor types."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from factfold.ir import TensorType, Term, Value, as_size, evaluate, known, symbols_in, times

from .errors import CaptureError
from .private.tracing import plain_size

# Turns a traced size, a number or a SymPy expression, into what the graph is to hold for it.
Resolver: TypeAlias = Callable[[Any], Any]

_TYPICAL_SIZE = 1024


def type_of(tensor: torch.Tensor, resolve: Resolver = int) -> TensorType:
    """The type of a real or traced tensor."""
    if tensor.layout != torch.strided:
        raise CaptureError(
            f"the size of a {tensor.layout} tensor depends on its data: use dense tensors "
            "(for an embedding, sparse=False)"
        )

    def size(traced: Any) -> Term:
        return as_size(resolve(plain_size(traced)))

    return TensorType(
        str(tensor.dtype).removeprefix("torch."),
        map(size, tensor.shape),
        map(size, tensor.stride()),
        size(tensor.storage_offset()),
        size(tensor.untyped_storage().nbytes()),
        str(tensor.device),
    )


def tensor_type_of(value: Value) -> TensorType:
    """The type of a value of a PyTorch graph, which holds tensors only."""
    if not isinstance(value.type, TensorType):
        raise CaptureError(f"({value}) is not a tensor, so PyTorch's operators cannot take it")
    return value.type


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def placement(kind: TensorType) -> tuple[tuple[Term, ...], Term, Term]:
    """A type's strides, offset and storage bytes; row-major ones if it states none."""
    if kind.strides is None or kind.offset is None or kind.storage_bytes is None:
        return placement(packed(kind, tuple(range(len(kind.shape)))))
    return kind.strides, kind.offset, kind.storage_bytes


def number(size: Term) -> int:
    """The value of a size in a graph without symbols."""
    found = known(size)
    assert found is not None
    return found


def tensor_of(
    kind: TensorType,
    allocate: Callable[..., torch.Tensor] = torch.empty,
    size: Callable[[Term], Any] = number,
) -> torch.Tensor:
    """A tensor of this type, in a storage that ``allocate(shape, dtype=, device=)`` makes."""
    strides, offset, storage_bytes = placement(kind)
    count = size(storage_bytes) // kind.item_size
    storage = allocate((count,), dtype=torch_dtype(kind.dtype), device=kind.device)
    return storage.as_strided([*map(size, kind.shape)], [*map(size, strides)], size(offset))


def typical(size: Term) -> int:
    """The value of a size when each of its symbols is large, for comparing sizes."""
    if (value := known(size)) is not None:
        return value
    names = (name for name, _ in symbols_in(size))
    return int(evaluate(size, dict.fromkeys(names, _TYPICAL_SIZE), overflow="exact"))


def axis_order(kind: TensorType) -> tuple[int, ...]:
    """A type's axes, outermost in memory first."""

    strides = [typical(stride) for stride in placement(kind)[0]]
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def packed(kind: TensorType, order: tuple[int, ...] | None = None) -> TensorType:
    """The same shape without gaps in a storage of its own, its axes in ``order`` or as they are."""
    strides, stride = dict[int, Term](), as_size(1)
    for axis in reversed(axis_order(kind) if order is None else order):
        strides[axis], stride = stride, times(stride, kind.shape[axis])
    listed = [strides[axis] for axis in range(len(strides))]
    return TensorType(kind.dtype, kind.shape, listed, 0, kind.nbytes, kind.device)
