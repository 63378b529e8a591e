"""A transformer's training step of any depth, as a graph of sizes and costs."""

from typing import Any

_TOKENS, _WIDTH, _HEADS, _HIDDEN, _VOCABULARY = 256, 512, 8, 1376, 8000
_ROW, _WIDE, _SCORES = _TOKENS * _WIDTH, _TOKENS * _HIDDEN, _HEADS * _TOKENS**2
_ELEMENT_BYTES = 4


class _Tape:
    """Records the forward nodes, then differentiates them in reverse."""

    def __init__(self) -> None:
        self.nodes: list[dict[str, Any]] = []
        self.elements: dict[str, int] = {}
        self.forward: list[tuple[str, tuple[str, ...], str, int]] = []

    def node(self, kind: str, elements: int, inputs: tuple[str, ...], flops: int = 0) -> str:
        """Cost is FLOPs plus bytes moved."""
        name = f"{kind}_{len(self.nodes)}"
        moved = _ELEMENT_BYTES * (elements + sum(self.elements[source] for source in inputs))
        size = _ELEMENT_BYTES * elements
        self.nodes.append({"name": name, "cost": flops + moved, "size": size, "inputs": [*inputs]})
        self.elements[name] = elements
        return name

    def apply(self, kind: str, elements: int, *inputs: str, depth: int = 0) -> str:
        """``depth`` is the length of the sums in a matrix product."""
        flops = 2 * elements * depth
        name = self.node(kind, elements, inputs, flops)
        self.forward.append((name, inputs, kind, flops))
        return name

    def backward(self, loss: str) -> None:
        gradients = {loss: self.node("seed", 1, (loss,))}
        for name, inputs, kind, flops in reversed(self.forward):
            gradient = gradients.pop(name)
            if kind in ("linear", "scale"):  # the weight's gradient, which is applied at once
                self.node("update", 1, (gradient, *inputs), flops)
            for at, source in enumerate(inputs):
                saved = {
                    "product": inputs[:at] + inputs[at + 1 :],
                    "softmax": (name,),
                    "function": (source,),
                }.get(kind, ())
                part = gradient
                if kind != "add":
                    part = self.node(f"d_{kind}", self.elements[source], (gradient, *saved), flops)
                if source in gradients:
                    part = self.node("sum", self.elements[source], (gradients[source], part))
                gradients[source] = part


def transformer_graph(least_nodes: int) -> dict[str, Any]:
    """A Llama-like step with at least so many nodes, in the JSON form that ``load_graph`` reads."""
    bare = len(_training_step(0))
    layers = -(-(least_nodes - bare) // (len(_training_step(1)) - bare))
    return {"name": f"transformer_{layers}", "nodes": _training_step(layers)}


def _training_step(layers: int) -> list[dict[str, Any]]:
    tape = _Tape()
    x = tape.apply("embedding", _ROW)
    for _ in range(layers):
        x = tape.apply("add", _ROW, x, _attention(tape, _normalize(tape, x)))
        x = tape.apply("add", _ROW, x, _feed_forward(tape, _normalize(tape, x)))
    logits = tape.apply("linear", _TOKENS * _VOCABULARY, _normalize(tape, x), depth=_WIDTH)
    tape.backward(tape.apply("mean", 1, tape.apply("softmax", _TOKENS * _VOCABULARY, logits)))
    return tape.nodes


def _normalize(tape: _Tape, x: str) -> str:
    spread = tape.apply("mean", _TOKENS, tape.apply("function", _ROW, x))
    unit = tape.apply("product", _ROW, x, tape.apply("function", _TOKENS, spread))
    return tape.apply("scale", _ROW, unit)


def _attention(tape: _Tape, x: str) -> str:
    query, key, value = (tape.apply("linear", _ROW, x, depth=_WIDTH) for _ in range(3))
    query, key = tape.apply("rotate", _ROW, query), tape.apply("rotate", _ROW, key)
    scores = tape.apply("product", _SCORES, query, key, depth=_WIDTH // _HEADS)
    weights = tape.apply("softmax", _SCORES, tape.apply("mask", _SCORES, scores))
    mixed = tape.apply("product", _ROW, weights, value, depth=_TOKENS)
    return tape.apply("linear", _ROW, mixed, depth=_WIDTH)


def _feed_forward(tape: _Tape, x: str) -> str:
    gate, up = (tape.apply("linear", _WIDE, x, depth=_WIDTH) for _ in range(2))
    hidden = tape.apply("product", _WIDE, tape.apply("function", _WIDE, gate), up)
    return tape.apply("linear", _ROW, hidden, depth=_HIDDEN)
