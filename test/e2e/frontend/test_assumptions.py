"""A call is refused, or is right, when something that its trace relied on is no longer so."""

import _thread
import copy
import gc
import operator
import timeit
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

import tallow
from harness import Net, assert_agrees, check
from tallow._bindings.spans import can_track_pages

X = torch.randn(3, 8, generator=torch.Generator().manual_seed(0))


def network():
    return nn.Sequential(
        nn.Linear(8, 512), nn.LayerNorm(512), nn.Dropout(), nn.Linear(512, 300)
    ).eval()


def take_a_step(model):
    model(X).sum().backward()
    torch.optim.AdamW(model.parameters(), fused=True).step()


def assign_data(model, change):
    model[3].weight.data = change(model[3].weight.data)


WEIGHT_CHANGES = {
    "load_state_dict": lambda m: m.load_state_dict(network().state_dict()),
    "assigned_state_dict": lambda m: m.load_state_dict(network().state_dict(), assign=True),
    "optimiser": take_a_step,
    "merge_through_data": lambda m: m[3].weight.data.addmm_(
        torch.randn(300, 2), torch.randn(2, 512)
    ),
    "one_element": lambda m: m[3].weight.detach()[123, 456].add_(1),
    "one_element_through_data": lambda m: m[1].weight.data[77].add_(1),
    "numpy": lambda m: m[1].bias.detach().numpy().fill(1),
    "new_data": lambda m: assign_data(m, torch.neg),
    "fewer_rows": lambda m: assign_data(m, lambda x: x[:100]),
    "other_strides": lambda m: assign_data(m, lambda x: x.view(512, 300).t()),
    "half": lambda m: m.half(),
    "meta": lambda m: m.to("meta"),
    "freed": lambda m: m[3].weight.untyped_storage().resize_(0),
    "new_layer": lambda m: m.__setitem__(0, nn.Linear(8, 512)),
}


@pytest.mark.parametrize("change", WEIGHT_CHANGES.values(), ids=WEIGHT_CHANGES)
def test_changed_weights_are_refused(change, tmp_path):
    model = network()
    compiled = tallow.compile(model, (X,))
    compiled(X)
    change(model)
    for use in (lambda: compiled(X), lambda: compiled(X), lambda: compiled.save(tmp_path)):
        with pytest.raises(tallow.ChangedError, match=r"'\S*[013]\S*' .*compile (it )?again"):
            use()


@pytest.mark.parametrize("route", ["lambda", "method", "exported", "inference"])
def test_weights_are_watched_however_they_are_reached(route):
    with torch.inference_mode(route == "inference"):
        model = network()
        subjects = {"lambda": lambda x: model(x) * 2, "method": model.forward, "inference": model}
        compiled = tallow.compile(
            subjects.pop(route, None) or torch.export.export(model, (X,)), (X,)
        )
        model[3].weight.data.mul_(2)
    with pytest.raises(tallow.ChangedError, match="3.weight' has changed"):
        compiled(X)


def test_arrays_and_sparse_weights_are_watched():
    array, matrix = np.ones(8, np.float32), torch.eye(3).to_sparse_csr()
    model = Net(lambda m, x: m.matrix @ x * torch.from_numpy(m.array), array=array, matrix=matrix)
    compiled = tallow.compile(model, (X,))
    for values, name in ((array, "array"), (matrix.values(), "matrix")):
        values[1] = 5
        with pytest.raises(tallow.ChangedError, match=name):
            compiled(X)
        values[1] = 1
        torch.testing.assert_close(compiled(X), X)


def test_changes_that_do_not_matter_are_accepted():
    model = Net(
        lambda m, x: m.used(x),
        used=nn.Sequential(nn.Linear(8, 4), nn.Dropout(0.0)),
        spare=nn.Linear(2, 2),
    )
    compiled = tallow.compile(model, (X,))
    changes = [
        lambda: model.load_state_dict(copy.deepcopy(model.state_dict())),
        lambda: model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True),
        lambda: model.spare.reset_parameters(),
        lambda: model.used.register_forward_hook(lambda *_: None),
        lambda: setattr(model, "note", "trained"),
        model.eval,
        model.requires_grad_,
        model.share_memory,
    ]
    for change in changes:
        change()
        assert_agrees(compiled, model, X)
    model.used[0].bias.data += 1
    with pytest.raises(tallow.ChangedError):
        compiled(X)


@pytest.mark.parametrize("is_cyclic", [False, True])
def test_a_deleted_model_is_freed_and_still_runs(is_cyclic, each_target):
    model = network()
    model[0].family = [model] if is_cyclic else []
    expected = model(X).detach()
    compiled = tallow.compile(model, (X,))
    compiled(X)
    references = [
        weakref.ref(x) for x in (model, model[3].weight, model[3].weight.untyped_storage())
    ]
    del model
    gc.collect()
    assert [x() for x in references] == [None] * 3
    torch.testing.assert_close(compiled(X), expected)


