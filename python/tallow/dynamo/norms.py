"""Spares a forward pass from keeping the result of a batch norm or a group norm.

The backward pass has the norm's input and its statistics anyway. The partitioner cannot see that,
since it could only repeat the whole op, with its reductions.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import Graph, Node

from tallow.importer.analysis.nodes import add_call, aten, example, named_arguments

_NORMS = aten._native_batch_norm_legit_functional.default, aten.native_group_norm.default
_OUTPUT, _MEAN, _SCALE = range(3)  # their results


def normalize_again(joint: Graph, is_backward: Callable[[Node], bool]) -> None:
    """Where only pointwise ops of the backward pass read the result, such as an activation's."""
    for norm in [x for x in joint.nodes if x.target in _NORMS and "recompute" not in x.meta]:
        given = named_arguments(norm.target, norm.args, norm.kwargs)
        results = {x.args[1]: x for x in norm.users}
        if not results.keys() >= {_OUTPUT, _MEAN, _SCALE} or not given.get("training", True):
            continue
        readers = list(filter(is_backward, results[_OUTPUT].users))
        # The statistics of a narrower dtype have been rounded.
        is_exact = example(given["input"]).dtype in (torch.float32, torch.float64)
        has_channels = type(channels := example(given["input"]).shape[1]) is int and channels > 0
        if readers and all(map(_is_pointwise, readers)) and is_exact and has_channels:
            with joint.inserting_before(min(readers)):
                again = _normalized(norm, given, results[_MEAN], results[_SCALE])
            for reader in readers:
                reader.replace_input_with(results[_OUTPUT], again)


def _is_pointwise(node: Node) -> bool:
    """Not all of the activations' backward ops have the tag."""
    is_activation = node.target in (
        aten.elu_backward.default,
        aten.gelu_backward.default,
        aten.hardswish_backward.default,
        aten.hardtanh_backward.default,
        aten.leaky_relu_backward.default,
        aten.mish_backward.default,
    )
    return is_activation or torch.Tag.pointwise in getattr(node.target, "tags", ())


def _normalized(norm: Node, given: Mapping[str, Any], mean: Node, scale: Node) -> Node:
    value = example(x := given["input"])
    channels = value.shape[1]

    def call(op: Any, *args: Any) -> Node:
        return add_call(norm.graph, op, *args, origin=norm)

    def by_channel(vector: Node) -> Node:
        if example(vector).dim() > 1:  # It has a row of groups for each image.
            members = [-1, -1, channels // example(vector).shape[1]]
            vector = call(aten.expand.default, call(aten.unsqueeze.default, vector, 2), members)
            # Unlike a copy, a product is stored, and so is loaded in whole vectors.
            vector = call(aten.mul.Tensor, vector, 1.0)
        return call(aten.view.default, vector, [-1, channels] + [1] * (value.dim() - 2))

    x = call(aten.mul.Tensor, call(aten.sub.Tensor, x, by_channel(mean)), by_channel(scale))
    for op, name in ((aten.mul.Tensor, "weight"), (aten.add.Tensor, "bias")):
        x = x if given[name] is None else call(op, x, by_channel(given[name]))
    return x
