"""Measuring what each operator allocates and how long it takes, alone, on stand-in tensors."""

from __future__ import annotations

import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, compress
from math import inf
from pathlib import Path
from typing import Any, TypeAlias

import torch

from factfold.ir import (
    FactfoldError,
    Graph,
    Node,
    Size,
    TensorType,
    Value,
    as_size,
    check_format,
    read_json,
    same_strides,
    write_json,
)

from . import kernels
from .arguments import Arguments, arguments_of, shown, target_of
from .aten import shares_storage, storage_owners
from .errors import CaptureError
from .passes import BACKWARD_END, is_marker, relinked
from .private.tracing import allocations_during, measuring_thread, schema_of
from .tensors import (
    axis_order,
    number,
    packed,
    placement,
    tensor_of,
    tensor_type_of,
    torch_dtype,
    type_of,
)

Types: TypeAlias = Mapping[str, TensorType]
# Given a function that runs the call and the device that it runs on, finds something out.
Probe: TypeAlias = Callable[[Callable[[], Any], torch.device], Any]

_ACCELERATOR_BLOCK = 512  # The caching allocator rounds every request up to this.
_ALWAYS_MEASURED = 256 << 20  # So that an error can name a budget that will work.

_measured: dict[str, tuple[list[TensorType | None], int]] = {}

_FORMAT, _VERSION = "operator-times", 1
_RUNS = 3

_nanoseconds: dict[str, int] = {}


def kernel_settings() -> tuple[object, ...]:
    """The global settings that choose kernels, and with them workspaces."""
    backends = torch.backends
    return (
        torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(),
        backends.mkldnn.enabled,
        backends.cudnn.enabled,
        backends.cudnn.benchmark,
        backends.cudnn.deterministic,
    )


@contextmanager
def probing(probe: Probe, store: dict[str, Any]) -> Iterator[Callable[[Node, Types], Any]]:
    """Yield a function that applies ``probe`` to a node, unless ``store`` has an equal node's."""
    settings = (torch.__version__, kernel_settings())

    def result_for(node: Node, types: Types) -> Any:
        arguments = _with_tensors(node, lambda value: _spelled(_cut_out(node, types, value)))
        key = repr((settings, node.operator.name, tuple(arguments), "seeded" in node.attributes))
        if key not in store:
            store[key] = worker.submit(_try, probe, node, types).result()
        return store[key]

    with measuring_thread() as worker:
        yield result_for


def _spelled(kind: TensorType) -> object:
    """A type as the keys of saved operator times spell it."""
    strides, offset, storage_bytes = placement(kind)
    return shown(
        f"Layout(dtype=torch.{kind.dtype}, device={torch.device(kind.device)!r}, "
        f"shape={tuple(map(number, kind.shape))}, strides={tuple(map(number, strides))}, "
        f"offset={number(offset)}, storage_bytes={number(storage_bytes)}, order={axis_order(kind)})"
    )


def _run_without_data(node: Node, types: Types) -> Any:
    """What a view returns, as tensors that have layouts only."""
    args, kwargs = _with_tensors(node, lambda value: tensor_of(types[value.name].on("meta")))
    return target_of(node)(*args, **kwargs)


def _with_tensors(node: Node, make: Callable[[Value], Any]) -> Arguments:
    return arguments_of(node).map(lambda leaf: make(leaf) if isinstance(leaf, Value) else leaf)


def _storage_bytes(kind: TensorType) -> int:
    return number(placement(kind)[2])


def _cut_out(node: Node, types: Types, value: Value) -> TensorType:
    """An argument's type without the rest of its storage, unless the node copies all of that."""
    kind, results = types[value.name], [types[result.name] for result in node.outputs]
    if (
        any(_storage_bytes(r) > number(r.nbytes) for r in results)
        or "as_strided" in node.operator.name
    ):
        return kind
    shape, strides = [*map(number, kind.shape)], [*map(number, placement(kind)[0])]
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    extent = 0 if 0 in shape else (last + 1) * kind.item_size
    return TensorType(kind.dtype, shape, strides, 0, extent, kind.device)


