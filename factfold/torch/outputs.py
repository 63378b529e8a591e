"""Keeping only some outputs of a training call, so that the others need never exist."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from factfold.ir import UsageError

OutputNames: TypeAlias = tuple[str | int, ...]


def as_output_names(outputs: Sequence[str | int] | None) -> OutputNames | None:
    if outputs is None:
        return None
    is_list = isinstance(outputs, list | tuple)
    if not is_list or not outputs or any(type(name) not in (str, int) for name in outputs):
        raise UsageError(
            f"outputs must list names or positions, as in outputs=['loss'], not {outputs!r}"
        )
    return tuple(outputs)


class Selection(NamedTuple):
    """What leaves the traced code in place of a module's output."""

    kind: type
    keys: list[Any]  # Of all the members.
    kept: dict[Any, Any]


def select(output: Any, names: OutputNames, training: bool) -> Any:
    """The named members of ``output``. Dynamo traces this, and drops what is left behind."""
    members = _members(output)
    keys, kept = list(members), {}
    for name in names:
        is_position = isinstance(name, int) and -len(keys) <= name < len(keys)
        key = keys[int(name)] if is_position and name not in members else name
        if members.get(key) is None:
            # Without labels there is no loss, which is no mistake outside training.
            present = [key for key in keys if members[key] is not None]
            return Selection(type(output), present, {}) if training else output
        kept[key] = members[key]
    return Selection(type(output), keys, kept)


def _members(output: Any) -> dict[Any, Any]:
    if isinstance(output, Mapping):
        return dict(output.items())
    if isinstance(output, tuple | list):
        keys = getattr(type(output), "_fields", range(len(output)))
        return {key: output[position] for position, key in enumerate(keys)}
    fields = getattr(type(output), "__dataclass_fields__", ())
    return {name: getattr(output, name) for name in fields}


def rebuild(selection: Any, names: OutputNames) -> Any:
    """An output of the module's own class. A mapping lacks the other members; elsewhere they are
    None.
    """
    if not isinstance(selection, Selection):
        return selection
    kind, keys, kept = selection
    if not kept:
        found = f"has only {keys}" if keys else "has no members"
        raise UsageError(
            f"outputs={list(names)}, but the {kind.__name__} that this call returns {found}: name "
            "those that it has (a Hugging Face model returns a loss only when it is given labels)"
        )
    if issubclass(kind, Mapping):
        make: Any = kind
        return make(**kept) if dataclasses.is_dataclass(kind) else make(kept)
    members = [kept.get(key) for key in keys]
    if issubclass(kind, tuple | list):
        return getattr(kind, "_make", kind)(members)
    # A dataclass, whose ``__post_init__`` has run already.
    output: Any = object.__new__(kind)
    for key, member in zip(keys, members, strict=True):
        object.__setattr__(output, key, member)
    return output