@pytest.fixture
def swapping():
    torch.__future__.set_swap_module_params_on_conversion(True)
    yield
    torch.__future__.set_swap_module_params_on_conversion(False)


@pytest.mark.usefixtures("swapping")
@pytest.mark.parametrize("is_closure", [False, True])
@torch.no_grad()
def test_a_compiled_model_can_still_swap_its_tensors(is_closure):
    def norm():
        return nn.BatchNorm1d(8).eval()

    model = Net(lambda m, x: (m.norm(x), m.norm.weight[:2]), norm=norm())
    subject = (lambda x: model(x)) if is_closure else model
    with pytest.raises(tallow.CompileError, match="known only when"):
        tallow.compile(lambda x: bool(model(x)[0].sum()), (X,))
    compiled = tallow.compile(subject, (X,))
    compiled(X)
    same = norm().state_dict()
    for change in (model.cpu, lambda: model.norm.load_state_dict(same)):
        change()
        assert_agrees(compiled, model, X)
    other = same | {"running_mean": torch.ones(8)}
    for change in (model.double, lambda: model.norm.load_state_dict(other, assign=True)):
        change()
        with pytest.raises(tallow.ChangedError, match="norm[.]"):
            compiled(X)
        model.float()
    model.norm.load_state_dict(same)
    assert_agrees(compiled, model, X)


@pytest.mark.parametrize("holder", ["closure", "attribute", "list"])
def test_plain_tensors_can_still_be_swapped(holder):
    scale = torch.ones(8)
    model = {
        "closure": lambda x: x * scale,
        "attribute": Net(lambda m, x: x * m.scale, scale=scale),
        "list": Net(lambda m, x: x * m.scales[0], scales=[scale]),
    }[holder]
    compiled = check(model, X)
    torch.utils.swap_tensors(scale, torch.ones(8))
    assert_agrees(compiled, model, X)
    torch.utils.swap_tensors(scale, torch.zeros(8))
    with pytest.raises(tallow.ChangedError, match="scale"):
        compiled(X)


def test_the_collector_is_left_as_it_was():
    with pytest.raises(tallow.CompileError):
        tallow.export_mlir(bool, (X,))
    assert gc.isenabled()
    gc.disable()
    try:
        tallow.export_mlir(torch.neg, (X,))
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_ctrl_c_survives_a_collection_of_garbage():
    model = nn.Linear(8, 2)
    compiled = check(model, X)
    gc.collect()
    compiled(X)
    with pytest.raises(KeyboardInterrupt):
        # No Python code runs between the two, so the collection starts with the signal pending.
        list(map(operator.call, [_thread.interrupt_main, gc.collect]))


def test_only_a_full_collection_costs_a_full_check(monkeypatch):
    model, attributes = nn.Linear(8, 2), tallow._call.attributes
    compiled = check(model, X)
    monkeypatch.setattr(attributes, "_Versions", checks := mock.Mock(wraps=attributes._Versions))
    for generation, count in [(2, 1), (0, 1), (1, 1), (2, 2)]:
        gc.collect(generation)
        compiled(X)
        assert checks.call_count == count


def test_pauses_of_the_collector_cost_no_full_check(monkeypatch):
    """As `timeit` makes them."""
    model, attributes = nn.Linear(8, 2), tallow._call.attributes
    compiled = check(model, X)
    monkeypatch.setattr(attributes, "_Versions", checks := mock.Mock(wraps=attributes._Versions))
    gc.collect()
    for _ in range(3):
        timeit.timeit(lambda: compiled(X), number=1)
        gc.collect(0)
    assert checks.call_count == 1


def test_compiling_again_does_not_disturb_calls():
    model = network()
    compiled = tallow.compile(model, (X,))
    expected = compiled(X)
    with ThreadPoolExecutor(1) as pool:
        again = pool.submit(tallow.compile, model, (X[:2],))
        while not again.done():
            assert torch.equal(compiled(X), expected)
    torch.testing.assert_close(again.result()(X[:2]), expected[:2])


def test_one_element_of_a_small_model_is_seen():
    layer = nn.Linear(8, 4096)
    compiled = tallow.compile(layer, (X,))
    layer.weight.data[1234, 5] += 1
    with pytest.raises(tallow.ChangedError, match="'weight'"):
        compiled(X)


