"""`tallow_runtime` calls saved modules with NumPy's arrays and with DLPack tensors."""

import collections
import dataclasses
import gc
import platform
import random
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import tallow
import tallow_runtime
from tallow_runtime import ArgumentError

TESTS = Path(__file__).parents[2]
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the modules are for x86-64")

Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Summary:
    total: torch.Tensor
    count: int


torch.export.register_dataclass(Summary, serialized_type_name="Summary")


class Methods(nn.Module):
    def forward(self, x, y):
        return x * 2 + y

    def nest(self, batch, pair, n, scale):
        total = (batch["a"] + batch["b"] + pair[1]) * scale
        return [Summary(total, n + 1), Pair(pair[0], None), "text"]

    def bump(self, x):
        x += 1

    def narrow(self, x):
        return x + 1

    def draw(self, x):
        return torch.rand_like(x)

    def window(self, x):
        return x.as_strided((2, 2), (1, 3), 1) + 0


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rows, folder = {0: torch.export.Dim("rows", max=8)}, tmp_path_factory.mktemp("methods")
    examples = {
        "forward": (torch.ones(2, 3), torch.ones(2, 3)),
        "bump": (torch.ones(2, 3),),
        "narrow": (torch.ones(3, dtype=torch.bfloat16),),
        "draw": (torch.ones(4),),
        "window": (torch.ones(12)[2:8],),
    }
    shapes = {"forward": (rows, rows)}
    tallow.compile_methods(Methods(), examples, dynamic_shapes=shapes, cpu="host").save(folder)
    return tallow_runtime.load(folder, threads=1)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@on_x86
def test_every_format_runs_in_a_process_without_pytorch():
    job = TESTS / "packages" / "runtime_job.py"
    environment = {"PYTHONPATH": str(TESTS.parent / "python")}
    subprocess.run([sys.executable, job], check=True, env=environment)


def packed(x):
    """Its strides are not whole elements."""
    records = np.zeros(x.shape, [("tag", "u1"), ("value", "f4")])
    records["value"] = x
    return records["value"]


class OldProducer:
    """It knows DLPack only from before version 1."""

    def __init__(self, x):
        self.x = x

    def __dlpack__(self, stream=None):
        return self.x.__dlpack__()


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        packed,
        OldProducer,
        torch.from_numpy,
        lambda x: torch.from_numpy(x.T.copy()).T,
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(x.tobytes(), np.float32).reshape(x.shape),
    ],
)
@pytest.mark.parametrize("rows", [0, 5])
def test_an_array_may_lie_anywhere(model, form, rows):
    x, y = ramp(rows, 3), np.broadcast_to(np.float32(1), (rows, 3))
    assert_array_equal(model(y=y, x=form(x)), x * 2 + 1, strict=True)


def test_a_result_owns_its_memory(model):
    rows = [model.new_context()(ramp(2, 3), ramp(2, 3) + i)[1] for i in range(50)]
    gc.collect()
    rows[0] += 1
    assert [x[0] for x in rows] == [10, *range(10, 59)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"x": np.ones((2, 3))}, r"'x' has dtype float64, but an array of float32\[\?, 3\]"),
        ({"x": ramp(3, 2)}, r"'x' has shape \[3, 2\]"),
        ({"x": [[1.0] * 3] * 2}, "'x' is list"),
        ({"x": np.ma.array(ramp(2, 3))}, "'x' is MaskedArray"),
        ({"x": torch.ones(2, 3, requires_grad=True)}, "DLPack"),
        ({"x": ramp(3, 3)}, r"y.shape\[0\] is 2, but x.shape\[0\] = 3"),
        ({"x": ramp(9, 3)}, "at most 8"),
        ({"x": ramp(2, 3), "z": 1}, r"forward takes \(x, y\)"),
        ({}, r"forward takes \(x, y\)"),
    ],
)
def test_a_bad_argument_is_named(model, arguments, cause):
    with pytest.raises(ArgumentError, match=cause):
        model(y=ramp(2, 3), **arguments)


def test_a_write_reaches_the_argument_or_is_refused(model):
    array, tensor = ramp(3, 2), torch.zeros(2, 3)
    model.bump(array.T)
    model.bump(tensor)
    assert_array_equal(array, ramp(3, 2) + 1)
    assert tensor.eq(1).all()
    for x in (np.broadcast_to(ramp(2, 3), (2, 3)), ramp(2, 3).astype(">f4"), packed(ramp(2, 3))):
        with pytest.raises(ArgumentError, match="'x' is written to"):
            model.bump(x)


