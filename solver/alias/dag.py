"""The points-to graph: which elements may share memory, and which may hold one another."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from threading import RLock
from typing import TYPE_CHECKING

from factfold.ir import Displayable, UsageError

if TYPE_CHECKING:
    from pyroaring import FrozenBitMap

_CHANGING = RLock()  # One lock for all graphs, so that each of them pickles.

Edges = Mapping[int, Sequence[int]]


class Element:
    """A value, a container's contents or a wildcard. ``kind`` names its mutable type."""

    __slots__ = ("index", "kind", "name")

    def __init__(self, index: int, name: str, kind: str) -> None:
        self.index = index
        self.name = name
        self.kind = kind

    def __repr__(self) -> str:
        return f"Element({self.name!r})"


@dataclass(frozen=True)
class PointsToGraph:
    """A MemoryDAG as plain data. Every number is a position in ``names``."""

    names: tuple[str, ...]
    points_to: tuple[tuple[int, int], ...]  # (pointer, target)
    contains: tuple[tuple[int, int], ...]  # (container, item)
    escapes: tuple[tuple[int, int], ...]  # (location, wildcard)
    wildcards: tuple[int, ...]


class _Store:
    """The elements and edges that a builder fills and then hands to its graph."""

    def __init__(self) -> None:
        self.elements: list[Element] = []
        self.points_to: dict[int, list[int]] = {}
        self.points_ahead = False  # Without an edge to a later element, there is no cycle.
        self.contents: dict[int, list[int]] = {}
        self.wildcards: dict[str, Element] = {}

    def fresh(self, name: str, kind: str) -> Element:
        element = Element(len(self.elements), name, kind)
        self.elements.append(element)
        return element

    def wildcard(self, kind: str) -> Element:
        if kind not in self.wildcards:
            self.wildcards[kind] = self.fresh(f"*{kind}", kind)
        return self.wildcards[kind]

    def index(self, element: Element) -> int:
        try:
            if self.elements[element.index] is element:
                return element.index
        except (AttributeError, IndexError, TypeError):
            pass
        raise UsageError(f"{element!r} is no element of this graph; pass one that fresh() returned")


class MemoryDAGBuilder:
    """Collects elements and edges, then freezes them into a :class:`MemoryDAG`.

    >>> builder = MemoryDAGBuilder()
    >>> a, b, either = builder.fresh("a"), builder.fresh("b"), builder.fresh("either")
    >>> builder.point_to(either, a)
    >>> builder.point_to(either, b)
    >>> dag = builder.build()
    >>> dag.may_alias(either, a), dag.may_alias(either, b), dag.may_alias(a, b)
    (True, True, False)
    """

    def __init__(self) -> None:
        self._store: _Store | None = _Store()

    def fresh(self, name: str = "", *, kind: str = "tensor") -> Element:
        """A new element, which is its own location until it points to something."""
        return self._open().fresh(name, kind)

    def wildcard(self, kind: str = "tensor") -> Element:
        """The one element that stands for every escaped value of a kind."""
        return self._open().wildcard(kind)

    def point_to(self, pointer: Element, target: Element) -> None:
        """Record that ``pointer`` may refer to the memory of ``target``. Cycles are allowed."""
        store = self._open()
        source, sink = store.index(pointer), store.index(target)
        if pointer.kind != target.kind:
            raise UsageError(
                f"{pointer.name!r} is a {pointer.kind} and cannot point to the {target.kind} "
                f"{target.name!r}; give both one kind, or use contain()"
            )
        if store.wildcards.get(pointer.kind) is pointer:
            raise UsageError(f"a wildcard points to nothing; escape {target.name!r} instead")
        store.points_to.setdefault(source, []).append(sink)
        store.points_ahead |= sink >= source

    def contain(self, item: Element, container: Element) -> None:
        """Record that ``container`` may hold ``item``."""
        store = self._open()
        inner, outer = store.index(item), store.index(container)
        if inner == outer:
            raise UsageError(f"{item.name!r} cannot contain itself; make an element for the item")
        store.contents.setdefault(outer, []).append(inner)

    def build(self) -> MemoryDAG:
        """Freeze the graph. The builder cannot be used afterwards."""
        store, self._store = self._open(), None
        return MemoryDAG(store)

    def _open(self) -> _Store:
        if self._store is None:
            raise UsageError("this builder is frozen by build(); start a new MemoryDAGBuilder")
        return self._store


