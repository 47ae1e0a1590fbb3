"""Each kind of GPU kernel, at sizes on both sides of the generator's choices.

A plain run takes Vulkan. `--target cuda` takes the same kernels through the other target's hooks.
"""

import math
import tempfile
from pathlib import Path

import pytest
import torch
from torch.export import Dim
from torch.nn import functional

import harness
import tallow
from vulkan_drivers import compile_for_amd

AUTO = Dim.AUTO

SERIAL_LOOP = """
func.func @power(%counts: tensor<1xi64>) -> tensor<1xi64> {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %three = arith.constant 3 : i64
  %prime = arith.constant 1000003 : i64
  %powers = tensor.generate {
  ^bb0(%i: index):
    %count = tensor.extract %counts[%i] : tensor<1xi64>
    %power = scf.for %n = %zero to %count step %one iter_args(%x = %one) -> i64 : i64 {
      %product = arith.muli %x, %three : i64
      %next = arith.remui %product, %prime : i64
      scf.yield %next : i64
    }
    tensor.yield %power : i64
  } : tensor<1xi64>
  return %powers : tensor<1xi64>
}
"""


@pytest.fixture(autouse=True)
def _on_vulkan(request, _current_targets):
    if not request.config.getoption("--target"):
        harness.targets[:] = ["vulkan"]


def check(*args, **options):
    """As the harness's. Vulkan's kernels also go through AMD's shader compiler."""
    compiled = harness.check(*args, **options)
    if "vulkan" in compiled.each:
        with tempfile.TemporaryDirectory() as folder:
            compiled.each["vulkan"].save(folder)
            compile_for_amd(Path(folder))
    return compiled


def test_elementwise_and_transposes():
    def program(x, y, h):
        return x * 2 + y, x.transpose(1, 2).contiguous() + 1, (h * h).t().contiguous(), x > y

    check(program, torch.randn(2, 45, 70), torch.randn(70), torch.randn(40, 33).bfloat16())


def test_reductions_along_and_across_memory():
    def program(x, n):
        return (
            x.sum(1),
            x.sum(0),
            x.amax(1),
            x.argmin(1),
            n.sum(1),
            (n > 0).any(0),
            x[:, :5].prod(1),
        )

    check(program, torch.randn(70, 1500), torch.randint(-(2**40), 2**40, (50, 300)))


def test_split_reductions():
    def program(x, y):
        return x.sum(), x.var(), x.argmax(), y.sum(0), torch.complex(x, x.flip(0)).sum()

    check(program, torch.randn(70_001), torch.randn(20_000, 3))


@pytest.mark.sweep
def test_rows():
    def program(x, y, z):
        return x.softmax(1), functional.layer_norm(y, (50,)), z.sum(2).softmax(1)

    check(program, torch.randn(5, 1000), torch.randn(37, 50), torch.randn(3, 20, 40))


def test_products():
    def program(x, w, bias, images, filters):
        return (
            functional.linear(x, w, bias).relu(),
            x[:1] @ w.t(),
            x[:1, :45] @ w,
            functional.conv2d(images, filters, padding=1, stride=2),
        )

    shapes = (70, 83), (45, 83), (45,), (2, 5, 11, 9), (7, 5, 3, 3)
    check(program, *map(torch.randn, shapes))


@pytest.mark.parametrize("head", [20, pytest.param(80, marks=pytest.mark.sweep)])
def test_attention(head):
    def program(q, k, v, mask):
        return functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    mask = torch.rand(37, 70) > 0.3
    mask[3], mask[5, :64] = False, False
    check(program, torch.randn(1, 4, 37, head), *torch.randn(2, 1, 2, 70, head), mask)


