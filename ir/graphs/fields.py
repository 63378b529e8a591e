"""Checked access to the fields of a graph file, and the decoding of types and attributes."""

from __future__ import annotations

import base64
import binascii
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from ..terms import Sort, Term, as_size, as_sort, parse
from .errors import GraphError, unknown_name
from .sizes import as_cost, size
from .types import (
    ListType,
    ObjectType,
    ScalarType,
    TensorType,
    TupleType,
    ValueType,
    item_size,
    tensor_type,
)

_REQUIRED = object()
# What people and spreadsheets write for a missing number. Each would also read as an expression.
_PLACEHOLDER = re.compile(r"#?n/?a|n\.a\.?|nan|none|null|nil|tbd|unknown|missing|inf|[-?]*")
_DECIMAL = re.compile(r"[0-9]*\.[0-9]+(?:e[+-]?[0-9]+)?|[0-9]+e[+-]?[0-9]+")
_KINDS = {
    str: "text",
    list: "a list",
    dict: "an object",
    bool: "true or false",
    int: "a whole number",
}


def shown(entry: Any) -> str:
    text = json.dumps(entry)
    return text if len(text) <= 60 else f"{text[:57]}..."


def record(entry: Any, what: str, known: Collection[str]) -> dict[str, Any]:
    """Return an object with its field names in lower case, all of them ``known``."""
    if not isinstance(entry, dict):
        raise GraphError(f"{what} must be an object, not {shown(entry)}")
    fields = {key.strip().lower(): item for key, item in entry.items()}
    if len(fields) < len(entry):
        raise GraphError(f"{what} has the same field twice, in different spellings")
    for key in fields:
        if key not in known:
            raise unknown_name(what, "field", key, known)
    return fields


def field(fields: Mapping[str, Any], key: str, kind: type, default: Any = _REQUIRED) -> Any:
    entry = fields.get(key)
    if entry is None and default is _REQUIRED:
        raise GraphError(f"the field {key!r} is missing")
    if entry is not None and kind is not object and type(entry) is not kind:
        raise GraphError(f"{key!r} must be {_KINDS[kind]}, not {shown(entry)}")
    return default if entry is None else entry


def names(fields: Mapping[str, Any], key: str) -> list[str]:
    listed: list[str] = field(fields, key, list, [])
    if not all(isinstance(name, str) and name for name in listed):
        raise GraphError(f"{key!r} must be a list of names, not {shown(listed)}")
    return listed


def pairs(fields: Mapping[str, Any], key: str) -> list[list[Any]]:
    listed: list[list[Any]] = field(fields, key, list, [])
    if not all(type(pair) is list and len(pair) == 2 and type(pair[0]) is str for pair in listed):
        raise GraphError(f"{key!r} must be a list of pairs, each starting with a name")
    return listed


class Decoder:
    """Reads what holds terms, whose bare names are int64 unless ``sorts`` says otherwise."""

    def __init__(self, sorts: Mapping[str, Any]) -> None:
        self.sorts = {name: as_sort(field(sorts, name, str)) for name in sorts}

    def term(self, text: Any) -> Term:
        if not isinstance(text, str):
            raise GraphError(f"an expression must be text, not {shown(text)}")
        return parse(text, sorts=self.sorts, default=Sort.INT64)

    def cost(self, entry: Any) -> Term:
        if isinstance(entry, str) and _DECIMAL.fullmatch(entry.strip().lower()):
            entry = float(entry)
        return as_cost(entry) if isinstance(entry, float) else self.size(entry, "cost")

    def size(self, entry: Any, what: str, *, signed: bool = False) -> Term:
        if isinstance(entry, str) and _PLACEHOLDER.fullmatch(entry.strip().lower()):
            if not self.sorts.keys() >= set(entry.split("/")):
                raise GraphError(f"{what!r} is {shown(entry)}, which is not a number")
        if isinstance(entry, float) and entry.is_integer():
            entry = int(entry)
        if type(entry) not in (int, str):
            raise GraphError(
                f"{what!r} must be a whole number or an expression, not {shown(entry)}"
            )
        term = as_size(entry, sorts=self.sorts) if isinstance(entry, str) else size(entry)
        if not signed and isinstance(term.payload, int) and term.payload < 0:
            raise GraphError(f"{what!r} cannot be negative, as {shown(entry)} is")
        return term

    def type(self, entry: Any) -> ValueType:
        if isinstance(entry, dict) and len(entry) == 1:
            if "scalar" in entry:
                return ScalarType(as_sort(field(entry, "scalar", str)))
            if "list" in entry:
                return ListType(self.type(entry["list"]))
            if "tuple" in entry:
                return TupleType(tuple(map(self.type, field(entry, "tuple", list))))
            if "object" in entry:
                return ObjectType(field(entry, "object", str))
        fields = record(entry, "a type", ("dtype", "shape", "strides", "offset", "storage_bytes"))
        dtype = field(fields, "dtype", str, "float32")
        shape = [self.size(extent, "shape") for extent in field(fields, "shape", list)]
        if fields.keys() <= {"dtype", "shape"}:
            return tensor_type(shape, dtype)
        if fields.get("strides", ()) is None:
            return TensorType(dtype, shape)
        strides = [
            self.size(step, "strides", signed=True) for step in field(fields, "strides", list)
        ]
        offset = self.size(field(fields, "offset", object), "offset", signed=True)
        storage = self.size(field(fields, "storage_bytes", object), "storage_bytes")
        return TensorType(dtype, shape, strides, offset, storage)

    def attribute(self, entry: Any) -> Any:
        if isinstance(entry, list):
            return tuple(map(self.attribute, entry))
        if not isinstance(entry, dict):
            return entry
        if entry.keys() == {"term"}:
            return self.term(entry["term"])
        if entry.keys() == {"float"} and entry["float"] in ("inf", "-inf", "nan"):
            return float(entry["float"])
        return _array(record(entry, "an array", ("dtype", "shape", "base64")))


def _array(fields: Mapping[str, Any]) -> Any:
    import numpy as np

    from .arrays import frozen_array

    dtype, shape = field(fields, "dtype", str), field(fields, "shape", list)
    item_size(dtype)
    try:
        data = base64.b64decode(field(fields, "base64", str), validate=True)
        array = np.frombuffer(data, np.dtype(dtype).newbyteorder("<")).reshape(shape)
    except (binascii.Error, TypeError, ValueError, OverflowError) as error:
        raise GraphError(f"the data is not a {dtype} array of shape {shape}: {error}") from error
    return frozen_array(array, dtype)
