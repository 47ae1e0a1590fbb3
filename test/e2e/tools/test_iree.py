"""IREE compiles Tallow's linalg and its torch IR, and gives eager's answer."""

import re

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import tallow
from bench.workloads import WORKLOADS
from harness import Net, assert_agrees
from stacks import in_iree, through_torch_mlir


def loops(x, index):
    return (
        x.cumsum(1),
        *x.sort(1, descending=True),
        *x.topk(3),
        x.scatter_add(1, index, x),
    )


def test_ops_that_are_loops():
    args = torch.randn(3, 10), torch.randint(10, (3, 6))
    assert_agrees(in_iree(tallow.export_mlir(loops, args, "linalg")), loops, *args)


MORE_LOOPS = {
    "long_sort": lambda x, _: tuple(x.sort(1)),
    "long_topk": lambda x, _: tuple(x.topk(4)),
    "scans": lambda x, _: (x[:, :9].cumprod(0), *x.cummax(1), x.logcumsumexp(1)),
    "ranks": lambda x, _: (*x[:, :9].median(1), *x.kthvalue(3), *x[:, :9].round().mode(1)),
    "scatters": lambda x, i: (
        x.scatter(1, i[None].expand(3, -1), 2.0),
        x.index_add(1, i, x[:, :5]),
        x.index_put((i % 3, i), x[0, :5], accumulate=True),
        x.scatter_reduce(1, i[None].expand(3, -1), x, "amax"),
    ),
    "search": lambda x, _: torch.searchsorted(x[0].abs().cumsum(0), x[1:].abs() * 30),
    "solve": lambda x, _: torch.linalg.solve(x[:, :3] + 4 * torch.eye(3), x[:, 3:5]),
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", MORE_LOOPS)
def test_more_ops_that_are_loops(name):
    function, args = MORE_LOOPS[name], (torch.randn(3, 200), torch.randint(200, (5,)))
    assert_agrees(in_iree(tallow.export_mlir(function, args, "linalg")), function, *args)


def ordered(x):
    return (
        x.cumsum(0),
        (x / 8 + 1).cumprod(1),
        x.logcumsumexp(1),
        *x.round().cummin(1),
        *x.round().sort(dim=1, stable=True),
        *x[:, :9].sort(1),
        *x.topk(4),
    )


@pytest.mark.parametrize(
    ("run", "length"),
    [
        (tallow.compile_mlir, None),
        pytest.param(tallow.compile_mlir, Dim("n", min=10), marks=pytest.mark.sweep),
        pytest.param(in_iree, None, marks=pytest.mark.sweep),
        pytest.param(in_iree, Dim("n", min=10), marks=pytest.mark.sweep),
    ],
)
def test_scans_and_sorts_have_no_loops_over_elements(run, length):
    x = torch.randn(3, 300)
    text = tallow.export_mlir(ordered, (x,), "linalg", dynamic_shapes=({1: length},))
    assert "scf.for" not in text
    call = run(text)
    for rows in [x, x[:, :17].clone()] if length else [x]:
        assert_agrees(call, ordered, rows)


@pytest.mark.sweep
def test_loops_of_dynamic_length():
    args = torch.randn(3, 10), torch.randint(10, (3, 6))
    shapes = {1: Dim("n", min=6, max=100)}, None
    call = in_iree(tallow.export_mlir(loops, args, "linalg", dynamic_shapes=shapes))
    assert_agrees(call, loops, torch.randn(3, 17), args[1])


def structured(x, w):
    """An op of each name."""
    line, volume = x[:, :, 0], x[:, :, None].expand(-1, -1, 4, -1, -1)
    return (
        x @ x.transpose(2, 3),
        x @ x[0, :, :, :2],
        F.conv2d(x, w, stride=(2, 1), dilation=(1, 2), groups=2),
        F.conv1d(line, w[:, :, 0], stride=2, groups=2),
        F.conv1d(line, w[:, :1, 0], groups=4),
        F.conv2d(x, w[:, :1], padding=1, groups=4),
        F.conv3d(volume, w[:, None], groups=4),
        F.max_pool2d(x, 3, 2, 1),
        F.avg_pool2d(x[0], 2),
        F.max_pool3d(volume, 2),
    )


NAMES = """transpose batch_matmul contract conv_2d_ngchw_gfchw depthwise_conv_1d_ncw_cw
    depthwise_conv_2d_nchw_chw depthwise_conv_3d_ncdhw_cdhw pooling_nchw_max pooling_nchw_sum
    pooling_ndhwc_max""".split()


@pytest.mark.parametrize(
    ("run", "batch"),
    [
        (tallow.compile_mlir, Dim("batch", min=2)),
        pytest.param(tallow.compile_mlir, None, marks=pytest.mark.sweep),
        pytest.param(in_iree, None, marks=pytest.mark.sweep),
    ],
)
def test_named_ops(run, batch):
    args = torch.randn(2, 4, 7, 7), torch.randn(4, 2, 3, 3)
    text = tallow.export_mlir(structured, args, "linalg", dynamic_shapes=({0: batch}, None))
    assert set(NAMES) <= set(re.findall(r"linalg\.(\w+)", text))
    assert '"reduction"' not in text
    assert_agrees(run(text), structured, *args)


def small_network():
    def step(self, x):
        rows = self.pool(self.conv(x).relu()).flatten(2).transpose(1, 2)[:, None]
        return F.scaled_dot_product_attention(rows.tanh(), rows.sin(), self.norm(rows))

    parts = {"conv": nn.Conv2d(3, 8, 3), "pool": nn.MaxPool2d(2), "norm": nn.LayerNorm(8)}
    return Net(step, **parts).eval(), torch.randn(2, 3, 8, 8)


ROUTES = {
    "linalg": lambda text: tallow.run_pipeline(
        text, "torch-backend-to-linalg-on-tensors-backend-pipeline"
    ),
    "torch": lambda text: tallow.run_pipeline(text, "torch-prepare-for-torch-mlir"),
    "tosa": lambda text: through_torch_mlir(text, "tosa"),
    "stablehlo": lambda text: through_torch_mlir(text, "stablehlo"),
}


@pytest.mark.parametrize(
    "route", ["stablehlo", *(pytest.param(x, marks=pytest.mark.sweep) for x in list(ROUTES)[:3])]
)
def test_each_route_from_the_torch_output(route):
    model, x = small_network()
    assert_agrees(in_iree(ROUTES[route](tallow.export_mlir(model, (x,)))), model, x)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_a_workload_runs_in_iree(name):
    model, args = WORKLOADS[name]()
    assert_agrees(in_iree(tallow.export_mlir(model, args, output="linalg")), model, *args)
