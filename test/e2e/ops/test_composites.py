"""The composite ops that are lowered by way of other ops agree with eager."""

import math

import pytest
import torch
import torch.nn.functional as F

import tallow
from lowerings import TYPICAL_DTYPES, check_cases, for_dtypes, sample

aten, prims = torch.ops.aten, torch.ops.prims

CASES = {
    "constant_pad": lambda x: (F.pad(x, (1, -1)), F.pad(x, (0, 2, 1, 0), value=1)),
    "reflect_pad": lambda x: F.pad(x, (1, 2, 2, 0), "reflect"),
    "replicate_pad": lambda x: F.pad(x, (3, 1), "replicate"),
    "circular_pad": lambda x: (F.pad(x, (1, 4, 2, 0), "circular"), F.pad(x, (-1, 2), "circular")),
    "collapse": lambda x: prims.collapse(x, 0, 1),
    "split_dim": lambda x: prims.split_dim(x[:, :4].contiguous(), 1, 2).clone(),
    "copies": lambda x: (aten.permute_copy(x, (2, 0, 1)), aten.unsqueeze_copy(x, -1)),
    "outer": lambda x: torch.outer(x[0, 0], x[1, :, 0]),
    "addbmm": lambda x: torch.addbmm(x[0, :, :1], x, x.mT, beta=2, alpha=3),
    "glu": lambda x: F.glu(x[:, :4], 1),
    "prelu": lambda x: (F.prelu(x, x[0, :, 0]), F.prelu(x[0, 0], x[0, 0, :1])),
    "round": lambda x: (x.round(decimals=1), (x * 64).round(decimals=-1)),
    "isclose": lambda x: x.isclose(x.flip(0), rtol=0.5, atol=0.25),
}


@for_dtypes(*TYPICAL_DTYPES)
def test_static_sizes(dtype):
    check_cases(CASES, sample(2, 4, 5, dtype=dtype))


def test_dynamic_sizes():
    check_cases(CASES, sample(2, 6, 5), others=(sample(3, 7, 8),))


def test_closeness_of_special_values():
    x = torch.tensor([math.nan, math.inf, -math.inf, 0.0, 1.0, 1.00001])
    cases = {
        "default": lambda x: x[:, None].isclose(x),
        "equal_nan": lambda x: x[:, None].isclose(x, equal_nan=True),
        "exact": lambda x: x[:, None].isclose(x, rtol=0, atol=0),
    }
    check_cases(cases, x)


def test_embedding_bag_counts_its_padding_from_the_end():
    def bags(weight):
        indices, offsets = torch.tensor([4, 1, 4, 0]), torch.tensor([0, 2])
        return aten.embedding_bag.padding_idx(weight, indices, offsets, 0, 1, 0, None, 0, -1)[0]

    check_cases({"mean": bags}, sample(5, 3))


INTERPOLATE = """
func.func @f(%x: !torch.vtensor<[1,2,?,?],f32>) -> !torch.vtensor {{
  %none = torch.constant.none
  %false = torch.constant.bool false
  %mode = torch.constant.str "{}"
  %factor = torch.constant.float 1.5
  %factors = torch.prim.ListConstruct %factor, %factor
      : (!torch.float, !torch.float) -> !torch.list<float>
  %0 = torch.aten.__interpolate.size_list_scale_list
      %x, %none, %factors, %mode, %none, %none, %false
      : !torch.vtensor<[1,2,?,?],f32>, !torch.none, !torch.list<float>, !torch.str, !torch.none,
        !torch.none, !torch.bool -> !torch.vtensor
  return %0 : !torch.vtensor
}}
"""


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_interpolate_picks_its_op(mode, each_target):
    x = sample(1, 2, 4, 5)
    compiled = tallow.compile_mlir(INTERPOLATE.format(mode))
    torch.testing.assert_close(compiled(x), F.interpolate(x, scale_factor=1.5, mode=mode))


def test_interpolate_refuses_a_mode_of_another_rank():
    with pytest.raises(tallow.CompileError, match="cannot resize a tensor of 4 dims"):
        tallow.compile_mlir(INTERPOLATE.format("trilinear"))


def test_numbers_become_tensors(each_target):
    compiled = tallow.compile_mlir("""
        !vector = !torch.vtensor<[?,3],f32>
        !single = !torch.vtensor<[],f32>
        func.func @f(%x: !vector, %n: !torch.int, %r: !torch.float)
            -> (!torch.vtensor, !torch.vtensor, !single) {
          %none = torch.constant.none
          %false = torch.constant.bool false
          %list = torch.prim.ListConstruct %n, %n : (!torch.int, !torch.int) -> !torch.list<int>
          %0 = torch.aten.tensor %list, %none, %none, %false
              : !torch.list<int>, !torch.none, !torch.none, !torch.bool -> !torch.vtensor
          %1 = torch.aten._shape_as_tensor %x : !vector -> !torch.vtensor
          %2 = torch.prim.NumToTensor.Scalar %r : !torch.float -> !single
          return %0, %1, %2 : !torch.vtensor, !torch.vtensor, !single
        }""")
    expected = torch.tensor([7, 7]), torch.tensor([5, 3]), torch.tensor(0.1)
    torch.testing.assert_close(compiled(sample(5, 3), 7, 0.1), expected)
