"""An interpreter of Halide statements at concrete sizes, and mutants to try the check on.

It shares the reader with ``check_statement``, and nothing of its reasoning.
"""

import math
import random
import re
from collections.abc import Iterator
from itertools import product
from operator import add, sub

import factfold as ff
from factfold import ir
from factfold.ir import Op, apply_op

_SATURATING = {"saturating_cast": int, "saturating_add": add, "saturating_sub": sub}
_SHAPE = re.compile(r"(.*)\.(min|extent|stride)\.(\d+)")


class Stopped(Exception):
    """An assert failed."""


class Interpreter:
    """Runs a module on sizes such as ``input.extent.0``. A load gives any value of its type.

    A vector is a list. ``violations`` gets the line and the buffer of each access out of bounds.
    """

    def __init__(self, module, sizes, *, with_loops=True):
        self.module, self.sizes, self.with_loops = module, sizes, with_loops
        self.violations = set()
        self.rng = random.Random(0)

    def passes(self):
        try:
            self.block(self.module.functions[-1].body, {})
        except Stopped:
            return False
        return True

    def block(self, body, names):
        names = dict(names)
        for statement in body:
            self.line = statement.line
            match statement:
                case ir.Let():
                    names[statement.name] = self.value(statement.value, names)
                case ir.Assert() if not self.value(statement.condition, names):
                    raise Stopped
                case ir.Evaluate():
                    self.value(statement.value, names)
                case ir.Allocate():
                    size = math.prod(max(self.value(e, names), 0) for e in statement.extents)
                    names[statement.buffer] = range(size + statement.padding)
                case ir.Store():
                    self.value(statement.value, names)
                    terms = (statement.index, statement.predicate)
                    self.access(statement.buffer, names, *(self.value(t, names) for t in terms))
                case ir.Group():
                    self.block(statement.body, names)
                case ir.If():
                    is_taken = self.value(statement.condition, names)
                    self.block(statement.body if is_taken else statement.otherwise, names)
                case ir.For():
                    start, extent = (
                        self.value(t, names) for t in (statement.min, statement.extent)
                    )
                    for step in self.steps(statement.variable, start, extent):
                        self.block(statement.body, names | {statement.variable: step})

    def steps(self, variable, start, extent):
        """The ends of a loop, where accesses go wrong, and the step that the sizes name."""
        every = range(start, start + extent) if self.with_loops else ()
        named = [self.sizes[variable]] if self.sizes.get(variable, start - 1) in every else []
        return {*every[:2], *every[-2:], *named}

    def access(self, buffer, names, index, predicate=True):
        for place, is_on in zip(*_lanes([index, predicate]), strict=True):
            if is_on and place not in names[buffer]:
                self.violations.add((self.line, buffer))

    def anything(self, sort):
        return self.rng.uniform(-9, 9) if sort.is_float else self.rng.choice([sort.min, sort.max])

    def value(self, term, names):
        if term.op is Op.CONST:
            return term.payload
        if term.op is Op.VAR:
            return names.get(term.payload, self.sizes.get(term.payload, 1))
        if term.op is Op.LET:
            return self.value(term.args[1], names | {term.payload: self.value(term.args[0], names)})
        args = [self.value(arg, names) for arg in term.args]
        if term.op is Op.CALL:
            return self.call(term, args, names)
        if any(isinstance(arg, range | tuple) for arg in args):  # An address is never null.
            return args[0] if len(args) == 1 else term.op is Op.NE
        results = [self.applied(term, row) for row in zip(*_lanes(args), strict=False)]
        return results if any(isinstance(arg, list) for arg in args) else results[0]

    def applied(self, term, row):
        try:
            return apply_op(term, row, "wrap")
        except ff.EvaluationError:
            return 0

    def call(self, term, args, names):
        name = term.payload
        if name.endswith("[]"):
            self.access(name[:-2], names, *args)
            loaded = [self.anything(term.sort) for _ in _lanes(args)[0]]
            return loaded if isinstance(args[0], list) else loaded[0]
        if name == "ramp":
            pairs = list(zip(*_lanes(args[:2]), strict=True))
            return [base + step * stride for step in range(args[2]) for base, stride in pairs]
        if re.fullmatch(r"x\d+", name):
            return _lanes(args)[0] * int(name[1:])
        if name in _SATURATING and all(arg.sort.is_int for arg in term.args):
            exact = map(_SATURATING[name], *_lanes(args))
            results = [max(min(each, term.sort.max), term.sort.min) for each in exact]
            return results if isinstance(args[0], list) else results[0]
        if name == "make_struct":
            return tuple(args)
        if name == "load_typed_struct_member":
            return args[0][args[2]]
        if name == "halide_do_par_for":
            (task,) = (f for f in self.module.functions if f"::{f.name}" == term.args[0].payload)
            for step in self.steps(task.arguments[1], args[1], args[2]):
                self.block(task.body, dict(zip(task.arguments[1:], (step, args[3]), strict=True)))
            return 0
        if name.startswith("_halide_buffer_"):
            owner = str(term.args[0].payload).removesuffix(".buffer")
            return self.field(owner, name.removeprefix("_halide_buffer_get_"), *args[1:2])
        return self.anything(term.sort)

    def field(self, owner, kind, dimension=None):
        if kind != "host":
            suffix = "" if dimension is None else f".{dimension}"
            return self.sizes.get(f"{owner}.{kind}{suffix}", 0)
        rank = range(self.sizes.get(f"{owner}.dimensions", 0))
        shape = [(self.field(owner, "extent", d), self.field(owner, "stride", d)) for d in rank]
        if any(extent <= 0 for extent, _ in shape):
            return range(0)
        reaches = [(extent - 1) * stride for extent, stride in shape]
        return range(sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches) + 1)


