"""Alias annotations, in the notation of PyTorch's operator schemas."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from .errors import GraphError

_SIGNATURE = re.compile(r"\s*\(((?:[^()]|\([^()]*\))*)\)\s*->\s*(.*?)\s*", re.S)
_ENTRY = re.compile(r"\w+(?:\((\*|\w+(?:\|\w+)*)?(!)?(->\*)?\))?(\.\.\.)?")


@dataclass(frozen=True, slots=True)
class Alias:
    """What an operator does with one argument or result. The default is read-only, or fresh."""

    labels: frozenset[str] = frozenset()
    writes: bool = False
    escapes: bool = False

    def __str__(self) -> str:
        if not self.labels and not self.writes:
            return "Tensor(*)" if self.escapes else "Tensor"
        marks = "!" * self.writes + " -> *" * self.escapes
        return f"Tensor({'|'.join(sorted(self.labels))}{marks})"


_PLAIN = Alias()


@dataclass(frozen=True, slots=True)
class Annotation:
    """How an operator's results alias its arguments, and which arguments it writes.

    Positions beyond those listed are plain, unless the last entry ends in ``...`` and so repeats.

    >>> add_ = Annotation.parse("(Tensor(a!), Tensor) -> Tensor(a!)")
    >>> add_.argument(0).writes, add_.argument(1).writes, add_.sources(0, 2)
    (True, False, (0,))
    """

    arguments: tuple[Alias, ...] = ()
    results: tuple[Alias, ...] = ()
    more_arguments: Alias = _PLAIN
    more_results: Alias = _PLAIN

    @staticmethod
    @lru_cache(maxsize=1024)
    def parse(text: str) -> Annotation:
        """Read text such as ``(Tensor(a), Tensor) -> (Tensor(a), Tensor)``; "" is all plain."""
        if not text.strip():
            return Annotation()
        match = _SIGNATURE.fullmatch(text)
        if match is None:
            raise GraphError(f"cannot read the annotation {text!r}: write '(ARGUMENTS) -> RESULTS'")
        listed = match[2][1:-1] if match[2].startswith("(") and match[2].endswith(")") else match[2]
        arguments, more_arguments = _parse_entries(match[1], text)
        results, more_results = _parse_entries(listed, text)
        bound = {label for alias in (*arguments, more_arguments) for label in alias.labels}
        for alias in (*results, more_results):
            if unbound := alias.labels - bound:
                raise GraphError(f"in {text!r}, no argument has the label {min(unbound)!r}")
        return Annotation(arguments, results, more_arguments, more_results)

    def argument(self, index: int) -> Alias:
        return self.arguments[index] if index < len(self.arguments) else self.more_arguments

    def result(self, index: int) -> Alias:
        return self.results[index] if index < len(self.results) else self.more_results

    def sources(self, result: int, arguments: int) -> tuple[int, ...]:
        """Return the positions, among so many arguments, of those that a result points to."""
        labels = self.result(result).labels
        if not labels:
            return ()
        return tuple(index for index in range(arguments) if labels & self.argument(index).labels)

    def is_fresh(self, result: int) -> bool:
        alias = self.result(result)
        return not alias.labels and not alias.escapes

    def without_writes(self) -> Annotation:
        arguments = tuple(replace(alias, writes=False) for alias in self.arguments)
        more = replace(self.more_arguments, writes=False)
        return replace(self, arguments=arguments, more_arguments=more)

    def __str__(self) -> str:
        def listed(entries: tuple[Alias, ...], more: Alias) -> str:
            return ", ".join([*map(str, entries), *([f"{more}..."] if more != _PLAIN else [])])

        arguments = listed(self.arguments, self.more_arguments)
        return f"({arguments}) -> ({listed(self.results, self.more_results)})"


def _parse_entries(listed: str, text: str) -> tuple[tuple[Alias, ...], Alias]:
    """Return the entries of one side of an annotation, and the one that repeats after them."""
    packed = "".join(listed.split())
    pieces = packed.split(",") if packed else []
    entries = []
    for position, piece in enumerate(pieces, start=1):
        match = _ENTRY.fullmatch(piece)
        if match is None or (match[4] and position < len(pieces)):
            raise GraphError(
                f"cannot read {piece!r} in the annotation {text!r}: write Tensor, Tensor(a), "
                "Tensor(a!), Tensor(a -> *), Tensor(*) or Tensor(a|b); the last may end in '...'"
            )
        labels = frozenset(match[1].split("|")) - {"*"} if match[1] else frozenset()
        entries.append(Alias(labels, bool(match[2]), match[1] == "*" or bool(match[3])))
    more = entries.pop() if packed.endswith("...") else _PLAIN
    return tuple(entries), more
