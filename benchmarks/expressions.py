"""Index expressions that are unlike those of simplify.tsv, to show that nothing is fitted to it."""

from collections.abc import Callable
from random import Random

Case = tuple[str, list[str]]
"""An expression and its facts."""


def _window(random: Random) -> Case:
    """The input column of a strided, dilated, padded convolution, and a question about it."""
    stride, dilation, taps = random.randint(1, 4), random.randint(1, 3), random.choice((1, 3, 5, 7))
    pad, reach = random.choice((0, taps // 2 * dilation)), (taps - 1) * dilation + 1
    outputs = f"((n + 2*{pad} - {reach})/{stride} + 1)"
    column = f"(o*{stride} - {pad} + k*{dilation})"
    shapes = [
        f"0 <= {column} && {column} < n",
        f"select({column} >= 0 && {column} < n, b*n + {column}, -1)",
        f"({outputs} - 1)*{stride} - 2*{pad} + {reach}",
        f"min({column} + 1, n + {pad}) - max({column} - k*{dilation}, 0 - {pad})",
    ]
    return random.choice(shapes), [f"0 <= k && k < {taps}", f"0 <= o && o < {outputs}"]


def _alignment(random: Random) -> Case:
    """Sizes and offsets of buffers that are padded and laid one after another."""
    item, line, page = random.choice((1, 2, 4)), random.choice((8, 16, 64)), random.choice((4, 128))

    def rounded(size: str, unit: int) -> str:
        return f"(({size} + {unit} - 1)/{unit}*{unit})"

    row = rounded(f"n*{item}", line)
    shapes = [
        rounded(f"{row} + {rounded(f'm*{item}', line)}", page),
        f"({row}*m + {item}*i) % {line}",
        f"{row} - n*{item} < {line} && {rounded(row, page)} >= n",
        f"max({row}, {rounded(f'n*{item}', page)})/{item}",
    ]
    return random.choice(shapes), ["n > 0 && m > 0", f"n % {random.choice((1, 4, 16))} == 0"]


def _ring(random: Random) -> Case:
    """The slots and phases of a software pipeline."""
    slots, unroll, lead = random.randint(2, 6), random.choice((2, 4, 6)), random.randint(0, 3)
    step = f"(t*{unroll} + u)"
    shapes = [
        f"(({step} % {slots}) + {lead}) % {slots}*{random.choice((32, 48))} + lane",
        f"({step} + {slots})/{slots} % 2 != {step}/{slots} % 2",
        f"select({step} % {slots} == {slots} - 1, 0, {step} % {slots} + 1)",
        f"({step} + {lead})/{unroll} - {step}/{unroll}",
    ]
    return random.choice(shapes), ["t >= 0", f"0 <= u && u < {unroll}"]


def _lanes(random: Random) -> Case:
    """A thread's place in a tile, taken apart into warps and lanes and put together again."""
    warps, width, vector = (
        random.choice((2, 4, 8)),
        random.choice((4, 8, 16)),
        random.choice((1, 4)),
    )
    thread = f"(warp*32 + lane + {random.choice((0, warps * 32))}*step)"
    row, column = f"({thread}/{width})", f"({thread} % {width}*{vector})"
    shapes = [
        f"{row}*{width * vector + random.choice((0, 1, 8))} + {column}",
        f"({row} % 8 + {column}/{vector}) % {width} + {thread}/32*{width}",
        f"{row} < {warps * 32 // width} && {column} + {vector} <= {width * vector}",
    ]
    return random.choice(shapes), [f"0 <= warp && warp < {warps}", "0 <= lane && lane < 32"]


def _strides(random: Random) -> Case:
    """Addresses and sizes with symbolic extents."""
    a, b = random.randint(0, 2), random.randint(1, 4)
    flat = "((i*h + j)*w + k)"
    shapes = [
        f"((i*h + j + {a})*w + k + {b}) - {flat}",
        f"{flat}/w % h + {a}*({flat} % w)",
        f"{b}*n*h*w + {b}*n*h*w*{a} + n*h*{b} + {b}*h*w",
        f"(n*h*w*{b} + k)/(h*w)",
        f"(h + {a})*(w + {b}) - h*w - {a}*{b}",
    ]
    return random.choice(shapes), ["0 <= j && j < h", "0 <= k && k < w"]


def _random_tree(random: Random) -> Case:
    def integer(depth: int) -> str:
        if not depth or random.random() < 0.1:
            return random.choice(("x", "y", "z", "x", str(random.randint(-4, 12))))
        a, b, c = integer(depth - 1), integer(depth - 1), random.randint(2, 8)
        shapes = [f"({a} + {b})", f"({a} - {b})", f"({a}*{c})", f"({a}/{c})", f"({a} % {c})"]
        shapes += [f"min({a}, {b})", f"max({a}, {b})", f"select({a} < {c}, {b}, {integer(0)})"]
        return random.choice(shapes)

    return integer(4), [f"0 <= x && x < {random.randint(2, 40)}", "y <= z"]


FAMILIES: dict[str, Callable[[Random], Case]] = {
    family.__name__.strip("_").replace("_", " "): family
    for family in (_window, _alignment, _ring, _lanes, _strides, _random_tree)
}


def generate(count: int, seed: int) -> list[tuple[str, str, list[str]]]:
    """Return ``count`` cases of each family as (family, expression, facts); a third lack facts."""
    random, cases = Random(seed), []
    for _ in range(count):
        for name, family in FAMILIES.items():
            expression, facts = family(random)
            cases.append((name, expression, facts if random.random() < 2 / 3 else []))
    return cases


def _polynomial(random: Random) -> Case:
    """A volume less a border, as two products that nearly cancel."""
    sides = random.sample(["h", "w", "d", "n"], random.choice((2, 2, 3)))
    pads = [random.choice(["k", "1", "2", "p"]) for _ in sides]
    grown = "*".join(f"({side} + {pad})" for side, pad in zip(sides, pads, strict=True))
    shrunk = "*".join(f"({side} - {pad})" for side, pad in zip(sides, pads, strict=True))
    return f"{grown} {random.choice('+-')} {random.choice([shrunk, '*'.join(sides)])}", []


def _conditions(random: Random) -> Case:
    """The tests that guard several accesses, joined in no particular order."""
    tests = [f"{random.choice('xy')} < {limit}" for limit in random.sample("hwmn", 3)]
    tests += [f"(uint1){flag}" for flag in random.sample(["p", "q", "r"], random.randint(1, 2))]
    random.shuffle(tests)
    return f" {random.choice(['&&', '||'])} ".join(tests), []


def generate_algebra(count: int, seed: int) -> list[tuple[str, str, list[str]]]:
    """Like ``generate``, but products of symbols and long conditions, which indices seldom have."""
    random = Random(seed)
    makers = {"polynomial": _polynomial, "conditions": _conditions}
    return [(name, *make(random)) for name, make in makers.items() for _ in range(count)]
