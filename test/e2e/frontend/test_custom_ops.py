"""Decompositions that a user registers, through `tallow.compile` and `torch.compile`."""

import pytest
import torch
from torch.export import Dim

import tallow
from harness import check, check_training


@torch.library.custom_op("tallow_test::swiglu", mutates_args=())
def swiglu(x: torch.Tensor, scale: float = 2.0) -> torch.Tensor:
    gate, value = x.chunk(2, -1)
    return torch.nn.functional.silu(gate) * value * scale


@swiglu.register_fake
def _(x, scale=2.0):
    return x.new_empty(*x.shape[:-1], x.shape[-1] // 2)


@torch.library.custom_op("tallow_test::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3


triple.register_fake(torch.empty_like)
triple.register_autograd(lambda _, gradient: triple(gradient))


@torch.library.custom_op("tallow_test::accumulate", mutates_args=["total"])
def accumulate(x: torch.Tensor, total: torch.Tensor) -> None:
    total += x


@pytest.fixture(autouse=True)
def _forget_decompositions():
    yield
    tallow.importer.decompositions.custom.USER_DECOMPOSITIONS.clear()


def test_a_custom_op_is_refused_until_it_has_a_decomposition():
    def f(x):
        return swiglu(x) + swiglu(x, scale=0.5)

    x = torch.randn(3, 8)
    with pytest.raises(tallow.CompileError, match="tallow_test.swiglu"):
        tallow.compile(f, (x,))

    @tallow.register_decomposition(swiglu)
    def _(x, scale=2.0):
        return torch.nn.functional.silu(x[:, :4]) * triple(x[:, 4:]) * (scale / 3)

    with pytest.raises(tallow.CompileError, match="tallow_test.triple"):
        tallow.compile(f, (x,))
    tallow.register_decomposition(torch.ops.tallow_test.triple)(lambda x: x + x + x)
    check(f, x, dynamic_shapes=({0: Dim("rows")},), also=[(torch.randn(5, 8),)])


def test_training_through_a_custom_op():
    tallow.register_decomposition(torch.ops.tallow_test.triple.default)(lambda x: x + x + x)
    check_training(lambda x: triple(x.sin()), torch.randn(5, requires_grad=True))


def test_an_op_that_writes():
    @tallow.register_decomposition(accumulate)
    def _(x, total):
        total.add_(x)

    def f(x, totals):
        accumulate(x, totals[1])
        return totals.sum(0)

    check(f, torch.randn(4), torch.randn(2, 4))
    check_training(f, torch.randn(4), torch.randn(2, 4))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.sum(), r"gives torch.float32\[\], but the op gives torch.float32\[3\]"),
        (lambda x: x.absent, "raised AttributeError"),
        (triple, "this op is not supported"),
    ],
)
def test_a_faulty_decomposition_is_named(function, message):
    tallow.register_decomposition(triple)(function)
    with pytest.raises(tallow.CompileError, match=f"(?s)tallow_test.triple.*{message}"):
        tallow.compile(lambda x: triple(x), (torch.randn(3),))


def test_a_decomposition_replaces_a_lowering():
    tallow.register_decomposition(torch.ops.aten.relu)(lambda x: x.clamp(min=0))
    x = torch.randn(3)
    assert "aten.relu" not in tallow.export_mlir(torch.relu, (x,))
    assert torch.equal(tallow.compile(torch.relu, (x,))(x), x.relu())


@pytest.mark.parametrize("op", [torch.relu, "tallow_test::triple"])
def test_what_cannot_be_registered(op):
    with pytest.raises(tallow.ArgumentError):
        tallow.register_decomposition(op)
