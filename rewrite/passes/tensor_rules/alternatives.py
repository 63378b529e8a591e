"""A saturated segment as an extraction problem in which layouts and costs are exact.

An e-class says what a tensor's elements are. It becomes several *placements*, each a layout and
the memory that it lies in, and each e-node becomes an *alternative* for each way to give one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import islice, product
from typing import NamedTuple, TypeAlias, cast

from factfold.ir import NotFoundError, TensorType, Term, operator_table
from factfold.solver import ExtractionProblem, Limits, extract

from ...egraph.eclasses import EClasses, Row
from .operations import Operation
from .recipes import Cookbook, Recipe
from .saturated import Saturated

_MOST_PLACEMENTS = 3  # Beside those of the original program, and a new dense tensor.
_MOST_COMBINATIONS = 9
# Among programs of one cost the one with fewer nodes wins, and among those the original.
_OLD_NODE, _NEW_NODE = 2 / 256, 3 / 256

Selection: TypeAlias = dict[int, int]
"""An alternative for each placement that is used."""


class Placement(NamedTuple):
    eclass: int
    type: TensorType
    base: str | None


class Alternative(NamedTuple):
    """A placement from others. With no recipe it is an operand of the segment, as it stands."""

    placement: int
    operands: tuple[int, ...]
    recipe: Recipe | None
    operation: Operation | None = None
    is_original: bool = False


class _ENode(NamedTuple):
    eclass: int
    operation: Operation
    operands: tuple[int, ...]


class Alternatives:
    """``original`` selects the segment as it is. Root ``n`` is the placement ``-1 - n``."""

    def __init__(self, saturated: Saturated, cookbook: Cookbook) -> None:
        self.saturated, self.cookbook = saturated, cookbook
        self.placements: list[Placement] = []
        self.listed: list[Alternative] = []
        self.original: Selection = {}
        self._numbers: dict[Placement, int] = {}
        self._of_class: dict[int, list[int]] = defaultdict(list)
        self._extra: dict[int, int] = defaultdict(int)
        self._made: dict[Hashable, int] = {}
        enodes = list(_usable_enodes(saturated))
        places = self._add_original({enode[::2] for enode in enodes})
        self._expand(enodes)
        self._add_roots(places)

    def cheapest(self, price: Callable[[Term], float], limits: Limits) -> Selection | None:
        """Extract, with ``price`` giving the value of a cost at some sizes."""
        firsts = {each.placement: str(n) for n, each in reversed(list(enumerate(self.listed)))}
        nodes = {
            str(n): {
                "eclass": str(each.placement),
                "children": [firsts.get(operand, "none") for operand in each.operands],
                "cost": _weight(each, price),
            }
            for n, each in enumerate(self.listed)
        }
        nodes["none"] = {"eclass": "none", "cost": None}
        roots = range(-len(self.saturated.segment.roots), 0)
        if not all(root in firsts for root in roots):
            return None
        start = {str(placement): str(n) for placement, n in self.original.items()}
        try:
            best = extract(
                ExtractionProblem(nodes, map(str, roots)),
                work_limit=int(limits.allowed),
                time_limit=limits.time_limit,
                start=start if self.has_original else None,
            )
        except NotFoundError:
            return None
        if best.stop_reason == "interrupted":
            raise KeyboardInterrupt
        return {int(placement): int(n) for placement, n in best.choices.items()}

    def needed(self, selection: Selection) -> Selection:
        """Return the choices that the roots need, operands first."""
        needs: dict[int, tuple[int, ...]] = {}
        pending = list(range(-len(self.saturated.segment.roots), 0))
        for placement in pending:
            if placement not in needs:
                needs[placement] = self.listed[selection[placement]].operands
                pending += needs[placement]
        return {place: selection[place] for place in TopologicalSorter(needs).static_order()}

    def _add_original(self, usable: set[tuple[int, tuple[int, ...]]]) -> dict[str, int]:
        saturated, places = self.saturated, dict[str, int]()
        self.has_original = True
        for value in saturated.leaves.values():
            kind = cast("TensorType", value.type)
            place = self._place(Placement(saturated.eclass(value), kind, value.name))
            places[value.name], self.original[place] = (
                place,
                self._list(Alternative(place, (), None)),
            )
        for node in saturated.segment.nodes:
            operands = tuple(places[value.name] for value in node.inputs)
            eclasses = tuple(self.placements[operand].eclass for operand in operands)
            for value in node.outputs:
                recipe, eclass = Recipe.of([node], node.inputs, value), saturated.eclass(value)
                place = places[value.name] = self._place(self._given(eclass, recipe, operands))
                operation = saturated.operation(value)
                key = operation.function, eclass, operands
                if (eclass, eclasses) in usable and key not in self._made:
                    self._made[key] = self._list(
                        Alternative(place, operands, recipe, operation, True)
                    )
                if key in self._made:
                    self.original.setdefault(place, self._made[key])
                self.has_original &= place in self.original
        return places

    def _expand(self, enodes: Sequence[_ENode]) -> None:
        users: dict[int, list[_ENode]] = defaultdict(list)
        for enode in enodes:
            for operand in dict.fromkeys(enode.operands):
                users[operand].append(enode)
            if not enode.operands:
                self._add(enode, ())
        for number, placement in enumerate(self.placements):  # The list grows meanwhile.
            for enode in users[placement.eclass]:
                known = ([n for n in self._of_class[c] if n <= number] for c in enode.operands)
                ways = islice(product(*known), _MOST_COMBINATIONS * len(enode.operands))
                for operands in islice((way for way in ways if number in way), _MOST_COMBINATIONS):
                    self._add(enode, operands)

    def _add(self, enode: _ENode, operands: tuple[int, ...]) -> None:
        if (key := (enode.operation.function, enode.eclass, operands)) in self._made:
            return
        types = tuple(self.placements[operand].type for operand in operands)
        if (recipe := self.cookbook.recipe(enode.operation, types)) is None:
            return
        placement = self._given(enode.eclass, recipe, operands)
        if placement not in self._numbers and (placement.base or not recipe.type.is_contiguous):
            if self._extra[enode.eclass] == _MOST_PLACEMENTS:
                return
            self._extra[enode.eclass] += 1
        if (place := self._place(placement)) not in operands:
            self._made[key] = self._list(Alternative(place, operands, recipe, enode.operation))

    def _add_roots(self, places: Mapping[str, int]) -> None:
        segment = self.saturated.segment
        for number, root in enumerate(segment.roots):
            own = places[root.value.name]
            for place in self._of_class[self.placements[own].eclass]:
                if place == own or root.accepts(*self.placements[place][1:], segment.written):
                    link = self._list(Alternative(-1 - number, (place,), None, None, place == own))
                    self.original |= {-1 - number: link} if place == own else {}

    def _given(self, eclass: int, recipe: Recipe, operands: Sequence[int]) -> Placement:
        base = None if recipe.source is None else self.placements[operands[recipe.source]].base
        return Placement(eclass, recipe.type, base)

    def _place(self, placement: Placement) -> int:
        if placement not in self._numbers:
            self._numbers[placement] = len(self.placements)
            self._of_class[placement.eclass].append(len(self.placements))
            self.placements.append(placement)
        return self._numbers[placement]

    def _list(self, alternative: Alternative) -> int:
        self.listed.append(alternative)
        return len(self.listed) - 1


def copying(kind: TensorType) -> Operation:
    return Operation(operator_table()["copy"], {}, kind)


def _weight(alternative: Alternative, price: Callable[[Term], float]) -> float:
    if (recipe := alternative.recipe) is None:
        return 0 if alternative.is_original or not alternative.operands else _NEW_NODE - _OLD_NODE
    each = _OLD_NODE if alternative.is_original else _NEW_NODE
    return price(recipe.cost) + each * max(len(recipe.nodes), 1)


def _usable_enodes(saturated: Saturated) -> Iterator[_ENode]:
    """Yield the e-nodes, with a copy wherever a dense tensor may be needed.

    An e-node is left out if it reads an operand of the segment that its e-class can do without.
    So no value comes to depend on more than it did, and all that it needs is there in time.
    """
    classes: EClasses = saturated.classes
    bits = {term: 1 << place for place, term in enumerate(saturated.leaves)}

    def reads(row: Row, operands: Sequence[int]) -> int:
        union = bits.get(row.prototype, 0)
        for each in operands:
            union |= each
        return union

    needs, operations = classes.analyze(reads, int.__and__), saturated.encoding.operations
    dense = dict.fromkeys(saturated.eclass(root.value) for root in saturated.segment.roots)
    for row in (row for rows in classes.members for row in rows):
        if row.operands and classes.term(row.owner) not in operations:
            if reads(row, [needs[operand] for operand in row.operands]) == needs[row.owner]:
                operation = operations[classes.term(row.operands[0])]
                yield _ENode(row.owner, operation, tuple(row.operands[1:]))
                if operation.name in ("reshape", "as_strided"):
                    dense[row.operands[1]] = None
    for eclass in dense:
        yield _ENode(eclass, copying(saturated.encoding.type_of(classes.term(eclass))), (eclass,))
