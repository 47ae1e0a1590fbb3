"""Reads all of a module's state, to compare it with a twin's."""

import torch
from torch.utils._pytree import tree_leaves


def state_of(model):
    """The tensors and the plain data in a module's attributes, however they are held."""
    found = {}
    for prefix, module in model.named_modules() if isinstance(model, torch.nn.Module) else ():
        held = {k: v for k, v in vars(module).items() if not k.startswith("_")}
        for name, value in sorted((held | module._parameters | module._buffers).items()):
            if all(isinstance(x, torch.Tensor | int | float | None) for x in tree_leaves(value)):
                found[f"{prefix}.{name}"] = value
    return found
