"""A program that takes and gives no f64 tensors runs on a Vulkan device that has no f64."""

import math

import numpy as np
import pytest
import torch
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import harness
import tallow
from conformance.isolation import Verdict
from harness import check


@pytest.fixture(autouse=True)
def _without_f64(monkeypatch, _current_targets):
    monkeypatch.setenv("TALLOW_VULKAN_LIMITS", "shaderFloat64=0")
    harness.targets[:] = ["vulkan"]


def test_what_eager_computes_in_f64():
    def program(x, scale):
        frequencies = 1 / 10000 ** (torch.arange(0, 16, 2) / 16)
        angles = torch.arange(4000.0, 4000 + x.shape[0])[:, None] * frequencies
        return angles.cos(), x.cumsum(1), x.var(0), x.sum() * scale, torch.arange(0.1, 3, 0.3)

    check(program, torch.randn(5, 300), 0.1, dynamic_shapes=[{0: Dim.AUTO}, None])


@pytest.mark.sweep
def test_opinfo_in_f32():
    """The runtime refuses a module if any of its binaries declares the Float64 capability."""
    from conformance import opinfo  # whose database takes seconds to import

    def has_f64(sample):
        leaves = tree_leaves((sample.tensors, sample.expected))
        return any(getattr(x, "dtype", None) in (torch.float64, torch.complex128) for x in leaves)

    faults = {}
    for name, _ in opinfo.entries(dtypes=["float32"]):
        samples = opinfo.draw_samples(opinfo.OPS[name], torch.float32, limit=2, seed=0)
        if samples := [sample for sample in samples if not has_f64(sample)]:
            verdict, reason = opinfo.judge_samples(samples, "vulkan")
            if verdict in (Verdict.WRONG, Verdict.CRASH) or "f64" in reason or "Float64" in reason:
                faults[name] = reason
    assert not faults


def hard_doubles():
    limits = np.finfo(np.float64)
    edges = [0, 0.5, 1, 1.5, 2.5, 3, 2.0**52 - 0.5, 2.0**53, 2.0**-149, 2.0**-150, 2.0**128]
    edges = np.array([*edges, limits.tiny, limits.smallest_subnormal, limits.max / 2])
    edges = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, math.inf)])
    edges = np.append(edges, [limits.max, math.inf, math.nan])
    pairs = np.stack(np.meshgrid(*[np.concatenate([edges, -edges])] * 2)).reshape(2, -1)
    random, shape = np.random.default_rng(0), (2, 20000)
    anything = random.integers(2**64, size=shape, dtype=np.uint64).view(np.float64)
    near = np.ldexp(random.normal(size=shape), random.integers(-30, 60, shape))
    short = np.ldexp(random.integers(-(2**27), 2**27, shape), random.integers(-30, 4, shape))
    return np.concatenate([pairs, anything, near, short, near * 2.0**-540, near * 2.0**-1040], 1)


def test_emulated_arithmetic_is_right_to_the_bit():
    def floats(x, y, n, module):
        return (
            *(x + y, x - y, x * y, x / y, -abs(x)),
            *(getattr(module, name)(x) for name in ("sqrt", "floor", "ceil", "round")),
            module.asarray(module.asarray(x, dtype=module.float32), dtype=module.float64),
            module.asarray(n, dtype=module.float64),
            module.asarray(module.asarray(n, dtype=module.int32), dtype=module.float64),
        )

    def integers(x, y, module):
        whole = module.asarray(module.where(abs(x) < 2.0**63, x, 0), dtype=module.int64)
        return whole, x < y, x >= y, x == y, x != y

    def program(m, n):
        x, y = m.view(torch.float64), n.view(torch.float64)
        return [z.view(torch.int64) for z in floats(x, y, n, torch)], integers(x, y, torch)

    x, y = hard_doubles()
    words = torch.from_numpy(x.view(np.int64)), torch.from_numpy(y.view(np.int64))
    found = tallow.compile(program, words, target="vulkan")(*words)
    with np.errstate(all="ignore"):
        for i, expected in enumerate(floats(x, y, y.view(np.int64), np)):
            actual = found[0][i].numpy()
            is_nan = np.isnan(expected) & np.isnan(actual.view(np.float64))
            wrong = (actual != expected.view(np.int64)) & ~is_nan
            assert not wrong.any(), (i, x[wrong][0].hex(), y[wrong][0].hex())
        for actual, expected in zip(found[1], integers(x, y, np), strict=True):
            assert np.array_equal(actual, expected)


def test_whole_powers_and_logarithms_are_exact():
    def program(x, y, tens, twos):
        return x**y, tens.log10(), twos.log2()

    x, y = torch.cartesian_prod(torch.arange(-15.0, 16), torch.arange(7.0)).T.contiguous()
    check(program, x, y, 10 ** torch.arange(11.0), 2 ** torch.arange(-126.0, 128), exact=True)