def test_bfloat16_travels_as_its_bits(model):
    x = ramp(3).astype(ml_dtypes.bfloat16)
    for form in (x, x.view(np.uint16), x.view("V2"), torch.arange(3, dtype=torch.bfloat16)):
        assert model.narrow(form).view(ml_dtypes.bfloat16).tolist() == [1, 2, 3]
    with pytest.raises(ArgumentError, match="has dtype float16"):
        model.narrow(ramp(3).astype(np.float16))


def test_pythons_generator_seeds_the_random_ops(model):
    random.seed(1)
    first, second = model.draw(ramp(4)), model.draw(ramp(4))
    random.seed(1)
    assert model.draw(ramp(4)).tolist() == first.tolist() != second.tolist()


def test_a_program_that_depends_on_the_layout_gets_the_examples(model):
    expected = Methods().window(torch.arange(12.0)[2:8])
    assert_array_equal(model.window(ramp(12)[2:8]), expected)
    with pytest.raises(ArgumentError, match="layout"):
        model.window(ramp(12)[::2])


def test_arguments_and_results_are_nested_as_the_models_are(tmp_path):
    a, b, low, high = torch.arange(8.0).view(4, 2).clone().unbind()
    example = {"a": a.clone(), "b": b.clone()}, (low.clone(), high.clone()), 3, 0.5
    shapes = {"a": None, "b": None}, (None, None), torch.export.Dim.DYNAMIC, None
    options = {"dynamic_shapes": shapes, "cpu": "host"}
    tallow.compile(Methods().nest, example, **options).save(tmp_path)
    model, low = tallow_runtime.load(tmp_path), low.numpy()
    batch = collections.UserDict(b=b.numpy(), a=a.numpy())
    for constants in ({"scale": 0.5}, {}):
        summary, pair, text = model(batch, (low, high), np.int64(6), **constants)
        assert summary.total.tolist() == summary[0].tolist() == [4, 5.5]
        assert (summary["count"], pair.high, text) == (7, None, "text") and pair.low is low
    with pytest.raises(ArgumentError, match="0.5 was expected"):
        model(batch, (low, high), 6, scale=2.0)
    with pytest.raises(ArgumentError, match=r"'batch' is not nested .* \['a', 'b'\]"):
        model({"a": a}, (low, high), 6)
    with pytest.raises(ArgumentError, match="'n' has dtype float64"):
        model(batch, (low, high), 6.5)


def test_a_function_of_ir_takes_numbers_and_names(tmp_path):
    tallow.compile_mlir(
        """func.func @f(%x: tensor<?xi8> {tallow.name = "x"}, %y: f32) -> (tensor<?xi8>, f32) {
          %z = arith.addf %y, %y : f32
          return %x, %z : tensor<?xi8>, f32
        }""",
        cpu="host",
    ).save(tmp_path)
    function = tallow_runtime.load(tmp_path)
    assert repr(function) == "f(x: int8[?], args[1]: float32) -> (int8[?], float32)"
    x, z = function(np.array([1, 255], np.uint8), 2)
    assert (x.tolist(), z) == ([1, -1], 4.0)


@on_x86
@pytest.mark.parametrize("version", [1, 3])
def test_a_sparse_argument_is_one_of_scipys(version):
    model, dense = tallow_runtime.load(TESTS / f"e2e/Inputs/sparse-format-{version}"), ramp(6, 4)
    matrix = scipy.sparse.bsr_array(np.triu(dense), blocksize=(2, 2))
    assert_allclose(model(matrix, ramp(4, 4)), matrix @ (ramp(4, 4) @ (ramp(5, 4) % 3).T))
    with pytest.raises(ArgumentError, match="'matrix' must be SciPy's bsr"):
        model(dense, ramp(4, 4))


@pytest.mark.sweep
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsc"])
def test_every_sparse_layout(layout, tmp_path):
    dense, blocks = np.triu(ramp(6, 4)), {"blocksize": (3, 2)} if layout == "bsc" else {}
    example = torch.ones(6, 4).to_sparse(layout=getattr(torch, f"sparse_{layout}"), **blocks)
    tallow.compile(torch.mm, (example, torch.ones(4, 2)), cpu="host").save(tmp_path)
    matrix = getattr(scipy.sparse, f"{layout.replace('bsc', 'bsr')}_array")(dense, **blocks)
    assert_allclose(tallow_runtime.load(tmp_path)(matrix, ramp(4, 2)), dense @ ramp(4, 2))
