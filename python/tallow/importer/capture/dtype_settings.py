"""Decides whether autocast or the default dtype could change a program, and so needs a guard."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from tallow._call.settings import SETTINGS
from tallow._torch import FakeTensorMode, OpOverload, has_kernel, is_composite, pytree
from tallow.importer.analysis.nodes import OpLog, aten, example, nodes_in, op_name, tensors_in
from tallow.importer.tracing.autocast import autocasting
from tallow.importer.tracing.recurrent import LAYERS

_AUTOCAST = "wrap_with_autocast"
_ASKS_AUTOCAST = {"is_autocast_enabled", "get_autocast_dtype"}


def settings_that_matter(program: ExportedProgram, queries: set[str]) -> dict[str, Any]:
    """Their present values, by their names in `SETTINGS`. The model called the `queries`."""
    nodes = nodes_in(program.graph_module)
    names = []
    if "get_default_dtype" in queries or any(map(_takes_default_dtype, nodes)):
        names.append("default_dtype")
    devices = {x.device.type for node in nodes for x in tensors_in(example(node))}
    for device in sorted(devices & {"cpu", "cuda"}):
        # A post-dispatch trace shows the casts that were made.
        has_casts = any(node.target is aten._to_copy.default for node in nodes)
        if (
            queries & _ASKS_AUTOCAST
            or (has_casts and torch.is_autocast_enabled(device))
            or any(_is_cast(node, device) for node in _outside_regions(program.graph_module))
        ):
            names.append(f"autocast.{device}")
    return {name: SETTINGS[name].read() for name in names}


def _is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _takes_default_dtype(node: Node) -> bool:
    is_op = isinstance(node.target, OpOverload)
    if not is_op or not any(map(_is_inexact, tensors_in(example(node)))):
        return False
    if node.target is aten.lift_fresh_copy.default:
        return bool(example(node).dtype.to_real() is torch.get_default_dtype())
    leaves = pytree.tree_leaves(example((node.args, node.kwargs)))
    return not any(
        isinstance(x, torch.dtype) or (torch.is_tensor(x) and _is_inexact(x)) for x in leaves
    )


def _outside_regions(module: GraphModule) -> Iterator[Node]:
    """The ops that no `torch.autocast` of the model's own encloses."""
    for node in module.graph.nodes:
        if isinstance(node.target, OpOverload):
            yield node
        elif node.op == "get_attr" and any(op_name(x.target) != _AUTOCAST for x in node.users):
            inner = getattr(module, str(node.target), None)
            yield from _outside_regions(inner) if isinstance(inner, GraphModule) else ()


def _is_cast(node: Node, device: str) -> bool:
    """Whether autocast gives the op, or an op inside it, another dtype."""
    op: Any = node.target
    has_rule = has_kernel(op, f"Autocast{device.upper()}")
    if op.is_view or not (has_rule or is_composite(op)):
        return False
    if op in LAYERS and device == "cuda":  # The rule is on cuDNN's op, which needs real weights.
        return example(node.args[0]).dtype is not torch.float64

    def concrete(x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            shape = list(map(optimization_hint, x.shape))
            return torch.empty(shape, dtype=x.dtype, device=x.device)
        return optimization_hint(x) if isinstance(x, torch.SymInt) else x

    def dtypes(dtype: torch.dtype | None) -> set[torch.dtype]:
        with torch.inference_mode(False), FakeTensorMode():
            args, kwargs = pytree.tree_map(concrete, example((node.args, node.kwargs)))
            with autocasting(device, dtype), OpLog() as log:
                op(*args, **kwargs)
        return {x.dtype for *_, result in log.calls for x in tensors_in(result)}

    try:
        return any(dtypes(half) != dtypes(None) for half in (torch.bfloat16, torch.float16))
    except Exception:  # It needs real values, or cannot be run so.
        return has_rule
