"""Special functions."""

import math

import mpmath
import torch
from torch import special

import tallow
from harness import check
from lowerings import FLOATS, SPECIAL, check_cases, for_dtypes

UNARY = """gammaln digamma erfinv ndtri erfcx i0 i0e i1 i1e
    modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0 scaled_modified_bessel_k1
    spherical_bessel_j0"""


def points(dtype):
    spread = torch.logspace(-9, 1.9, 150, dtype=torch.float64)
    return torch.cat([torch.tensor(SPECIAL), spread, -spread, 1 - spread[:80]]).to(dtype)


@for_dtypes(torch.float32, torch.float64)
def test_unary_functions(dtype):
    check_cases({name: getattr(special, name) for name in UNARY.split()}, points(dtype))


def test_oscillating_functions(each_target):
    """Eager is only as precise as float32 here, so mpmath, from PyTorch, judges float64."""
    exact = {
        "bessel_j0": lambda x: mpmath.besselj(0, x),
        "bessel_j1": lambda x: mpmath.besselj(1, x),
        "bessel_y0": lambda x: mpmath.bessely(0, x),
        "bessel_y1": lambda x: mpmath.bessely(1, x),
        "airy_ai": lambda x: mpmath.airyai(-x),
    }
    check_cases({name: getattr(special, name) for name in exact}, points(torch.float32))

    def f(x):
        return {name: getattr(special, name)(-x if name == "airy_ai" else x) for name in exact}

    x = torch.linspace(0.1, 30, 40, dtype=torch.float64)
    for name, y in tallow.compile(f, (x,))(x).items():
        wanted = torch.tensor([float(exact[name](point)) for point in x.tolist()], dtype=x.dtype)
        torch.testing.assert_close(y, wanted, rtol=0, atol=1e-10)


def test_polygamma_and_zeta():
    def f(x, s):
        return [x.polygamma(n) for n in range(5)], special.zeta(s[:, None], x)

    x = torch.tensor([0, 1e-3, 0.4, 1, 7.5, 300, 1e12, -0.3, -14.6]).double()
    check(f, x, torch.tensor([0.5, 1, 1.01, 2, 3, 7.5, 60]).double())


def test_incomplete_gamma():
    x = torch.tensor(
        [-1, 0, 1e-4, 0.3, 1, 1.4, 2.1, 25, 26.5, 1e4, 1.001e4, 1e8, math.inf]
    ).double()
    check(lambda x: (torch.igamma(x[:, None], x), torch.igammac(x[:, None], x)), x)


def test_orthogonal_polynomials():
    cases = {name: getattr(special, name) for name in dir(special) if "polynomial" in name}
    x = torch.tensor([-3, -1, -0.4, 0, 0.3, 1, 1.5, math.nan]).double()
    check_cases(cases, x[:, None], torch.tensor([-1, 0, 1, 2.7, 5, 12]))


@for_dtypes(*FLOATS)
def test_neighbours_and_exponents(dtype):
    limits = torch.finfo(dtype)
    x = torch.tensor([*SPECIAL, limits.max, limits.tiny, -limits.tiny / 8], dtype=dtype)
    check(lambda x: (x[:, None].nextafter(x), tuple(x.frexp())), x, exact=True)