class MemoryDAG(Displayable):
    """Answers alias queries about frozen edges. Made by :class:`MemoryDAGBuilder`.

    Sets are worked out when first asked for and cached as bit sets, so freezing takes linear time.
    """

    def __init__(self, store: _Store) -> None:
        self._store = store
        # A cycle with no exit is one location, which its first member stands for.
        cycles = closed_cycles(store.points_to, self._pointed_from) if store.points_ahead else []
        self._cycles = {members[0]: members for members in cycles}
        self._twin = _twins(store.points_to)
        self._escaped: set[int] = set()
        self._locations: dict[int, FrozenBitMap] = {}
        self._reaches: dict[int, FrozenBitMap] = {}

    def __len__(self) -> int:
        return len(self._store.elements)

    def __repr__(self) -> str:
        edges = [*self._store.points_to.values(), *self._store.contents.values()]
        return f"MemoryDAG({len(self)} elements, {sum(map(len, edges))} edges)"

    def fresh(self, name: str = "", *, kind: str = "tensor") -> Element:
        """A new element that aliases nothing. No earlier answer changes."""
        with _CHANGING:
            return self._store.fresh(name, kind)

    def wildcard(self, kind: str = "tensor") -> Element:
        """The one element that stands for every escaped value of a kind."""
        with _CHANGING:
            return self._store.wildcard(kind)

    def escape(self, *elements: Element) -> None:
        """Add the wildcard to every element that shares a location with one of ``elements``."""
        indices = [self._store.index(element) for element in elements]
        with _CHANGING:
            for kind in sorted({element.kind for element in elements}):
                self._store.wildcard(kind)
            if spread(indices, self._escaped, self._store.points_to):
                # A query under way in another thread fills the old caches, which are dropped.
                self._locations = {}
                self._reaches = {}

    def locations(self, element: Element) -> frozenset[Element]:
        """What ``element`` leads to that points to nothing, and its wildcard if it escaped."""
        return self._named(self.location_bits(self._store.index(element)))

    def reach(self, element: Element) -> frozenset[Element]:
        """``element`` and, recursively, the reach of its locations and of what it contains."""
        return self._named(self.reach_bits(self._store.index(element)))

    def pointers_to(self, element: Element) -> frozenset[Element]:
        """The elements that point directly to ``element``."""
        return self._named(self._pointed_from.get(self._store.index(element), ()))

    def may_alias(self, a: Element, b: Element) -> bool:
        """Whether two elements share a location. Symmetric, but not transitive."""
        index = self._store.index
        return self.location_bits(index(a)).intersect(self.location_bits(index(b)))

    def may_contain_alias(
        self, a: Element | Iterable[Element], b: Element | Iterable[Element]
    ) -> bool:
        """Whether the reaches of two elements or groups meet. An empty group meets nothing."""
        return self._group_reach(a).intersect(self._group_reach(b))

    def as_data(self) -> PointsToGraph:
        """The elements and edges as plain data, for pictures and export."""
        store = self._store
        escapes = [(index, self._wildcard_of(index)) for index in sorted(self._escaped)]
        return PointsToGraph(
            names=tuple(element.name for element in store.elements),
            points_to=_pairs(store.points_to),
            contains=_pairs(store.contents),
            escapes=tuple((a, b) for a, b in escapes if a != b and self._is_location(a)),
            wildcards=tuple(element.index for element in store.wildcards.values()),
        )

    def location_bits(self, index: int) -> FrozenBitMap:
        """:meth:`locations`, from and to the ``index`` of elements."""
        cache, start = self._locations, self._twin.get(index, index)
        if start not in cache:
            cache[start] = self._find_locations([start], cache)
        return cache[start]

    def reach_bits(self, index: int) -> FrozenBitMap:
        """:meth:`reach`, from and to the ``index`` of elements."""
        cache = self._reaches
        if index not in cache:
            self.location_bits(index)  # Cached, it shortens the walk from later elements.
            cache[index] = self.reach_of_all([index])
        return cache[index]

    def locations_of_all(self, indices: Iterable[int]) -> FrozenBitMap:
        """The union of :meth:`location_bits`, in time linear in the graph."""
        return self._find_locations([self._twin.get(i, i) for i in indices], self._locations)

    def location_names(self, indices: Iterable[int]) -> frozenset[str]:
        """The names of those elements that are locations."""
        return frozenset(self._store.elements[i].name for i in indices if self._is_location(i))

    def reach_of_all(self, indices: Iterable[int]) -> FrozenBitMap:
        """The union of :meth:`reach_bits`, without working out each."""
        seen: set[int] = set()
        level = set(indices)
        while level:
            level.update(self.locations_of_all(level))
            level -= seen
            seen |= level
            holders = (member for index in level for member in self._cycles.get(index, (index,)))
            level = {item for held in holders for item in self._store.contents.get(held, ())} - seen
        return bit_set(seen)

    @cached_property
    def _pointed_from(self) -> dict[int, list[int]]:
        pointers: dict[int, list[int]] = {}
        for source, sinks in self._store.points_to.items():
            for sink in sinks:
                pointers.setdefault(sink, []).append(source)
        return pointers

    def _find_locations(self, pending: list[int], cache: dict[int, FrozenBitMap]) -> FrozenBitMap:
        # Only the element asked for is cached: on a chain of branches, each of which adds a
        # location, caching every step would take quadratic memory.
        found: list[int] = []
        known, seen = [], set()
        while pending:
            index = pending.pop()
            if index in seen:
                continue
            seen.add(index)
            if index in cache:
                known.append(cache[index])
            elif not self._is_location(index):
                pending += (self._twin.get(to, to) for to in self._store.points_to[index])
            elif index in self._escaped:
                found += (index, self._wildcard_of(index))
            else:
                found.append(index)
        return bit_set(found, *known)

    def _is_location(self, index: int) -> bool:
        return index not in self._store.points_to or index in self._cycles

    def _wildcard_of(self, index: int) -> int:
        return self._store.wildcards[self._store.elements[index].kind].index

    def _group_reach(self, group: Element | Iterable[Element]) -> FrozenBitMap:
        if isinstance(group, Iterable) and not isinstance(group, str):
            return bit_set((), *(self.reach_bits(self._store.index(member)) for member in group))
        return self.reach_bits(self._store.index(group))

    def _named(self, indices: Iterable[int]) -> frozenset[Element]:
        return frozenset(self._store.elements[index] for index in indices)


