"""Hundreds of points that satisfy some facts, drawn in NumPy."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from factfold.ir import INDEX_SORTS, Array, Op, Term, postorder

from ..sampling.vectors import SampleTable, near_turns, table_at, table_of, usual_vector
from .facts import Facts, scope_in
from .forms import UNIT, Form, content
from .knowledge import Knowledge

_FEWEST_POINTS = 6
_POSITIONS = 61
_FAR = 1 << 40


def draw(terms: Sequence[Term], conditions: Sequence[Term], facts: Facts) -> SampleTable:
    """Return points that satisfy ``conditions``, many of them where a choice or a fact turns.

    The conditions are those of the facts that bear on the terms.
    """
    nodes = postorder(*conditions, *terms)
    variables = [node for node in nodes if node.op is Op.VAR]
    with suppress(OverflowError):  # A coefficient may not fit NumPy's integers.
        table = table_of(_within_bounds(variables, scope_in(facts).known))
        if len(kept := table.satisfied(conditions).nonzero()[0]) >= _FEWEST_POINTS:
            if len(kept) < len(table.salts):
                kept = kept[np.arange(len(table.salts)) % len(kept)]
                table = table_of(table.rows(kept).variables)
            return _checked(near_turns(table, nodes, conditions), nodes, conditions)
    table = table_at(variables, facts.samples(*variables, count=32))
    return _checked(near_turns(table, nodes, conditions), nodes, conditions)


def _checked(table: SampleTable, nodes: Sequence[Term], conditions: Sequence[Term]) -> SampleTable:
    """The estimates of calls are arbitrary, so a point may have stopped satisfying a fact."""
    table.compute(nodes)
    kept = table.satisfied(conditions)
    return table if kept.all() else table.rows(kept)


def _within_bounds(variables: list[Term], known: Knowledge) -> dict[Term, Array]:
    """Give each variable values that its bounds by the earlier ones allow."""
    columns: dict[Term, Array] = {}
    atoms: dict[int, Array] = {}
    numbers = known.numbers
    for position, variable in enumerate(sorted(variables, key=lambda v: numbers.get(v, 0))):
        values = usual_vector(variable.sort, position % _POSITIONS)
        if (atom := numbers.get(variable)) and variable.sort in INDEX_SORTS:
            atoms[atom] = values = _fitted(atom, values, known, atoms)
        columns[variable] = values
    return columns


def _fitted(atom: int, values: Array, known: Knowledge, atoms: Mapping[int, Array]) -> Array:
    least, most = known.spans[atom]
    low: Array | int = int(max(least, min(-_FAR, most)))
    high: Array | int = int(min(most, max(_FAR, least)))
    for form, slope in (*known.bounds.get(atom, ()), *known.bounds.get(-atom, ())):
        factor = slope.get(UNIT, 0) if len(slope) == 1 else 0
        if factor and (rest := _value(form, atom, known, atoms)) is not None:
            if factor > 0:
                low = np.maximum(low, -(rest // factor))
            else:
                high = np.minimum(high, rest // -factor)
    distance = abs(values) % np.maximum(high - low + 1, 1)
    values = np.where(values > high, high - distance, values)
    values = np.where(values < low, low + distance, values)
    multiple = known.solved.get(atom, {})
    if (step := content(multiple)) > 1:
        values = values + (multiple.get(UNIT, 0) - values) % step
        values = np.where(values > high, values - step, values)
    return values


def _value(
    form: Form, without: int, known: Knowledge, atoms: Mapping[int, Array]
) -> Array | int | None:
    total: Array | int = 0
    for atom, coefficient in form.items():
        if atom != without:
            part: Array | int = coefficient
            for factor in known.factors(atom):
                if factor not in atoms:
                    return None
                part = part * atoms[factor]
            total = total + part
    return total
