"""Every private PyTorch interface that the bridge uses. Checked against PyTorch 2.13."""

import gc
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any
from unittest import mock

import sympy
import torch
import torch._dynamo
import torch._functorch.config
from torch import fx
from torch._decomp import decompositions
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo import exc as dynamo_errors
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._functorch import aot_autograd
from torch._functorch._aot_autograd import descriptors, graph_compile, runtime_wrappers, schemas
from torch._guards import TracingContext, detect_fake_mode
from torch._higher_order_ops.effects import with_effects
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental import symbolic_shapes
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.utils import _python_dispatch
from torch.utils._sympy.printers import PythonPrinter
from torch.utils.module_tracker import ModuleTracker

# Operators and tensors

FUNCTIONAL_BATCH_NORM = torch.ops.aten._native_batch_norm_legit_functional.default
UNSAFE_VIEW = torch.ops.aten._unsafe_view.default


@dataclass(frozen=True)
class Schema:
    """What an operator's declaration says about one call of it."""

    arguments: Mapping[str, Any]
    written: tuple[Any, ...]
    random: bool


def schema_of(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Schema | None:
    """The declaration of ``target`` bound to these arguments, or None if it has none."""
    if not isinstance(target, torch._ops.OpOverload):
        return None
    declared = target._schema.arguments
    bound = {a.name: a.default_value for a in declared if a.has_default_value()}
    bound |= {a.name: value for a, value in zip(declared, args, strict=False)} | dict(kwargs)
    written = tuple(bound.get(a.name) for a in declared if a.alias_info and a.alias_info.is_write)
    return Schema(bound, written, torch.Tag.nondeterministic_seeded in target.tags)


def storage_key(tensor: torch.Tensor) -> int:
    """A number that two live tensors, real or traced, share exactly if they share a storage."""
    return int(tensor.untyped_storage()._cdata)


def real_tensors() -> AbstractContextManager[Any]:
    """Make real tensors for a while, though a trace is being recorded."""
    return _python_dispatch._disable_current_modes()


def without_autocast() -> AbstractContextManager[Any]:
    """Turn autocast off on every device: a captured graph already holds its casts."""
    return torch._C._DisableAutocast()


def backward_keeps_graph() -> bool:
    """Whether the running backward pass was started with ``retain_graph=True``."""
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def take_saved_tensors(context: Any) -> list[torch.Tensor]:
    """The tensors saved on an autograd ``context``, which gives up its own hold on them."""
    saved = list(context.saved_tensors)
    context.maybe_clear_saved_tensors()
    return saved


def allocations_during(run: Callable[[], object], device: torch.device) -> list[int]:
    """The sizes that ``run`` allocates (positive) and frees (negative) on ``device``, in order.

    The legacy profiler belongs to one thread, so in a fresh thread it works even while the
    caller is being profiled.
    """
    state = torch._C._profiler.ProfilerState.CPU
    extras = torch._C._profiler._ExperimentalConfig()
    config = torch._C._profiler.ProfilerConfig(state, False, True, False, False, False, extras)
    was_collecting = gc.isenabled()
    gc.disable()  # Garbage freed meanwhile would hide part of the peak.
    torch._C._autograd._enable_profiler_legacy(config)
    try:
        run()
    finally:
        threads: Any = torch._C._autograd._disable_profiler_legacy()
        if was_collecting:
            gc.enable()
    return [
        event.cpu_memory_usage() if device.type == "cpu" else event.cuda_memory_usage()
        for events in threads
        for event in events
        if event.kind() == "memory_alloc"
    ]


# Symbolic sizes

SIZE_NAMESPACE = {"math": math, "torch": torch}  # What the text of `size_source` refers to.


def plain_size(size: Any) -> Any:
    """A number or a SymPy expression for a size that may be a SymInt, SymFloat or SymBool."""
    if not isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool):
        return size
    expression = size.node.expr
    return expression if expression.free_symbols else size.node.pytype(expression)


def example_size(size: Any) -> int:
    """The value that a size had in the traced example, read without adding a guard."""
    return int(size.node.hint or 0) if isinstance(size, torch.SymInt) else int(size)


def size_source(size: sympy.Basic) -> str:
    """Python source that computes ``size`` from variables named after its symbols."""
    return str(PythonPrinter().doprint(size))


def evaluate_size(size: sympy.Basic, values: Mapping[sympy.Symbol, int]) -> Any:
    """The value of ``size``, computed exactly as generated code computes it."""
    names = {symbol.name: value for symbol, value in values.items()}
    return eval(size_source(size), SIZE_NAMESPACE | names)


def depends_on_data(value: Any) -> bool:
    """Whether a traced value has a size, or is a number, that comes from a tensor's contents."""
    return bool(symbolic_shapes.free_unbacked_symbols(value))


def shape_environment(values: Sequence[Any]) -> Any:
    """The ShapeEnv under which ``values`` were traced, or None."""
    modes = (value.fake_mode for value in values if isinstance(value, FakeTensor))
    return next((mode.shape_env for mode in modes), None)


def adding_no_guards(environment: Any) -> AbstractContextManager[Any]:
    """Let code compare traced sizes without narrowing the shapes that the trace covers."""
    return nullcontext() if environment is None else environment.suppress_guards()


