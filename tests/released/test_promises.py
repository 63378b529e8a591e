"""The names and the saved files of the first release, recorded in this folder, keep working."""

import enum
import importlib
import inspect
import json
from pathlib import Path

import numpy as np
import pytest

import factfold as ff

HERE = Path(__file__).parent
FUNCS = """version 1
external input(x): float32

scaled(x) = (float32)input(x)*(float32)gain
    split(x, xo, xi, 8)
    specialize((float32)gain == 1.0f)
        vectorize(xi)
    specialize(n > 0)
    specialize_fail("n must be positive")
"""


def parameters(function):
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [[p.name, p.kind.name, p.default is not p.empty] for p in found if p.name != "self"]


def interface(module):
    """Each public name and member, with its parameters."""
    documented = json.loads((HERE / "constructors.json").read_text())
    found = {}
    for name in module.__all__:
        thing, path = getattr(module, name), f"{module.__name__}.{name}"
        found[path] = parameters(thing) if not inspect.isclass(thing) or name in documented else []
        if not inspect.isclass(thing):
            continue
        own = [base for base in thing.__mro__ if base.__module__.startswith("factfold")]
        members = {m for base in own for m in (*vars(base), *vars(base).get("__annotations__", ()))}
        for member in members | set(thing.__members__ if issubclass(thing, enum.Enum) else ()):
            if not member.startswith("_") and member != "renderer":  # That hook is internal.
                value = getattr(thing, member, None)
                found[f"{path}.{member}"] = parameters(value) if inspect.isroutine(value) else []
    return found


def accepts(new, old):
    """Whether every call that fitted the parameters ``old`` fits ``new``."""
    positional = [[p[0] for p in each if p[1].startswith("POSITIONAL")] for each in (new, old)]
    has_default = {name: default or kind.startswith("VAR") for name, kind, default in new}
    takes_any = any(kind == "VAR_KEYWORD" for _, kind, _ in new)
    kept = all(
        has_default[name] >= default if name in has_default else takes_any or kind.startswith("VAR")
        for name, kind, default in old
    )
    added = set(has_default) - {p[0] for p in old}
    in_order = positional[0][: len(positional[1])] == positional[1]
    return kept and in_order and (not old or all(has_default[name] for name in added))


def chain():
    b = ff.GraphBuilder("step")
    values = [b.input("x", ["batch", "seq"], "float64")]
    for _ in range(8):
        values.append(values[-1].tanh())
    loss, gradient = values[-1].sum().named("loss"), values.pop()
    while len(values) > 1:
        gradient = gradient * values.pop()
    return b.build(loss, gradient.named("gradient"))


def imported():
    torch = pytest.importorskip("torch")
    import factfold.torch

    layers = [m for _ in range(3) for m in (torch.nn.Linear(8, 8), torch.nn.Tanh())]
    return factfold.torch.import_graph(torch.nn.Sequential(*layers), torch.ones(64, 8))


@pytest.mark.parametrize("name", ["factfold", "factfold.testing", "factfold.torch"])
def test_released_names_accept_the_released_calls(name):
    if name == "factfold.torch":
        pytest.importorskip("torch")
    now = interface(importlib.import_module(name))
    then = json.loads((HERE / "interface.json").read_text())
    apart = ("factfold.testing.", "factfold.torch.") if name == "factfold" else ()
    own = [path for path in then if path.startswith(f"{name}.") and not path.startswith(apart)]
    assert own and [p for p in own if p not in now or not accepts(now[p], then[p])] == []


def test_a_lost_or_newly_required_parameter_is_a_break():
    old = parameters(lambda a, b=1: None)
    assert accepts(parameters(lambda a, b=1, *, c=2: None), old)
    assert not accepts(parameters(lambda a: None), old)
    assert not accepts(parameters(lambda a, b: None), old)


@pytest.mark.parametrize("stem", ["chain", "imported"])
@pytest.mark.parametrize("rebuilt", [False, True])
def test_a_saved_plan_opens_whole(stem, rebuilt):
    build = {"chain": chain, "imported": imported}[stem]
    graph = build() if rebuilt else ff.load_graph(HERE / f"{stem}.graph.json")
    path = HERE / f"{stem}.plan.json"
    saved, plan = json.loads(path.read_text()), ff.load_plan(path, graph)
    assert list(plan.schedule) == [step for part in saved["schedules"] for step in part]
    assert (plan.peak, plan.lower_bound) == (saved["peak"], saved["lower_bound"])


def test_a_saved_graph_with_blocks_runs():
    graph = ff.load_graph(HERE / "blocks.graph.json")
    assert ff.run(graph, {"rows": [[1, 2], [3, 4], [5, 6]]})[0].tolist() == [210, 210]


def test_a_saved_plan_tree_is_proved_and_runs():
    tree = ff.load_plan_tree(HERE / "chain.tree.json", chain())
    assert tree.check() and tree.run({"x": np.ones((16, 500))}).peak <= tree.budget


def test_saved_funcs_open():
    assert ff.load_funcs(HERE / "scaled.ff")["scaled"] == ff.parse_funcs(FUNCS)["scaled"]
