"""`torch.compile` packs the weights of a graph without gradients once, and follows each change."""

import copy
import ctypes
import gc
import os
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import tallow
from tallow._bindings.spans import can_track_pages
from tallow._call.writes import WriteWatch
from tallow.dynamo import copies, freezing, tallow_backend

pytestmark = pytest.mark.skipif(not can_track_pages(), reason="needs userfaultfd of Linux 6.7")

WIDTH = 512  # so that a weight has many pages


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


def pointer(weight, _path):
    return np.ctypeslib.as_array((ctypes.c_float * weight.numel()).from_address(weight.data_ptr()))


def owned_by_numpy(weight, _path):
    weight.data = torch.from_numpy(array := np.array(weight.detach().numpy()))
    return array


def mapped_twice(weight, path, mode="r+"):
    weight.detach().numpy().tofile(path)
    weight.data = torch.from_numpy(np.memmap(path, np.float32, mode)).view_as(weight)
    return np.memmap(path, np.float32, "r+")


ALIASES = {
    "pointer": pointer,
    "array": lambda weight, _: weight.detach().numpy(),
    "dlpack": lambda weight, _: np.from_dlpack(weight.detach()),
    "capsule": lambda weight, _: torch.from_dlpack(torch.to_dlpack(weight.detach())),
    "owned_by_numpy": owned_by_numpy,
    "mapped_twice": mapped_twice,
}


@pytest.mark.parametrize("take", ALIASES.values(), ids=ALIASES)
@torch.no_grad()
def test_one_element_through_an_alias_that_was_taken_before_the_first_call(take, tmp_path):
    model, x = nn.Linear(WIDTH, WIDTH), torch.randn(4, WIDTH)
    alias = take(model.weight, tmp_path / "weight").reshape(-1)
    agree(function := compiled(model), model, x)
    for position in (0, 300 * WIDTH + 77, -1):  # The first and the last pages are not whole.
        alias[position] += 1
        agree(function, model, x)


@torch.no_grad()
def test_a_read_into_a_weight_and_a_write_to_its_file(tmp_path):
    model, x, path = nn.Linear(WIDTH, WIDTH), torch.randn(4, WIDTH), tmp_path / "weight"
    mapped_twice(model.weight, path, "c")
    os.utime(path, (0, 0))
    row = model.weight.detach().numpy()[300]
    agree(function := compiled(model), model, x)
    with path.open("r+b", buffering=0) as file:
        file.readinto(row)
        agree(function, model, x)
        os.pwrite(file.fileno(), bytes(4 * WIDTH), 100 * 4 * WIDTH)
        agree(function, model, x)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_watches_its_own_memory():
    array = (weight := torch.zeros(WIDTH, WIDTH)).numpy()
    watch = WriteWatch([weight], lambda: None)
    if not (child := os.fork()):
        array[300, 77] = 1
        is_seen = not watch.is_unchanged()
        is_clean = (own := WriteWatch([weight], lambda: None)).is_unchanged()
        array[300, 77] = 2
        os._exit(0 if is_seen and is_clean and not own.is_unchanged() else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert watch.is_unchanged()
    array[300, 77] = 1
    assert not watch.is_unchanged()


@torch.no_grad()
def test_weights_are_arguments_where_the_kernel_cannot_track_them(loads, monkeypatch):
    monkeypatch.setattr(freezing, "can_track_pages", lambda: False)
    model = network()
    agree(compiled(model), model, torch.randn(4, WIDTH), calls=1)
    assert not loads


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
