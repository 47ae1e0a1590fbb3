"""Matmuls and attention in f16 by cooperative matrices, on a lavapipe that has them."""

import functools
import subprocess

import pytest
import torch
from torch.export import Dim
from torch.nn import functional

import commands
import tallow
import vulkan_drivers
from harness import assert_agrees
from vulkan_drivers import COOPERATIVE_MATRIX


def halves(*shapes, dtype=torch.float16):
    return [torch.randn(shape).to(dtype) for shape in shapes]


def valid_twins(folder):
    twins = [x for x in folder.glob("*.spv") if COOPERATIVE_MATRIX in x.read_bytes()]
    for twin in twins:
        validator = vulkan_drivers.new_spirv_tool("spirv-val")
        subprocess.run([validator, "--target-env", "vulkan1.2", twin], check=True)
    return len(twins)


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Calls the module in `tmp_path` on the new lavapipe."""

    def call(*args, count=1, limits=""):
        with monkeypatch.context() as child:
            for name, value in vulkan_drivers.new_lavapipe().items():
                child.setenv(name, value)
            child.setenv("TALLOW_VULKAN_LIMITS", limits)
            arrays = commands.outputs(tmp_path, [x.numpy() for x in args], count=count)
        return tuple(map(torch.from_numpy, arrays))

    return call


@pytest.fixture
def check(run, tmp_path):
    """The program gives a tuple, each of whose tensors has a kernel with cooperative matrices."""

    def check(program, *args, also=(), **options):
        tallow.compile(program, args, target="vulkan", **options).save(tmp_path)
        count = len(program(*args))
        assert valid_twins(tmp_path) == count
        for arguments in (args, *also):
            assert_agrees(functools.partial(run, count=count), program, *arguments)

    return check


def test_matmuls_in_each_layout_with_edges(check):
    def program(x, w, bias, xt, wt, odd, images, filters):
        return (
            functional.linear(x, w, bias).relu(),
            xt.mT @ wt,
            odd.t() @ odd,
            functional.conv2d(images, filters, padding=1, stride=2),
        )

    shapes = (70, 72), (45, 72), (45,), (2, 37, 40), (2, 37, 48), (51, 35)
    check(program, *halves(*shapes, (2, 5, 15, 13), (36, 5, 3, 3)))


def test_dynamic_sizes_in_the_largest_block(check):
    def program(x, y):
        return (x @ y,)

    also = [halves((130, 3), (3, 65)), halves((20, 0), (0, 2))]
    check(program, *halves((33, 70), (70, 9)), dynamic_shapes=[(Dim.AUTO,) * 2] * 2, also=also)


def attend(q, k, v, mask=None, is_causal=False):
    attention = functional.scaled_dot_product_attention
    return (attention(q, k, v, mask, is_causal=is_causal, enable_gqa=True),)


@pytest.mark.parametrize(
    "head", [20, *(pytest.param(size, marks=pytest.mark.sweep) for size in (64, 80, 128))]
)
def test_masked_attention(check, head):
    mask = torch.rand(37, 70) > 0.3
    mask[3], mask[5, :64] = False, False
    check(attend, *halves((1, 4, 37, head), (1, 2, 70, head), (1, 2, 70, head)), mask)


@pytest.mark.sweep
def test_causal_attention_of_any_length(check):
    def program(q, k, v):
        return attend(q, k, v, is_causal=True)

    shapes = [{2: Dim("length", min=2)}] * 3
    check(program, *halves(*[(1, 2, 75, 64)] * 3), dynamic_shapes=shapes,
          also=[halves(*[(1, 2, 33, 64)] * 3)])  # fmt: skip


def test_one_module_suits_devices_with_and_without_them(run, tmp_path):
    """Only cooperative matrices round attention's weights to f16, which shows what has run."""
    args = halves(*[(1, 1, 32, 16)] * 3)
    compiled = tallow.compile(attend, tuple(args), target="vulkan")
    compiled.save(tmp_path)
    assert_agrees(compiled, attend, *args)
    [plain], [cooperative] = compiled(*args), run(*args)
    assert (cooperative != plain).sum() > 20
    for limits in ("cooperativeMatrix=0", "vulkanMemoryModel=0", "shaderFloat16=0"):
        assert (run(*args, limits=limits)[0] != plain).sum() < 5


def test_bf16_is_valid_spirv(tmp_path):
    """No driver here has matrices of bf16."""
    args = halves(*[(1, 1, 32, 32)] * 3, dtype=torch.bfloat16)
    program = tallow.compile(lambda q, k, v: (attend(q, k, v), q @ k), tuple(args), target="vulkan")
    program.save(tmp_path)
    assert valid_twins(tmp_path) == 2
