"""The passes that carry torch-mlir's names keep a program's answer."""

import re

import pytest
import torch
from torch_mlir import fx, ir, passmanager

import tallow
from torch_text import check_text

VALUES = {"tensor": "!torch.vtensor"}


def cut(p, x):
    first, second = p.unpack(p.call("chunk", x, 2, 1), 2)
    listed = p.element(p.call("split_with_sizes", x, [1, 2], 0), 1)
    rows = p.unpack(p.call("unbind.int", x, 0), 3)
    return [first, second, listed, p.element(p.call("split.Tensor", x, 2, -1), 1), *rows]


def test_recomposed_pieces():
    options = {"passes": "torch-recompose-complex-ops", "dynamic": True, **VALUES}
    text = check_text(cut, torch.randn(3, 4), also=[(torch.randn(3, 7),)], **options)
    assert "list<vtensor>" not in text
    with pytest.raises(tallow.ExecutionError, match="as many pieces"):
        tallow.compile_mlir(text)(torch.randn(4, 4))


def test_dims_and_flags_that_are_known_at_run_time():
    def program(p, x, dim, other, descending):
        return [
            p.call("sum.dim_IntList", x, [dim, other], True),
            p.call("cumsum", x, dim),
            p.call("transpose.int", x, dim, other),
            p.call("sort", x, other, descending)[0],
        ]

    x = torch.randn(2, 3, 4)
    also = [(x, -1, 0, False), (x, 1, 2, True)]
    text = check_text(program, x, 0, 1, True, also=also, **VALUES)
    for dims in (3, 0), (1, -2):
        with pytest.raises(tallow.ExecutionError, match="`dim` must suit the operands"):
            tallow.compile_mlir(text)(x, *dims, True)


def test_list_ops_follow_python():
    def program(p, x, y):
        numbers = [x, y, 7, -2]
        backward = p.call("slice.t", numbers, -2, None, -1)
        return [
            p.call("__contains__.int_list", backward, 5),
            p.call("eq.int_list", p.call("mul.left_t", [x], 2), [y, y]),
            p.call("all.bool", [p.call("lt.int", x, y), True]),
            p.call("any.int", [x, 0]),
            p.call("__getitem__.t", numbers, x),
            p.call("len.t", backward),
            p.call("__range_length", x, 11, y),
            p.call("__derive_index", x, 11, y),
            p.call("ne.str", "mean", "sum"),
        ]

    check_text(program, 0, 5, also=[(-1, -1), (3, 3), (2, -4)])


QUANTISED = """
func.func @main(%x: !torch.vtensor<[1,2,5,5],f32>, %w: !torch.vtensor<[3,2,2,2],si8>,
                %bias: !torch.vtensor<[3],f32>) -> !torch.vtensor<[1,3,4,4],f32> {
  %scale = torch.constant.float 0.03125
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %point = torch.constant.int 3
  %low = torch.constant.int -50
  %high = torch.constant.int 60
  %false = torch.constant.bool false
  %q = torch.operator "torch.quantized_decomposed.quantize_per_tensor"(%x, %scale, %point, %low,
    %high, %one) : (!torch.vtensor<[1,2,5,5],f32>, NUMBERS) -> !torch.vtensor<[1,2,5,5],si8>
  %image = torch.operator "torch.quantized_decomposed.dequantize_per_tensor"(%q, %scale, %point,
    %low, %high, %one) : (!torch.vtensor<[1,2,5,5],si8>, NUMBERS) -> !torch.vtensor<[1,2,5,5],f32>
  %filter = torch.operator "torch.quantized_decomposed.dequantize_per_tensor"(%w, %scale, %zero,
    %low, %high, %one) : (!torch.vtensor<[3,2,2,2],si8>, NUMBERS) -> !torch.vtensor<[3,2,2,2],f32>
  %ones = torch.prim.ListConstruct %one, %one : (!torch.int, !torch.int) -> !torch.list<int>
  %zeros = torch.prim.ListConstruct %zero, %zero : (!torch.int, !torch.int) -> !torch.list<int>
  %y = torch.aten.convolution %image, %filter, %bias, %ones, %zeros, %ones, %false, %zeros, %one
    : !torch.vtensor<[1,2,5,5],f32>, !torch.vtensor<[3,2,2,2],f32>, !torch.vtensor<[3],f32>,
      !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>,
      !torch.int -> !torch.vtensor<[1,3,4,4],f32>
  return %y : !torch.vtensor<[1,3,4,4],f32>
}
""".replace("NUMBERS", "!torch.float" + ", !torch.int" * 4)


def test_matched_and_fused_quantised_ops():
    passes = "builtin.module(torch-match-quantized-custom-ops,torch-fuse-quantized-ops)"
    text = tallow.run_pipeline(QUANTISED, passes)
    assert "!torch.vtensor<[1,3,4,4],si32>" in text
    x, bias = torch.randn(1, 2, 5, 5), torch.randn(3)
    w = torch.randint(-50, 60, (3, 2, 2, 2), dtype=torch.int8)
    image = (((x * 32).round() + 3).clamp(-50, 60) - 3) / 32
    expected = torch.nn.functional.conv2d(image, w / 32, bias)
    torch.testing.assert_close(tallow.compile_mlir(text)(x, w, bias), expected)


class Classifier(torch.nn.Module):
    def forward(self, x, weight):
        left, right = torch.nn.functional.linear(x, weight).chunk(2, -1)
        return (torch.nn.functional.silu(left) * right).cumsum(1).softmax(-1)


@pytest.mark.parametrize(
    "pipeline",
    [
        "torchdynamo-export-to-torch-backend-pipeline",
        "torch-function-to-torch-backend-pipeline",
        "torch-shape-refinement-pipeline",
    ],
)
def test_the_steps_of_torch_mlirs_own_pipelines_run(pipeline):
    """torch-mlir spells out each pipeline, with all the options of its passes."""
    x, weight = torch.randn(3, 4), torch.randn(6, 4)
    text = str(fx.export_and_import(Classifier(), x, weight))
    for name in pipeline, "torch-backend-to-linalg-on-tensors-backend-pipeline":
        steps = str(passmanager.PassManager.parse(f"builtin.module({name})", ir.Context()))
        text = tallow.run_pipeline(
            text, re.sub(r"(canonicalize|resolve[\w-]*)\{[^}]*\}", r"\1", steps)
        )
    torch.testing.assert_close(tallow.compile_mlir(text)(x, weight), Classifier()(x, weight))
