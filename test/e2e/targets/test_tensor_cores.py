"""Products and attention of f16 and bf16 on CUDA's tensor cores, as the mock driver runs them."""

import functools
import re
import subprocess

import pytest
import torch
from torch.export import Dim
from torch.nn import functional as F

import commands
import mock_cuda
import tallow
from harness import assert_agrees
from tallow._bindings import runtime
from tallow._bindings.compiler import pipeline_for
from tallow._compile import driver

pytestmark = pytest.mark.usefixtures("mock_driver")

F16, BF16 = torch.float16, torch.bfloat16
INSTRUCTIONS = {"sm_80": "warp_mmas", "sm_90a": "warpgroup_mmas"}


def check_on(chip, model, *args, dynamic_shapes=None, also=(), instruction=None):
    """Also checks that tensor cores did the work, and met no bank conflict."""
    compiled = tallow.compile(model, args, dynamic_shapes=dynamic_shapes, target=f"cuda:{chip}")
    with mock_cuda.counting() as counts:
        for arguments in (args, *also):
            assert_agrees(compiled, model, *arguments)
    assert counts[instruction or INSTRUCTIONS[chip]] > 0
    assert counts["bank_conflicts"] == 0
    return counts


def randn(dtype, *shapes):
    return [torch.randn(shape, dtype=dtype) for shape in shapes]


@pytest.mark.parametrize(("chip", "dtype"), [("sm_80", F16), ("sm_90a", BF16)])
def test_every_layout_with_ragged_edges(chip, dtype):
    def products(x, y, x_t, y_t):
        return x @ y, x @ y_t.T, x_t.T @ y, x_t.T @ y_t.T

    # The depth goes round the ring of stages, and ends in the middle of one.
    args = randn(dtype, (24, 328), (328, 72), (328, 24), (72, 328))
    assert check_on(chip, products, *args)["async_copies"] > 0


@pytest.mark.parametrize(("chip", "dtype"), [("sm_80", BF16), ("sm_90a", F16)])
def test_unaligned_operands_batches_convolutions_and_epilogues(chip, dtype):
    def program(x, y, bias, image, filters):
        return F.gelu(x @ y + bias), F.conv2d(image, filters, padding=1).relu()

    check_on(
        chip, program, *randn(dtype, (2, 9, 67), (2, 67, 13), (13,), (1, 5, 6, 7), (9, 5, 3, 3))
    )


@pytest.mark.parametrize("chip", INSTRUCTIONS)
def test_dynamic_rows_in_bands_of_blocks(chip):
    shapes = ({0: Dim("rows", min=0)}, None)
    also = [randn(F16, (rows, 16), (72, 16)) for rows in (0, 1, 9 * 64 + 1)]
    check_on(chip, F.linear, *randn(F16, (8, 16), (72, 16)), dynamic_shapes=shapes, also=also)


@pytest.mark.parametrize(
    ("chip", "columns"),
    [
        ("sm_80", 1536),
        ("sm_90a", 3072),
        pytest.param("sm_80", 768, marks=pytest.mark.sweep),
        pytest.param("sm_90a", 1536, marks=pytest.mark.sweep),
    ],
)
def test_the_large_blocks(chip, columns):
    """A dynamic size counts as large, which spares emulating a large product."""
    shapes = ({0: Dim("rows")}, None)
    check_on(chip, torch.mm, *randn(BF16, (130, 8), (8, columns)), dynamic_shapes=shapes)


@pytest.mark.parametrize("chip", INSTRUCTIONS)
def test_totals_are_f32_and_padding_spreads_no_nan(chip):
    x, y = torch.ones(8, 2056, dtype=BF16), torch.ones(2056, 8, dtype=BF16)
    x[3, -1], y[-1, 5] = torch.nan, torch.inf
    check_on(chip, torch.mm, x, y)


@pytest.mark.parametrize(("dtype", "head"), [(F16, 64), (BF16, 24)])
def test_attention_with_masks(dtype, head):
    def attention(q, k, v, mask):
        attend = F.scaled_dot_product_attention
        return attend(q, k, v, mask), attend(q, k[:, :1], v[:, :1], is_causal=True, enable_gqa=True)

    mask = torch.rand(70, 90) < 0.7
    mask[3], mask[5, :64] = False, False  # a row with no keys, and one with none in the first block
    q, k, v = randn(dtype, (1, 2, 70, head), (1, 2, 90, head), (1, 2, 90, head))
    check_on("sm_80", attention, q * 3, k, v, mask)


