"""Keeping the joint graph of a step between runs, so that only Dynamo has to trace it again."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_aggregate

from factfold.ir import (
    Attributes,
    FactfoldError,
    Graph,
    Value,
    check_format,
    json_field,
    load_graph,
    read_json,
    read_text,
    write_json,
)

from .arguments import Held
from .devices import hardware, kernel_settings
from .exporter import stored_tensor
from .importer import Imported
from .passes import relinked
from .private.dynamo import real_tensors
from .private.joint import Signature, trace_key
from .tensors import tensor_of, tensor_type_of

_FORMAT, _VERSION = "trace", 1


class SavedTrace:
    """Two files: the graph, and how a call maps to it. The fields are None until both are there."""

    def __init__(self, path: Path) -> None:
        self._path, self._graph_path = path, path.with_suffix(".graph.json")
        self.signature: Signature | None = None
        self.imported: Imported | None = None
        with suppress(FactfoldError):  # What is missing or damaged is simply traced again.
            self._load()

    @staticmethod
    def of(
        module: fx.GraphModule, examples: Sequence[Any], file: Callable[[str], Path] | None
    ) -> SavedTrace | None:
        """The files for a graph from Dynamo, unless there is no cache or no key for it."""
        if file is None or (key := trace_key(module, examples)) is None:
            return None
        devices = sorted({str(x.device) for x in examples if x.device.type in ("cpu", "cuda")})
        name = _digest(key, kernel_settings(), [*map(hardware, devices)], _own_source())
        return SavedTrace(file(f"{_FORMAT}-{name}.json"))

    def save(self, signature: Signature, imported: Imported) -> None:
        """Write both files, unless the graph holds an object that they cannot."""
        graph, inputs, returned = imported
        if not _can_be_saved(graph) or not all(isinstance(x, Value | None) for x in returned):
            return
        graph.save(self._graph_path)
        constants = ((node.name, stored_tensor(node)) for node in graph.nodes)
        fields = {
            "signature": asdict(signature),
            "inputs": [value.name for value in inputs],
            "returned": [None if value is None else value.name for value in returned],
            "constants": {name: _bytes_of(x).hex() for name, x in constants if x is not None},
        }
        write_json(self._path, _FORMAT, _VERSION, {"trace": fields, "seal": self._seal(fields)})

    def _load(self) -> None:
        document = read_json(self._path)
        check_format(document, _FORMAT, _VERSION, self._path)
        fields = json_field(document, "trace", dict)
        if document.get("seal") != self._seal(fields):
            return
        graph = load_graph(self._graph_path)
        nodes = {node.name: node for node in graph.nodes}
        for name, text in fields["constants"].items():
            data = Held("tensor", _tensor_from(bytes.fromhex(text), graph.value(name)))
            nodes[name] = replace(nodes[name], attributes=Attributes({"data": data}))
        graph = relinked(graph, nodes.values())
        inputs, returned = (
            tuple(None if name is None else graph.value(name) for name in fields[key])
            for key in ("inputs", "returned")
        )
        self.signature = Signature(**fields["signature"])
        self.imported = Imported(graph, inputs, returned)

    def _seal(self, fields: object) -> str:
        """A checksum: the gradients rest on these files, and nothing else can check them."""
        return _digest(self._path.name, fields, read_text(self._graph_path))


def _can_be_saved(graph: Graph) -> bool:
    entries: list[Any] = []
    for node in graph.nodes:
        if not node.operator.external:
            map_aggregate(tuple(node.attributes.values()), entries.append)
    return not any(isinstance(entry, Held) for entry in entries)


def _bytes_of(tensor: torch.Tensor) -> bytes:
    return bytes(tensor.untyped_storage().tolist())  # type: ignore[no-untyped-call]


def _tensor_from(storage: bytes, like: Value) -> torch.Tensor:
    def allocate(_: Any, dtype: torch.dtype, device: str) -> torch.Tensor:
        return torch.tensor(list(storage), dtype=torch.uint8, device=device).view(dtype)

    with real_tensors():
        return tensor_of(tensor_type_of(like), allocate)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@cache
def _own_source() -> str:
    """Another version of this package may import the same trace in another way."""
    return _digest(*map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))
