"""What tracing notes on the nodes of a graph."""

import re

from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx.passes.fake_tensor_prop import FakeTensorProp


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
    return dotted_path(list(stack.values())[-1][0]) if stack else ""


def dotted_path(source: str) -> str:
    """Dynamo's name for a value, as the caller would write it."""
    source = re.sub(r"\._(?:modules|parameters|buffers)\['([^']*)'\]", r".\1", source)
    source = re.sub(r"^L\['(?:self|module|fn)'\]\.?", "", source)
    return re.sub(r"^L\['(\w+)'\]", r"\1", source)


def traced_in_backward(node: fx.Node) -> bool:
    """Whether a node of a joint graph was recorded during the backward pass."""
    return node.meta.get("partitioner_tag") not in ("is_forward", "must_be_in_forward")