def _lanes(values):
    count = max(len(v) if isinstance(v, list) else 1 for v in values)
    return [v if isinstance(v, list) else [v] * count for v in values]


def violations(module, sizes):
    run = Interpreter(module, sizes)
    run.passes()
    return run.violations


def admitted_sizes(text, extent):
    """Return dense shapes that pass the asserts, with outputs of about that extent."""
    module = ff.parse_statement(text)
    stated = re.findall(r"assert\(([\w.$]+) == (?:\(uint32\))?(\d+),", text)
    fixed = {name: int(number) for name, number in stated}
    outputs, sizes = _outputs(text), {}
    for (low, size), channels in product(((-512, 1024), (0, 128)), (extent, 3)):
        for owner, rank in re.findall(r"assert\(([\w.$]+)\.dimensions == (\d+)", text):
            for d in range(int(rank)):
                sizes[f"{owner}.min.{d}"] = 0 if owner in outputs else low
                sizes[f"{owner}.extent.{d}"] = (
                    size if owner not in outputs else extent if d < 2 else channels
                )
        if _passes(module, sizes := _dense(sizes | fixed, fixed)):
            return tightened(module, sizes, fixed, outputs)
    return None


def tightened(module, sizes, fixed=(), kept=()):
    """Cut each end of each dimension as far as the asserts allow."""
    for owner, kind, d in (m.groups() for m in map(_SHAPE.fullmatch, list(sizes)) if m):
        low, extent = f"{owner}.min.{d}", f"{owner}.extent.{d}"
        for step in (2**n for n in range(9, -1, -1) if kind != "stride" and owner not in kept):
            cut = {extent: sizes[extent] - step, low: sizes[low] + step * (kind == "min")}
            if cut[extent] > 0 and _passes(module, smaller := _dense(sizes | cut, fixed)):
                sizes = smaller
    return sizes


def _outputs(text):
    return set(re.findall(r'"Output buffer ([\w.$]+)', text))


def _dense(sizes, fixed):
    sizes = dict(sizes)
    for owner, kind, d in sorted(m.groups() for m in map(_SHAPE.fullmatch, list(sizes)) if m):
        if kind == "extent" and (name := f"{owner}.stride.{d}") not in fixed:
            inner = (sizes.get(f"{owner}.{f}.{int(d) - 1}", 1) for f in ("extent", "stride"))
            sizes[name] = math.prod(inner)
    return sizes


def _passes(module, sizes):
    return Interpreter(module, sizes, with_loops=False).passes()


def mutants(text: str) -> Iterator[tuple[str, str]]:
    """Yield each way to shrink an allocation, lengthen a loop or drop an assert on extents."""
    edits = {
        "allocation": (r"^(\s*allocate \S+\[\w+ \* (?:.* \* )?)(.*)\]", r"\1(\2 - 1)]"),
        "loop": (r"^(\s*(?:for|parallel) \([^,]*, .*)\) \{$", r"\1 + 1) {"),
        "assert": (r"^\s*assert\(.*halide_error_access_out_of_bounds.*", ""),
    }
    for kind, (pattern, replacement) in edits.items():
        for match in re.finditer(pattern.replace(r"^\s*", "^ *"), text, re.M):
            yield kind, text[: match.start()] + match.expand(replacement) + text[match.end() :]


def try_mutant(kind, text, points):
    """Return the report, the accesses seen to go wrong, and those of them that were proved."""
    module = ff.parse_statement(text)
    report = ff.check_statement(module)
    if kind == "assert":
        points = [
            tightened(module, sizes, kept=kept)
            for sizes in points[:1]
            for kept in ((), _outputs(text))
        ]
    # The interpreter runs the asserts itself, so it need not trust these.
    points = [*points, *[a.counterexample for a in report.accesses if a.counterexample][:4]]
    wrong = set().union(*(violations(module, sizes) for sizes in points))
    return report, wrong, wrong - {(a.line, a.buffer) for a in report.accesses if not a}