@pytest.mark.skipif(not can_track_pages(), reason="needs userfaultfd of Linux 6.7")
def test_any_element_of_a_large_model_is_seen():
    model = network()
    early = model[3].weight.detach().numpy()
    first, second = (tallow.compile(model, (X,)) for _ in range(2))
    for position in (0, 0), (123, 456), (299, 511):
        for alias in model[3].weight.data, early:
            old = float(alias[position])
            alias[position] = old + 1
            for compiled in first, second:
                with pytest.raises(tallow.ChangedError, match="'3.weight'"):
                    compiled(X)
            alias[position] = old
            assert_agrees(first, model, X)
            assert_agrees(second, model, X)


def test_weights_are_sampled_where_pages_cannot_be_tracked(monkeypatch):
    monkeypatch.setattr(tallow._call.pages, "can_track_pages", lambda: False)
    model = network()
    compiled = check(model, X)
    WEIGHT_CHANGES["merge_through_data"](model)
    with pytest.raises(tallow.ChangedError, match="'3.weight'"):
        compiled(X)


def test_attributes_are_watched_without_the_version_field(monkeypatch):
    monkeypatch.setattr(tallow._call.attributes, "_HAS_VERSION_FIELD", False)
    model = network()
    compiled = check(model, X)
    model[1].eps = 0.5
    with pytest.raises(tallow.ChangedError, match="eps"):
        compiled(X)


def test_a_written_argument_must_not_be_a_weight():
    layer = nn.Linear(8, 3).requires_grad_(False)
    compiled = tallow.compile(lambda x: layer(x.mul_(2)), (X.clone(),))
    with pytest.raises(tallow.ArgumentError, match="share memory with 'layer.weight'"):
        compiled(layer.weight)


def test_train_and_eval():
    model = network()
    for compiled in (tallow.compile(model, (X,)), tallow.compile(lambda x: model(x), (X,))):
        model[2].train()
        with pytest.raises(tallow.ChangedError, match="2'?]?.training' is True, but it was False"):
            compiled(X)
        assert_agrees(compiled, model.eval(), X)


_gain = 2


def test_attributes_hooks_closures_and_globals(monkeypatch):
    class Settings:
        shift = 1

    def step(m, x):
        return m.layers(x * _gain + bias + m.settings.shift) * m.scales[1] / m.options["t"]

    bias = 0.5
    model = Net(
        step,
        layers=nn.Sequential(nn.LeakyReLU()),
        scales=[1, 2],
        options={"t": 3},
        settings=Settings(),
    )
    compiled = tallow.compile(model, (X,))

    def refuses(name):
        with pytest.raises(tallow.ChangedError, match=name):
            compiled(X)
        monkeypatch.undo()

    for holder, name in (
        (model.layers[0], "negative_slope"),
        (model.settings, "shift"),
        (Settings, "shift"),
    ):
        monkeypatch.setattr(holder, name, 0.3)
        refuses(name)
    monkeypatch.setitem(vars(model.layers[0]), "forward", torch.tanh)
    refuses("forward")
    monkeypatch.setitem(globals(), "_gain", 3)
    refuses("'_gain' is 3, but it was 2")
    monkeypatch.setitem(model.options, "t", 4)
    refuses("options")
    model.scales.reverse()
    refuses("scales")
    model.scales.reverse()
    with model.layers.register_forward_hook(lambda _, x, y: -y):
        refuses("hooks")
    model.layers.append(nn.Tanh())
    refuses("layers")
    del model.layers[1]
    assert_agrees(compiled, model, X)
    bias = 1.5
    refuses("'bias' is 1.5")


def test_autocast_around_the_call(tmp_path):
    layer = nn.Linear(8, 8)
    plain, untouched = (
        tallow.compile(layer, (X,)),
        tallow.compile(lambda x: torch.cat([x, x]).softmax(0), (X,)),
    )
    plain.save(tmp_path / "plain")
    with torch.autocast("cpu", torch.bfloat16):
        half = check(layer, X)
        half.save(tmp_path / "half")
        assert untouched(X).dtype is torch.float32
        for compiled in (plain, tallow.load(tmp_path / "plain")):
            with pytest.raises(
                tallow.ArgumentError, match="autocast for 'cpu' is set to torch.bfloat16"
            ):
                compiled(X)
    for context in (torch.autocast("cpu", torch.float16), torch.no_grad()):
        with context, pytest.raises(tallow.ArgumentError, match="autocast"):
            half(X)
    assert tallow.load(tmp_path / "half")(X).dtype is torch.bfloat16


