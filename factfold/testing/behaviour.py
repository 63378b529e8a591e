"""Checking that two graphs do the same on the same inputs."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from itertools import combinations
from typing import Any

import numpy as np

from factfold.ir import Graph, run


def assert_same_behaviour(
    before: Graph,
    after: Graph,
    inputs: Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    *,
    aliasing: bool = True,
    tolerance: float = 0.0,
) -> None:
    """Run both graphs, each on its own copy of the arguments, and compare all that can be seen.

    That is the outputs, the inputs and persistent tensors afterwards, and the arguments of each
    call of ``functions``, all bit for bit; with ``aliasing``, also which of them share memory.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> x = b.input("x", [2], "int64")
    >>> doubled, added = x * 2, x + x
    >>> assert_same_behaviour(b.build(doubled), b.build(added), {"x": np.array([1, 2])})
    """
    expected, found = (_observe(graph, inputs or {}, functions or {}) for graph in (before, after))
    if expected.keys() != found.keys():
        raise AssertionError(f"only one graph has {sorted(expected.keys() ^ found.keys())}")
    for place, old in expected.items():
        if not agree(old, found[place], tolerance):
            raise AssertionError(f"{place} was {old!r}, and is now {found[place]!r}")
    arrays = [
        place for place, data in expected.items() if aliasing and isinstance(data, np.ndarray)
    ]
    for a, b in combinations(arrays, 2):
        was, now = (np.shares_memory(seen[a], seen[b]) for seen in (expected, found))
        if was != now:
            raise AssertionError(f"{a} and {b} {'now' if now else 'no longer'} share memory")


def copy_arguments(
    inputs: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]]
) -> tuple[dict[str, Any], dict[str, Callable[..., Any]]]:
    """Return copies for one run to change, whose arrays overlap just as the originals do."""
    return deepcopy((dict(inputs), dict(functions)), _copies_of_arrays(inputs))


def _observe(
    graph: Graph, inputs: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]]
) -> dict[str, Any]:
    inputs, functions = copy_arguments(inputs, functions)
    state, calls = graph.initial_state(), []

    def logged(name: str) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            calls.append((name, *deepcopy(arguments)))
            return functions[name](*arguments, **options)

        return call

    # Opaque operators without side effects may be dropped or merged, so their calls do not count.
    pure = {n.operator.name for n in graph.walk() if not n.operator.side_effects}
    code = {name: functions[name] if name in pure else logged(name) for name in functions}
    outputs = run(graph, inputs, state=state, functions=code)
    return dict(_leaves({"outputs": outputs, "inputs": inputs, "state": state, "calls": calls}))


def _leaves(roots: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    pending = list(roots.items())[::-1]
    while pending:
        place, data = pending.pop()
        if isinstance(data, Mapping | list | tuple):
            entries = data.items() if isinstance(data, Mapping) else enumerate(data)
            pending += [(f"{place}[{key!r}]", item) for key, item in entries][::-1]
        else:
            yield place, data


def agree(old: Any, new: Any, tolerance: float) -> bool:
    """Tell whether two results are the same bit for bit, or are floats within the tolerance."""
    if not all(isinstance(each, np.ndarray | np.generic | float) for each in (old, new)):
        return bool(type(old) is type(new) and old == new)
    old, new = np.asarray(old), np.asarray(new)
    if (old.dtype, old.shape) != (new.dtype, new.shape):
        return False
    if old.dtype.kind not in "fc":
        return bool((old == new).all())
    if tolerance:
        return np.allclose(new, old, tolerance, tolerance, equal_nan=True)
    # The bits of a NaN are not specified.
    return bool(
        np.where(old != old, np.nan, old).tobytes() == np.where(new != new, np.nan, new).tobytes()
    )


def _copies_of_arrays(inputs: Mapping[str, Any]) -> dict[int, Any]:
    """Copies by ``id``, as ``deepcopy`` takes them, that overlap just as the originals do."""
    copies: dict[int, Any] = {}
    buffers: dict[int, Any] = {}
    for _, array in _leaves(inputs):
        if isinstance(array, np.ndarray) and array.size:
            owner = array.base if isinstance(array.base, np.ndarray) else array
            if owner.flags.forc:
                buffer = buffers.setdefault(id(owner), owner.flatten("K"))
                start = array.ctypes.data - owner.ctypes.data
                copies[id(array)] = np.ndarray(
                    array.shape, array.dtype, buffer, start, array.strides
                )
    return copies
