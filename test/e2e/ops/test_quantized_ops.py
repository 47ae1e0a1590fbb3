"""The ops that quantise, dequantise and multiply integer codes, each against eager."""

import math
import os
import subprocess
import sys

import pytest
import torch
from torchao.quantization import quant_primitives  # noqa: F401 - It declares torchao's ops.

import tallow
from harness import check, check_training
from lowerings import check_cases, for_dtypes

ao, aten, pt2e = torch.ops.torchao, torch.ops.aten, torch.ops.quantized_decomposed
ROUNDING_DTYPES = (
    torch.float32,
    torch.bfloat16,
    pytest.param(torch.float16, marks=pytest.mark.sweep),
)


def check_all(cases, *args, **options):
    """Unlike `check_cases`, it skips no case."""
    for case in cases.values():
        case(*args)
    return check_cases(cases, *args, **options)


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
    check_all(cases, codes(19, 200), codes(7, 200), others=(lowest, lowest.repeat(7, 1)))


def affine_round_trip(mapping, block, target, low=None, high=None, **options):
    def case(x):
        sizes = [size or x.shape[d] for d, size in enumerate(block)]
        scale, zero = ao.choose_qparams_affine(x, mapping, sizes, target, low, high, **options)
        quantized = ao.quantize_affine(x, sizes, scale, zero, target, low, high)
        restored = ao.dequantize_affine(quantized, sizes, scale, zero, target, low, high)
        return scale, zero, quantized, restored

    return case


@for_dtypes(*ROUNDING_DTYPES)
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
    check_all(cases, x, others=(other,), exact=True)


@for_dtypes(*ROUNDING_DTYPES)
def test_pt2e_ops_round_as_eager_does(dtype):
    signed, unsigned = (-128, 127, torch.int8), (0, 255, torch.uint8)
    scale, zero = scales(32) / 8, codes(32, dtype=torch.int64)
    bounds = torch.tensor(-20), torch.tensor(90), torch.int8

    def round_trip(kind, x, *parameters, overload="default", decoding=()):
        quantized = getattr(getattr(pt2e, f"quantize_per_{kind}"), overload)(x, *parameters)
        dequantize = getattr(getattr(pt2e, f"dequantize_per_{kind}"), overload)
        return parameters[:2], quantized, dequantize(quantized, *parameters, *decoding)

    def per_tensor(choose, kind):
        return lambda x: round_trip(
            "tensor", x, *choose.tensor(x, *kind[:2], 1e-6, kind[2]), *kind, overload="tensor"
        )

    def per_token(choose):
        return lambda x: round_trip(
            "token", x, *choose(x, torch.int8), *signed, decoding=[torch.float32]
        )[:2]

    cases = {
        "static": lambda x: round_trip("tensor", x, 0.013, 117, *unsigned),
        "wide codes": lambda x: round_trip("tensor", x, 1e-4, -3, -(2**31), 2**31 - 1, torch.int32),
        "uint16": lambda x: round_trip("tensor", x, 1e-4, 30000, 0, 65535, torch.uint16),
        "float8": lambda x: round_trip("tensor", x, 0.01, 0, -448, 448, torch.float8_e4m3fn),
        "dynamic": per_tensor(pt2e.choose_qparams, unsigned),
        "symmetric": per_tensor(pt2e.choose_qparams_symmetric, unsigned),
        "bounds": lambda x: round_trip("tensor", x, scale[0], zero[0], *bounds, overload="tensor2"),
        "channels": lambda x: round_trip("channel", x, scale, zero, 1, *signed),
        "wrapping": lambda x: round_trip("channel", x, scale, zero.char(), 1, *signed),
        "tokens": per_token(pt2e.choose_qparams_per_token),
        "shifted tokens": per_token(pt2e.choose_qparams_per_token_asymmetric),
        "cast": lambda x: pt2e.convert_element_type.no_fuse(x, torch.float16),
    }
    x, other = (torch.randn(rows, 32).to(dtype) for rows in (9, 4))
    x[0], x[1] = 0, x[1].abs()
    check_all(cases, x, others=(other,), exact=True)


@pytest.mark.every_target
def test_pt2e_ops_on_groups_and_tokens():
    scale, zero = scales(6, 4) / 2, codes(6, 4, low=-3, high=3)
    int4 = -8, 7, torch.int8

    def program(x, given):
        return (
            pt2e.quantize_per_channel_group(x, scale, zero, *int4, 8),
            pt2e.quantize_per_channel_group(x, scale[:, :1], zero[:, :1].float(), *int4, 64),
            pt2e.dequantize_per_channel_group(given, scale, zero, *int4, 8, torch.float32),
            pt2e.dequantize_per_channel_group(given, scale, None, *int4, 8, torch.bfloat16),
            pt2e.dequantize_per_token(given, scale[:, :1], zero[:, :1].long(), *int4, torch.float),
            pt2e.dequantize_per_channel(given, scale[:, 0], None, 0, *int4, out_dtype=torch.half),
            pt2e.fake_quant_per_channel(x, scale[:, 0], zero[:, 0].long(), 0, -8, 7),
        )

    check(program, torch.randn(6, 32), codes(6, 32, low=-8, high=7), exact=True)


