"""Capturing a training step: one program that holds the forward and the backward pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import sympy
import torch
from torch import fx

from ..errors import CaptureError
from ..private.joint import Trace
from ..private.nodes import module_path
from ..private.sizes import depends_on_data, shape_conditions
from . import rewrites, runtime
from .program import Call, Layout, Program, Ref, references
from .reader import read_program

FORWARD_END, BACKWARD_START, BACKWARD_END = "forward.end", "backward.start", "backward.end"

# Room for the scalars of `(loss / n).backward()` or `output.sum().backward()`.
_SCALARS = "backward.scalars"
_SCALAR_BYTES = 16


@dataclass(frozen=True, eq=False)
class Capture:
    """A step, traced once for all the input shapes that meet its ``conditions``.

    The program runs the forward pass up to the marker `FORWARD_END`. If there is a backward
    pass, the marker `BACKWARD_START` follows and brings the tangents.
    """

    program: Program
    input_names: tuple[str, ...]  # For each input of the program: "args[0]", "head.weight", ...
    results: tuple[Any, ...]
    tangents: Mapping[int, str]  # By the position of the result that each belongs to.
    gradients: tuple[Ref | None, ...]  # One for each input; empty without a backward pass.
    symbols: tuple[sympy.Symbol, ...]
    conditions: tuple[sympy.Basic, ...]  # The symbols' ranges, and the guards of the trace.

    def sizes(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        """The value of each symbol in a call with these inputs."""
        return tuple([inputs[position] for position in self._symbol_positions])

    def at(self, sizes: Sequence[int]) -> Program:
        """The program with ``sizes`` in place of the symbols."""
        return self.program.at(dict(zip(self.symbols, sizes, strict=True)))

    @cached_property
    def parts(self) -> list[list[str]]:
        """What the forward pass and the backward pass deliver, as names in the imported graph."""
        forward = [*references(self.results), FORWARD_END]
        if not self.tangents:
            return [forward]
        # Autograd or the caller may hold the tangents until the backward pass returns.
        held = [*self.tangents.values(), _SCALARS]
        return [forward, [*references(self.gradients), *held, BACKWARD_END]]

    @cached_property
    def _symbol_positions(self) -> list[int]:
        return [self.program.inputs.index(symbol) for symbol in self.symbols]


def capture_step(trace: Trace) -> Capture:
    """Read a joint trace and prepare it for recomputation."""
    refuse_data_dependence(trace.graph)
    count, first_tangent = trace.result_count, len(trace.input_names)
    program = read_program(trace.graph)
    _refuse_subgraphs(program)
    program = rewrites.drop_needless_copies(program, program.outputs[:count])
    program = rewrites.update_statistics_once(program)
    program = rewrites.isolate_writes(program)
    program = rewrites.save_generator_states(program)
    program = rewrites.copy_outputs(program, rewrites.scalar_results(program, count))
    program = rewrites.copy_outputs(program, rewrites.unfit_gradients(program, count))
    tangents = references(program.inputs[first_tangent:])
    program = replace(program, inputs=program.inputs[:first_tangent])
    symbols = tuple(dict.fromkeys(s for s in program.inputs if isinstance(s, sympy.Symbol)))
    return Capture(
        program=_in_two_passes(program, count, tangents),
        input_names=trace.input_names,
        results=program.outputs[:count],
        tangents=dict(zip(trace.differentiable, tangents, strict=True)),
        gradients=program.outputs[count:],
        symbols=symbols,
        conditions=shape_conditions(trace.environment, symbols),
    )


def refuse_data_dependence(module: fx.GraphModule) -> None:
    """Raise `CaptureError` if a shape or a number in the graph comes from a tensor's contents."""
    for node in module.graph.nodes:
        if depends_on_data(node.meta.get("val")):
            raise CaptureError(
                f"{node.target} in {module_path(node) or 'the module'} yields a "
                "data-dependent shape or number, so memory is not known in advance: keep shapes "
                "fixed (mask with torch.where rather than select), keep numbers in tensors, or "
                "move that code out of the module"
            )


def _refuse_subgraphs(program: Program) -> None:
    for call in program.calls:
        if any(isinstance(argument, fx.GraphModule) for argument in call.args):
            raise CaptureError(
                f"{call.operator_name} in {call.module or 'the module'} runs a graph of its own, "
                "whose memory cannot be planned: write it with ordinary operators (torch.where "
                "for a condition)"
            )


def _in_two_passes(program: Program, result_count: int, tangents: tuple[str, ...]) -> Program:
    """Order the calls by the pass that first needs them, and mark where each pass ends."""
    results = references(program.outputs[:result_count])
    effects = [call for call in program.calls if call.has_effect or call.first_run_only]
    early = [call for call in effects if not (tangents and call.traced_in_backward)]
    in_forward = program.needed_by(results, early)
    in_step = program.needed_by(references(program.outputs), effects)
    # The caller holds the results, so computing one again would free nothing.
    held = {program.owner(name) for name in results}
    calls = [
        replace(call, repeatable=False) if held.intersection(call.results) else call
        for call in program.calls
        if call.name in in_forward
    ]
    calls.append(_marker(FORWARD_END, results, early))
    layouts = dict(program.layouts)
    if tangents:
        start = _marker(BACKWARD_START, (), calls[-1:])
        calls.append(replace(start, outputs=(*tangents, _SCALARS), returns_sequence=True))
        calls += [
            call if call.repeatable else replace(call, after=(*call.after, start.name))
            for call in program.calls
            if call.name in in_step and call.name not in in_forward
        ]
        late = [call for call in effects if call.name not in in_forward]
        calls.append(_marker(BACKWARD_END, (), [start, *late]))
        room = (_SCALAR_BYTES,)
        layouts[_SCALARS] = Layout(torch.uint8, torch.device("cpu"), room, (1,), 0, *room, (0,))
    return replace(program, calls=tuple(calls), layouts=layouts)


def _marker(name: str, reads: Sequence[str], after: Sequence[Call]) -> Call:
    args, earlier = tuple(map(Ref, reads)), tuple(call.name for call in after)
    return Call(name, runtime.marker, args, {}, (), repeatable=False, after=earlier)
