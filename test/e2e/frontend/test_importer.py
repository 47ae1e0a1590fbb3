"""What the importer must understand by itself: writes, storage, regions and symbolic numbers."""

import math

import pytest
import torch
from torch import nn
from torch._higher_order_ops import while_loop
from torch.export import Dim, ExportedProgram

import tallow
from harness import check


def test_private_writes_need_no_second_trace(monkeypatch):
    def f(x, n):
        y = x * 2
        y += x.double()
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            z = n + torch.tensor([1, 2, 3])
        z *= 2
        return y.relu_(), z

    monkeypatch.delattr(ExportedProgram, "run_decompositions")
    check(f, torch.randn(2, 3), torch.arange(3))


@pytest.mark.parametrize(
    "alias",
    [
        lambda y: y.t(),
        lambda y: y[1],
        lambda y: y.reshape(-1),
        lambda y: y.t().reshape(-1),
        lambda y: y.contiguous(),
        lambda y: y.float(),
        lambda y: y.detach(),
        lambda y: y.chunk(2)[1],
        lambda y: y.diagonal(),
        lambda y: y.unfold(1, 1, 2),
        lambda y: y.expand(4, 2, 3)[1],
        lambda y: y.type_as(y),
        lambda y: torch.atleast_3d(y),
        lambda y: torch.einsum("ij->ji", y),
        lambda y: torch.broadcast_tensors(y, y)[0],
    ],
)
def test_writes_are_seen_through_aliases(alias):
    def f(x):
        y = x + 1
        view = alias(y)
        y.mul_(2)
        before = view.clone()
        view.add_(1)
        return y, view, before

    check(f, torch.randn(2, 3))


def test_out_arguments_and_changes_of_shape():
    def f(x):
        y = torch.empty_like(x)
        torch.add(x, 1, out=y)
        return y.unsqueeze_(0), (x * 2).t_()

    check(f, torch.randn(2, 3))


def ramp(*shape):
    return torch.arange(math.prod(shape), dtype=torch.float32).reshape(shape)


@pytest.mark.parametrize(
    "x",
    [
        ramp(5, 5),
        ramp(5, 5).t(),
        ramp(7, 6)[1:6, 1:],
        ramp(2, 5, 5)[1],
        ramp(1, 5, 5, 2).permute(0, 3, 1, 2),
    ],
    ids=["contiguous", "transposed", "sliced", "offset", "channels-last"],
)
def test_as_strided_sees_the_storage_of_an_input(x):
    def f(x):
        read = x.as_strided((2, 2), (3, 3), 1), x[..., 1:].as_strided((2, 3), (5, 1))
        fresh = (x * 2).transpose(-1, -2)
        scattered = fresh.as_strided_scatter(torch.ones(2, 2), (2, 2), (1, 7), 2)
        return *read, fresh.as_strided((4,), (2,), 3), scattered

    def g(x):
        x.as_strided((3,), (4,), 2).mul_(-1)
        y = x * x
        y.masked_fill_(x > 20, 0)
        y[..., 1:].as_strided((2, 2), (1, 5)).neg_()
        return y, x + 0, x.as_strided((20,), (1,), 0) + 0

    check(f, x)
    check(g, x)


def test_as_strided_refuses_another_layout():
    compiled = check(lambda x: x.as_strided((2, 2), (3, 3), 1), ramp(5, 5))
    assert compiled(ramp(5, 5)).tolist() == [[1, 4], [4, 7]]
    with pytest.raises(tallow.ArgumentError, match="'x' has strides"):
        compiled(ramp(5, 5).t())


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x + 1).as_strided((2,), (1,)),
        lambda x: x.reshape(-1).add_(1),
        lambda x: (x.flatten(), x.zero_())[0] + 1,
    ],
)
def test_a_program_that_depends_on_strides_refuses_others(f):
    compiled = check(f, ramp(3, 3), also=[(ramp(4, 3)[1:],)])
    with pytest.raises(tallow.ArgumentError, match="depends on its layout"):
        compiled(ramp(3, 3).t())
    check(f, ramp(3, 3).t())


