"""Measures the vector maths functions, in units in the last place."""

import math

import numpy as np
import pytest
import torch

import tallow

THROUGH_F64 = "acos acosh asin asinh atan atanh cosh erfc log2 log10 sinh".split()
LIMITS = dict.fromkeys("exp exp2 expm1 log log1p tanh erf sin cos tan".split(), 2.0)
LIMITS |= dict.fromkeys(THROUGH_F64, 0.6) | {"erfinv": 4.0}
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


def assert_near(actual, expected, ulps, name):
    assert torch.equal(actual.isnan(), expected.isnan()), name
    words = torch.int64 if actual.dtype == torch.float64 else torch.int32
    distance = actual.view(words).long() - expected.view(words).long()
    assert torch.equal(actual.signbit()[~actual.isnan()], expected.signbit()[~actual.isnan()]), name
    assert distance[~actual.isnan()].abs().max() <= ulps, name


def test_f64_is_within_a_few_ulps_of_libm():
    names = [name for name in LIMITS if name != "erfinv"]
    anything = torch.randint(2**63 - 1, (2000,)).view(torch.float64)
    moderate = torch.exp2(torch.empty(20_000, dtype=torch.float64).uniform_(-8, 9))
    quarter_turns = torch.arange(1, 42000, 41, dtype=torch.float64) * (math.pi / 2)
    x = torch.cat([anything, moderate, quarter_turns, torch.tensor(SPECIAL + SEAMS).double()])
    x = torch.cat([x, -x])
    found = tallow.compile(lambda x: [getattr(torch, name)(x) for name in names], (x,))(x)
    for name, actual in zip(names, found, strict=True):
        expected = getattr(torch, name)(x)
        # PyTorch's own vector code overflows a little early in these.
        kept = ~((x.abs() > 709) & (x.abs() < 711)) if name in ("sinh", "cosh") else ...
        assert_near(actual[kept], expected[kept], 5, name)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_of_two_arguments(dtype):
    some = torch.cat([torch.tensor([*SPECIAL, 0.1, 2, 3, 10, 1e9]), torch.randn(90).exp() ** 3])
    x, y = torch.cartesian_prod(*[torch.cat([some, -some]).to(dtype)] * 2).T.contiguous()
    found = tallow.compile(lambda x, y: (x.fmod(y), x.pow(y), x.atan2(y)), (x, y))(x, y)
    with np.errstate(all="ignore"):
        wide = x.double().numpy(), y.double().numpy()
        truths = [torch.from_numpy(f(*wide)).to(dtype) for f in (np.fmod, np.power, np.arctan2)]
    for actual, truth, ulps in zip(found, truths, (0, 1, 3), strict=True):
        assert_near(actual, truth, ulps, ulps)


@pytest.mark.sweep
def test_every_61st_bit_pattern(compiled):
    worst = dict.fromkeys(LIMITS, (0.0, 0.0))
    for start in range(0, 2**32, 2**25):
        found = worst_errors(compiled, floats(torch.arange(start, start + 2**25, 61)))
        worst = {name: max(worst[name], found[name]) for name in LIMITS}
    assert_within_limits(worst)
