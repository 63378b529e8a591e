"""Measuring what each operator allocates and how long it takes, alone, on stand-in tensors."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import accumulate, compress
from math import inf
from pathlib import Path
from typing import Any, TypeAlias

import sympy
import torch

from factfold.ir import (
    Graph,
    Node,
    Size,
    TensorType,
    Term,
    Trait,
    Value,
    as_attributes,
    as_size,
    change_type,
    evaluate,
    same_strides,
)

from .arguments import Held, shown, target_of
from .aten import shares_storage, storage_owners
from .devices import allocated_bytes, check_devices, hardware, kernel_settings
from .errors import CaptureError, ViewError
from .measurement_files import (
    MEMORY_FILE,
    TIMES_FILE,
    Measurement,
    entry_name,
    read_memory,
    read_times,
    write_memory,
    write_times,
)
from .passes import BACKWARD_END, BACKWARD_START, is_marker, relinked
from .private.tracing import allocations_during, evaluate_size, measuring_thread
from .stand_ins import call_on, needs_both_extremes, real_arguments, stand_ins, with_tensors
from .tensors import axis_order, number, packed, placement, tensor_of, tensor_type_of, type_of

Types: TypeAlias = Mapping[str, TensorType]
# Given a function that runs the call and the device that it runs on, finds something out.
Probe: TypeAlias = Callable[[Callable[[], Any], torch.device], Any]

_ALWAYS_MEASURED = 256 << 20  # So that an error can name a budget that will work.
_RUNS = 3


_measured: dict[str, Measurement] = {}
_nanoseconds: dict[str, int] = {}

library_bytes: Counter[str] = Counter()
"""By device, what libraries such as cuBLAS have kept for the measuring thread after a first run."""


@dataclass(frozen=True)
class KernelMemory:
    """The bytes of one run: the storage of each tensor returned, and scratch space on top."""

    results: tuple[Size, ...]  # As requested; 0 for a tensor that shares a storage.
    workspace: Size
    blocks: int = 0  # How many allocations it makes, each of which may be rounded up.


class AtShape:
    """Puts numbers in the place of a graph's symbols."""

    def __init__(self, values: Mapping[str, int]) -> None:
        self.values = values
        self.size: Callable[[Term], int] = cache(
            lambda term: int(evaluate(term, values, overflow="exact"))
        )
        self.type: Callable[[Any], Any] = cache(
            lambda kind: (
                change_type(kind, lambda size: as_size(self.size(size))) if values else kind
            )
        )

    def node(self, node: Node) -> Node:
        if not self.values or node.has(Trait.CONSTANT):
            return node
        return replace(
            node,
            outputs=tuple(replace(value, type=self.type(value.type)) for value in node.outputs),
            attributes=as_attributes({key: self._entry(e) for key, e in node.attributes.items()}),
        )

    def _entry(self, entry: Any) -> Any:
        if isinstance(entry, tuple):
            return tuple(map(self._entry, entry))
        if isinstance(entry, Held) and isinstance(entry.value, sympy.Basic):
            return evaluate_size(entry.value, self.values)
        return self.size(entry) if isinstance(entry, Term) else entry


