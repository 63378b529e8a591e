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
from .tracing import dotted_path, module_path, storage_key, traced_in_backward

Role = Literal["argument", "buffer", "frozen"]

_ARGUMENT = re.compile(r"L\['(?:args|kwargs)'\].*|L\['\w+'\]")
_ATTENTION_KERNELS = ("flash", "mem_efficient", "math", "cudnn")
_OWN_MODULES = re.compile(
    r"_operator|math|torch"
    r"(\._C(\._\w+)?|\._ops\.aten|\._tensor|\.amp\.autocast_mode|\.autograd|(\.nn)?\.functional)?"
)


@dataclass(frozen=True)
class Signature:
    """What is known of a functional graph of ATen operators, with a forward and a backward pass.

    It takes the inputs, then a tangent for each result in ``differentiable``. It returns the
    results, then, if it has a backward pass, a gradient or None for each input.
    """

    input_names: Sequence[str]  # As the caller would write them: "args[0]", "head.weight".
    roles: Sequence[Role | None]  # For each input; None for a trained parameter or a number.
    trained: Sequence[int]  # The inputs that get a gradient.
    differentiable: Sequence[int]
    result_count: int
    backward_nodes: Sequence[str]
    has_float16: bool


@dataclass(frozen=True)
class Trace:
    """A joint graph, unless it was known already, and how Dynamo's graph relates to it."""

    graph: fx.GraphModule | None
    signature: Signature
    # For each output of Dynamo's graph, the others that it is made from.
    upstream: Mapping[int, Sequence[int]]
    environment: Any
    # Turns a function from the graph's inputs to its results into what Dynamo expects, which
    # also rebuilds results that are views and updates inputs that autograd has to know about.
    wrap: Callable[[Callable[[list[Any]], list[Any]]], Callable[..., Any]]


def trace_joint(
    module: fx.GraphModule, example_inputs: Sequence[Any], known: Signature | None = None
) -> Trace:
    """Trace the forward and backward pass of a graph from Dynamo, on fake tensors only.

    If the signature of that trace is ``known``, only the forward pass is analysed.
    """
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
        if known is not None:
            # The inputs of a known trace share no storage, so nothing has to merge them.
            return Trace(None, known, upstream, None, lambda run: _wrap_for_dynamo(run, state, []))
        captured = graph_compile.aot_stage1_graph_capture(state, function)
        graph_compile._apply_tensorify_python_scalars(captured.graph_module)
    if captured.maybe_subclass_meta is not None:
        raise NotImplementedError("it uses tensor subclasses")
    joint, count = captured.graph_module, state.fw_metadata.num_forward_returns
    _remove_effect_tokens(joint.graph)
    return Trace(
        graph=joint,
        signature=_signature(joint.graph, count, _sources(module), example_inputs),
        upstream=upstream,
        environment=environment,
        wrap=lambda run: _wrap_for_dynamo(run, state, captured.wrappers),
    )


def trace_key(module: fx.GraphModule, example_inputs: Sequence[Any]) -> str | None:
    """Text that decides the joint trace of a graph from Dynamo, or None if nothing here can.

    That takes fixed sizes, inputs that share no storage, and only PyTorch's own functions: the
    graph does not show the backward pass of any other.
    """
    nodes = [node for node in module.graph.nodes if node.op not in ("placeholder", "output")]
    homes = (getattr(node.target, "__module__", "") for node in nodes if node.op != "call_method")
    is_own = all(_OWN_MODULES.fullmatch(str(home)) for home in homes)
    if not is_own or any(type(x) not in (torch.Tensor, torch.nn.Parameter) for x in example_inputs):
        return None
    fakes = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    if any(x.layout != torch.strided or x._has_symbolic_sizes_strides for x in fakes):
        return None
    if len(set(map(storage_key, example_inputs))) < len(example_inputs):
        return None
    inputs = [
        (type(x), x.dtype, x.device, x.shape, x.stride(), x.storage_offset(), x.requires_grad)
        for x in example_inputs
    ]
    storages = [x.untyped_storage().nbytes() for x in example_inputs]
    cuda = torch.backends.cuda
    attention = [getattr(cuda, f"{kernel}_sdp_enabled")() for kernel in _ATTENTION_KERNELS]
    state = torch._C._dynamo.guards.GlobalStateGuard().__getstate__()
    names = _sources(module), list(map(module_path, nodes))
    return repr((torch.__version__, module.code, names, inputs, storages, attention, state))


def _sources(module: fx.GraphModule) -> list[str]:
    return [node.meta["grapharg"].source.name for node in module.graph.find_nodes(op="placeholder")]


def _signature(
    graph: fx.Graph, result_count: int, sources: Sequence[str], examples: Sequence[Any]
) -> Signature:
    described = [node.meta["desc"] for node in graph.find_nodes(op="placeholder")]
    tangents = [d for d in described if isinstance(d, descriptors.TangentAOTInput)]
    names, roles = [], []
    for each in described[: len(described) - len(tangents)]:
        is_plain = isinstance(each, descriptors.PlainAOTInput)
        names.append(dotted_path(sources[each.idx]) if is_plain else each.expr())
        roles.append(_role(examples[each.idx], sources[each.idx]) if is_plain else None)
    output: Any = graph.output_node()
    calls = [node for node in graph.nodes if node.op == "call_function"]
    return Signature(
        input_names=names,
        roles=roles,
        trained=[n for n, x in enumerate(output.args[0][result_count:]) if x is not None],
        differentiable=[output.meta["desc"].index(each.output) for each in tangents],
        result_count=result_count,
        backward_nodes=[node.name for node in calls if traced_in_backward(node)],
        has_float16=any(getattr(n.meta.get("val"), "dtype", None) is torch.float16 for n in calls),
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
