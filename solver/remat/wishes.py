"""What a user asks of a plan beside its budget."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from numbers import Integral
from typing import Any

from factfold.ir import GraphError, UsageError, Value

from .model import MemoryModel
from .search.dependences import DependenceIndex
from .search.restrictions import Drop, Wish

Names = Iterable[str | Value] | Mapping[str, Iterable[str | Value]]
"""Nodes or values; or groups of them by label, each group being one wish."""

RunCaps = int | Mapping[str, int] | None


def read_wishes(
    model: MemoryModel, keep: Names = (), discard: Names = (), max_runs: RunCaps = None
) -> tuple[Wish, ...]:
    """Check the options against a graph. Return the model's own wishes, and one for each item."""
    reader = WishReader(model)
    wishes = [*model.wishes, *(reader.keep(*group) for group in _groups("keep", keep))]
    wishes += (reader.discard(*group) for group in _groups("discard", discard))
    if isinstance(max_runs, Mapping):
        wishes += (reader.cap(_name("max_runs", x), [x], most) for x, most in max_runs.items())
    elif max_runs is not None:
        wishes.append(reader.cap_all(max_runs))
    return tuple({wish.label: wish for wish in wishes}.values())


def with_wishes_listed(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the planner's options with names in lists, which several searches can read."""
    listed = dict(options)
    for option in ("keep", "discard"):
        if isinstance(given := options.get(option), Mapping):
            listed[option] = dict(_groups(option, given))
        elif given is not None:
            listed[option] = _listed(option, given)
    return listed


def check_cap(most: object) -> int:
    if not isinstance(most, Integral) or isinstance(most, bool) or int(most) < 1:
        raise UsageError(
            f"max_runs counts the first run too, so it is a whole number from 1 up, not {most!r}"
        )
    return int(most)


def _groups(option: str, given: Names | None) -> Iterator[tuple[str, Iterable[str | Value]]]:
    if isinstance(given, Mapping):
        yield from ((label, _listed(option, names)) for label, names in given.items())
    elif given is not None:
        yield from ((_name(option, name), [name]) for name in _listed(option, given))


def _listed(option: str, names: Iterable[str | Value]) -> list[str | Value]:
    if isinstance(names, str | Value) or not isinstance(names, Iterable):
        raise UsageError(f"{option} takes a list of names, such as ['a'], not {names!r}")
    # A set's order changes from run to run, and the plan must not.
    return sorted(names, key=str) if isinstance(names, set | frozenset) else list(names)


def _name(option: str, ref: object) -> str:
    if not isinstance(ref, str | Value):
        raise UsageError(f"{option} names nodes or values, and {ref!r} is neither")
    return ref if isinstance(ref, str) else ref.name


class WishReader:
    """Makes one wish of a group of names."""

    def __init__(self, model: MemoryModel) -> None:
        self._model = model

    def keep(self, label: str, names: Iterable[str | Value]) -> Wish:
        return Wish(f"keep {label!r}", self._caps("keep", names, 1))

    def discard(self, label: str, names: Iterable[str | Value]) -> Wish:
        return Wish(f"discard {label!r}", drops=[d for name in names for d in self._drops(name)])

    def cap(self, label: str, names: Iterable[str | Value], most: int) -> Wish:
        most = check_cap(most)
        return Wish(f"max_runs {most} for {label!r}", self._caps("max_runs", names, most))

    def cap_all(self, most: int) -> Wish:
        most = check_cap(most)
        return Wish(f"max_runs {most}", dict.fromkeys(range(len(self._model.tasks)), most))

    def _caps(self, option: str, names: Iterable[str | Value], most: int) -> dict[int, int]:
        """A view is recomputed when its storage is, so a cap on it is one on that."""
        tasks = []
        for name in names:
            task, buffers = self._find(option, name)
            tasks += [task] if task is not None else []
            tasks += (self._model.structure.producers[buffer] for buffer in buffers)
        return dict.fromkeys(tasks, most)

    def _drops(self, name: str | Value) -> Iterator[Drop]:
        _, buffers = self._find("discard", name)
        if not buffers:
            raise UsageError(
                f"discard names {_name('discard', name)!r}, which holds none of the plan's memory: "
                "inputs, constants and views of them belong to the caller"
            )
        for buffer in buffers:
            maker, readers = self._index.producers[buffer], self._index.readers[buffer]
            end = next((end for end in self._model.part_ends if end > maker), None)
            if end is not None:
                yield Drop(buffer, end, maker, next((r for r in readers if r > end), None))
            elif readers:
                gaps = pairwise((maker, *readers))
                used, read = max(gaps, key=lambda gap: (gap[1] - gap[0], gap))
                yield Drop(buffer, read - 1, used, read)

    @cached_property
    def _index(self) -> DependenceIndex:
        return DependenceIndex(self._model.structure, keep_order=False)

    def _find(self, option: str, ref: str | Value) -> tuple[int | None, tuple[int, ...]]:
        name = _name(option, ref)
        if isinstance(ref, Value):
            self._model.graph.value(ref)
        if (found := self._model.locate(name)) is not None:
            return found
        try:
            self._model.graph.value(name)
        except GraphError as error:
            raise UsageError(f"{option}: {error}") from None
        raise UsageError(
            f"{option} names {name!r}, which is inside a block: a plan runs an if or a loop as "
            "one step, so name that"
        )
