"""Train a small classifier as three parts, under one memory budget.

Run it with ``python examples/train_mlp.py``. Two interleaved spirals must be told apart.
"""

from itertools import pairwise

import numpy as np

import factfold as ff

POINTS, WIDTHS = 512, [2, 32, 32, 32, 32, 2]
LEARNING_RATE, MOMENTUM = 0.05, 0.9


def training_step() -> tuple[ff.Graph, list[list[ff.Value]]]:
    """Return the graph, and what its forward, backward and update parts deliver."""
    b, rng = ff.GraphBuilder("mlp"), np.random.default_rng(0)
    x, labels = b.input("x", [POINTS, 2], "float64"), b.input("labels", [POINTS], "int64")
    layers = [
        (
            b.persistent(f"weight{index}", rng.normal(0, rows**-0.5, (rows, columns))),
            b.persistent(f"bias{index}", rng.normal(0, 0.1, columns)),
        )
        for index, (rows, columns) in enumerate(pairwise(WIDTHS))
    ]

    activations = [x]
    for weight, bias in layers[:-1]:
        activations.append((activations[-1] @ weight + bias).tanh())
    weight, bias = layers[-1]
    predicted = (activations[-1] @ weight + bias).softmax()
    wanted = b.apply("one_hot", labels, classes=2, dtype="float64")
    loss = -(predicted * wanted).sum(1).log().mean()

    gradients, upstream = {}, (predicted - wanted) / POINTS
    for (weight, bias), below in zip(reversed(layers), reversed(activations), strict=True):
        gradients[weight] = (below.T @ upstream).named(f"d_{weight.name}")
        gradients[bias] = upstream.sum(0).named(f"d_{bias.name}")
        upstream = (upstream @ weight.T) * (1 - below * below)

    updates = []
    for parameter, gradient in gradients.items():
        at_rest = np.zeros([ff.evaluate(extent, {}) for extent in parameter.shape])
        velocity = b.persistent(f"v_{parameter.name}", at_rest)
        velocity = b.update(velocity, velocity * MOMENTUM + gradient)
        updates.append(b.update(parameter, parameter - velocity * LEARNING_RATE))

    parts = [[loss], list(gradients.values()), updates]
    return b.build(*parts), parts


def spirals() -> dict[str, np.ndarray]:
    labels, radius = np.arange(POINTS) % 2, np.linspace(0.2, 2, POINTS)
    angle = 3 * radius + np.pi * labels
    return {"x": np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1), "labels": labels}


def main() -> None:
    graph, outputs = training_step()
    # A work limit of 0 takes the greedy plan at once. Leave it out to search for a cheaper one.
    parts = ff.compile_multi_part(graph, outputs, budget="75%", work_limit=0)
    forward, backward, update = parts
    print(parts.plan)

    data = spirals()
    for step in range(300):
        (loss,) = forward(data)
        if step % 20 == 0:
            print(f"step {step:3}: loss {loss:.4f}")
        # Between the parts the caller is in charge: here it stops early, or skips a bad step.
        if loss < 0.02:
            break
        if all(np.isfinite(gradient).all() for gradient in backward()):
            update()
    print(f"final loss {loss:.4f}, after {step} steps")


if __name__ == "__main__":
    main()