@for_dtypes(*ROUNDING_DTYPES, pytest.param(torch.float64, marks=pytest.mark.sweep))
def test_fake_quantize(dtype):
    scale, zero = scales(5) / 8, codes(5, low=0, high=15, dtype=torch.int32)
    learnt, on, off = (
        zero + 0.3,
        torch.ones(1, dtype=torch.int64),
        torch.zeros(1, dtype=torch.int64),
    )
    switched = aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams
    cases = {
        "tensor": lambda x: torch.fake_quantize_per_tensor_affine(x, 0.02, 3, -128, 127),
        "wide": lambda x: torch.fake_quantize_per_tensor_affine(x, 1e-4, 0, -32768, 32767),
        "given": lambda x: torch.fake_quantize_per_tensor_affine(x, scale[0], zero[0], 0, 255),
        "mask": lambda x: aten.fake_quantize_per_tensor_affine_cachemask(x, 0.1, 8, 0, 15),
        "on": lambda x: switched(x, scale[:1], zero[:1], on, 0, 15),
        "off": lambda x: switched(x, scale[:1], zero[:1], off, 0, 15),
        "channels": lambda x: torch.fake_quantize_per_channel_affine(x, scale, zero, 1, 0, 15),
        "fractions": lambda x: torch.fake_quantize_per_channel_affine(x, scale, learnt, 1, 0, 15),
        "learnt": lambda x: aten._fake_quantize_learnable_per_tensor_affine(
            x, scale[:1], learnt[:1], 0, 15
        ),
        "learnt channels": lambda x: aten._fake_quantize_learnable_per_channel_affine(
            x, scale, learnt, 1, 0, 15
        ),
    }
    x = torch.randn(40, 5).to(dtype)
    x[0] = torch.tensor([math.nan, -math.inf, math.inf, 1e4, -0.25])
    check_all(cases, x)


def test_fake_quantize_passes_gradients_where_it_does_not_clamp():
    scale, zero = scales(5) / 4, torch.zeros(5, dtype=torch.int32)

    def program(x):
        by_channel = torch.fake_quantize_per_channel_affine(x, scale, zero, 1, -8, 7)
        return by_channel * torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15)

    check_training(program, torch.randn(8, 5, requires_grad=True))


@pytest.mark.every_target
@for_dtypes(torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.sweep))
def test_packed_weights(dtype):
    # 80 rows are whole panels and a short one, in each of PyTorch's layouts.
    int4, pairs = (
        codes(80, 64, low=0, high=15, dtype=torch.int32),
        scales(2, 80, 2, dtype=dtype) / 8,
    )
    packed, int8 = aten._convert_weight_to_int4pack_for_cpu(int4, 1), codes(80, 64)
    channel_scales = scales(80, dtype=dtype) / 128
    cases = {
        "pack": lambda x, given: aten._convert_weight_to_int4pack_for_cpu(given, 1),
        "int4": lambda x, given: aten._weight_int4pack_mm_for_cpu(x, packed, 32, pairs),
        "int8": lambda x, given: aten._weight_int8pack_mm(x, int8, channel_scales),
    }
    check_all(
        cases, torch.randn(5, 64).to(dtype), int4, others=(torch.randn(1, 64).to(dtype), int4)
    )


@pytest.mark.sweep
@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_packed_weights_in_the_layouts_of_other_cpus(capability):
    command = [sys.executable, "-m", "pytest", f"{__file__}::test_packed_weights"]
    subprocess.run(command, env=os.environ | {"ATEN_CPU_CAPABILITY": capability}, check=True)


@pytest.mark.skipif(torch.backends.kleidiai.is_available(), reason="its layout is refused")
def test_dynamic_int4_matmul():
    weight = codes(24, 32, low=0, high=255, dtype=torch.uint8)

    def multiply(block, bias):
        arguments = weight, scales(24, 64 // block) / 8, bias, block, 64, 24
        packed = aten._dyn_quant_pack_4bit_weight(*arguments)
        return lambda x: (
            aten._dyn_quant_matmul_4bit(x, packed, block, 64, 24),
            aten._dyn_quant_pack_4bit_weight(*arguments),
        )

    x = torch.randn(6, 64)
    x[0], x[1] = 0, x[1].abs()
    check_all({"channels": multiply(64, None), "groups": multiply(32, torch.randn(24))}, x)
