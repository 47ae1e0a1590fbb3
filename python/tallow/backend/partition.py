"""Chooses what a forward pass keeps for its backward pass."""

from typing import Any

import torch
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule
from torch.utils.checkpoint import CheckpointPolicy

from tallow.importer.nodes import example


def partition(joint: GraphModule, inputs: Any, **options: Any) -> tuple[GraphModule, GraphModule]:
    """Cheap ops are computed again, because they fuse into the kernels that need them."""
    for node in joint.graph.nodes:
        # Even under a checkpoint: a second compiled function would draw other numbers.
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            node.meta.pop("recompute", None)
            for result in [node] if isinstance(example(node), torch.Tensor) else node.users:
                result.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    # A view that is kept may have gaps, and would be copied on its way into the backward pass.
    with config.patch(recompute_views=True):
        return min_cut_rematerialization_partition(joint, inputs, **options)
