"""Random graphs with views, writes, several outputs, impure operators, blocks and containers."""

from random import Random

import numpy as np
from hypothesis import strategies as st

from factfold.ir import GraphBuilder, tensor_type

N = 8
VECTOR = tensor_type([N], "float64")
PLAIN = ["unary", "unary", "binary", "binary", "wide"]
STRAIGHT = [*PLAIN, "view", "split", "write", "finish", "dropout", "maybe_view", "effect", "like"]
EVERY = [
    *STRAIGHT,
    "if",
    "loop",
    "inner_write",
    "collect",
    "tuple",
    "list",
    "call",
    "item",
    "state",
    "norm",
]
KINDS = {"every": EVERY, "straight": STRAIGHT, "plain": PLAIN}


def functions(log):
    """The code of the opaque operators; side effects are appended to ``log``."""
    kept = []

    def swap(x):
        kept.append(x)
        return kept[0]

    return {
        "effect": lambda x: log.append(x.tolist()),
        "maybe_view": lambda x, y: x if y[0] > 0 else y,
        "swap": swap,
    }


def inputs():
    return {"x": np.linspace(-1, 1, N), "y": np.linspace(2, -3, N)}


class Program:
    """Grows a graph in which every value of the pool is a writable vector of N floats."""

    def __init__(self, random):
        self.random, self.b = random, GraphBuilder("random")
        self.pool = [self.b.input(name, [N], "float64") for name in ("x", "y")]
        self.made = []

    def pick(self):
        recent = self.random.random() < 0.5
        return self.random.choice(self.pool[-2:] if recent else self.pool)

    def add(self, kind):
        values = getattr(self, f"make_{kind}")(self.pick(), self.pick())
        self.pool += values
        self.made += values

    def make_unary(self, x, _):
        return [self.b.apply("tanh", x)]

    def make_binary(self, x, y):
        return [x * y if self.random.random() < 0.5 else x - y]

    def make_wide(self, x, y):
        return [
            self.b.apply(
                "tanh", x.reshape(N, 1) * y if x.type.is_contiguous else x + y.broadcast_to([3, N])
            ).sum(0)
        ]

    def make_view(self, x, _):
        return [x[::-1]]

    def make_split(self, x, y):
        return list(self.b.concat([x, y]).split(2))

    def make_write(self, x, y):
        return [self.b.apply("add_", x, y)]

    def make_finish(self, x, y):
        fresh = x + 1
        self.b.apply("mul_", fresh[::2], right=3)
        return [self.b.apply("sub_", fresh, y)]

    def make_dropout(self, x, _):
        return list(x.dropout(0.5))

    def make_maybe_view(self, x, y):
        annotation = "(Tensor(a), Tensor(b)) -> Tensor(a|b)"
        return self.b.opaque(
            "maybe_view", [x + 0, y], [VECTOR.without_layout()], annotation=annotation, workspace=8
        )

    def make_effect(self, x, _):
        return self.b.opaque("effect", [x], [], side_effects=True)

    def make_like(self, x, _):
        return [self.b.full(x, 2.0)]

    def make_if(self, x, y):
        return [self.b.if_(x[0] > 0, lambda: self.b.apply("tanh", x * y), lambda: y)]

    def make_loop(self, x, y):
        count = self.random.randrange(4)
        return self.b.loop(count, [x, y], lambda i, p, q: [q, self.b.apply("tanh", p + q)])

    def make_inner_write(self, x, y):
        def body(i, p):
            fresh = self.b.if_(i > 0, lambda: p.dropout(0.5)[0], lambda: p + 1)
            return self.b.apply("add_", fresh if self.random.random() < 0.7 else p, y)[::-1]

        return [self.b.loop(2, [x], body)]

    def make_collect(self, x, y):
        items = self.b.apply("list", x)
        self.b.loop(2, [], lambda i: items.append(y * 2))
        items.append(x + 1)
        return [self.b.apply("list_get", items, index=self.random.randrange(4))]

    def make_tuple(self, x, y):
        return [self.b.apply("tuple_get", self.b.apply("tuple", x, y), index=1)]

    def make_list(self, x, y):
        return [self.b.concat([self.b.concat(self.b.apply("list", x, y))[::2]])]

    def make_call(self, x, _):
        return [self.b.call("swap", x, returns=VECTOR)]

    def make_item(self, x, y):
        return [y * x[0].item()]

    def make_state(self, x, _):
        weight = self.b.persistent(f"w{len(self.pool)}", np.ones(N))
        product = weight * x
        return [product, self.b.update(weight, product) * 1]

    def make_norm(self, x, _):
        mean, variance = (self.b.persistent(f"{s}{len(self.pool)}", np.ones(1)) for s in "mv")
        column = (x * 1).reshape(N, 1)
        return [self.b.apply("batch_norm", column, mean, variance, training=True).reshape(N)]

    def backward(self):
        """Read the values again, last first, as a backward pass does."""
        total = self.pool[-1] * 1
        for value in reversed(self.made):
            if self.random.random() < 0.7:
                total = self.b.apply("tanh", total + value)
        return total


def grow(seed, kinds, count):
    """Return a graph, and two parts that deliver its outputs."""
    random = Random(seed)
    program = Program(random)
    for _ in range(count):
        program.add(random.choice(KINDS[kinds]))
    early = program.pool[-1] * 2
    late = program.backward()
    outputs = [early, late] if random.random() < 0.5 else [late]
    return program.b.build(outputs), [[early.name], [late.name]]


RECIPES = st.tuples(st.integers(0, 2**32), st.sampled_from(list(KINDS)), st.integers(2, 10))


def chain(layers, width=100):
    """A training step of ``layers`` layers: every activation is read again on the way back."""
    b = GraphBuilder("chain")
    activations = [b.input("x", [width], "float64")]
    for layer in range(layers):
        activations.append(b.apply("tanh", activations[-1], name=f"a{layer}"))
    loss = activations[-1].sum().named("loss")
    gradient = activations[-1]
    for layer in reversed(range(layers - 1)):
        gradient = b.apply("mul", gradient, activations[layer + 1], name=f"g{layer}")
    return b.build(loss, gradient)


def tiny(seed):
    """A graph small enough for exhaustive search, with views, writes and two outputs to a node.

    Return it with the names of the values that own a storage.
    """
    random, b = Random(seed), GraphBuilder("tiny")
    pool, owners, count = [], [], random.randint(4, 7)
    for index in range(count):
        kind = random.choice(["new"] * 6 + ["two", "view", "write"]) if pool else "new"
        if kind == "view":
            pool.append(random.choice(pool)[::-1])
        elif kind == "write":
            pool.append(b.apply("mul_", random.choice(pool), right=2))
        else:
            reads = pool[-1:] + random.sample(pool, min(len(pool), 2 * index >= count))
            kinds = [tensor_type([random.choice((1, 2, 5, 9))], "int8") for _ in range(2)]
            cost = random.choice((0, 1, 1, 2, 3, 7))
            made = b.opaque("f", reads, kinds[: 1 + (kind == "two")], name=f"n{index}", cost=cost)
            pool += made
            owners += (value.name for value in made)
    b.opaque("f", [pool[-1], random.choice(pool[:2])], [], name="last", cost=1)
    return b.build(), owners
