"""What must hold on every target: saved modules, state, failures, threads and long loops."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import tallow
from commands import compile_text, outputs, run, tool
from harness import assert_agrees, check
from runtime.test_frozen_modules import SHAPES, Frozen, arguments

pytestmark = pytest.mark.every_target

DEVICES = {"cpu": "local-task", "vulkan": "vulkan", "cuda": "cuda"}
SUFFIXES = {"cpu": set(), "vulkan": {".spv"}, "cuda": {".ptx"}}


def logarithms():
    return tallow.export_mlir(lambda x: x.softmax(0).sub(0.25).log().sum(0), (torch.ones(4, 3),))


def test_a_saved_module_keeps_its_state(each_target, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    tallow.compile(Frozen(), arguments(2, 1), dynamic_shapes=SHAPES).save(first)
    kinds = {file.suffix for file in first.iterdir()}
    assert kinds == {".json", ".so", ".safetensors"} | SUFFIXES[each_target]

    model, loaded = Frozen(), tallow.load(first)
    assert_agrees(loaded, model, *arguments(2, 1))
    assert_agrees(loaded, model, *arguments(7, 0))
    for _ in range(2):
        loaded.save(second)
    assert len(list(second.iterdir())) == len(list(first.iterdir()))

    x, at, counts = arguments(3, 2)
    eager = model(x, at, counts)
    expected = eager["y"], eager["rest"][0], counts
    device = f"--device={DEVICES[each_target].upper()}"
    assert run(second, arguments(3, 2), device, expected=expected).count("matches") == 3


class Totals(nn.Module):
    """One buffer lies in column order, one is returned, and one is replaced after a check."""

    def __init__(self):
        super().__init__()
        self.columns = nn.Buffer(torch.arange(6.0).view(3, 2).t())
        self.returned = nn.Buffer(torch.zeros(3))
        self.picked = nn.Buffer(torch.zeros(3))

    def forward(self, x, at):
        self.columns.add_(x)
        self.returned.add_(self.columns.sum(0))
        self.picked.add_(x[at].sum(0))
        return self.returned, self.picked * 2


def test_state_of_any_layout_survives_a_failed_call(each_target, tmp_path):
    x, at = torch.randn(2, 3), torch.tensor([1])
    tallow.compile(Totals(), (x, at)).save(tmp_path)
    model, loaded = Totals(), tallow.load(tmp_path)
    for _ in range(2):
        assert_agrees(loaded, model, x, at)
        with pytest.raises(tallow.ExecutionError, match="out of range.*test_targets.py"):
            loaded(x, torch.tensor([1 << 40]))
    assert_agrees(loaded, model, x, at)


def test_the_tools_take_a_target(each_target, tmp_path):
    compile_text(logarithms(), tmp_path, f"--target={each_target.upper()}")
    assert json.loads((tmp_path / "manifest.json").read_text()).get("target", "cpu") == each_target
    x = torch.randn(4, 3)
    expected = x.softmax(0).sub(0.25).log().sum(0)
    assert "matches" in run(tmp_path, [x], expected=[expected])
    assert "gives nan" in run(tmp_path, [x], "--find_nonfinite", status=1)
    for other in DEVICES.keys() - {each_target}:
        printed = run(tmp_path, [x], f"--device={DEVICES[other]}", status=1)
        assert f"was compiled for the target {each_target}, so it cannot run on" in printed


def test_a_kernels_outputs_can_be_seen(each_target, tmp_path):
    x, y = torch.randn(5, 7), torch.randn(7, 3)
    tallow.compile(lambda x, y: (z := x @ y, z.sum()), (x, y)).save(tmp_path)
    listed = tool("tallow-run", f"--module={tmp_path}", "--list_kernels").split()
    product = next(name for name in listed if name.startswith("contraction"))
    [seen] = outputs(tmp_path, [x, y], f"--stop_after={product}")
    np.testing.assert_allclose(seen, x @ y, atol=1e-5)
    assert product in run(tmp_path, [x, y], "--time_kernels")


def test_a_million_ones_add_up():
    def sums(x):
        return x.sum(), x.long().sum(), x.view(2, -1).sum(1), x.view(-1, 2).sum(0), x @ x

    ones = torch.ones(1_000_000)
    assert sums(ones)[0] == 1_000_000
    check(sums, ones, exact=True)


def test_a_million_ones_add_up_when_the_length_is_dynamic():
    lengths = [(torch.ones(n),) for n in (1, 65_537, 1_000_000)]
    check(torch.sum, torch.ones(5), dynamic_shapes=[{0: Dim("n")}], also=lengths, exact=True)


def test_threads_call_one_module_with_changing_sizes(each_target):
    model = nn.Sequential(nn.Linear(8, 8), nn.Softmax(1))
    compiled = tallow.compile(model, (torch.ones(3, 8),), dynamic_shapes=[{0: Dim("rows")}])
    # They make the first call together, and have more sizes than a device keeps recordings for.
    batches = [torch.randn(1 + i % 11 * 37, 8) for i in range(66)]
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(compiled, batches))
    for x, result in zip(batches, results, strict=True):
        torch.testing.assert_close(result, model(x))
