"""Writes that PyTorch's tracers miss or get wrong, through `tallow.compile` and `torch.compile`."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import tallow
from harness import check_training
from routes import REFUSALS, Model, both_routes, check_calls, compile_by

SIGNS = [sign * torch.arange(1.0, 25).view(4, 6) for sign in (1, -1, 1)]


@both_routes
def test_ops_that_do_nothing_alias_as_in_eager(route):
    ops = [
        lambda y: functional.dropout(y, 0.5, training=False),
        lambda y: functional.dropout(y, 0.0),
        lambda y: functional.dropout1d(y, 0.5, training=False),
        lambda y: functional.alpha_dropout(y, 0.5),
        lambda y: torch.native_dropout(y, 0.5, False)[0],
        lambda y: functional.rrelu(y),
        lambda y: y.unsafe_chunk(2)[1],
        lambda y: torch.unsafe_split(y, 4, dim=1)[0],
    ]

    def f(x):
        results = []
        for op in ops:
            y = x + 1
            z = op(y).mul_(2)
            results += [y.clone(), y.sub_(3), z]
        return results

    check_calls(route, f, torch.randn(4, 6))


@both_routes
def test_an_in_place_relu_after_inactive_dropout_reaches_the_argument(route):
    check_calls(route, nn.Sequential(nn.Dropout(), nn.ReLU(inplace=True)).eval(), torch.randn(9))


def test_inactive_dropout_needs_no_second_trace(monkeypatch):
    monkeypatch.delattr(torch.export.ExportedProgram, "run_decompositions")
    layers = nn.Linear(3, 4), nn.Dropout(), nn.ReLU(inplace=True)
    check_calls("tallow", nn.Sequential(*layers).eval(), torch.randn(2, 3))


def through_windows(x):
    y = x * 2
    y.unfold(1, 2, 3)[..., 1].neg_()
    y.unfold(1, 3, 1)[:, 2].mul_(3)
    y[:, 1:5].unfold(1, 2, 1)[1].zero_()
    y.expand(3, -1, -1)[1, :, ::2].mul_(1e-9)
    return y


@both_routes
def test_writes_through_windows_and_broadcasts(route):
    def f(x):
        x.unfold(1, 1, 4).view(torch.int32).bitwise_and_(0x7FFF0000)
        return through_windows(x) * 1e9

    check_calls(route, f, torch.randn(4, 6), torch.randn(7, 6), dynamic=True)


def test_gradients_of_writes_through_windows():
    check_training(through_windows, torch.randn(4, 6, requires_grad=True))


@both_routes
def test_a_write_to_overlapping_windows_is_refused(route):
    x = torch.randn(6)
    with pytest.raises(REFUSALS, match="whose elements share memory"):
        compile_by(route, lambda x: (x * 2).unfold(0, 3, 1).add_(1), x)(x)


@both_routes
def test_a_write_keeps_the_layout_of_its_target(route):
    def f(x):
        y = x.t() * 2
        y.masked_fill_(x.t() > 0, 1)
        y.reshape(-1).add_(1)
        y.t().reshape(-1).mul_(3)
        y[1:].as_strided((2, 2), (1, 7))[1].neg_()
        return y, y.as_strided((5,), (3,), 1) + 0

    check_calls(route, f, torch.randn(4, 6))


@both_routes
@pytest.mark.parametrize("part", [lambda x: x[1:5, 1:], torch.t], ids=["sliced", "transposed"])
@torch.no_grad()
def test_strided_writes_to_the_storage_of_a_buffer(route, part):
    def f(model, x):
        model.part.as_strided((2, 2), (1, 7)).add_(x)
        model.part[1:].as_strided((3,), (2,), 1).mul_(2)  # The slice has none of these elements.
        return model.part * 2

    whole, x = torch.randn(6, 7), torch.randn(2, 2)
    twin = Model(f, part=part(expected := whole.clone()))
    compiled = compile_by(route, Model(f, part=part(whole)), x)
    for _ in range(2):
        torch.testing.assert_close((compiled(x), whole), (twin(x), expected))


@both_routes
def test_lazy_conjugates(route):
    def f(model, z):
        conjugate = (z * 2).conj()
        conjugate.mul_(1 + 2j).imag.add_(1)
        return conjugate, z.conj().imag * 2, model.state.add_(z).imag + 0

    state, z = torch.randn(2, 3, dtype=torch.complex64)
    check_calls(route, Model(f, state=state.clone().conj()), z, z * 2)


@both_routes
def test_ops_that_write_without_saying_so(route):
    def f(model, x):
        model.norm(x[None])
        statistics = torch.batch_norm_update_stats(x, model.mean, model.variance, 0.1)
        return statistics, torch.ops.aten.rrelu_with_noise(x, model.noise, 0.2, 0.2, True)

    norm = nn.InstanceNorm1d(4, track_running_stats=True)
    buffers = {"mean": torch.zeros(6), "variance": torch.ones(6), "noise": torch.zeros(4, 6)}
    check_calls(route, Model(f, norm=norm, **buffers), *torch.randn(2, 4, 6))


@both_routes
def test_writes_in_branches(route):
    def f(model, x):
        def chosen(x):
            model.counts[1:].mul_(2)
            return x.add_(1) * 2

        def unused(x):
            model.counts.add_(1)
            return x + 1

        torch.cond(x.sum() < 0, unused, torch.neg, (x,))
        return torch.cond(x.sum() > 0, chosen, lambda x: model.norm(x), (x,))

    check_calls(route, Model(f, counts=torch.ones(6), norm=nn.BatchNorm1d(6)), *SIGNS)


@both_routes
def test_writes_in_loops(route):
    def f(model, x):
        def count(y):
            model.total.add_(y[0])
            return y + 1

        def test(_y):
            return model.trips.add_(1) % 4 != 0

        def body(y):
            y.mul_(2)
            return (torch.cond(model.trips % 2 == 0, count, torch.neg, (y,)),)

        return torch.while_loop(test, body, (x,))

    check_calls(route, Model(f, total=torch.zeros(6), trips=torch.tensor(0)), *SIGNS)


@pytest.mark.parametrize("reshape", [lambda x: x.t_(), lambda x: x.unsqueeze_(0)])
def test_reshaping_an_argument_in_place_is_refused(reshape):
    with pytest.raises(tallow.CompileError, match=r"(?s)changes the shape.*test_hidden_writes\.py"):
        tallow.compile(lambda x: reshape(x) + 1, (torch.ones(3, 3),))