def _try(probe: Probe, node: Node, types: Types) -> Any:
    """Probe with integers of 0, which are valid indices, or else of 1, which are divisors."""
    failures = []
    for integer in (0, 1):
        try:
            with torch.no_grad():
                return probe(_on_stand_ins(node, types, integer), torch.device(node.device))
        except Exception as error:
            failures.append(f"{type(error).__name__}: {error}")
    raise CaptureError(
        f"cannot measure the memory of {node.operator.name} in "
        f"{node.attributes['module'] or 'the module'}, because it fails on stand-in tensors "
        f"({failures[0]}): if one operator is too large for the device, use a smaller batch; "
        "otherwise move this one out of the compiled module"
    )


def _on_stand_ins(node: Node, types: Types, integer: int) -> Callable[[], Any]:
    target, device = target_of(node), torch.device(node.device)
    schema = schema_of(target, *arguments_of(node))
    bag_sizes = schema and schema.arguments.get("bag_size")  # Empty bags would be skipped.
    args, kwargs = _with_tensors(
        node, lambda v: _filled(_cut_out(node, types, v), 1 if v is bag_sizes else integer)
    )
    if "seeded" not in node.attributes:
        return partial(target, *args, **kwargs)
    state = kernels.generator_state(device)
    return partial(kernels.draw, device, state, True, target, *args, **kwargs)


def _filled(kind: TensorType, integer: int) -> torch.Tensor:
    dtype = torch_dtype(kind.dtype)
    # A full mask selects the most; 0.5 is a valid probability, variance and divisor.
    is_real = dtype.is_floating_point or dtype.is_complex
    fill = 0.5 if is_real else True if dtype is torch.bool else integer
    return tensor_of(kind, partial(torch.full, fill_value=fill))


@dataclass(frozen=True)
class KernelMemory:
    """The bytes of one run: the storage of each tensor returned, and scratch space on top."""

    results: tuple[Size, ...]  # 0 for a tensor that shares a storage.
    workspace: Size


def measure_memory(graph: Graph, *, limit: int | None = None) -> dict[str, KernelMemory]:
    """What each node that runs a kernel allocates, by name, in a step without symbols.

    Equal nodes are measured once in a process. A large node whose tensors alone pass ``limit``
    bytes is left out: no plan can hold it, and trying it could exhaust memory.
    """
    most = inf if limit is None else max(limit, _ALWAYS_MEASURED)
    owners, traced = storage_owners(graph.nodes), _types(graph)
    # Some kernels lay results out otherwise than was traced, which changes what their readers do.
    types, memory = dict(traced), {}
    with probing(_types_and_peak, _measured) as measure:
        for node in graph.nodes:
            if node.operator.external or is_marker(node):
                continue
            if shares_storage(node):
                if any(types[value.name] is not value.type for value in node.inputs):
                    types |= _by_name(node, _types_of(_run_without_data(node, types)))
            elif _traced_bytes(graph, node, owners) <= most:
                returned, peak = measure(node, types)
                real = {n: kind for n, kind in _by_name(node, returned).items() if owners[n] == n}
                sizes = tuple(_allocated_bytes(real.get(value.name)) for value in node.outputs)
                memory[node.name] = KernelMemory(sizes, max(0, peak - sum(sizes)))
                types |= real
    if graph.nodes[-1].name == BACKWARD_END:
        # Autograd copies, one after another, the gradients whose strides are not the traced ones.
        outputs = ((types[value.name], traced[value.name]) for value in graph.outputs)
        copies = (_allocated_bytes(packed(a)) for a, b in outputs if not same_strides(a, b))
        memory[BACKWARD_END] = KernelMemory((0,), max(copies, default=0))
    return memory