def test_the_default_dtype():
    makes, keeps = (tallow.compile(f, (X,)) for f in (lambda x: x + torch.ones(8), torch.exp))
    torch.set_default_dtype(torch.float64)
    try:
        assert_agrees(keeps, torch.exp, X)
        with pytest.raises(tallow.ArgumentError, match="default dtype is set to torch.float64"):
            makes(X)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_model_that_asks_about_gradients():
    idle = check(lambda x: x * (2 + 0 * (torch.is_grad_enabled() or x.requires_grad)), X)
    idle(X.clone().requires_grad_())
    with pytest.raises(tallow.ArgumentError, match="grad mode.*torch.no_grad"):
        check(lambda x: x * torch.is_grad_enabled(), X)(X)
    with pytest.raises(tallow.ArgumentError, match="asks whether it does"):
        check(lambda x: -x if x.requires_grad else x * 2, X)(X.clone().requires_grad_())


def test_the_order_of_keys_and_keywords(tmp_path):
    a, b, c = X.clone()
    by_key = tallow.compile(
        lambda d, **k: d["a"] - d["b"] * k["x"] + k["y"], ({"a": a, "b": b},), {"x": a, "y": c}
    )
    torch.testing.assert_close(by_key({"b": b, "a": a}, y=c, x=a), a - b * a + c)
    middle = check(lambda batch: list(batch[0].values())[1] * 2, [{"a": a, "b": b, "c": c}])
    middle.save(tmp_path)
    for compiled in (middle, tallow.load(tmp_path)):
        with pytest.raises(tallow.ArgumentError, match=r"'batch' has keys in the order \['b'"):
            compiled([{"b": b, "a": a, "c": c}])
    keywords = check(lambda *, n, **k: torch.cat(list(k.values())) * n, x=a, n=b[0], y=c)
    keywords(n=b[0], x=a, y=c)
    with pytest.raises(tallow.ArgumentError, match=r"keywords are in the order \['y', 'x'\]"):
        keywords(n=b[0], y=c, x=a)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.contiguous().add_(1) * 2,
        lambda x: ((y := x + 1).contiguous().mul_(2), y),
        lambda x: x * 2 if x.is_contiguous() else x * 3,
        lambda x: x * x.stride(0),
        lambda x: x.t().contiguous().add_(1),
    ],
)
def test_a_layout_that_decided_something(f):
    compiled = check(f, X)
    with pytest.raises(tallow.ArgumentError, match="depends on its layout"):
        compiled(torch.randn(8, 3).t())


@pytest.mark.parametrize("f", [lambda z: z * z.is_conj(), lambda z: z.resolve_conj().mul_(2)])
def test_a_lazy_conjugate_that_decided_something(f):
    z = torch.randn(3, dtype=torch.complex64)
    with pytest.raises(tallow.ArgumentError, match="resolve_conj"):
        check(f, z)(z.conj())


def test_a_layout_that_decided_nothing():
    def f(x, y):
        y.add_(1)
        x = x if x.is_contiguous() else x.contiguous()
        return (x + y).contiguous().relu_() + x.contiguous()

    check(f, X, X + 1, also=[(torch.randn(8, 3).t(), torch.randn(8, 3).t())])


def test_backward_through_a_result_raises(each_target):
    def f(x, y, z):
        y.add_(x)
        return x.exp(), x.argmax(), z[0]

    compiled, text = tallow.compile(f, (X, X + 1, X + 2)), tallow.export_mlir(torch.exp, (X,))
    x, y, z = X.clone().requires_grad_(), X.clone(), X.clone().requires_grad_()
    result, index, row = compiled(x, y, z)
    torch.testing.assert_close((result, y), (X.exp(), X * 2))
    for tensor in (result, y, tallow.compile(torch.exp, (X,))(x), tallow.compile_mlir(text)(x)):
        with pytest.raises(tallow.Error, match="requires a gradient.*torch.compile"):
            (tensor.sum() + x.sum()).backward()
    row.sum().backward()
    assert z.grad[:, 0].tolist() == [1, 0, 0] and not index.requires_grad
    with pytest.raises(tallow.ArgumentError, match="'y' is written to, but it is a leaf"):
        compiled(X, x, X + 2)
    with torch.no_grad():
        assert not compiled(x, y, z)[0].requires_grad


def test_transforms_around_a_call_are_refused():
    compiled = tallow.compile(torch.exp, (X,))
    for call in (
        lambda: torch.vmap(compiled)(X[None]),
        lambda: torch.func.grad(lambda x: compiled(x).sum())(X),
    ):
        with pytest.raises(tallow.ArgumentError, match="compiled model"):
            call()
    with forward_ad.dual_level(), pytest.raises(tallow.ArgumentError, match="forward-mode"):
        compiled(forward_ad.make_dual(X, X))
    torch.testing.assert_close(
        torch.compile(lambda x: compiled(x + 1), backend="eager")(X), (X + 1).exp()
    )