class Meter:
    """Measures the kernels of a step's graph. Equal calls are measured once in a process.

    A large node whose tensors alone pass ``limit`` bytes is left out: no plan can hold it, and
    trying it could exhaust memory. ``file`` names the files that keep measurements between runs.
    """

    def __init__(
        self, graph: Graph, limit: int | None = None, file: Callable[[str], Path] | None = None
    ) -> None:
        self._graph, self._owners, self._file = graph, storage_owners(graph.nodes), file
        self._most = inf if limit is None else max(limit, _ALWAYS_MEASURED)
        nodes = [node for node in graph.nodes if not (node.operator.external or is_marker(node))]
        check_devices(nodes)
        self._unlike_trace: set[int] = set()
        # Each node that runs, whether it is a view, and a number that equal ones have in common.
        numbers: dict[object, int] = {}
        self._calls = [
            (node, shares_storage(node), numbers.setdefault(self._signature(node), len(numbers)))
            for node in nodes
        ]

    @property
    def kinds(self) -> dict[str, int]:
        """For each node that runs a kernel, a number that it shares with the nodes equal to it."""
        return {node.name: kind for node, is_view, kind in self._calls if not is_view}

    def memory(
        self,
        at: AtShape | None = None,
        inputs: Mapping[Any, Any] | None = None,
        kinds: Container[int] | None = None,
    ) -> dict[str, KernelMemory]:
        """What each kernel allocates, by its node's name. ``inputs`` are those of a real call.

        Given ``kinds``, only those are measured, and whatever has shown an untraced layout.
        """
        at, memory = at or AtShape({}), {}
        # Some kernels lay results out otherwise than was traced, which changes what readers do.
        actual: dict[str, TensorType] = {}
        seen: dict[object, tuple[KernelMemory | None, Sequence[TensorType | None]]] = {}
        path = self._file and self._file(MEMORY_FILE)
        saved, count = self._saved, len(self._saved)
        with measuring_thread() as worker:
            prober = _Prober(worker, self._graph, at, inputs)
            for node, is_view, kind in self._calls:
                changed = tuple([actual.get(value.name) for value in node.inputs])
                is_wanted = kinds is None or kind in kinds or kind in self._unlike_trace
                if (is_view or not is_wanted) and not any(changed):
                    continue
                if (key := (kind, changed)) not in seen:
                    types = {v.name: actual.get(v.name) or at.type(v.type) for v in node.inputs}
                    if is_view:
                        seen[key] = None, _view_types(at.node(node), types)
                    else:
                        seen[key] = self._kernel(at, node, types, prober)
                found, layouts = seen[key]
                if found is not None:
                    memory[node.name] = found
                if any(layouts):
                    self._unlike_trace.add(kind)
                    actual.update(
                        (v.name, k) for v, k in zip(node.outputs, layouts, strict=True) if k
                    )
        if path and len(saved) > count:
            write_memory(path, read_memory(path) | saved)
        if self._graph.nodes[-1].name == BACKWARD_END:
            # Autograd copies, one after another, the gradients whose strides are not as traced.
            outputs = ((actual.get(value.name), value.type) for value in self._graph.outputs)
            unfit = (packed(a) for a, b in outputs if a and not same_strides(a, at.type(b)))
            copies = (number(allocated_bytes(kind.nbytes, kind.device)) for kind in unfit)
            memory[BACKWARD_END] = KernelMemory((0,), max(copies, default=0), 1)
        return memory

    def costs(self, names: Container[str], inputs: Mapping[Any, Any]) -> dict[str, int]:
        """The nanoseconds that each of the named nodes takes, in a graph without symbols.

        Saved times are reused, so that the plans saved beside them still apply.
        """
        path = self._file and self._file(TIMES_FILE)
        times, costs = read_times(path) if path else _nanoseconds, {}
        count = len(times)
        with measuring_thread() as worker:
            prober = _Prober(worker, self._graph, AtShape({}), inputs)
            for node in (node for node, _, _ in self._calls if node.name in names):
                types = _cut_out(node, {value.name: tensor_type_of(value) for value in node.inputs})
                if (key := prober.key(node, types)) not in times:
                    times[key] = prober.run(_duration, node, types)
                costs[node.name] = times[key]
        if path and len(times) > count:
            write_times(path, times)
        return costs

    @cached_property
    def _saved(self) -> dict[str, Measurement]:
        return read_memory(self._file(MEMORY_FILE)) if self._file else {}

    def _signature(self, node: Node) -> object:
        values = node.inputs + node.outputs
        owners = [self._owners[value.name] for value in values]
        sharing = tuple(map(owners.index, owners))
        external = tuple(self._graph.producer(owner).operator.external for owner in owners)
        types = tuple(value.type for value in values)
        stated = tuple(item for item in node.attributes.items() if item[0] != "module")
        return node.operator, stated, types, sharing, external

    def _kernel(
        self, at: AtShape, node: Node, types: Types, prober: _Prober
    ) -> tuple[KernelMemory | None, list[TensorType | None]]:
        """What a node allocates, and the type of each result that is not as traced."""
        if self._traced_bytes(node, at) > self._most:
            return None, []
        node = at.node(node)
        types = _cut_out(node, types)
        key = prober.key(node, types)
        # Another library's operator may change while its name and PyTorch's version stay.
        library = node.operator.name.partition(".")[0]
        is_kept = self._file is not None and library in ("aten", node.operator.name)
        entry = entry_name(key, hardware(node.device)) if is_kept else ""
        if key not in _measured:
            _measured[key] = self._saved.get(entry) or prober.largest(node, types)
        returned, peak, blocks = _measured[key]
        if is_kept:
            self._saved[entry] = _measured[key]
        pairs = list(zip(node.outputs, _of_outputs(node, returned), strict=True))
        own = [kind if self._owners[value.name] == value.name else None for value, kind in pairs]
        sizes = [_storage_bytes(kind) if kind else 0 for kind in own]
        here = (kind for kind in own if kind and kind.device == node.device)
        held = sum(number(allocated_bytes(_storage_bytes(kind), node.device)) for kind in here)
        layouts = [
            None if kind is v.type else kind for v, kind in zip(node.outputs, own, strict=True)
        ]
        return KernelMemory(tuple(sizes), max(0, peak - held), blocks), layouts

    def _traced_bytes(self, node: Node, at: AtShape) -> int:
        """The bytes of a node's arguments and results, less those that exist before the step."""
        graph, names = self._graph, {self._owners[v.name] for v in node.inputs + node.outputs}
        made = (graph.value(name) for name in names if not graph.producer(name).operator.external)
        return sum(at.size(placement(tensor_type_of(value))[2]) for value in made)


