"""Measures the vector maths functions of f32 against float64, in units in the last place."""

import math

import pytest
import torch

import tallow

LIMITS = dict.fromkeys("exp expm1 log log1p tanh erf sin cos".split(), 2.0)
SPECIAL = [0.0, math.inf, math.nan, 1.0, 2.0**-149, 2.0**-126, torch.finfo(torch.float32).max]
# Where a function overflows or vanishes, or changes from one formula to another.
SEAMS = [0.5, 0.625, 0.92, 1, 4, 10, 0.5**0.5, 2**0.5, 2**0.5 - 1, 87.3365, 88.7228, 103.972, 65536]


@pytest.fixture(scope="module")
def compiled():
    def every_function(x):
        return {name: getattr(torch, name)(x) for name in LIMITS}

    return tallow.compile(
        every_function, (torch.ones(9),), dynamic_shapes=[{0: torch.export.Dim("n")}]
    )


def floats(bits):
    return bits.int().view(torch.float32)


def beside(centres, reach):
    bits = torch.as_tensor(centres).float().view(torch.int32)
    return floats(bits[:, None] + torch.arange(-reach, reach + 1)).flatten()


def worst_errors(compiled, x):
    """For each function, its largest error and the argument that gave it."""
    worst = {}
    for name, actual in compiled(x).items():
        truth = getattr(torch, name)(x.double())
        nearest = truth.float()
        assert torch.equal(actual.isnan(), truth.isnan()), name
        assert torch.equal(actual.isinf(), nearest.isinf()), name
        assert (truth.isnan() | (actual.signbit() == truth.signbit())).all(), name
        assert (actual[truth == 0] == 0).all(), name
        unit = torch.exp2(truth.abs().log2().floor().clamp(min=-126) - 23)
        errors = torch.where(nearest.isfinite(), (actual - truth).abs() / unit, 0)
        worst[name] = errors.max().item(), x[errors.argmax()].item()
    return worst


def assert_within_limits(worst):
    print(*(f"{name} {error:.2f} at {x.hex()}" for name, (error, x) in worst.items()), sep="\n")
    assert not {name: found for name, found in worst.items() if found[0] > LIMITS[name]}


def test_a_seeded_sample(compiled):
    anything = floats(torch.randint(2**31, (2**18,)))
    moderate = torch.exp2(torch.empty(2**19).uniform_(-6, 7))
    zeros_of_sine_and_cosine = torch.arange(1, 42000, dtype=torch.float64) * (math.pi / 2)
    hard = [torch.tensor(SPECIAL), beside(SEAMS, 2000), beside(zeros_of_sine_and_cosine, 1)]
    x = torch.cat([anything, moderate, *hard])
    assert_within_limits(worst_errors(compiled, torch.cat([x, -x])))


@pytest.mark.sweep
def test_every_61st_bit_pattern(compiled):
    worst = dict.fromkeys(LIMITS, (0.0, 0.0))
    for start in range(0, 2**32, 2**25):
        found = worst_errors(compiled, floats(torch.arange(start, start + 2**25, 61)))
        worst = {name: max(worst[name], found[name]) for name in LIMITS}
    assert_within_limits(worst)
