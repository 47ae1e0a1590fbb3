"""The ops that quantise, dequantise and multiply integer codes, each against eager."""

import pytest
import torch
from torchao.quantization import quant_primitives  # noqa: F401 - It declares torchao's ops.

import tallow
from harness import check
from lowerings import check_cases, for_dtypes

ao = torch.ops.torchao


def codes(*shape, low=-128, high=127, dtype=torch.int8):
    return torch.randint(low, high + 1, shape, dtype=dtype)


def scales(*shape, dtype=torch.float32):
    return (torch.rand(shape) + 0.01).to(dtype)


@pytest.mark.every_target
def test_dequantize():
    op = torch.ops.tallow.dequantize
    scale, zero, offset = scales(6, 3), codes(6, 3, low=-8, high=7), torch.randn(6, 3).half()
    six_bits = codes(6, 3, low=0, high=63, dtype=torch.uint8)

    def program(signed, unsigned):
        nested = op(six_bits, scale[:, :1], None, None, [1, 3], 0, 63, torch.float32)
        return {
            "groups": op(signed, scale, zero, None, [1, 16], -128, 127, torch.float32),
            "short group": op(signed, scale, None, offset, [1, 20], -128, 127, torch.float32),
            "unsigned": op(unsigned, scale.half(), zero, None, [1, 16], 0, 255, torch.bfloat16),
            "columns": op(unsigned, scale[:2], None, None, [3, 16], 0, 255, torch.float64),
            "one block": op(signed, scale[:1, :1], None, None, [6, 48], -128, 127, torch.float16),
            "nested": op(unsigned, nested, None, None, [1, 16], 0, 255, torch.float32),
        }

    check(program, codes(6, 48), codes(6, 48, low=0, high=255, dtype=torch.uint8))


def test_dequantize_refuses_parameters_for_other_blocks():
    def program(x):
        return torch.ops.tallow.dequantize(x, scales(4, 3), None, None, [1, 4], -8, 7, torch.float)

    with pytest.raises(ValueError, match="blocks"):
        program(codes(4, 8))
    with pytest.raises(tallow.CompileError, match="`scale` must have an element for each block"):
        tallow.compile(program, (codes(4, 8),))


@pytest.mark.every_target
def test_integer_matmuls_are_exact():
    weight = codes(200, 24)
    weight[:, 0] = -128
    cases = {
        "constant": lambda x, y: torch._int_mm(x, weight),
        "transposed": lambda x, y: torch._int_mm(x, y.T),
        "unsigned": lambda x, y: torch._int_mm(x.view(torch.uint8), weight),
    }
    lowest = torch.full((1, 200), -128, dtype=torch.int8)
    check_cases(cases, codes(19, 200), codes(7, 200), others=(lowest, lowest.repeat(7, 1)))


def affine_round_trip(mapping, block, target, low=None, high=None, **options):
    def case(x):
        sizes = [size or x.shape[d] for d, size in enumerate(block)]
        scale, zero = ao.choose_qparams_affine(x, mapping, sizes, target, low, high, **options)
        quantized = ao.quantize_affine(x, sizes, scale, zero, target, low, high)
        restored = ao.dequantize_affine(quantized, sizes, scale, zero, target, low, high)
        return scale, zero, quantized, restored

    return case


@for_dtypes(torch.float32, torch.bfloat16, torch.float16)
def test_torchao_rounds_as_eager_does(dtype):
    wide = {"scale_dtype": torch.float32, "zero_point_dtype": torch.int8, "keepdim": True}
    cases = {
        "tokens": affine_round_trip("SYMMETRIC", (1, 1, 0), torch.int8, eps=1e-5, **wide),
        "shifted tokens": affine_round_trip("ASYMMETRIC", (1, 1, 0), torch.int8),
        "tensor": affine_round_trip("ASYMMETRIC", (0, 0, 0), torch.uint8),
        "groups": affine_round_trip("SYMMETRIC_NO_CLIPPING_ERR", (1, 1, 8), torch.int8, -8, 7),
        "tiles": affine_round_trip("SYMMETRIC", (1, 2, 16), torch.uint4, keepdim=True),
    }
    x, other = (torch.randn(rows, 4, 32).to(dtype) for rows in (5, 3))
    x[0, 0], x[1] = 0, x[1].abs()
    check_cases(cases, x, others=(other,), exact=True)