def with_measurements(
    graph: Graph, memory: Mapping[str, KernelMemory], costs: Mapping[str, Size] | None = None
) -> Graph:
    """The graph with measured bytes and costs, by node, in place of traced and modelled ones."""
    owners, storages, nodes = storage_owners(graph.nodes), dict[str, Size](), []

    @cache
    def stored_in(kind: TensorType, storage: Size) -> TensorType:
        layout = kind.strides, kind.offset, allocated_bytes(storage, kind.device)
        return TensorType(kind.dtype, kind.shape, *layout, kind.device)

    def measured(value: Value) -> Value:
        if owners[value.name] not in storages:
            return value
        kind = stored_in(tensor_type_of(value), storages[owners[value.name]])
        return value if kind is value.type else replace(value, type=kind)

    for node in graph.nodes:
        if found := memory.get(node.name):
            storages.update(zip((value.name for value in node.outputs), found.results, strict=True))
            cost, workspace = (
                as_size((costs or {}).get(node.name, node.cost)),
                as_size(found.workspace),
            )
            if cost is not node.cost or workspace is not node.workspace:
                node = replace(node, cost=cost, workspace=workspace)
        elif node.name == BACKWARD_START:  # A tangent may have to be copied.
            storages.update((v.name, placement(tensor_type_of(v))[2]) for v in node.outputs)
        outputs = tuple(map(measured, node.outputs))
        nodes.append(node if outputs == node.outputs else replace(node, outputs=outputs))
    return relinked(graph, nodes)


