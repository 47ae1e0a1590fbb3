"""Finds the values of a graph that are quantised tensors, which their traced dtypes do not show."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Graph, Node

from tallow._torch import OpOverload
from tallow.importer.analysis.diagnostics import at_node
from tallow.importer.analysis.nodes import aten, example, named_arguments, op_name, tensors_in

CODE_DTYPES = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.qint32: torch.int32}
MAKERS = (
    aten._make_per_tensor_quantized_tensor.default,
    aten._make_per_channel_quantized_tensor.default,
    aten.quantize_per_tensor.default,
    aten.quantize_per_tensor.tensor_qparams,
    aten.quantize_per_tensor_dynamic.default,
    aten.quantize_per_channel.default,
)
READERS = (aten.dequantize.self, aten.int_repr.default)
# In the dialect these take quantised tensors, but in PyTorch they do not.
_CONTRACTIONS = (aten.mm.default, aten.bmm.default, aten.matmul.default, aten.convolution.default)


def made_dtype(given: Mapping[str, Any]) -> torch.dtype:
    """Of the result of one of the `MAKERS`, from its arguments."""
    for quantized, codes in CODE_DTYPES.items():
        if given["dtype"] is quantized if "dtype" in given else given["self"].dtype is codes:
            return quantized
    raise NotImplementedError("a quantised tensor must be of qint8, quint8 or qint32")


def _keeps_codes(node: Node, source: Node) -> bool:
    """The stand-in of a `sigmoid`, say, would be of floats, and would not know its new scale."""
    if not isinstance(node.target, OpOverload) or node.target in _CONTRACTIONS:
        return False
    before, after = (tensors_in(example(x)) for x in (source, node))
    return node.target in READERS or not after or after[0].dtype is before[0].dtype


def quantized_dtypes(graph: Graph) -> dict[Node, torch.dtype]:
    """The nodes that give quantised tensors. Refuses one that leaves the graph."""
    dtypes: dict[Node, torch.dtype] = {}
    for node in graph.nodes:
        source = next((x for x in node.all_input_nodes if x in dtypes), None) if dtypes else None
        if source and node.target not in MAKERS and not _keeps_codes(node, source):
            place = "be a result" if node.op == "output" else f"be given to {op_name(node.target)}"
            raise at_node(
                f"a quantised tensor cannot {place}: call dequantize() or int_repr() on it",
                source if node.op == "output" else node,
            )
        if node.target in MAKERS:
            given = named_arguments(node.target, node.args, node.kwargs)
            dtypes[node] = made_dtype(given | {"self": example(given["self"])})
        elif source and node.target not in READERS and tensors_in(example(node)):
            dtypes[node] = dtypes[source]
    return dtypes
