"""Finds the parameters of a model that can be quantised, and says why the others cannot."""

import enum
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tallow._quantize import layers

CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d
_LEAST_INPUTS = 16  # A shorter row and its scale save little.


class Role(enum.Enum):
    LINEAR = "linear"
    EMBEDDING = "embedding"
    CONVOLUTION = "convolution"
    MATRIX = "matrix"  # It is read by code that is not ours, so activations stay floats.


class Owner(NamedTuple):
    module: nn.Module
    name: str  # of the parameter in it
    role: Role
    input_dim: int = 1


@dataclass(eq=False)
class Site:
    """A parameter, with all the modules that have it."""

    name: str
    parameter: Tensor
    owners: list[Owner]

    def has(self, role: Role) -> bool:
        return any(x.role is role for x in self.owners)

    @property
    def input_dim(self) -> int:
        return self.owners[0].input_dim

    @property
    def inputs(self) -> int:
        shape = self.parameter.shape
        return shape[1:].numel() if self.has(Role.CONVOLUTION) else shape[self.input_dim]

    @property
    def outputs(self) -> int:
        return self.parameter.numel() // self.inputs

    @property
    def matrix(self) -> Tensor:
        """[outputs, inputs]"""
        if self.has(Role.CONVOLUTION):
            return self.parameter.detach().flatten(1)
        return self.parameter.detach().movedim(self.input_dim, -1).flatten(0, -2)

    @property
    def is_transformable(self) -> bool:
        """Whether only Tallow's own layers read it, so that it may be held in another basis."""
        return self.has(Role.LINEAR) and all(
            x.input_dim == self.input_dim
            and (x.role is Role.EMBEDDING or (x.role is Role.LINEAR and _is_ours(x.module)))
            for x in self.owners
        )


def _is_ours(module: nn.Module) -> bool:
    return layers.is_plain_linear(module) and "forward" not in vars(module)


def _owner(module: nn.Module, name: str, parameter: Tensor, is_called: bool) -> Owner | None:
    if name == "weight" and layers.is_linear(module) and parameter.dim() == 2:
        role = Role.LINEAR if is_called else Role.MATRIX
        return Owner(module, name, role, 0 if layers.is_conv1d(module) else 1)
    if name == "weight" and isinstance(module, nn.Embedding):
        return Owner(module, name, Role.EMBEDDING)
    if name == "weight" and isinstance(module, CONVOLUTIONS):
        return Owner(module, name, Role.CONVOLUTION)
    if name.endswith("proj_weight") and isinstance(module, nn.MultiheadAttention):
        return Owner(module, name, Role.MATRIX)
    if parameter.dim() == 3 and getattr(module, "num_experts", None) == len(parameter):
        return Owner(module, name, Role.MATRIX, 1 if getattr(module, "is_transposed", False) else 2)
    return None


def _obstacle(site: Site) -> str | None:
    parameter = site.parameter
    if type(parameter) is not nn.Parameter or parameter.layout is not torch.strided:
        return "it is not a plain dense tensor"
    if not parameter.is_floating_point() or parameter.element_size() == 1:
        return f"it is {parameter.dtype}"
    if not parameter.numel() or site.inputs < _LEAST_INPUTS:
        return f"it has fewer than {_LEAST_INPUTS} inputs"
    if any(getattr(x.module, "max_norm", None) is not None for x in site.owners):
        return "`max_norm` writes to it"
    return None


def find_sites(model: nn.Module) -> tuple[list[Site], list[tuple[Site, str]]]:
    """Also gives the matrices that must be left, with the reasons."""
    attention = (x for x in model.modules() if isinstance(x, nn.MultiheadAttention))
    uncalled = {x.out_proj for x in attention}
    owners: dict[Tensor, list[Owner]] = defaultdict(list)
    strangers = set()
    for module in model.modules():
        for name, parameter in module.named_parameters("", False, remove_duplicate=False):
            if owner := _owner(module, name, parameter, module not in uncalled):
                owners[parameter].append(owner)
            else:
                strangers.add(parameter)

    sites, left = [], []
    for name, parameter in model.named_parameters():
        if parameter.dim() < 2:
            continue
        site = Site(name, parameter, owners[parameter])
        reason = "its module is of another kind" if parameter in strangers else _obstacle(site)
        if reason:
            left.append((site, reason))
        else:
            sites.append(site)
    return sites, left