class _Prober:
    """Runs the nodes of a graph alone, on a worker."""

    def __init__(
        self, worker: Executor, graph: Graph, at: AtShape, inputs: Mapping[Any, Any] | None
    ) -> None:
        self._worker, self._graph, self._at, self._inputs = worker, graph, at, inputs
        self._settings = (torch.__version__, kernel_settings())

    def key(self, node: Node, types: Types) -> str:
        """Text that two calls share if they run the same kernel in the same way."""
        arguments = tuple(with_tensors(node, lambda value: _spelled(types[value.name])))
        return repr((self._settings, node.operator.name, arguments, "seeded" in node.attributes))

    def largest(self, node: Node, types: Types) -> Measurement:
        """The memory of a node, on the stand-ins for which it needs most."""
        orders = [(0,), (1,)] if needs_both_extremes(node) else [(0, 1)]
        found: list[Measurement] = [self.run(_measure, node, types, order) for order in orders]
        return max(found, key=lambda measurement: measurement.peak)

    def run(self, probe: Probe, node: Node, types: Types, integers: Sequence[int] = (0, 1)) -> Any:
        return self._worker.submit(self._try, probe, node, types, integers).result()

    def _try(self, probe: Probe, node: Node, types: Types, integers: Sequence[int]) -> Any:
        """Probe with integers of 0, which are valid indices, or else of 1, which are divisors.

        Failing both, compute the arguments that the node has in a real call.
        """
        sources = [partial(stand_ins, node, types, integer) for integer in integers]
        if self._inputs is not None:
            sources.append(partial(real_arguments, self._graph, node, self._inputs, self._at.node))
        failures = []
        for source in sources:
            try:
                with torch.no_grad():
                    return probe(call_on(node, source()), torch.device(node.device))
            except Exception as error:
                failures.append(f"{type(error).__name__}: {error}".splitlines()[0])
        raise CaptureError(
            f"cannot measure the memory of {node.operator.name} in "
            f"{node.attributes['module'] or 'the module'}, because it fails when it runs alone "
            f"({failures[-1]}): if one operator is too large for the device, use a smaller batch; "
            "otherwise move this one out of the compiled module"
        )


@cache
def _spelled(kind: TensorType) -> object:
    """A type as the keys of saved operator times spell it."""
    strides, offset, storage_bytes = placement(kind)
    return shown(
        f"Layout(dtype=torch.{kind.dtype}, device={torch.device(kind.device)!r}, "
        f"shape={tuple(map(number, kind.shape))}, strides={tuple(map(number, strides))}, "
        f"offset={number(offset)}, storage_bytes={number(storage_bytes)}, order={axis_order(kind)})"
    )


def _view_types(node: Node, types: Types) -> list[TensorType | None]:
    """What a view returns, found on tensors that have layouts only."""
    args, kwargs = with_tensors(node, lambda value: tensor_of(types[value.name].on("meta")))
    try:
        returned = _of_outputs(node, _types_of(target_of(node)(*args, **kwargs)))
    except RuntimeError as error:
        raise ViewError(node.name) from error
    return [kind and kind.on(types[node.inputs[0].name].device) for kind in returned]


def _storage_bytes(kind: TensorType) -> int:
    return number(placement(kind)[2])


def _cut_out(node: Node, types: Types) -> Types:
    """The arguments' types without the rest of their storage, unless the node copies all that."""
    results = map(tensor_type_of, node.outputs)
    if node.has(Trait.WHOLE_STORAGE) or any(_storage_bytes(r) > number(r.nbytes) for r in results):
        return types
    return {name: _without_surroundings(kind) for name, kind in types.items()}


def _without_surroundings(kind: TensorType) -> TensorType:
    shape, strides = [*map(number, kind.shape)], [*map(number, placement(kind)[0])]
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    extent = 0 if 0 in shape else (last + 1) * kind.item_size
    return TensorType(kind.dtype, shape, strides, 0, extent, kind.device)


def _measure(run: Callable[[], Any], device: torch.device) -> Measurement:
    if device.type != "cpu":  # A first run may set up a library, whose memory then stays.
        library_bytes[str(device)] += sum(allocations_during(lambda: _types_of(run()), device))
    returned: list[TensorType | None] = []
    changes = allocations_during(lambda: returned.extend(_types_of(run())), device)
    peak = max(accumulate(changes, initial=0))
    return Measurement(returned, peak, sum(change > 0 for change in changes))


def _types_of(returned: Any) -> list[TensorType | None]:
    results = returned if isinstance(returned, list | tuple) else [returned]
    return [type_of(result) if torch.is_tensor(result) else None for result in results]


def _of_outputs(node: Node, returned: Sequence[TensorType | None]) -> list[TensorType | None]:
    """The real type of each of a node's outputs; None where the kernel returns no tensor."""
    listed = list(compress(returned, node.attributes.get("returns", [True])))
    return listed + [None] * (len(node.outputs) - len(listed))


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