def test_attention_with_two_rows_of_fragments_in_each_warp(tmp_path):
    """It is the default only for sizes that would take long to emulate."""

    def attention(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    args = tuple(randn(F16, (1, 2, 150, 24), (1, 1, 150, 24), (1, 1, 150, 24)))
    (source := tmp_path / "attention.mlir").write_text(tallow.export_mlir(attention, args))
    passes = "--tallow-torch-to-linalg-pipeline", "--tallow-gpu-kernels-pipeline"
    kernels = commands.tool("tallow-opt", source, *passes)
    config = 'tallow.config = {kind = "attention", mr = 32 : i64}, tallow.kernel'
    text = re.sub(r"(@attention.*)tallow.kernel", rf"\1{config}", kernels)
    assert text != kernels
    module, _ = driver.load(text.encode(), {}, "builtin.module(tallow-nvvm-codegen-pipeline)")
    function = runtime.Function(module, "main")
    assert_agrees(lambda *operands: function(list(operands))[0], attention, *args)


def test_attention_that_is_written_out_with_a_dynamic_length():
    def attention(q, k, v):
        return (q @ k.mT * 0.125).softmax(-1) @ v

    def inputs(length):
        return randn(BF16, (2, length, 80), (2, length, 80), (2, length, 20))

    shapes = ({1: Dim("length")},) * 3
    also = [inputs(1), inputs(129)]
    options = {"dynamic_shapes": shapes, "also": also, "instruction": "warp_mmas"}
    check_on("sm_90a", attention, *inputs(7), **options)


def test_a_chip_without_them_still_multiplies():
    args = randn(F16, (16, 32), (32, 16))
    with mock_cuda.counting() as counts:
        assert_agrees(tallow.compile(torch.mm, tuple(args), target="cuda:sm_75"), torch.mm, *args)
    assert counts["warp_mmas"] == 0


# The mock notices what a kernel's results might not show.


@functools.cache
def product_files(chip):
    text = tallow.export_mlir(torch.mm, tuple(randn(F16, (8, 512), (512, 8))))
    with driver.native_code(text.encode(), {}, pipeline=pipeline_for(f"cuda:{chip}")) as code:
        return {file.name: file.read_bytes() for file in code.path.parent.iterdir()}


@pytest.mark.parametrize(
    ("chip", "old", "new", "message"),
    [
        ("sm_80", r"call void @llvm.nvvm.barrier.*", "", "race|before its copy"),
        ("sm_80", r"wait.group\(i32 2\)", "wait.group(i32 3)", "before its copy has been waited"),
        ("sm_80", r"(and i64 %\d+), -16", r"\1, -4096", "out-of-bounds"),
        ("sm_80", r"and (i64 %\d+), -16", r"or \1, 2", "misaligned"),
        ("sm_90a", r"call void @llvm.nvvm.fence.proxy.*", "", "has no proxy fence"),
        ("sm_90a", r"(wait_group.sync.aligned\(i64) 1", r"\1 2", "a warpgroup may be reading"),
    ],
)
def test_the_mock_catches_a_damaged_kernel(tmp_path, monkeypatch, chip, old, new, message):
    monkeypatch.delenv("MOCK_CUDA_PTXAS")
    for name, content in product_files(chip).items():
        if name.endswith(".ptx"):
            content, count = re.subn(old.encode(), new.encode(), content)
            assert count
        (tmp_path / name).write_bytes(content)
    module = runtime.Module.from_code(tmp_path / "module.so", [])
    with pytest.raises(tallow.DeviceError, match=message):
        runtime.Function(module, module.names[0])(randn(F16, (8, 512), (512, 8)))


# What ptxas makes of the kernels at their real sizes.


@pytest.mark.parametrize(("chip", "assembled_for"), [("sm_80", "sm_90"), ("sm_90a", "sm_90a")])
def test_large_kernels_stay_in_registers(tmp_path, request, chip, assembled_for):
    def program(x, y, heads, narrow, wide):
        attend = F.scaled_dot_product_attention
        masked = attend(narrow, narrow, narrow, x[:2048, :2048])
        return x @ y, attend(heads, heads, heads, is_causal=True), masked, wide @ wide

    shapes = (4096, 4096), (4096, 4096), (1, 8, 2048, 128), (1, 16, 2048, 64)
    args = *(torch.empty(shape, dtype=F16) for shape in shapes), torch.empty(shapes[0])
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "none"))
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    tallow.compile(program, args, target=f"cuda:{chip}").save(tmp_path)
    (ptx,) = tmp_path.glob("*.ptx")
    command = [mock_cuda.PTXAS, "-v", "--gpu-name", assembled_for, ptx, "-o", tmp_path / "cubin"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}, report
    assert "Performance Loss" not in report  # as when the products of a warpgroup cannot overlap