@pytest.mark.sweep
def test_causal_attention_with_shared_keys():
    def program(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    check(program, torch.randn(1, 2, 75, 8), *torch.randn(2, 1, 1, 90, 8))


def test_a_loop_that_is_cut_short_is_never_a_wrong_answer():
    """Debian 12's lavapipe cuts this one, and other drivers run it to the end."""
    counter = tallow.compile_mlir(SERIAL_LOOP, target="vulkan")
    assert counter(torch.tensor([1000])).item() == pow(3, 1000, 1_000_003)
    try:
        assert counter(torch.tensor([100_000])).item() == pow(3, 100_000, 1_000_003)
    except tallow.ExecutionError as error:
        assert "limit on loop iterations" in str(error)


@pytest.mark.sweep
def test_dynamic_sizes():
    def program(x, y):
        return (x @ y).softmax(1), x.sum(), x.sum(0), x.cumsum(1)

    def arguments(m, k, n):
        return torch.randn(m, k), torch.randn(k, n)

    also = [arguments(2, 2, 2), arguments(70, 300, 131)]
    check(program, *arguments(5, 6, 7), dynamic_shapes=[(AUTO, AUTO)] * 2, also=also)


def test_scans():
    def program(x, n):
        return x.cumsum(1), x.cummax(1), x.logcumsumexp(1), n.cumsum(0), (n > 1).nonzero()

    check(program, torch.randn(3, 700).round(decimals=1), torch.randint(0, 3, (100_000,)))


def test_sorts():
    def program(x):
        return x.sort(stable=True, descending=True), x.topk(5).values, x[:, :9].topk(2).values

    check(program, torch.randn(3, 700).round(decimals=1), exact=True)


def test_scatters_with_repeated_indices():
    def program(x, index, source):
        return (
            x.index_add(0, index, source),
            x.index_put((index,), source),
            x.index_reduce(0, index, source, "amax"),
            x.index_copy(0, index[:4], source[:4]),
        )

    source = torch.randint(-9, 9, (500, 3)).float()
    check(program, torch.zeros(20, 3), torch.randint(0, 20, (500,)), source, exact=True)


def test_bad_index_is_reported():
    compiled = check(
        lambda x, index: (x[index], x.index_add(0, index, x)), torch.randn(3), torch.arange(3)
    )
    with pytest.raises(tallow.ExecutionError, match="test_gpu_kernels.py"):
        compiled(torch.randn(3), torch.tensor([0, 1 << 40, 2]))


UNARY = (
    "acos acosh asin asinh atan atanh cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 round "
    "rsqrt sin sinh tan tanh trunc"
).split()


@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.sweep)]
)
def test_functions_are_within_a_few_ulps(dtype):
    def program(x, y):
        unary = {name: getattr(torch, name)(x) for name in UNARY}
        return {**unary, "pow": x**y, "atan2": x.atan2(y), "fmod": x.fmod(y)}

    special = torch.tensor([0, 0.5, 1, 2, 3, math.pi, 1e-20, 1e30, math.inf, math.nan], dtype=dtype)
    special = torch.cat([special, -special])
    x, y = torch.randn(2, 3000, dtype=dtype) * torch.logspace(-3, 2, 3000, dtype=dtype)
    pairs = torch.cartesian_prod(special, special)
    x, y = torch.cat([x, pairs[:, 0]]), torch.cat([y.flip(0), pairs[:, 1]])
    limits = torch.finfo(dtype)
    for compiled in harness.OnTargets(program, (x, y)).each.values():
        actual = compiled(x, y)
        for name, expected in program(x.double(), y.double()).items():
            torch.testing.assert_close(
                actual[name],
                expected.to(dtype),
                rtol=(16 if name == "pow" else 4) * limits.eps,
                atol=limits.tiny,
                equal_nan=True,
                msg=lambda text, name=name: f"{name}: {text}",
            )


def test_constant_zeros_keep_nans_and_infinities():
    def program(x):
        functions = x.angle(), torch.zeros(4).atan2(x), torch.zeros(4).fmod(x)
        return (
            x * 0.0,
            x / 0.0,
            torch.zeros(4) / x,
            x - x,
            x[:, None].var(1),
            x[:0].mean(),
            functions,
        )

    check(program, torch.tensor([0, -1, math.inf, math.nan]), exact=True)


def test_widened_integers_meet_constants():
    """Each use has its own argument, or the widening would be a kernel of its own."""
    uses = [
        *(lambda x, op=op: op(x, 10) for op in (torch.lt, torch.le, torch.gt, torch.ge, torch.eq)),
        lambda x: x < -3,
        lambda x: x >= 2**31 - 1,
        lambda x: x.clamp(-3, 10),
    ]
    edges = torch.tensor([-(2**31), -9, -3, 0, 5, 10, 11, 2**31 - 1])
    narrow = [edges.to(dtype) for dtype in (torch.int32, torch.int16, torch.int8, torch.uint8)]

    def program(groups, x, index):
        results = [[use(own[i].long()) for i, use in enumerate(uses)] for own in groups]
        return results, x.scatter(0, index, -x)

    groups = [[x.clone() for _ in uses] for x in narrow]
    check(program, groups, torch.randn(5, 3), torch.randint(5, (4, 3), dtype=torch.int32))


def test_quotients_of_long_integers():
    powers = 2 ** torch.arange(63)
    edges = torch.cat([powers, powers + 1, powers[1:] - 1, torch.tensor([2**63 - 1, 10**18])])
    x, y = torch.cartesian_prod(torch.cat([edges, -edges - 1]), edges).T
    random = torch.randint(2**63 - 1, (2, 30000)) >> torch.randint(63, (2, 30000))
    x, y = torch.cat([x, random[0]]), torch.cat([y, random[1] | 1])
    x, y = torch.cat([x, x // y * y]).clamp(min=1 - 2**63), torch.cat([y, -y])
    x[0] = -(2**63)
    check(lambda x, y: (x.div(y, rounding_mode="trunc"), x.fmod(y), x // y), x, y, exact=True)


def test_every_f16_converts_exactly():
    halves = torch.arange(-(2**15), 2**15).short().view(torch.float16)
    ties = (halves.float() + halves.roll(1).float()) / 2
    check(lambda h, x: (h.float(), x.half(), (x * 1.001).half()), halves, ties, exact=True)
