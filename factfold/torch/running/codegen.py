"""Turning a schedule, repeats included, into Python code for the forward and backward pass."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from ..private.operators import UNSAFE_VIEW
from ..private.sizes import SIZE_NAMESPACE, size_source
from ..programs import runtime
from ..programs.capture import BACKWARD_START, Capture
from ..programs.program import Call, Ref

Pass = Callable[..., Any]


@dataclass(frozen=True)
class Code:
    """Both passes of a step. They hold each tensor only until its last read.

    ``forward(inputs, sizes)`` returns the results and the tensors that the backward pass needs.
    ``backward(saved, tangents, sizes)`` empties the list ``saved`` and returns the gradients.
    """

    forward: Pass
    backward: Pass
    source: str


@dataclass(frozen=True)
class _Statement:
    text: str
    reads: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()


def generate_code(capture: Capture, schedule: Sequence[str]) -> Code:
    """Write code that runs the calls named in ``schedule``, for any shape that ``capture`` covers.

    Views need not be listed: each is made just before it is read, from the newest copy.
    """
    writer = _Writer(capture)
    split = schedule.index(BACKWARD_START) if capture.tangents else len(schedule)
    forward = [writer.receive("inputs", capture.program.inputs), *writer.run(schedule[:split])]
    results = writer.deliver(capture.results, forward)

    writer.forget_views()
    backward = [writer.receive("tangents", map(Ref, capture.tangents.values()))]
    backward += writer.run(schedule[split:])
    gradients = writer.deliver(capture.gradients, backward)
    backward.append(_Statement(f"return {gradients.text}", gradients.reads))

    defined = {name for statement in backward for name in statement.defines}
    read = dict.fromkeys(name for statement in backward for name in statement.reads)
    saved = tuple(name for name in read if name not in defined)
    listed = f"[{', '.join(saved)}]"
    forward.append(_Statement(f"return {results.text}, {listed}", results.reads + saved))
    backward.insert(0, _Statement(f"{listed} = saved; saved.clear()", defines=saved))

    sizes = f"[{', '.join(map(str, capture.symbols))}] = sizes"
    source = _function("forward(inputs, sizes)", sizes, forward)
    source += _function("backward(saved, tangents, sizes)", sizes, backward)
    exec(compile(source, "<planned step>", "exec"), writer.namespace)
    return Code(writer.namespace["forward"], writer.namespace["backward"], source)


def _function(signature: str, preamble: str, statements: Sequence[_Statement]) -> str:
    last_use = {name: step for step, s in enumerate(statements) for name in s.defines + s.reads}
    lines = [preamble]
    for step, statement in enumerate(statements[:-1]):
        used = dict.fromkeys(statement.reads + statement.defines)
        dead = [name for name in used if last_use[name] == step]
        lines.append(f"{statement.text}; del {', '.join(dead)}" if dead else statement.text)
    lines.append(statements[-1].text)
    return f"def {signature}:\n" + "".join(f"    {line}\n" for line in lines)


class _Writer:
    """Gives each copy of each tensor a variable of its own."""

    def __init__(self, capture: Capture) -> None:
        self.program = capture.program
        self.calls = {call.name: call for call in self.program.calls}
        self.namespace: dict[str, Any] = dict(SIZE_NAMESPACE)
        self.globals: dict[int, str] = {}
        self.variables: dict[str, str] = {}
        self.variable_count = 0
        self.has_run: set[str] = set()
        self.viewed_copy: dict[str, str] = {}  # For each view call, the copy it was last made of.

    def receive(self, parameter: str, values: Iterable[Any]) -> _Statement:
        names = tuple(self._define(v.name if isinstance(v, Ref) else None) for v in values)
        return _Statement(f"[{', '.join(names)}] = {parameter}", defines=names)

    def run(self, schedule: Sequence[str]) -> list[_Statement]:
        statements: list[_Statement] = []
        for call in filter(None, map(self.calls.get, schedule)):
            if call.target is not runtime.marker and not self.program.is_view(call):
                self._refresh_views(call.inputs, statements)
                statements.append(self._statement(call))
        return statements

    def deliver(self, values: Sequence[Any], statements: list[_Statement]) -> _Statement:
        """The list of ``values`` as an expression; views that it needs join ``statements``."""
        self._refresh_views([value.name for value in values if isinstance(value, Ref)], statements)
        reads: list[str] = []
        return _Statement(self._text(list(values), reads), tuple(reads))

    def forget_views(self) -> None:
        """Make views anew from here on, so that only whole storages pass to the backward pass."""
        self.viewed_copy.clear()

    def _refresh_views(self, names: Iterable[str], statements: list[_Statement]) -> None:
        for name in names:
            newest = self.variables.get(self.program.owner(name), "")
            stale = []
            while (call := self.program.producers.get(name)) and self.program.is_view(call):
                if self.viewed_copy.get(call.name) == newest:
                    break
                self.viewed_copy[call.name] = newest
                stale.append(call)
                name = self.program.bases[name]
            statements += [self._statement(call) for call in reversed(stale)]

    def _statement(self, call: Call) -> _Statement:
        is_repeat = call.name in self.has_run
        self.has_run.add(call.name)
        if is_repeat and call.first_run_only:
            skipped = set(map(Ref, call.first_run_only))
            call = call.map_arguments(lambda leaf: None if leaf in skipped else leaf)
        # A plain view shares its base's version counter, which reveals writes by the caller.
        target = torch.ops.aten.view.default if call.target is UNSAFE_VIEW else call.target
        args = call.args
        if call.generator_state is not None:
            device = call.device(self.program.layouts)
            target, args = (
                runtime.draw,
                (device, Ref(call.generator_state), is_repeat, target, *args),
            )
        reads: list[str] = []
        arguments = [self._text(argument, reads) for argument in args]
        arguments += [f"{key}={self._text(value, reads)}" for key, value in call.kwargs.items()]
        defines = tuple(map(self._define, call.outputs))
        assigned = f"[{', '.join(defines)}]" if call.returns_sequence else defines[0]
        text = f"{assigned} = {self._global(target)}({', '.join(arguments)})"
        return _Statement(text, tuple(reads), defines)

    def _define(self, name: str | None) -> str:
        variable = f"v{self.variable_count}"
        self.variable_count += 1
        if name is not None:
            self.variables[name] = variable
        return variable

    def _text(self, argument: Any, reads: list[str]) -> str:
        if isinstance(argument, Ref):
            if argument.name in self.program.constants:
                return self._global(self.program.constants[argument.name])
            reads.append(self.variables[argument.name])
            return reads[-1]
        if isinstance(argument, list | tuple):
            return f"[{', '.join(self._text(item, reads) for item in argument)}]"
        if isinstance(argument, sympy.Basic):
            return size_source(argument)
        is_literal = type(argument) in (int, bool, float) and math.isfinite(argument)
        return repr(argument) if is_literal or argument is None else self._global(argument)

    def _global(self, value: object) -> str:
        if id(value) not in self.globals:
            label = "".join(filter(str.isalnum, getattr(value, "__name__", "constant")))
            name = self.globals[id(value)] = f"{label}_{len(self.globals)}"
            self.namespace[name] = value
        return self.globals[id(value)]