def test_as_strided_with_dynamic_strides_and_offset():
    def f(x):
        y = (x + 1)[1:]
        return y.as_strided((2, x.shape[1] - 1), (y.stride(0) + 1, 1))

    dynamic = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    check(f, ramp(4, 5), dynamic_shapes=dynamic, also=[(ramp(6, 7),)])


def test_cond():
    layer = nn.Linear(3, 3)

    def f(x):
        y = torch.cond(x.sum() > 0, lambda x: layer(x).sinc(), lambda x: x.cos(), (x,))
        return torch.cond(x.shape[0] > 3, lambda y: y + 1, lambda y: y * 2, (y,))

    x = torch.rand(4, 3)
    check(f, x, dynamic_shapes=({0: Dim("n")},), also=[(-x,), (x[:2],)])


def test_while_loop():
    def f(x, limit):
        start = torch.tensor(0), x
        return while_loop(lambda i, y: y.sum() < limit, lambda i, y: (i + 1, y * 2 + x), start)

    x = torch.ones(3)
    check(f, x, torch.tensor(100.0), also=[(x, torch.tensor(0.0))])


def test_autocast():
    def f(x, w):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            y = x @ w
        return y, x @ w

    check(f, ramp(2, 3), ramp(3, 4))
    with torch.autocast("cpu", dtype=torch.bfloat16):
        check(torch.mm, ramp(2, 3), ramp(3, 4))


def test_arithmetic_on_sizes():
    def f(x):
        n = x.shape[0]
        numbers = n // 3, n % 3, -n, n**2, n * 0.5, n**-0.5, x.numel(), 7 - n
        rounded = math.ceil(n / 3), math.floor(n / 3), torch.sym_max(n, 6), torch.sym_min(n, 6)
        return [x * number for number in (*numbers, *rounded, round(n / 2))]

    check(f, torch.randn(7, 2), dynamic_shapes=({0: Dim("n")},), also=[(torch.randn(5, 2),)])


def test_sizes_that_depend_on_data():
    def f(x):
        kept = x[x > 0]
        return kept.sinc(), kept.shape[0], x.nonzero(as_tuple=True)

    check(f, torch.randn(3, 4), also=[(torch.zeros(3, 4),)])


def test_python_numbers_of_every_kind():
    def f(x, z):
        real = 2 - x, 2 / x, 2**x, x + True, x * math.inf, x // 2, x.clamp(max=-0.0)
        return *real, x * 2j, 1j - z, z.add(z, alpha=1j), torch.full((2,), 1 + 2j), z == 1j

    check(f, torch.randn(3), torch.randn(3, dtype=torch.complex128))


def test_ops_that_the_importer_says_in_other_words():
    def f(x, left, right):
        selected = x[0].masked_select(torch.ones(3, 3, dtype=torch.bool))
        return selected, x.take(torch.tensor([[0, -1]])), x.addbmm(left, right, beta=2, alpha=3)

    check(f, torch.randn(3, 3), torch.randn(2, 3, 4), torch.randn(2, 4, 3))


def test_dynamic_shapes_as_a_collection():
    x, shapes = torch.randn(3, 4), torch.export.ShapesCollection()
    shapes[x] = {0: Dim("n")}
    for model in (nn.Linear(4, 2), lambda x: x + 1):
        check(model, x, dynamic_shapes=shapes, also=[(torch.randn(5, 4),)])


def test_factories_follow_the_default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        check(lambda x: (x + torch.ones(3), torch.arange(3), torch.full((2,), 0.1)), torch.randn(3))
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_weight_of_one_element_may_have_any_stride():
    weight = torch.randn(2, 8)[:1, 0]
    check(lambda x: x * weight, torch.randn(3))
