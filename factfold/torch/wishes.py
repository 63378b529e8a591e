"""``keep``, ``discard`` and ``max_runs`` for a training step, by module name or operator."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import Any

import torch

from factfold.ir import Node, UsageError
from factfold.solver import MemoryModel, Wish, WishReader, check_cap

from .capture import Step

Selectors = Sequence[Any]
"""Module names, which may hold ``*``, and operators such as ``torch.ops.aten.mm`` or "aten.mm"."""


@dataclass(frozen=True)
class StepWishes:
    """The options, with each operator as its name."""

    keep: tuple[str, ...] = ()
    discard: tuple[str, ...] = ()
    caps: tuple[tuple[str, int], ...] = ()
    cap_on_all: int | None = None

    @staticmethod
    def of(
        keep: Selectors, discard: Selectors, max_runs: int | Mapping[Any, int] | None
    ) -> StepWishes:
        lists = _names("keep", keep), _names("discard", discard)
        if isinstance(max_runs, Mapping):
            caps = ((_name("max_runs", key), check_cap(most)) for key, most in max_runs.items())
            return StepWishes(*lists, tuple(caps))
        return StepWishes(*lists, (), None if max_runs is None else check_cap(max_runs))

    def __bool__(self) -> bool:
        return self != StepWishes()

    def check(self, step: Step) -> None:
        """Refuse a name that selects nothing, which is most likely misspelt."""
        if not self or not step.tangents:
            return
        known = {name for node in step.graph.nodes for name in _names_of(node)}
        capped = [name for name, _ in self.caps]
        for option, given in (("keep", self.keep), ("discard", self.discard), ("max_runs", capped)):
            for pattern in given:
                if not any(fnmatchcase(name, pattern) for name in known):
                    close = get_close_matches(pattern, sorted(known), cutoff=0.4)
                    raise UsageError(
                        f"{option} names {pattern!r}, but no module or operator of that name runs "
                        "in this step: name a module as named_modules() does, or an operator as "
                        f"it was traced{f', such as {close}' if close else ''}"
                    )

    def for_step(self, step: Step, model: MemoryModel) -> list[Wish]:
        """The wishes on a step's model. A lone forward pass holds nothing for later."""
        if not self or not step.tangents:
            return []
        reader = WishReader(model)
        makers: dict[str, list[str]] = defaultdict(list)
        for node in step.graph.nodes:
            task, _ = model.locate(node.name) or (None, ())
            # A view would stand for its storage, which another module may have made.
            if task is not None and model.tasks[task].outputs:
                for name in _names_of(node):
                    makers[name].append(model.task_names[task])

        def selected(pattern: str) -> list[str]:
            return sorted(
                {x for name in makers if fnmatchcase(name, pattern) for x in makers[name]}
            )

        saved = _discardable(model)
        wishes = [reader.keep(pattern, selected(pattern)) for pattern in self.keep]
        wishes += (reader.discard(p, filter(saved.__contains__, selected(p))) for p in self.discard)
        wishes += (reader.cap(pattern, selected(pattern), most) for pattern, most in self.caps)
        return wishes if self.cap_on_all is None else [*wishes, reader.cap_all(self.cap_on_all)]


def _discardable(model: MemoryModel) -> set[str]:
    """The forward nodes that the backward pass could run again, and that make no result."""
    (end,) = model.part_ends
    results = {*model.tasks[end].inputs, *model.tasks[-1].inputs}
    return {
        name
        for name, task in zip(model.task_names, model.tasks[:end], strict=False)
        if task.repeatable and results.isdisjoint(task.outputs)
        if all(write > end for write in task.before)
    }


def _names_of(node: Node) -> set[str]:
    """The modules around a node, and its operator with and without overload and namespace."""
    operator = [*_prefixes(node.operator.name)][1:]
    bare = (name.partition(".")[2] for name in operator)
    return {*_prefixes(node.attributes.get("module") or ""), *operator, *bare}


def _prefixes(dotted: str) -> Iterator[str]:
    return accumulate(dotted.split("."), "{}.{}".format)


def _names(option: str, given: Selectors | None) -> tuple[str, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable | None):
        raise UsageError(f"{option} takes a list, such as ['layers.0', 'aten.mm'], not {given!r}")
    return tuple(sorted({_name(option, selector) for selector in given or ()}))


def _name(option: str, selector: Any) -> str:
    if isinstance(selector, str):
        return selector
    if isinstance(selector, type(torch.ops.aten.mm) | type(torch.ops.aten.mm.default)):
        return str(selector)
    raise UsageError(
        f"{option} takes module names and operators such as torch.ops.aten.mm, not {selector!r}"
    )
