"""Tracing the forward and the backward pass together, with AOTAutograd."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any, Literal
from unittest import mock

import torch
import torch._functorch.config
from torch import fx
from torch._decomp import decompositions
from torch._functorch import aot_autograd
from torch._functorch._aot_autograd import descriptors, graph_compile, runtime_wrappers, schemas
from torch._higher_order_ops.effects import with_effects

from .autograd import upstream_tensors
from .tracing import dotted_path

Role = Literal["argument", "buffer", "frozen"]

_ARGUMENT = re.compile(r"L\['(?:args|kwargs)'\].*|L\['\w+'\]")


@dataclass(frozen=True)
class Trace:
    """A functional graph of ATen operators that holds the forward and the backward pass.

    It takes the inputs, then a tangent for each result in ``differentiable``. It returns the
    results, then, if it has a backward pass, a gradient or None for each input.
    """

    graph: fx.GraphModule
    input_names: tuple[str, ...]  # As the caller would write them: "args[0]", "head.weight".
    roles: Mapping[int, Role]  # By position, for the tensors that are no trained parameters.
    differentiable: tuple[int, ...]
    result_count: int
    upstream: Mapping[
        int, Sequence[int]
    ]  # For outputs of Dynamo's graph, those they are made from.
    environment: Any
    # Turns a function from the graph's inputs to its results into what Dynamo expects, which
    # also rebuilds results that are views and updates inputs that autograd has to know about.
    wrap: Callable[[Callable[[list[Any]], list[Any]]], Callable[..., Any]]


def trace_joint(module: fx.GraphModule, example_inputs: Sequence[Any]) -> Trace:
    """Trace the forward and backward pass of a graph from Dynamo, on fake tensors only."""
    with ExitStack() as stack:
        stack.enter_context(torch._functorch.config.patch(backward_pass_autocast="off"))
        stack.enter_context(_faithful_recurrent_layers())
        function, _, _, _, fakes, described, config, mode, environment, *_ = (
            aot_autograd.prepare_aot_module_simplified(
                module, example_inputs, None, None, True, False, flatten=False
            )
        )
        upstream: dict[int, tuple[int, ...]] = {}

        def observed(*inputs: Any) -> Any:
            outputs, given = function(*inputs), set(map(id, inputs))
            made = [x if torch.is_tensor(x) and id(x) not in given else None for x in outputs]
            if any(x is not None and x.requires_grad and x.is_leaf for x in made):
                raise NotImplementedError("it returns a tensor on which it calls requires_grad_()")
            upstream.update(upstream_tensors(made))
            return outputs

        state = aot_autograd.create_aot_state(
            stack, observed, fakes, described, config, mode, environment
        )
        captured = graph_compile.aot_stage1_graph_capture(state, function)
        graph_compile._apply_tensorify_python_scalars(captured.graph_module)
    if captured.maybe_subclass_meta is not None:
        raise NotImplementedError("it uses tensor subclasses")
    graph = captured.graph_module.graph
    _remove_effect_tokens(graph)
    inputs = [node.meta["desc"] for node in graph.find_nodes(op="placeholder")]
    tangents = [d for d in inputs if isinstance(d, descriptors.TangentAOTInput)]
    sources = [node.meta["grapharg"].source for node in module.graph.find_nodes(op="placeholder")]
    plain = {n: d.idx for n, d in enumerate(inputs) if isinstance(d, descriptors.PlainAOTInput)}
    return Trace(
        graph=captured.graph_module,
        input_names=tuple(
            dotted_path(sources[plain[n]].name) if n in plain else d.expr()
            for n, d in enumerate(inputs[: len(inputs) - len(tangents)])
        ),
        roles={
            position: role
            for position, index in plain.items()
            if (role := _role(example_inputs[index], sources[index].name))
        },
        differentiable=tuple(graph.output_node().meta["desc"].index(d.output) for d in tangents),
        result_count=state.fw_metadata.num_forward_returns,
        upstream=upstream,
        environment=environment,
        wrap=lambda run: _wrap_for_dynamo(run, state, captured.wrappers),
    )


def _role(example: Any, source: str) -> Role | None:
    if isinstance(example, torch.nn.Parameter):
        return None if example.requires_grad else "frozen"
    if torch.is_tensor(example):
        return "argument" if _ARGUMENT.fullmatch(source) else "buffer"
    return None


def _faithful_recurrent_layers() -> AbstractContextManager[Any]:
    """Trace recurrent layers by time step, and with the dropout that PyTorch's tracing omits.

    oneDNN's fused LSTM is avoided, as it keeps a buffer whose size the trace does not know.
    """
    stacked: Any = decompositions._rnn_helper

    def layer_by_layer(x: Any, hidden: Any, weights: Any, *options: Any) -> Any:
        biased, depth, dropout, train, both_ways, batch_first, run = options
        width, last = 1 + both_ways, []
        x = x.transpose(0, 1) if batch_first else x
        for layer in range(depth):
            own = slice(layer * width, (layer + 1) * width)
            x = torch.dropout(x, dropout, True) if layer and dropout and train else x
            x, states = stacked(
                x, hidden[own], weights[own], biased, 1, 0, 0, both_ways, False, run
            )
            last += states
        return x.transpose(0, 1) if batch_first else x, last

    by_steps = decompositions.one_layer_lstm
    return mock.patch.multiple(
        decompositions, _rnn_helper=layer_by_layer, mkldnn_one_layer_lstm=by_steps
    )


def _remove_effect_tokens(graph: fx.Graph) -> None:
    """Call checks such as those of `torch.linalg` directly; side effects keep their order."""
    output = graph.output_node()
    tokens = descriptors.ForwardTokenAOTOutput | descriptors.BackwardTokenAOTOutput
    kept = [n for n, desc in enumerate(output.meta["desc"]) if not isinstance(desc, tokens)]
    returned: Any = output.args[0]
    output.args = ([returned[n] for n in kept],)
    output.meta["desc"] = [output.meta["desc"][n] for n in kept]
    for node in reversed(graph.find_nodes(op="call_function", target=with_effects)):
        operator: Any = node.args[1]
        if operator._schema.returns:
            raise NotImplementedError(f"{operator} has both results and ordered effects")
        for user in list(node.users):
            graph.erase_node(user)
        node.target, node.args, node.meta["val"] = operator, node.args[2:], None
    tokens_in = descriptors.ForwardTokenAOTInput | descriptors.BackwardTokenAOTInput
    for node in graph.find_nodes(op="placeholder"):
        if isinstance(node.meta["desc"], tokens_in):
            graph.erase_node(node)


def _wrap_for_dynamo(run: Callable[[list[Any]], list[Any]], state: Any, wrappers: Any) -> Any:
    metadata, config = state.fw_metadata, state.aot_config
    updated = metadata.mutated_inp_runtime_indices
    views = [len(updated) + index for index in metadata.aliased_out_indices]
    views += [n for n, index in enumerate(updated) if not metadata.input_info[index].mutates_data]

    def boxed(inputs: list[Any]) -> list[Any]:
        results = run(inputs)
        for index in views if state.needs_autograd else ():
            results[index] = schemas.TensorAlias(results[index])
        return results

    boxed._boxed_call = True  # type: ignore[attr-defined]
    wrapper = runtime_wrappers.RuntimeWrapper([], state.needs_autograd, disable_amp=True)
    inner = wrapper.post_compile(boxed, config, runtime_metadata=metadata)
    outer, _ = runtime_wrappers.post_compile(wrappers, inner, config, runtime_metadata=metadata)
    # That check would put the first call, and the planning inside it, under a dispatch mode.
    unchecked = torch._functorch.config.patch(check_custom_op_aliasing=False)

    def call(*inputs: Any) -> Any:
        with unchecked:
            return outer(list(inputs))

    return call