def shape_conditions(environment: Any, symbols: Sequence[sympy.Symbol]) -> tuple[sympy.Basic, ...]:
    """What the trace assumed about ``symbols``: their ranges, then its guards."""
    conditions = []
    for symbol in symbols:
        limits = environment.var_to_range[symbol]
        if isinstance(limits.lower, sympy.Integer):
            conditions.append(sympy.Ge(symbol, limits.lower))
        if isinstance(limits.upper, sympy.Integer):
            conditions.append(sympy.Le(symbol, limits.upper))
    if symbols:
        conditions += [environment.replace(guard.expr) for guard in environment.guards]
    known = set(symbols)
    return tuple(dict.fromkeys(c for c in conditions if known >= c.free_symbols > set()))


# What tracing notes on nodes


def has_traced_values(module: fx.GraphModule) -> bool:
    """Whether tracing has noted on the nodes what they return."""
    nodes = [node for node in module.graph.nodes if node.op.startswith("call") and node.users]
    return all(node.op == "call_function" and "val" in node.meta for node in nodes)


def retrace_values(module: fx.GraphModule) -> None:
    """Note on each node what it returns, anew, after the graph has been edited."""
    inputs = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    mode = detect_fake_mode(inputs)
    assert mode is not None
    with enable_python_dispatcher():
        FakeTensorProp(module, mode).propagate_dont_convert_inputs(*inputs)


def module_path(node: fx.Node) -> str:
    """The dotted path of the innermost module that gave rise to ``node``."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    return _dotted(list(stack.values())[-1][0]) if stack else ""


def _dotted(source: str) -> str:
    source = re.sub(r"\._(?:modules|parameters|buffers)\['([^']*)'\]", r".\1", source)
    source = re.sub(r"^L\['(?:self|module|fn)'\]\.?", "", source)
    return re.sub(r"^L\['(\w+)'\]", r"\1", source)


def traced_in_backward(node: fx.Node) -> bool:
    """Whether a node of a joint graph was recorded during the backward pass."""
    return node.meta.get("partitioner_tag") not in ("is_forward", "must_be_in_forward")


# Dynamo and AOTAutograd

CAPTURE_LIMIT = 64
CaptureLimitError = dynamo_errors.FailOnRecompileLimitHit
TracingError = dynamo_errors.TorchDynamoException


@dataclass(frozen=True)
class Trace:
    """A functional graph of ATen operators that holds the forward and the backward pass.

    It takes the inputs, then a tangent for each result in ``differentiable``. It returns the
    results, then, if it has a backward pass, a gradient or None for each input.
    """

    graph: fx.GraphModule
    input_names: tuple[str, ...]  # As the caller would write them: "args[0]", "head.weight".
    differentiable: tuple[int, ...]
    result_count: int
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
        state = aot_autograd.create_aot_state(
            stack, function, fakes, described, config, mode, environment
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
    return Trace(
        graph=captured.graph_module,
        input_names=tuple(
            _dotted(sources[d.idx].name) if isinstance(d, descriptors.PlainAOTInput) else d.expr()
            for d in inputs[: len(inputs) - len(tangents)]
        ),
        differentiable=tuple(graph.output_node().meta["desc"].index(d.output) for d in tangents),
        result_count=state.fw_metadata.num_forward_returns,
        environment=environment,
        wrap=lambda run: _wrap_for_dynamo(run, state, captured.wrappers),
    )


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


def tracing_whole_graph() -> bool:
    """Whether the running compilation was started with ``fullgraph=True``."""
    return TracingContext.try_get() is not None and InstructionTranslator.current_tx().one_graph


def dynamo_settings() -> Any:
    """Settings under which a compiled step follows its module; they hold in this thread only."""
    return torch._dynamo.config.patch(
        recompile_limit=CAPTURE_LIMIT,
        accumulated_recompile_limit=1 << 30,
        suppress_errors=False,
        skip_nnmodule_hook_guards=False,
        specialize_float=True,
        allow_rnn=True,
    )


def backend_error(error: Exception) -> Exception | None:
    """What a back end raised, if ``error`` is Dynamo's wrapper around that."""
    wraps = isinstance(error, dynamo_errors.BackendCompilerFailed)
    return getattr(error, "inner_exception", None) if wraps else None


@contextmanager
def dispatch_modes_lifted() -> Iterator[list[Any]]:
    """Take the caller's dispatch modes off the stack: under one, Dynamo would run eagerly."""
    modes = [_python_dispatch._pop_mode() for _ in range(torch._C._len_torch_dispatch_stack())]
    try:
        with _without_module_trackers() if modes else nullcontext():
            yield modes[::-1]
    finally:
        for mode in reversed(modes):
            _python_dispatch._push_mode(mode)


@contextmanager
def _without_module_trackers() -> Iterator[None]:
    """Set aside the global hooks of `FlopCounterMode`, which cannot be traced."""
    module = torch.nn.modules.module
    with ExitStack() as stack:
        for hooks in (module._global_forward_pre_hooks, module._global_forward_hooks):
            owners = {key: getattr(hook, "__self__", None) for key, hook in hooks.items()}
            kept = {key: hooks[key] for key in hooks if not isinstance(owners[key], ModuleTracker)}
            stack.enter_context(mock.patch.dict(hooks, kept, clear=True))
        yield


@contextmanager
def dispatch_modes_restored(modes: Sequence[Any]) -> Iterator[None]:
    """Put back, for a while, the modes that `dispatch_modes_lifted` took off."""
    for mode in modes:
        _python_dispatch._push_mode(mode)
    try:
        yield
    finally:
        for _ in modes:
            _python_dispatch._pop_mode()
