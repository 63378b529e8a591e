"""The demo's input: one training step of a network of gated layers, for any batch size."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factfold.ir import Func, Graph, GraphBuilder, Value

LAYERS, WIDTH = 4, 16
_LEARNING_RATE = 0.5


class TrainingStep(NamedTuple):
    """A graph, the Func in it, and the values that each part delivers."""

    graph: Graph
    func: Func
    parts: dict[str, list[Value]]


def training_step() -> TrainingStep:
    b, rng = GraphBuilder("step"), np.random.default_rng(0)
    x, target = (b.input(name, ["batch", WIDTH]) for name in ("x", "target"))
    batch, func = b.symbol("batch"), _blend()
    weights = [
        b.persistent(f"w{layer}", rng.normal(0, 0.5, (WIDTH, 2 * WIDTH)), "float32")
        for layer in range(LAYERS)
    ]

    hidden, saved = b.func(func, x.shape, {"x": x, "rows": batch}, name="blend"), []
    for layer, weight in enumerate(weights):
        both = (hidden @ weight).named(f"z{layer}")
        value, gate = both[:, :WIDTH].named(f"value{layer}"), both[:, WIDTH:].named(f"gate{layer}")
        saved.append((hidden, value, gate))
        hidden = (value * gate.sigmoid().named(f"open{layer}")).named(f"h{layer}")
    error = (hidden - target).named("error")
    loss = (error * error).mean().named("loss")

    # Written as a naive autodiff would: a write, repeats, and a gradient that nobody wants.
    upstream, gradients = error * 2, []
    upstream /= batch * WIDTH
    for layer, (below, value, gate) in reversed(list(enumerate(saved))):
        opened = gate.sigmoid()
        by_value = upstream * opened
        by_both = b.concat([by_value, by_value * value * (1 - opened)], axis=1)
        gradients.append((below.T @ by_both).named(f"grad{layer}"))
        upstream = by_both @ weights[layer].T

    updates = [
        b.update(weight, weight - gradient * _LEARNING_RATE, name=f"new_{weight.name}")
        for weight, gradient in zip(weights, reversed(gradients), strict=True)
    ]
    parts = {"forward": [loss], "backward": gradients, "update": updates}
    return TrainingStep(b.build(*parts.values()), func, parts)


def batch_of(rows: int) -> dict[str, NDArray[np.float32]]:
    x = np.random.default_rng(rows).standard_normal((rows, WIDTH), np.float32)
    return {"x": x, "target": np.sin(x)}


def _blend() -> Func:
    """Mixes each row with the next, and has versions for two batch sizes."""
    mixed = "(float32)x(i, j) + (float32)x((i + 1) % rows, j)*0.125f"
    blend = Func("blend", ["i", "j"], f"select(rows > 1, {mixed}, (float32)x(i, j))")
    blend.specialize("rows == 1")
    blend.specialize("rows == 256")
    return blend
