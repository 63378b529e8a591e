"""Turning a planned graph and its schedule into Python code for the forward and backward pass."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import sympy
import torch

from factfold.ir import (
    Graph,
    Node,
    Term,
    Trait,
    Value,
    compile_terms,
    last_uses,
    same_layout,
    same_shape,
)

from . import kernels
from .arguments import Arguments, arguments_of, named_arguments, target_of
from .aten import has_effect
from .capture import Step
from .exporter import stored_tensor
from .passes import BACKWARD_START, inputs_of_every_run, is_marker
from .private.tracing import UNSAFE_VIEW, evaluate_size
from .tensors import axis_order, placement, tensor_type_of, torch_dtype


class Stretch(NamedTuple):
    """A run of the backward schedule, and the inputs, by position, that it concerns."""

    nodes: Sequence[Node]
    delivers: tuple[int, ...]  # Their gradients are finished when it ends.
    reads: tuple[int, ...]


class Code:
    """Code that runs the nodes named in ``schedule``, for any values of the symbols.

    Views need not be listed: each is made just before it is read, from the newest copy. Each tensor
    is held only until its last read. ``forward(inputs, symbols)`` returns the results and the
    tensors that the backward pass needs.
    """

    def __init__(self, step: Step, schedule: Sequence[str]) -> None:
        nodes = list(map(step.graph.node, schedule))
        split = schedule.index(BACKWARD_START) if step.tangents else len(schedule)
        self.stretches = _stretches(step, nodes[split:])
        self._step = step
        self._writer = writer = _Writer(step)
        forward = [writer.receive("inputs", step.inputs), *writer.run(nodes[:split])]
        results = writer.deliver(step.results, forward)
        writer.forget_views()

        every = frozenset(step.tangents)
        backward = self._write_backward(every)
        defined = {name for statement in backward for name in statement.defines}
        read = dict.fromkeys(name for statement in backward for name in statement.reads)
        self._saved = tuple(name for name in read if name not in defined)
        returned = f"return {results.text}, [{', '.join(self._saved)}]"
        forward.append(_Statement(returned, results.reads + self._saved))
        self.forward = writer.function("forward", "inputs", forward)
        self._backward = {every: self._backward_function(backward)}

    def backward(self, used: frozenset[int]) -> Callable[..., Any]:
        """The backward pass for when only the results at these positions get a tangent.

        It takes ``(saved, tangents, symbols)``, empties the list ``saved``, and yields after each
        stretch a list with the gradients that this delivers.
        """
        if used not in self._backward:
            self._backward[used] = self._backward_function(_live(self._write_backward(used)))
        return self._backward[used]

    def _write_backward(self, used: Container[int]) -> list[_Statement]:
        step, writer = self._step, self._writer.fork()
        statements = [writer.receive("tangents", step.tangents.values())]
        if any(position not in used for position in step.tangents):
            writer.arrived = {name: position in used for position, name in step.tangents.items()}
        for stretch in self.stretches:
            statements += writer.run(stretch.nodes)
            finished = [writer.unless_absent(step.gradients[n]) for n in stretch.delivers]
            listed = writer.deliver(finished, statements)
            # Autograd keeps a gradient without copying it only if nothing else refers to it.
            statements += [_Statement(f"out = {listed.text}", listed.reads)]
            statements += [_Statement("yield out")]
        return statements

    def _backward_function(self, statements: list[_Statement]) -> Callable[..., Any]:
        unpack = f"[{', '.join(self._saved)}] = saved; saved.clear()"
        body = [_Statement(unpack, defines=self._saved), *statements, _Statement("return")]
        return self._writer.function("backward", "saved, tangents", body)


def _stretches(step: Step, nodes: Sequence[Node]) -> list[Stretch]:
    """Cut the backward schedule wherever a gradient is finished.

    A hook may change the gradient or the parameter in place, so no later node may touch either.
    """
    owners = step.owners
    nodes = [node for node in nodes if not (node.operator.external or node.has(Trait.VIEW))]
    last = {owners[v.name]: n for n, node in enumerate(nodes) for v in node.inputs + node.outputs}
    finished: dict[int, list[int]] = {}
    for position, (name, gradient) in enumerate(zip(step.inputs, step.gradients, strict=False)):
        if gradient is not None:
            end = max(last.get(owners[gradient.name], 0), last.get(name or "", 0)) + 1
            finished.setdefault(end, []).append(position)
    positions = {name: position for position, name in enumerate(step.inputs)}
    stretches, start, ends = [], 0, sorted(finished)
    for end in ends:
        own = nodes[start : None if end == ends[-1] else end]
        read = (owners[value.name] for node in own for value in inputs_of_every_run(node))
        reads = tuple({positions[name]: None for name in read if name in positions})
        stretches.append(Stretch(own, tuple(finished[end]), reads))
        start = end
    return stretches


@dataclass(frozen=True)
class _Statement:
    text: str
    reads: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    is_pure: bool = False


def _live(statements: Sequence[_Statement]) -> list[_Statement]:
    """Dead code elimination."""
    needed, live = set[str](), []
    for statement in reversed(statements):
        if not statement.is_pure or not needed.isdisjoint(statement.defines):
            needed.update(statement.reads)
            live.append(statement)
    return live[::-1]


class _Writer:
    """Gives each copy of each tensor a variable of its own."""

    def __init__(self, step: Step) -> None:
        self.step, self.graph, self.owners = step, step.graph, step.owners
        self.calls = _calls.get(step) or _calls.setdefault(step, _Calls(step.graph))
        self.variables: dict[str, str] = {}
        self.variable_count = 0
        self.has_run: set[str] = set()
        self.viewed_copy: dict[str, str] = {}  # For each view, the copy it was last made of.
        # For each storage that tangents flow into, whether any of them arrived. If none did, it
        # stands for zeros and is not computed.
        self.arrived: dict[str, bool] = {}

    def fork(self) -> _Writer:
        """A writer that goes on from here, and leaves this one where it is."""
        twin = copy.copy(self)
        twin.variables, twin.viewed_copy = dict(self.variables), dict(self.viewed_copy)
        twin.has_run = set(self.has_run)
        return twin

    def function(
        self, name: str, parameters: str, statements: Sequence[_Statement]
    ) -> Callable[..., Any]:
        *body, last = statements
        freed = last_uses([(each.reads, each.defines) for each in body], last.reads)
        lines = [
            f"{each.text}; del {', '.join(dead)}" if dead else each.text
            for each, dead in zip(body, freed, strict=True)
        ]
        head = [f"def {name}({parameters}, symbols):", "sizes = sizes_for(symbols)"]
        namespace = self.calls.namespace | {"sizes_for": compile_terms(list(self.calls.terms))}
        exec(
            compile("\n    ".join([*head, *lines, last.text]), "<planned step>", "exec"), namespace
        )
        function: Callable[..., Any] = namespace[name]
        return function

    def receive(self, parameter: str, values: Iterable[str | None]) -> _Statement:
        names = tuple(map(self._define, values))
        return _Statement(f"[{', '.join(names)}] = {parameter}", defines=names)

    def run(self, nodes: Sequence[Node]) -> list[_Statement]:
        statements: list[_Statement] = []
        for node in nodes:
            if node.operator.external or node.has(Trait.VIEW) or is_marker(node):
                continue
            absent = [v for v in node.inputs if not self.arrived.get(self.owners[v.name], True)]
            if self.arrived and not self._follow_tangents(node):
                continue
            if absent and self._pass_on_addend(node, absent, statements):
                continue
            for value in absent:
                self._make_zeros(value, statements)
            self._refresh_views(node.inputs, statements)
            statements.append(self._statement(node))
        return statements

    def deliver(self, values: Sequence[Any], statements: list[_Statement]) -> _Statement:
        """The list of ``values`` as an expression; views that it needs join ``statements``."""
        self._refresh_views([value for value in values if isinstance(value, Value)], statements)
        return _Statement(*self._filled(self.calls.of_list(values)))

    def forget_views(self) -> None:
        """Make views anew from here on, so that only whole storages pass to the backward pass."""
        self.viewed_copy.clear()

    def unless_absent(self, value: Value | None) -> Value | None:
        is_absent = value is None or not self.arrived.get(self.owners[value.name], True)
        return None if is_absent else value

    def _follow_tangents(self, node: Node) -> bool:
        """Note what flows into a node's results, and return whether it has to run."""
        read = (self.owners[value.name] for value in node.inputs)
        if flows := [self.arrived[owner] for owner in read if owner in self.arrived]:
            changed = (self.owners[value.name] for value in (*node.outputs, *node.written))
            self.arrived.update(dict.fromkeys(changed, any(flows)))
        return not flows or any(flows)

    def _pass_on_addend(
        self, node: Node, absent: Sequence[Value], statements: list[_Statement]
    ) -> bool:
        """Write a sum of gradients, of which one is absent, as the other."""
        if target_of(node) is not torch.ops.aten.add.Tensor or not node.has(Trait.COMMUTATIVE):
            return False
        (addend,), (total,) = (v for v in node.inputs if v not in absent), node.outputs
        kind = tensor_type_of(total)
        if addend.dtype != total.dtype or not same_shape(tensor_type_of(addend), kind):
            return False
        self._refresh_views([addend], statements)
        is_shareable = self.step.written.isdisjoint(self.owners[v.name] for v in (addend, total))
        if is_shareable and same_layout(addend.type, kind):
            statements.append(self._assign(total.name, lambda x: x, addend))
        else:
            order = axis_order(kind)
            statements.append(self._assign(total.name, kernels.copy_in_order, addend, order))
        return True

    def _make_zeros(self, value: Value, statements: list[_Statement]) -> None:
        """Give an absent value its zeros, in the room that the plan has for it."""
        owner, base = self.graph.value(self.owners[value.name]), self._views_to(value)[0]
        kind = tensor_type_of(owner)
        storage = (torch_dtype(kind.dtype), torch.device(kind.device), placement(kind)[2])
        statements.append(self._assign(owner.name, kernels.zeroed_storage, *storage))
        for each in dict.fromkeys((base, owner)):
            strides, offset, _ = placement(tensor_type_of(each))
            statements.append(
                self._assign(each.name, torch.as_strided, owner, each.shape, strides, offset)
            )

    def _views_to(self, value: Value) -> tuple[Value, list[Node]]:
        """The value from which views lead to this one, and those views."""
        views = []
        while (node := self.graph.producer(value)).has(Trait.VIEW):
            views.append(node)
            value = node.inputs[0]
        return value, views[::-1]

    def _refresh_views(self, values: Iterable[Value], statements: list[_Statement]) -> None:
        for base, views in map(self._views_to, values):
            newest = self.variables.get(base.name, "")
            for view in views:
                if self.viewed_copy.get(view.name) != newest:
                    self.viewed_copy[view.name] = newest
                    statements.append(self._statement(view))

    def _assign(self, name: str, function: Callable[..., Any], *args: Any) -> _Statement:
        call, reads = self._filled(self.calls.of_function(function, args))
        variable = self._define(name)
        return _Statement(f"{variable} = {call}", reads, (variable,), is_pure=True)

    def _statement(self, node: Node) -> _Statement:
        call, reads = self._filled(self.calls.of_node(node, is_again=node.name in self.has_run))
        self.has_run.add(node.name)
        names = (value.name for value in node.outputs)
        returns = node.attributes.get("returns")
        defines = tuple(self._define(next(names) if used else None) for used in returns or [True])
        assigned = f"[{', '.join(defines)}]" if returns else defines[0]
        return _Statement(f"{assigned} = {call}", reads, defines, not has_effect(node))

    def _filled(self, template: _Template) -> tuple[str, tuple[str, ...]]:
        """The text with the variable of each value's newest copy, and those variables."""
        reads = tuple([self.variables[name] for name in template.reads])
        return template.text % reads, reads

    def _define(self, name: str | None) -> str:
        variable = f"v{self.variable_count}"
        self.variable_count += 1
        if name is not None:
            self.variables[name] = variable
        return variable