def with_measurements(
    graph: Graph, memory: Mapping[str, KernelMemory], costs: Mapping[str, Size] | None = None
) -> Graph:
    """The graph with measured bytes and costs, by node, in place of traced and modelled ones."""
    owners, storages, nodes = storage_owners(graph.nodes), dict[str, Size](), []

    def measured(value: Value) -> Value:
        if owners[value.name] not in storages:
            return value
        kind, storage = tensor_type_of(value), storages[owners[value.name]]
        layout = kind.strides, kind.offset, storage
        return replace(value, type=TensorType(kind.dtype, kind.shape, *layout, kind.device))

    for node in graph.nodes:
        if found := memory.get(node.name):
            storages.update(zip((value.name for value in node.outputs), found.results, strict=True))
            cost = (costs or {}).get(node.name, node.cost)
            node = replace(node, cost=as_size(cost), workspace=as_size(found.workspace))
        nodes.append(replace(node, outputs=tuple(map(measured, node.outputs))))
    return relinked(graph, nodes)


def _types(graph: Graph) -> dict[str, TensorType]:
    return {value.name: tensor_type_of(value) for node in graph.nodes for value in node.outputs}


def _traced_bytes(graph: Graph, node: Node, owners: Mapping[str, str]) -> int:
    """The bytes of a node's arguments and results, less those that exist before the step."""
    names = {owners[value.name] for value in node.inputs + node.outputs}
    made = (graph.value(name) for name in names if not graph.producer(name).operator.external)
    return sum(_storage_bytes(tensor_type_of(value)) for value in made)


def _types_and_peak(
    run: Callable[[], Any], device: torch.device
) -> tuple[list[TensorType | None], int]:
    returned: list[TensorType | None] = []
    changes = allocations_during(lambda: returned.extend(_types_of(run())), device)
    return returned, max(accumulate(changes, initial=0))


def _types_of(returned: Any) -> list[TensorType | None]:
    results = returned if isinstance(returned, list | tuple) else [returned]
    return [type_of(result) if torch.is_tensor(result) else None for result in results]


def _by_name(node: Node, returned: Sequence[TensorType | None]) -> dict[str, TensorType]:
    traced = compress(returned, node.attributes.get("returns", [True]))
    pairs = zip(node.outputs, traced, strict=False)
    return {v.name: real.on(tensor_type_of(v).device) for v, real in pairs if real}


def _allocated_bytes(kind: TensorType | None) -> int:
    if kind is None:
        return 0
    block = 1 if kind.device == "cpu" else _ACCELERATOR_BLOCK
    return -(-_storage_bytes(kind) // block) * block


def measure_costs(graph: Graph, names: Container[str], path: Path | None) -> dict[str, int]:
    """The nanoseconds that each of the named nodes takes, measured once for equal nodes.

    Times kept at ``path`` are reused, so that the plans saved beside them still apply.
    """
    nodes = [node for node in graph.nodes if node.name in names and not is_marker(node)]
    known, types = _nanoseconds if path is None else _read_times(path), _types(graph)
    count = len(known)
    with probing(_duration, known) as measure:
        costs = {node.name: measure(node, types) for node in nodes}
    if path is not None and len(known) > count:
        write_json(path, _FORMAT, _VERSION, {"nanoseconds": known})
    return costs


def _read_times(path: Path) -> dict[str, int]:
    with suppress(FactfoldError):
        document = read_json(path)
        check_format(document, _FORMAT, _VERSION, path)
        if isinstance(times := document.get("nanoseconds"), dict):
            return {key: ns for key, ns in times.items() if type(ns) is int and 0 <= ns < 2**53}
    return {}


def _duration(run: Callable[[], Any], device: torch.device) -> int:
    module = torch.get_device_module(device)
    times = []
    for _ in range(_RUNS):
        module.synchronize(device)
        start = time.perf_counter_ns()
        run()
        module.synchronize(device)
        times.append(time.perf_counter_ns() - start)
    return min(times)
