"""`profile` makes a call, and says what each module and each kernel took."""

import itertools
import json
import subprocess

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import tallow
import tallow_native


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
        header, *rows, total = profile.kernel_table().split("\n*")[0].splitlines()
        assert header.split()[:5] == ["kernel", "ms", "share", "calls", "tasks"]
        assert rows[0].startswith(profile.kernels[0].name) and "100.0%" in total
    with pytest.raises(tallow.ArgumentError):
        compiled.profile(x[:, :3])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(64)
        self.mlp = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))

    def forward(self, x):
        return x + self.mlp(self.norm(x))


class Tower(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = nn.ModuleList([Block(), Block()])

    def forward(self, x):
        return self.model[1](self.model[0](x)).cumsum(1)


@pytest.fixture(scope="module")
def tower():
    return tallow.compile(Tower().eval(), (torch.randn(8, 64),), dynamic_shapes=({0: Dim("n")},))


def test_time_is_given_by_module(tower, tmp_path):
    tower.save(tmp_path / "saved")
    x = torch.randn(300, 64)
    for own in tower, tallow.load(tmp_path / "saved"):
        profile = own.profile(x)
        modules = {module.name: module for module in profile.modules}
        *names, outside = modules
        parts = "", ".norm", ".mlp", ".mlp.0", ".mlp.2"  # The residual is fused into the last.
        assert names == ["model", *(f"model.{i}{part}" for i in (0, 1) for part in parts)]
        assert outside.startswith("test_profile.py:")
        inner = modules["model.1.mlp.0"].seconds + modules["model.1.mlp.2"].seconds
        assert modules["model.1.mlp"].seconds == pytest.approx(inner)
        assert all(0 < modules[name].limit <= 1 for name in names)
        assert modules["model.0.norm"].bound == "memory"
        assert [line.split()[0] for line in str(profile).splitlines()[1:-3]] == list(modules)
    np.save(tmp_path / "x.npy", x.numpy())
    command = [
        tallow_native.PREFIX / "bin/tallow-run",
        f"--module={tmp_path}/saved",
        "--time_kernels",
    ]
    printed = subprocess.check_output([*command, f"--input=@{tmp_path}/x.npy"], text=True)
    rows = printed.partition(" module\n")[2].splitlines()
    assert rows and {row.split()[-1] for row in rows} <= set(names)
    assert " model.1.mlp.0 at test_profile.py:" in printed


def test_work_is_counted_at_the_calls_sizes(tower):
    launches = tower.profile(torch.randn(300, 64))._launches
    [first] = [launch for launch in launches if launch.module == "model.0.mlp.0"]
    assert first.flops == 2 * 300 * 64 * 256
    assert first.bytes == 4 * (300 * 64 + 64 * 256 + 256 + 300 * 256)


def test_an_exported_program_has_the_same_names():
    program = torch.export.export(Tower().eval(), (x := torch.randn(8, 64),))
    assert "model.1.mlp.2" in {x.name for x in tallow.compile(program).profile(x).modules}


def test_a_trace_nests_kernels_in_their_modules(tower, tmp_path):
    profile = tower.profile(torch.randn(300, 64))
    profile.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    kernels = [x for x in events if x["cat"] == "kernel"]
    assert len(kernels) == sum(kernel.calls for kernel in profile.kernels)
    assert all(x["ts"] + x["dur"] <= y["ts"] for x, y in itertools.pairwise(kernels))
    [mlp] = [x for x in events if x["name"] == "model.1.mlp"]
    inside = [x["name"] for x in kernels if 0 <= x["ts"] - mlp["ts"] < mlp["dur"]]
    assert [name.rpartition("_")[0] for name in inside] == ["contraction"] * 2
    with pytest.raises(tallow.FileError, match="cannot write the trace"):
        profile.write_trace(tmp_path / "missing" / "trace.json")


def test_calls_appear_in_pytorchs_profiler(tower):
    static = tallow.compile(torch.relu, (x := torch.randn(3, 64),))
    static(x)
    with torch.profiler.profile(record_shapes=True) as profiler:
        tower(x)
        static(x)
    calls = [event.input_shapes for event in profiler.events() if event.name == "tallow::main"]
    assert calls == [[[3, 64]]] * 2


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
