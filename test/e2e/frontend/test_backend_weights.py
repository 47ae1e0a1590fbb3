"""`torch.compile` packs the weights of a graph without gradients once, and follows each change."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import tallow
from tallow.dynamo import copies, tallow_backend

WIDTH = 512  # so that sampling a weight would miss one element


def network():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.PReLU()).eval()


def compiled(model, **options):
    return torch.compile(model, backend=tallow_backend, **options)


def agree(function, model, x, calls=70):
    for _ in range(calls):
        torch.testing.assert_close(function(x), model(x), atol=1e-4, rtol=1e-4)


@pytest.fixture(autouse=True)
def loads(monkeypatch):
    """The number of weights in each copy that has been packed."""
    torch.compiler.reset()
    counts, load = [], copies.Form.load

    def counting(form, weights):
        counts.append(len(weights))
        return load(form, weights)

    monkeypatch.setattr(copies.Form, "load", counting)
    return counts


def step(model, **options):
    for weight in model.parameters():
        weight.grad = torch.ones_like(weight)
    torch.optim.SGD(model.parameters(), lr=0.01, **options).step()


def through_numpy(model):
    model[0].weight.detach().numpy()[301, 77] += 1


def assign_data(model):
    model[0].weight.data = torch.randn(WIDTH, WIDTH) / 20


def transpose(model):
    model[0].weight.data = model[0].weight.data.t()


def replace(model):
    model[0].weight = nn.Parameter(torch.randn(WIDTH, WIDTH) / 20)


CHANGES = [
    lambda model: model[0].weight.detach()[5, 9].add_(1),
    lambda model: model[0].weight.data[300, 77].add_(1),
    lambda model: model[1].running_var.data[100].add_(1),
    lambda model: model[2].weight.data.add_(1),
    lambda model: model[0].weight.untyped_storage().__setitem__(4 * 70001 + 3, 64),
    lambda model: model.load_state_dict(network().state_dict()),
    lambda model: model.load_state_dict(network().state_dict(), assign=True),
    lambda model: torch.utils.swap_tensors(model[0].weight, network()[0].weight),
    lambda model: model.double().float()[0].weight.data[9, 9].add_(1),
    lambda model: step(model, fused=True),
    step,
    through_numpy,
    assign_data,
    replace,
    transpose,
]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_each_change_is_seen_and_packed_once(mode, loads):
    model, x = network(), torch.randn(4, WIDTH)
    function = compiled(model)
    for count, change in enumerate([lambda _: None, *CHANGES], 1):
        change(model)
        with mode():
            agree(function, model, x)
        assert len(loads) == count


@torch.inference_mode()
def test_weights_without_version_counters():
    model, x = network(), torch.randn(4, WIDTH)
    agree(function := compiled(model), model, x)
    model[0].weight[300, 77] += 1
    agree(function, model, x)


@pytest.mark.parametrize("owner", ["torch", "numpy"])
@torch.no_grad()
def test_an_array_that_was_taken_before_the_first_call(owner):
    model, x = network(), torch.randn(4, WIDTH)
    array = model[0].weight.detach().numpy()
    if owner == "numpy":
        model[0].weight.data = torch.from_numpy(array := np.array(array))
    agree(function := compiled(model), model, x)
    array[300, 77] += 1
    agree(function, model, x)


@torch.no_grad()
def test_models_that_share_a_graph_and_graphs_that_share_a_model(loads):
    models, inputs = [network(), network()], [torch.randn(4, WIDTH), torch.randn(3, WIDTH)]
    function = compiled(lambda model, x: model(x), dynamic=False)
    for count in (4, 6):
        for _ in range(10):
            for model in models:
                for x in inputs:
                    agree(lambda x, model=model: function(model, x), model, x, calls=1)
        assert len(loads) == count
        models[0][0].weight.data[300, 77] += 1


def test_weights_that_change_at_each_step_are_arguments_until_they_settle(loads):
    model, x = network(), torch.randn(4, WIDTH)
    function, optimiser = compiled(model), torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(60):
        function.train()(x).square().mean().backward()
        optimiser.step()
        with torch.no_grad():
            agree(function.eval(), model, x, calls=1)
    assert len(loads) <= 6
    loads.clear()
    with torch.no_grad():
        agree(function, model, x, calls=100)
    assert loads == [7]


@torch.no_grad()
def test_state_that_is_assigned_at_each_call_leaves_the_weights_packed(loads):
    class Cell(nn.Linear):
        def forward(self, x):
            self.state = super().forward(x + self.state).tanh()
            return self.state

    model, x = Cell(WIDTH, WIDTH), torch.randn(WIDTH)
    model.state = torch.zeros(WIDTH)
    twin, function = copy.deepcopy(model), compiled(model)
    results = [(function(x), twin(x)) for _ in range(50)]
    torch.testing.assert_close(*zip(*results, strict=True))
    assert len(loads) <= 8
    assert loads[-1] == 2


@torch.no_grad()
def test_quantised_weights_whose_range_changes(loads):
    model = tallow.quantize(nn.Sequential(nn.Linear(64, 32)), "int8")
    x = torch.randn(4, 64)
    agree(function := compiled(model), model, x)
    codes = next(x for x in model.buffers() if x.dtype is torch.int8)
    codes.data[3] = 127  # Pairs of these saturate an instruction that the first codes allowed.
    agree(function, model, x)
    assert len(loads) == 2


@torch.no_grad()
def test_copies_end_with_their_model_and_keep_to_the_budget(monkeypatch):
    def held():
        gc.collect()
        return sum(copy.size for copy in copies._copies if copy.caller) // (4 * WIDTH * WIDTH)

    monkeypatch.setattr(copies, "budget", lambda: 10 * WIDTH * WIDTH)
    models, x = [network() for _ in range(3)], torch.randn(4, WIDTH)
    function = compiled(lambda model, x: model(x))
    for i in (0, 1, 2, 0):
        torch.testing.assert_close(function(models[i], x), models[i](x))
    assert held() == 2
    memory = weakref.ref(models[0][0].weight.untyped_storage())
    models.clear()
    assert held() == 0
    assert memory() is None


@torch.no_grad()
def test_freezing_can_be_turned_off(loads):
    model = network()
    agree(compiled(model, options={"freeze": False}), model, torch.randn(4, WIDTH))
    assert not loads