def bit_set(members: Iterable[int], *others: FrozenBitMap) -> FrozenBitMap:
    """A frozen bit set of ``members`` and all that ``others`` hold."""
    from pyroaring import FrozenBitMap

    bits = FrozenBitMap(members)
    return bits.union(*others) if others else bits


def _twins(points_to: dict[int, list[int]]) -> dict[int, int]:
    """For pointers that add no location, such as views, an earlier element with the same ones."""
    twin: dict[int, int] = {}
    for pointer in sorted(points_to):
        targets = {twin.get(target, target) for target in points_to[pointer]}
        if len(targets) == 1 and (target := targets.pop()) < pointer:
            twin[pointer] = target
    return twin


def _pairs(edges: dict[int, list[int]]) -> tuple[tuple[int, int], ...]:
    return tuple(sorted({(source, sink) for source, sinks in edges.items() for sink in sinks}))


def spread(starts: Iterable[int], seen: set[int], *edges: Edges) -> list[int]:
    """Add to ``seen`` all that ``starts`` lead to, and return what was added.

    The walk stops at what was seen before, so all calls on one set take linear time together.
    """
    added = []
    pending = list(starts)
    while pending:
        vertex = pending.pop()
        if vertex not in seen:
            seen.add(vertex)
            added.append(vertex)
            for successors in edges:
                pending += successors.get(vertex, ())
    return added


def closed_cycles(forward: Edges, backward: Edges) -> list[list[int]]:
    """The strongly connected components that have edges, none of which leads out."""
    settled: set[int] = set()
    spread((vertex for vertex in backward if vertex not in forward), settled, backward)
    seen = set(settled)
    roots = [
        vertex for vertex in forward if vertex not in seen and spread([vertex], seen, backward)
    ]
    # Whatever a root leads to outside its own component was found from a later root.
    return [
        sorted(spread([root], set(), forward))
        for root in reversed(roots)
        if spread([root], settled, backward)
    ]
