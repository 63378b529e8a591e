"""The files in a cache folder that keep measurements of operators between runs."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from factfold.ir import FactfoldError, TensorType, check_format, read_json, write_json

from .tensors import number, placement

_TIMES, _MEMORY, _VERSION = "operator-times", "operator-memory", 1
TIMES_FILE, MEMORY_FILE = f"{_TIMES}.json", f"{_MEMORY}.json"


class Measurement(NamedTuple):
    """What one run of a kernel returned, the most bytes that it held, and in how many blocks."""

    returned: Sequence[TensorType | None]
    peak: int
    blocks: int


def entry_name(call: str, hardware: str) -> str:
    """The key of a call's memory in the file."""
    return hashlib.sha256(f"{call} on {hardware}".encode()).hexdigest()[:32]


def _read_table(path: Path, kind: str, field: str) -> dict[str, Any]:
    """What is missing or damaged is simply measured again."""
    with suppress(FactfoldError):
        document = read_json(path)
        check_format(document, kind, _VERSION, path)
        if isinstance(table := document.get(field), dict):
            return table
    return {}


def read_times(path: Path) -> dict[str, int]:
    times = _read_table(path, _TIMES, "nanoseconds")
    return {key: ns for key, ns in times.items() if type(ns) is int and 0 <= ns < 2**53}


def write_times(path: Path, times: Mapping[str, int]) -> None:
    write_json(path, _TIMES, _VERSION, {"nanoseconds": times})


def read_memory(path: Path) -> dict[str, Measurement]:
    found = {}
    for key, entry in _read_table(path, _MEMORY, "kernels").items():
        if isinstance(entry, list) and entry[-1:] == [_seal(key, entry[:-1])]:
            returned, peak, blocks, _ = entry
            found[key] = Measurement(
                [kind and TensorType(*kind) for kind in returned], peak, blocks
            )
    return found


def write_memory(path: Path, measurements: Mapping[str, Measurement]) -> None:
    def fields(kind: TensorType) -> list[Any]:
        strides, offset, storage = placement(kind)
        layout = [*map(number, strides)], number(offset), number(storage)
        return [kind.dtype, [*map(number, kind.shape)], *layout, kind.device]

    kernels = {}
    for key, (returned, peak, blocks) in measurements.items():
        entry = [[kind and fields(kind) for kind in returned], peak, blocks]
        kernels[key] = [*entry, _seal(key, entry)]
    write_json(path, _MEMORY, _VERSION, {"kernels": kernels})


def _seal(key: str, entry: object) -> str:
    """A checksum: the budget rests on these figures, and nothing else can check them."""
    return hashlib.sha256(repr((key, entry)).encode()).hexdigest()[:16]
