"""`torch.func`, autograd in a forward pass, and scans, on both routes."""

import time

import pytest
import torch
from torch import func, nn
from torch._higher_order_ops.associative_scan import associative_scan, associative_scan_op
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.nn.utils import rnn

import tallow
from harness import check_training
from routes import Model, both_routes, check_calls, compile_by


def curve(x):
    return (x.sin() * x.sum()).tanh()


@both_routes
def test_function_transforms(route):
    def f(x):
        return {
            "vmap": torch.vmap(torch.dot, in_dims=1, chunk_size=2)(x, x),
            "index": torch.vmap(lambda row, i: row[i])(x, x.argmax(1)),
            "jacobians": (func.jacrev(curve)(x[0]), func.jacfwd(curve)(x[0])),
            "hessian": func.hessian(lambda row: curve(row).sum())(x[1]),
            "products": (func.jvp(curve, (x,), (x * 2,)), func.vjp(curve, x)[1](x)),
        }

    check_calls(route, f, torch.randn(2, 3, dtype=torch.float64))


@both_routes
def test_gradients_of_each_sample_in_a_dynamic_batch(route):
    def f(model, x):
        def loss(weights, row):
            return func.functional_call(model.layers, weights, (row,)).square().sum()

        weights = dict(model.layers.named_parameters())
        return torch.vmap(func.grad(loss), in_dims=(None, 0))(weights, x)

    model = Model(f, layers=nn.Sequential(nn.Linear(3, 2), nn.Tanh()))
    check_calls(route, model, torch.randn(4, 3), torch.randn(7, 3), dynamic=True)


def test_forward_derivatives_of_norms():
    norms = nn.Sequential(nn.GroupNorm(2, 4), nn.BatchNorm1d(4)).eval()
    norms[1].running_var.uniform_(1, 2)
    model = Model(lambda model, x: func.jvp(model.norms, (x,), (x.cos(),)), norms=norms)
    check_calls("tallow", model, torch.randn(2, 4, 3))


def test_an_exported_program_with_vmap():
    model, x = Model(lambda _, x: torch.vmap(torch.dot)(x, x)), torch.randn(2, 3)
    torch.testing.assert_close(tallow.compile(torch.export.export(model, (x,)))(x), model(x))


@both_routes
def test_a_custom_function_keeps_its_rules(route):
    class Floor(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            return x.floor()

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 3

        @staticmethod
        def jvp(ctx, tangent):
            return tangent * 5

    def f(x):
        gradients = torch.vmap(func.grad(lambda row: Floor.apply(row).sum()))(x)
        return gradients, func.jvp(lambda x: Floor.apply(x), (x,), (x,))

    x = torch.randn(2, 3)  # From PyTorch 2.16, TorchDynamo breaks the graph at a custom jvp.
    torch.testing.assert_close(compile_by(route, f, x)(x), f(x))


def second_derivative(model, x):
    (slope,) = torch.autograd.grad(model.layers(x).sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), x, create_graph=True)[0]


@both_routes
def test_autograd_in_the_forward_pass(route):
    model = Model(second_derivative, layers=nn.Sequential(nn.Linear(3, 4), nn.Tanh()))
    x = torch.randn(5, 3, requires_grad=True)
    actual, expected = compile_by(route, model, x)(x), model(x)
    torch.testing.assert_close(actual, expected)
    if route == "backend":
        weight = model.layers[0].weight
        torch.testing.assert_close(
            *(torch.autograd.grad(y.sum(), weight) for y in (actual, expected))
        )


def test_backward_into_parameters_is_refused():
    def f(model, x):
        with torch.enable_grad():
            model.layer(x).sum().backward()
        return x + 1

    with pytest.raises(tallow.CompileError, match=r"calls backward\(\)"):
        tallow.compile(Model(f, layer=nn.Linear(3, 2)), (torch.ones(3),))


def recurrence(model, x):
    def step(hidden, rows):
        hidden = (model.layer(hidden) + rows["a"] * rows["b"]).tanh()
        return hidden, (hidden.sum(), hidden * 2)

    return scan(step, x[0] * 0, {"a": x, "b": x + 1}, reverse=True)


@both_routes
def test_scans_of_any_length(route):
    def f(model, x):
        return {
            "scan": recurrence(model, x),
            "columns": scan(lambda total, x: (total + x, total * x), x[:, 0].clone(), x, dim=1),
            "map": map_rows(lambda row, table: table @ row, x, x * 2),
            "op": list(associative_scan_op(lambda a, b: [a + b], [x], ())),
        }

    model = Model(f, layer=nn.Linear(3, 3))
    check_calls(route, model, torch.randn(5, 3), torch.randn(9, 3), dynamic=True)


@pytest.mark.parametrize(("route", "lengths"), [("tallow", (5, 2, 19)), ("backend", (5,))])
def test_a_generic_associative_scan(route, lengths):
    def compose(first, second):
        return first[0] * second[0], first[1] * second[0] + second[1]

    def f(x):
        return associative_scan(compose, (x, x + 1), 0, reverse=True, combine_mode="generic")

    check_calls(route, f, *(torch.rand(n, 3) for n in lengths), dynamic=len(lengths) > 1)


def test_gradients_of_a_scan():
    check_training(Model(recurrence, layer=nn.Linear(3, 3)), torch.randn(5, 3, requires_grad=True))


def test_a_scan_does_not_copy_its_results_at_each_step():
    x = torch.ones(20_000, 256)
    compiled = tallow.compile(lambda x: scan(lambda a, b: (a + b, a * 2), x[0] * 0, x)[1], (x,))
    start = time.perf_counter()
    totals = compiled(x)
    assert time.perf_counter() - start < 5  # Those copies would come to 400 GB.
    torch.testing.assert_close(totals, 2 * (x.cumsum(0) - 1))


@both_routes
def test_nested_regions_are_inlined(route):
    region = torch.compiler.nested_compile_region(lambda x: x.sin() + 1)
    check_calls(route, lambda x: region(region(x)), torch.randn(3))


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda m, x: x + 1 if x.sum() > 0 else x, "Use torch.where"),
        (lambda m, x: m.norm(x), "momentum=None"),
        (lambda m, x: m.gru(rnn.pack_padded_sequence(x, x[0, :, 0].long()))[1], "padded batch"),
    ],
)
def test_a_failed_trace_gives_the_line_and_advice(function, advice):
    model = Model(function, norm=nn.BatchNorm1d(2, momentum=None), gru=nn.GRU(3, 2))
    with pytest.raises(tallow.ExportError, match=rf"test_transforms\.py:\d+: .*{advice}"):
        tallow.compile(model, (torch.ones(4, 2, 3),))