class _Template(NamedTuple):
    text: str  # With %s in the place of each of the values that it reads.
    reads: Sequence[str]


class _Calls:
    """The text of a step's calls, which all its schedules share, and the names that this uses."""

    def __init__(self, graph: Graph) -> None:
        self.namespace: dict[str, Any] = {}
        self.terms: dict[Term, int] = {}
        self._globals: dict[int, str] = {}
        self._templates: dict[tuple[str, bool], _Template] = {}
        stored = ((n.name, stored_tensor(n)) for n in graph.nodes if n.operator.external)
        self._constants = {name: tensor for name, tensor in stored if tensor is not None}

    def of_node(self, node: Node, is_again: bool) -> _Template:
        if (key := (node.name, is_again)) not in self._templates:
            target, (args, kwargs) = target_of(node), arguments_of(node)
            if is_again and (skipped := node.attributes.get("first_run_only")):
                args, kwargs = Arguments((), named_arguments(node) | dict.fromkeys(skipped))
            # A plain view shares its base's version counter, which reveals writes by the caller.
            target = torch.ops.aten.view.default if target is UNSAFE_VIEW else target
            if node.attributes.get("seeded"):
                args = (torch.device(node.device), node.inputs[-1], is_again, target, *args)
                target = kernels.draw
            self._templates[key] = self.of_function(target, args, kwargs)
        return self._templates[key]

    def of_function(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
    ) -> _Template:
        reads: list[str] = []
        arguments = [self._text(argument, reads) for argument in args]
        if kwargs:
            keywords = (f"{key!r}: {self._text(value, reads)}" for key, value in kwargs.items())
            arguments.append(f"**{{{', '.join(keywords)}}}")
        return _Template(f"{self._global(function)}({', '.join(arguments)})", reads)

    def of_list(self, values: Sequence[Any]) -> _Template:
        reads: list[str] = []
        return _Template(self._text(list(values), reads), reads)

    def _text(self, argument: Any, reads: list[str]) -> str:
        if isinstance(argument, Value):
            if argument.name in self._constants:
                return self._global(self._constants[argument.name])
            reads.append(argument.name)
            return "%s"
        if isinstance(argument, list | tuple):
            return f"[{', '.join(self._text(item, reads) for item in argument)}]"
        if isinstance(argument, sympy.Basic):
            return f"{self._global(evaluate_size)}({self._global(argument)}, symbols)"
        if isinstance(argument, Term):
            return f"sizes[{self.terms.setdefault(argument, len(self.terms))}]"
        is_literal = type(argument) in (int, bool, float) and math.isfinite(argument)
        return repr(argument) if is_literal or argument is None else self._global(argument)

    def _global(self, value: object) -> str:
        if id(value) not in self._globals:
            label = "".join(filter(str.isalnum, getattr(value, "__name__", "constant")))
            name = self._globals[id(value)] = f"{label}_{len(self._globals)}"
            self.namespace[name] = value
        return self._globals[id(value)]


_calls: WeakKeyDictionary[Step, _Calls] = WeakKeyDictionary()
