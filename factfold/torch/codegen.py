"""Turning a planned graph and its schedule into Python code for the forward and backward pass."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from factfold.ir import Node, Term, Trait, Value, compile_terms, last_uses

from . import kernels
from .arguments import Arguments, arguments_of, named_arguments, target_of
from .capture import Step
from .exporter import stored_tensor
from .passes import BACKWARD_START, is_marker
from .private.tracing import UNSAFE_VIEW, evaluate_size


@dataclass(frozen=True)
class Code:
    """Both passes of a step. They hold each tensor only until its last read.

    ``forward(inputs, symbols)`` returns the results and the tensors that the backward pass needs.
    ``backward(saved, tangents, symbols)`` empties the list ``saved`` and returns the gradients.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    source: str


@dataclass(frozen=True)
class _Statement:
    text: str
    reads: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()


def generate_code(step: Step, schedule: Sequence[str]) -> Code:
    """Write code that runs the nodes named in ``schedule``, for any values of the symbols.

    Views need not be listed: each is made just before it is read, from the newest copy.
    """
    writer = _Writer(step)
    split = schedule.index(BACKWARD_START) if step.tangents else len(schedule)
    forward = [writer.receive("inputs", step.inputs), *writer.run(schedule[:split])]
    results = writer.deliver(step.results, forward)

    writer.forget_views()
    backward = [writer.receive("tangents", step.tangents.values())]
    backward += writer.run(schedule[split:])
    gradients = writer.deliver(step.gradients, backward)
    backward.append(_Statement(f"return {gradients.text}", gradients.reads))

    defined = {name for statement in backward for name in statement.defines}
    read = dict.fromkeys(name for statement in backward for name in statement.reads)
    saved = tuple(name for name in read if name not in defined)
    listed = f"[{', '.join(saved)}]"
    forward.append(_Statement(f"return {results.text}, {listed}", results.reads + saved))
    backward.insert(0, _Statement(f"{listed} = saved; saved.clear()", defines=saved))

    source = _function("forward(inputs, symbols)", forward)
    source += _function("backward(saved, tangents, symbols)", backward)
    namespace = writer.namespace | {"sizes_for": compile_terms(list(writer.terms))}
    exec(compile(source, "<planned step>", "exec"), namespace)
    return Code(namespace["forward"], namespace["backward"], source)


def _function(signature: str, statements: Sequence[_Statement]) -> str:
    *body, last = statements
    freed = last_uses([(each.reads, each.defines) for each in body], last.reads)
    lines = [
        f"{each.text}; del {', '.join(dead)}" if dead else each.text
        for each, dead in zip(body, freed, strict=True)
    ]
    return (
        "\n    ".join([f"def {signature}:", "sizes = sizes_for(symbols)", *lines, last.text]) + "\n"
    )


class _Writer:
    """Gives each copy of each tensor a variable of its own."""

    def __init__(self, step: Step) -> None:
        self.graph = step.graph
        self.namespace: dict[str, Any] = {}
        self.terms: dict[Term, int] = {}
        self.globals: dict[int, str] = {}
        self.variables: dict[str, str] = {}
        self.variable_count = 0
        self.has_run: set[str] = set()
        self.viewed_copy: dict[str, str] = {}  # For each view, the copy it was last made of.
        stored = ((n.name, stored_tensor(n)) for n in self.graph.nodes if n.operator.external)
        self.constants = {name: tensor for name, tensor in stored if tensor is not None}

    def receive(self, parameter: str, values: Iterable[str | None]) -> _Statement:
        names = tuple(map(self._define, values))
        return _Statement(f"[{', '.join(names)}] = {parameter}", defines=names)

    def run(self, schedule: Sequence[str]) -> list[_Statement]:
        statements: list[_Statement] = []
        for node in map(self.graph.node, schedule):
            if not (node.operator.external or node.has(Trait.VIEW) or is_marker(node)):
                self._refresh_views(node.inputs, statements)
                statements.append(self._statement(node))
        return statements

    def deliver(self, values: Sequence[Any], statements: list[_Statement]) -> _Statement:
        """The list of ``values`` as an expression; views that it needs join ``statements``."""
        self._refresh_views([value for value in values if isinstance(value, Value)], statements)
        reads: list[str] = []
        return _Statement(self._text(list(values), reads), tuple(reads))

    def forget_views(self) -> None:
        """Make views anew from here on, so that only whole storages pass to the backward pass."""
        self.viewed_copy.clear()

    def _refresh_views(self, values: Iterable[Value], statements: list[_Statement]) -> None:
        for value in values:
            views = []
            while (node := self.graph.producer(value)).has(Trait.VIEW):
                views.append(node)
                value = node.inputs[0]
            newest = self.variables.get(value.name, "")
            for view in reversed(views):
                if self.viewed_copy.get(view.name) != newest:
                    self.viewed_copy[view.name] = newest
                    statements.append(self._statement(view))

    def _statement(self, node: Node) -> _Statement:
        is_again = node.name in self.has_run
        self.has_run.add(node.name)
        target, (args, kwargs) = target_of(node), arguments_of(node)
        if is_again and (skipped := node.attributes.get("first_run_only")):
            args, kwargs = Arguments((), named_arguments(node) | dict.fromkeys(skipped))
        # A plain view shares its base's version counter, which reveals writes by the caller.
        target = torch.ops.aten.view.default if target is UNSAFE_VIEW else target
        if node.attributes.get("seeded"):
            args = (torch.device(node.device), node.inputs[-1], is_again, target, *args)
            target = kernels.draw
        reads: list[str] = []
        arguments = [self._text(argument, reads) for argument in args]
        keywords = (f"{key!r}: {self._text(value, reads)}" for key, value in kwargs.items())
        arguments += [f"**{{{', '.join(keywords)}}}"] if kwargs else []
        names = (value.name for value in node.outputs)
        returns = node.attributes.get("returns", [True])
        defines = tuple(self._define(next(names) if is_tensor else None) for is_tensor in returns)
        assigned = f"[{', '.join(defines)}]" if "returns" in node.attributes else defines[0]
        text = f"{assigned} = {self._global(target)}({', '.join(arguments)})"
        return _Statement(text, tuple(reads), defines)

    def _define(self, name: str | None) -> str:
        variable = f"v{self.variable_count}"
        self.variable_count += 1
        if name is not None:
            self.variables[name] = variable
        return variable

    def _text(self, argument: Any, reads: list[str]) -> str:
        if isinstance(argument, Value):
            if argument.name in self.constants:
                return self._global(self.constants[argument.name])
            reads.append(self.variables[argument.name])
            return reads[-1]
        if isinstance(argument, list | tuple):
            return f"[{', '.join(self._text(item, reads) for item in argument)}]"
        if isinstance(argument, sympy.Basic):
            return f"{self._global(evaluate_size)}({self._global(argument)}, symbols)"
        if isinstance(argument, Term):
            return f"sizes[{self.terms.setdefault(argument, len(self.terms))}]"
        is_literal = type(argument) in (int, bool, float) and math.isfinite(argument)
        return repr(argument) if is_literal or argument is None else self._global(argument)

    def _global(self, value: object) -> str:
        if id(value) not in self.globals:
            label = "".join(filter(str.isalnum, getattr(value, "__name__", "constant")))
            name = self.globals[id(value)] = f"{label}_{len(self.globals)}"
            self.namespace[name] = value
        return self.globals[id(value)]
