"""`profile` makes a call, and says what each kernel took."""

import pytest
import torch
from torch import nn
from torch.export import Dim

import tallow


def test_each_kernel_has_a_row(each_target, tmp_path):
    model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(3)), nn.Softmax(-1)).eval()
    compiled = tallow.compile(model, (torch.randn(8, 64),), dynamic_shapes=({0: Dim("n")},))
    compiled.save(tmp_path / "saved")
    x = torch.randn(500, 64)
    for own in compiled, tallow.load(tmp_path / "saved"):
        profile = own.profile(input=x)
        assert torch.equal(profile.result, compiled(x))
        matmuls = [kernel for kernel in profile.kernels if kernel.kind == "contraction"]
        assert sum(kernel.calls for kernel in matmuls) == 3
        assert all(kernel.tasks > 1 and not kernel.serial_seconds for kernel in matmuls)
        assert {kernel.output for kernel in matmuls} == {"float32[500, 64]"}
        times = [kernel.seconds for kernel in profile.kernels]
        assert times == sorted(times, reverse=True) and 0 < sum(times) < profile.seconds
        header, *rows, total = str(profile).splitlines()
        assert header.split()[:5] == ["kernel", "ms", "share", "calls", "tasks"]
        assert rows[0].startswith(profile.kernels[0].name) and "100.0%" in total
    with pytest.raises(tallow.ArgumentError):
        compiled.profile(x[:, :3])


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(2))

    def forward(self, x):
        return self.count.add_(x) * 2

    def peek(self):
        return self.count + 1


def test_a_call_with_effects_is_made_once():
    x = torch.ones(2)
    compiled = tallow.compile_methods(Counter(), {"forward": (x,), "peek": ()})
    for own in compiled.new_context(), compiled:
        profile = own.profile(x)
        assert profile.result.tolist() == [2, 2] and "test_profile.py" in str(profile)
        assert all(kernel.serial_seconds == kernel.seconds for kernel in profile.kernels)
        assert own.peek.profile().result.tolist() == [2, 2]
