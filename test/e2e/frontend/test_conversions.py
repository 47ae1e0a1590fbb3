"""Mappings, NumPy arrays and defaults in examples and in calls, also after loading."""

import functools
import pickle
import types
from collections import OrderedDict, UserDict

import numpy as np
import pytest
import torch
import transformers as hf
from torch import nn

import tallow

X = torch.arange(6.0).view(2, 3)


def scale(x, extras, gain=2, offset=None, *, sign=1.0):
    return sign * (x * gain + extras["bias"])


@pytest.fixture(scope="module", params=["compiled", "loaded"])
def scaled(request):
    extras = hf.BatchEncoding({"bias": np.ones(3, np.float32)})
    compiled = tallow.compile(scale, (X.numpy(),), {"extras": extras, "gain": 2}, cpu="host")
    return compiled if request.param == "compiled" else pickle.loads(pickle.dumps(compiled))


@pytest.mark.parametrize("kind", [dict, hf.BatchEncoding, UserDict, types.MappingProxyType])
def test_any_mapping_is_a_dict(scaled, kind):
    assert scaled(X, extras=kind({"bias": X[0]}), gain=2).equal(X * 2 + X[0])
    with pytest.raises(tallow.ArgumentError, match="'extras' is not nested as the example was"):
        scaled(X, extras=kind({"other": X[0]}), gain=2)


def test_any_array_is_a_tensor(scaled):
    array, extras = X.numpy(), {"bias": X[0].numpy()}
    frozen = np.broadcast_to(array[0], (2, 3))
    for given in (array, array[::-1], np.asfortranarray(array), array.astype(">f4"), frozen):
        assert scaled(given, extras).tolist() == (given * 2 + array[0]).tolist()
    for given, message in [
        (array.astype(np.float64), "'x' has dtype torch.float64"),
        (array.astype(str), "'x' is an array of <U32"),
        (np.ma.masked_less(array, 1), "'x' is a masked array"),
    ]:
        with pytest.raises(tallow.ArgumentError, match=message):
            scaled(given, extras)


def test_a_default_may_be_repeated_or_left_out(scaled):
    extras, expected = {"bias": X[0]}, X * 2 + X[0]
    assert scaled(X, extras).equal(expected)
    assert scaled(X, extras, 2, None, sign=1.0).equal(expected)
    assert scaled(offset=None, extras=extras, x=X).equal(expected)
    for kwargs, message in [
        ({"sign": -1.0}, "no argument 'sign', so a call may only repeat its default, 1.0"),
        ({"sign": 1}, "no argument 'sign'"),
        ({"offset": X}, "no argument 'offset'"),
        ({"gain": 3}, "'gain' is 3, but 2 was expected"),
        ({"other": None}, r"the keywords \['other'\]"),
        ({"extras": extras}, "expected 3 argument"),
    ]:
        with pytest.raises(tallow.ArgumentError, match=message):
            scaled(X, extras, **kwargs)


def test_a_default_is_not_trusted_where_its_absence_can_be_seen():
    def doubling(function):
        return functools.wraps(function)(lambda x, **kwargs: function(x, **{"gain": 2} | kwargs))

    class Gain(nn.Module):
        def forward(self, x, gain=1):
            return x * gain

    hooked = Gain()
    hooked.register_forward_pre_hook(lambda _, a, kw: (a, {"gain": 2} | kw), with_kwargs=True)
    for model in (doubling(Gain().forward), hooked):
        with pytest.raises(tallow.ArgumentError, match="gain"):
            tallow.compile(model, (X,))(X, gain=1)


def test_writes_reach_arrays_and_mappings():
    def f(x, batch):
        batch["total"] = x.add_(batch.step).sum()

    compiled = tallow.compile(f, (X.clone(), hf.BatchEncoding({"step": X})))
    for kind in (hf.BatchEncoding, OrderedDict):
        array, batch = np.ones((2, 3), np.float32), kind({"step": X})
        compiled(array, batch)
        assert array.tolist() == (X + 1).tolist() and batch["total"] == 21
    with pytest.raises(tallow.ArgumentError, match="'x' is written to, but it is an array that"):
        compiled(array[::-1], {"step": X})
    with pytest.raises(tallow.ArgumentError, match="changes argument 'batch', but it is read-only"):
        compiled(array, types.MappingProxyType({"step": X}))


def test_ir_and_calibration_take_arrays():
    layer = nn.Linear(3, 2)
    weights = {name: x.numpy() for name, x in layer.state_dict().items()}
    text = tallow.export_mlir(layer, (X.numpy(),), embed_weights=False)
    torch.testing.assert_close(tallow.compile_mlir(text, weights=weights)(X.numpy()), layer(X))
    wide, rows = nn.Sequential(nn.Linear(64, 64)), torch.randn(8, 64)
    copies = [tallow.quantize(wide, "int8", calibration=[x]) for x in (rows, rows.numpy())]
    assert copies[0](rows).equal(copies[1](rows))


def test_the_dtype_and_the_device_are_kept(scaled):
    assert (scaled.dtype, scaled.device) == (torch.float32, torch.device("cpu"))
    assert not hasattr(scaled, "config")
    table = nn.Embedding(4, 2, dtype=torch.float64)
    table.config = {"rows": 4}
    compiled = tallow.compile(table, (torch.arange(2),), cpu="host")
    assert compiled.config is table.config
    assert compiled.dtype is pickle.loads(pickle.dumps(compiled)).dtype is torch.float64
