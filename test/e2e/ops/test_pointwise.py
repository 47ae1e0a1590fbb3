"""The pointwise families agree with eager, in every dtype and at the special values."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import tallow
from harness import check
from lowerings import EVERY_DTYPE, SPECIAL, by_name, check_cases, for_dtypes, sample

UNARY = by_name("""
    neg abs sign sgn reciprocal square floor ceil trunc round frac sqrt rsqrt exp exp2 expm1 log
    log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc real imag
    angle conj_physical isnan isinf isfinite signbit logical_not bitwise_not relu relu6 sigmoid silu
    hardsigmoid hardswish mish gelu selu celu logsigmoid
""") | {
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "elu": lambda x: F.elu(x, 0.5),
    "leaky_relu": lambda x: F.leaky_relu(x, 0.2),
    "hardtanh": lambda x: F.hardtanh(x, 1, 3),
    "softplus": lambda x: F.softplus(x, 2, 1),
    "threshold": lambda x: F.threshold(x, 1, 7),
    "clamp": lambda x: (x.clamp(0, 2), x.clamp(3, 1), x.clamp_min(0.5), x.clamp_max(1)),
    "powers": lambda x: [x**n for n in (0, 1, 2, 3, 5, 0.5, -0.5, -1.0, -2.0, 1.7)] + [2**x],
    "with_numbers": lambda x: (x + 3, x * 0.1, x / 4, x == 1, x != 2, x + True),
    "from_number": lambda x: 1.5 - x,
    "by_number": lambda x: (x // 2, x % -4, x.fmod(3), x > 0.5, x.div(3, rounding_mode="trunc")),
    "bits_of_number": lambda x: (x & 6, x | 1, x ^ 3),
    "shifts_by_number": lambda x: (abs(x) << 2, abs(x) >> 1),
}

BINARY = by_name("""
    add sub rsub mul div true_divide floor_divide fmod remainder pow atan2 hypot copysign
    eq ne lt le gt ge logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor
    bitwise_left_shift bitwise_right_shift maximum minimum fmax fmin clamp_min clamp_max
""") | {
    "logaddexp": lambda x, y: torch.logaddexp(x.real, y.real),
    "alpha": lambda x, y: (x.add(y, alpha=2), x.sub(y, alpha=3)),
    "div_trunc": lambda x, y: x.div(y, rounding_mode="trunc"),
    "div_floor": lambda x, y: x.div(y, rounding_mode="floor"),
    "where": lambda x, y: (torch.where(x == y, x, y), torch.where(x != y, 1, y)),
    "masked_fill": lambda x, y: x.masked_fill(y == 1, 1),
    "clamp": lambda x, y: x.clamp(y, y + y),
}

FINITE_BINARY = {
    "polar": lambda x, y: (torch.polar(x, y), torch.complex(x, y)),
    "addcmul": lambda x, y: x.addcmul(x, y, value=2),
    "addcdiv": lambda x, y: x.addcdiv(x, y, value=0.5),
    "lerp": lambda x, y: (x.lerp(y, 0.25), x.lerp(y, 0.75), x.lerp(y, y)),
}


@for_dtypes(*EVERY_DTYPE)
def test_unary(dtype):
    check_cases(UNARY, sample(3, 7, dtype=dtype))


@for_dtypes(*EVERY_DTYPE)
def test_binary(dtype):
    check_cases(BINARY | FINITE_BINARY, sample(3, 7, dtype=dtype), sample(7, dtype=dtype))


def test_unary_at_special_values():
    check_cases(UNARY, torch.tensor(SPECIAL))


def test_binary_at_special_values():
    values = torch.tensor(SPECIAL)
    check_cases(BINARY, values[:, None].clone(), values)


@pytest.mark.every_target
def test_zeros_keep_their_sign():
    cases = by_name("neg abs relu sign floor ceil trunc round sqrt") | {
        "times": lambda x: x * -1,
        "plus": lambda x: x + 0.0,
        "from zero": lambda x: 0.0 - x,
        "angle": lambda x: x.abs().neg().clamp(min=-0.0).angle(),
        "complex": lambda x: torch.view_as_real((1 / x).to(torch.complex64) * x).isnan(),
    }
    check_cases(cases, torch.tensor([0.0, -0.0, 0.25, -0.25]), exact=True)


@pytest.mark.parametrize("shapes", [((), ()), ((0, 3), (3,)), ((2, 1, 3), (4, 1))], ids=str)
def test_shapes_broadcast(shapes):
    check_cases(by_name("add lt maximum"), *(sample(*shape) for shape in shapes))


def test_dynamic_sizes():
    check_cases(BINARY, sample(3, 7), sample(7), others=(sample(5, 19), sample(19)))


def test_every_pair_of_dtypes_promotes():
    def f(vectors, scalars):
        pairs = itertools.product(vectors, [*vectors, *scalars, True, 3, 0.5])
        # PyTorch's answer to the others is a complex dtype of 32 bits, which has no arithmetic.
        return [x * y for x, y in pairs if torch.result_type(x, y) in EVERY_DTYPE]

    vectors = [sample(4, dtype=dtype) for dtype in EVERY_DTYPE]
    check(f, vectors, [x[0].clone() for x in vectors])


def test_every_pair_of_dtypes_casts():
    def f(vectors):
        return [x.to(dtype) for x in vectors for dtype in EVERY_DTYPE]

    values = torch.tensor([0, 1, 2.75, 100.5, -3.5])
    check(f, [values.to(dtype) for dtype in EVERY_DTYPE], exact=True)


def test_floats_beyond_an_integer_become_its_lowest_value(each_target):
    compiled = tallow.compile(lambda x: x.long(), (torch.zeros(3),))
    assert compiled(torch.tensor([math.nan, math.inf, 1e30])).tolist() == [-(2**63)] * 3


def test_half_comparisons_see_rounded_values():
    check(lambda x: (x == 0.1, x * 3 > 0.3, (x + 2048).floor()), torch.tensor([0.1, 0.7]).half())


@pytest.mark.parametrize("op", [torch.floor_divide, torch.remainder, torch.fmod])
def test_integer_division_by_zero_is_an_error(op, each_target):
    lowest = torch.tensor([-(2**63), 7])
    compiled = tallow.compile(op, (lowest, torch.tensor([2, 2])))
    assert compiled(lowest, torch.tensor([-1, -1]))[1] == op(torch.tensor(7), -1)
    with pytest.raises(tallow.ExecutionError, match="division by zero"):
        compiled(lowest, torch.tensor([2, 0]))
