"""Compares a sequence of calls with eager's, through `tallow.compile` or `torch.compile`."""

import copy

import pytest
import torch
from torch._dynamo.exc import BackendCompilerFailed
from torch.export import Dim

import tallow
from tallow.dynamo import tallow_backend

both_routes = pytest.mark.parametrize("route", ["tallow", "backend"])
REFUSALS = (tallow.CompileError, BackendCompilerFailed)


class Model(torch.nn.Module):
    """Its forward pass is a function of the module and one tensor. Tensors become buffers."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            register = self.register_buffer if type(member) is torch.Tensor else self.__setattr__
            register(name, member)

    def forward(self, x):
        return self.function(self, x)


def compile_by(route, model, x=None, dynamic=False, **options):
    """With `dynamic`, the first dim of the one argument may vary."""
    if route == "tallow":
        return tallow.compile(model, (x,), dynamic_shapes=({0: Dim.DYNAMIC},) if dynamic else None)
    torch.compiler.reset()
    return torch.compile(model, backend=tallow_backend, dynamic=dynamic, **options)


@torch.no_grad()
def check_calls(route, model, *inputs, dynamic=False):
    """Compares the results, the argument and the state after a call on each input."""
    twin = copy.deepcopy(model)
    compiled = compile_by(route, model, inputs[0].clone(), dynamic, fullgraph=True)
    for x in inputs:
        seen = []
        for run, owner in ((compiled, model), (twin, twin)):
            argument = x.clone()
            results = run(argument)
            state = dict(owner.state_dict()) if isinstance(owner, torch.nn.Module) else {}
            seen.append((results, argument, state))
        torch.testing.assert_close(*seen)
