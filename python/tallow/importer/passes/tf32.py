"""Marks the ops of float32 that PyTorch's settings allow to round their operands to TF32."""

from collections.abc import Collection, Iterator

import torch
from torch.fx import Graph, Node

from tallow._call.settings import SETTINGS
from tallow.importer.analysis.nodes import ALLOWS_TF32, EXPANDED_OP, example, tensors_in

_MATMUL = "tf32.matmul"
_OPS = {
    _MATMUL: "_addmm_activation _native_multi_head_attention _transformer_encoder_layer_fwd "
    "_trilinear addbmm addmm baddbmm bmm einsum linear matmul mm",
    "tf32.convolution": "_convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d "
    "conv_transpose3d convolution convolution_backward",
    "tf32.rnn": "gru lstm rnn_relu rnn_tanh",
}
_SETTING_OF = {f"aten.{op}": setting for setting, ops in _OPS.items() for op in ops.split()}


def _setting_of(op: object) -> str | None:
    return _SETTING_OF.get(str(getattr(op, "overloadpacket", "")))


def _candidates(graph: Graph) -> Iterator[tuple[Node, str]]:
    """cuDNN's settings are on by default, so they are not taken to be meant for CPU tensors."""
    for node in graph.nodes:
        for body in (x for x in node.args if isinstance(x, Graph)):
            yield from _candidates(body)
        # A matmul within the decomposition of a solver, say, must stay exact.
        setting = _setting_of(node.target)
        if setting and setting == _setting_of(node.meta.get(EXPANDED_OP, node.target)):
            result = tensors_in(example(node))[0]
            if result.dtype is torch.float32 and (result.is_cuda or setting == _MATMUL):
                yield node, setting


def tf32_settings(graph: Graph) -> list[str]:
    """The names in `SETTINGS` of those that bear on a decomposed graph."""
    return sorted({setting for _, setting in _candidates(graph)})


def switched_on(settings: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in settings if SETTINGS[name].read())


def mark_tf32(graph: Graph, settings: Collection[str]) -> None:
    for node, setting in _candidates(graph):
        node.meta[ALLOWS_TF32] = setting in settings
