"""Autocast gives eager's dtypes inside composite ops, branches and loops, on both routes."""

import contextlib

import pytest
import torch
from torch import nn
from torch._higher_order_ops.scan import scan
from torch.nn import functional

from routes import Model, both_routes, compile_by


def assert_agrees(route, model, x):
    """Rounding to bfloat16 in another order moves a value of about 1 by about 0.01."""
    with torch.no_grad():
        actual = compile_by(route, model, x, fullgraph=True)(x)
        torch.testing.assert_close(actual, model(x), atol=0.03, rtol=0.03)


def composites(model, x):
    square = x @ x.t()
    with torch.autocast("cpu", enabled=False):
        exact = torch.tensordot(x, x, ([1], [1])), torch.vmap(torch.dot)(x, x) if model.maps else x
    return {
        "exact": exact,
        "einsum": torch.einsum("ij,kj->ik", x, x),
        "inner": torch.inner(x, x),
        "chain": torch.linalg.multi_dot([x, x.t(), x]),
        "pad": functional.pad(square[None], (1, 1), "reflect"),
        "pinv": torch.linalg.pinv(x[:, :4] + 2 * torch.eye(4)),
        "norm": functional.layer_norm(square, (4,)).dtype is torch.bfloat16,
        "cell": model.cell(x),
    }


@pytest.mark.parametrize("place", ["inside", "around", "around, with vmap", "in inference mode"])
@both_routes
def test_composite_ops(route, place):
    def inside(model, x):
        with torch.autocast("cpu"):
            return composites(model, x)

    function = inside if place == "inside" else composites
    model = Model(function, cell=nn.GRUCell(6, 3), maps="vmap" in place)
    mode = torch.inference_mode() if "inference" in place else contextlib.nullcontext()
    with mode, torch.autocast("cpu", enabled=place != "inside"):
        assert_agrees(route, model, torch.rand(4, 6) / 2)


@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
def test_recurrent_layers(layer):
    # oneDNN's LSTM takes bfloat16 on some CPUs only.
    with torch.backends.mkldnn.flags(False, None, None, None), torch.autocast("cpu"):
        assert_agrees("tallow", layer(6, 3), torch.rand(2, 6))


@both_routes
def test_branches_and_loops(route):
    def f(x):
        def step(total, row):
            return total + row, torch.einsum("i,ij->j", row, torch.ones(6, 2))

        with torch.autocast("cpu"):
            branches = (lambda x: torch.inner(x, x * 2)), (lambda x: torch.inner(x, x))
            return scan(step, x[0].clone(), x), torch.cond(x.sum() > 0, *branches, (x,))

    assert_agrees(route, f, torch.rand(4, 6) / 2)
