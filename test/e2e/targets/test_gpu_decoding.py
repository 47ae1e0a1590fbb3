"""A GPU's kernels for few rows: GEMVs, and attention that is split over its keys."""

import re
import subprocess

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import harness
import mock_cuda
import tallow
from harness import check
from quantized import K, Products, Weight, assert_sums_agree, codes_of

AUTO = Dim.AUTO
GPUS = ["vulkan", "cuda"]


@pytest.fixture(autouse=True)
def _on_gpus(_current_targets):
    harness.targets[:] = GPUS


@pytest.mark.parametrize(
    "dtype",
    [
        torch.float16,
        *(pytest.param(x, marks=pytest.mark.sweep) for x in (torch.bfloat16, torch.float32)),
    ],
    ids=str,
)
def test_gemvs_along_and_across_memory(dtype):
    """No K is a whole number of trips, and no N of blocks."""

    def program(x, along, across, odd, bias):
        return functional.linear(x, along, bias).relu(), x @ across, x[:1, :67] @ odd

    shapes = (3, 1096), (37, 1096), (1096, 40), (67, 21), (37,)
    check(program, *(torch.randn(shape).to(dtype) for shape in shapes))


def test_a_dynamic_row_count_picks_its_kernel():
    layer, calls = nn.Linear(64, 24), [(torch.randn(rows, 64),) for rows in (1, 8, 9)]
    check(layer, torch.randn(2, 64), dynamic_shapes=[{0: AUTO}], also=calls)


def test_integer_sums_are_exact_with_few_rows_and_many():
    weight, calls = (
        codes_of((24, 1200), -128, 127),
        [codes_of((n, 1200), -128, 127) for n in (3, 9)],
    )
    others = [(calls[1], weight)]
    shapes = [{0: AUTO}, None]
    check(lambda x, w: torch._int_mm(x, w.T), calls[0], weight, dynamic_shapes=shapes, also=others)


class Layers(nn.Module):
    def __init__(self, ranges, transposes=False):
        super().__init__()
        shape, block = ((K, 48), (32, 1)) if transposes else ((24, K), (1, 32))
        self.weights = nn.ModuleList(Weight(shape, block, *x) for x in ranges)
        self.transposes = transposes

    def forward(self, x):
        return [x @ (w() if self.transposes else w().T) for w in self.weights]


@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize("transposes", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_codes_are_decoded_exactly(target, transposes):
    """A row of the identity picks one code out of each column."""
    model = Layers([(-128, 127), (0, 255), (-8, 7), (-16, 15), (0, 3)], transposes)
    compiled = tallow.compile(model, (torch.zeros(1, K),), target=target)
    for row in torch.eye(K)[K - 33 :, None]:
        torch.testing.assert_close(compiled(row), model(row), rtol=0, atol=0)


@pytest.mark.sweep
@pytest.mark.parametrize("target", GPUS)
def test_every_format_with_few_rows_and_many(target):
    model = Products()
    calls = [codes_of((rows, K), -128, 127) for rows in (2, 1, 40)]
    compiled = tallow.compile(model, (calls[0],), dynamic_shapes=[{0: AUTO}], target=target)
    for codes in calls:
        assert_sums_agree(compiled(codes), model(codes))


@pytest.mark.parametrize(
    ("dtype", "head"),
    [
        (torch.float16, 24),
        pytest.param(torch.float32, 5, marks=pytest.mark.sweep),
        pytest.param(torch.bfloat16, 256, marks=pytest.mark.sweep),
    ],
)
def test_attention_is_split_over_keys(dtype, head):
    """One row of the mask hides all keys, and another the first blocks of them."""

    def program(query, key, value, mask):
        return functional.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)

    def arguments(queries, keys):
        mask = torch.rand(3, 1, queries, keys) < 0.8
        mask[0], mask[1, ..., :-3] = False, False
        shapes = (3, 6, queries, head), (3, 2, keys, head), (3, 2, keys, head)
        return *(torch.randn(shape).to(dtype) for shape in shapes), mask

    shapes = [{2: AUTO}] * 3 + [{2: AUTO, 3: AUTO}]
    calls = [arguments(1, keys) for keys in (2, 64, 601)]
    check(program, *arguments(3, 70), dynamic_shapes=shapes, also=calls)


def test_a_large_models_kernels_have_wide_loads_and_few_registers(tmp_path):
    """With at most 128 registers, a processor holds four workgroups or more."""

    class Step(nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = nn.ModuleList(Weight((64, 4096), (1, 32), -x, x - 1) for x in (8, 128))

        def forward(self, x, half, query, cache):
            products = [x @ w().T for w in self.weights], x.half() @ half.T
            return products, functional.scaled_dot_product_attention(query, cache, cache)

    shapes = (4096, 4096), (1, 8, 4, 128), (1, 8, 4096, 128)
    args = torch.empty(1, 4096), *(torch.empty(x, dtype=torch.float16) for x in shapes)
    tallow.compile(Step(), args, target="cuda").save(tmp_path)
    [ptx] = tmp_path.glob("*.ptx")
    kernels = re.findall(r"\.entry (?:contraction|attention)_\d+\((.*?)\n}", ptx.read_text(), re.S)
    assert len(kernels) == 4
    for kernel in kernels:
        assert "ld.global.nc.v4.b32" in kernel
        assert not re.search(r"ld\.global\.nc\.[bsu]8|cvt\.rn\.f32\.[su]", kernel)
    command = [mock_cuda.PTXAS, "-v", "--gpu-name", "sm_90", ptx, "-o", tmp_path / "cubin"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}, report
    assert max(map(int, re.findall(r"Used (\d+) registers", report))) <= 128, report
