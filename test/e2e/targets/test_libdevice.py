"""The maths functions on CUDA, which the mock driver runs from libdevice's own code."""

import math

import pytest
import torch

import tallow
from tallow._bindings import runtime
from tallow._bindings.compiler import pipeline_for
from tallow._compile import driver

pytestmark = pytest.mark.usefixtures("mock_driver")

FUNCTIONS = """
    acos acosh asin asinh atan atanh cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 rsqrt sin
    sinh tan tanh
""".split()
MOST_ULPS = 5


def arguments(dtype):
    """The large ones take the slow reduction of angles."""
    sizes = torch.cat([torch.empty(900).uniform_(-8, 6), torch.empty(100).uniform_(-140, 127)])
    x = torch.cat([sizes.double().exp2(), torch.tensor([0, 1, 4, math.inf, math.nan])]).to(dtype)
    return torch.cat([x, -x])


@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.sweep)], ids=str
)
def test_functions_are_within_a_few_ulps(dtype):
    def every_function(x):
        return {name: getattr(torch, name)(x) for name in FUNCTIONS} | {"pow": x.abs() ** 0.375}

    x, info = arguments(dtype), torch.finfo(dtype)
    expected = {name: y.to(dtype) for name, y in every_function(x.double()).items()}
    actual = tallow.compile(every_function, (x,), target="cuda")(x)
    tolerances = {"rtol": MOST_ULPS * info.eps, "atol": MOST_ULPS * info.eps * info.tiny}
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)


def test_a_square_root_is_exact_and_an_approximate_one_would_show(tmp_path):
    x = torch.rand(256)
    text = tallow.export_mlir(torch.sqrt, (x,))
    with driver.native_code(text.encode(), {}, pipeline=pipeline_for("cuda")) as code:
        files = {file.name: file.read_bytes() for file in code.path.parent.iterdir()}

    def wrong_roots(intrinsic):
        (folder := tmp_path / intrinsic).mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content.replace(b"nvvm.sqrt.rn.f", intrinsic.encode()))
        module = runtime.Module.from_code(folder / "module.so", [])
        [roots] = runtime.Function(module, module.names[0])([x])
        return (roots != x.double().sqrt().float()).sum()

    assert wrong_roots("nvvm.sqrt.rn.f") == 0
    assert wrong_roots("nvvm.sqrt.approx.f") > 64
